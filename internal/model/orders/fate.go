package orders

import "github.com/numafit/numafit/internal/model/numa"

// Fate is what the kubelet does with a pod, over all orders. The zero value says
// that this is not known.
type Fate struct {
	// Admitted and Rejected are each set if some order, or some random pick of
	// devices, leads to that.
	Admitted, Rejected bool
	// Refusal is the reason in one of the orders that reject the pod.
	Refusal numa.Refusal
	// Zones are those in which the pod holds something after each order that admits
	// it, or none if they differ.
	Zones numa.Mask
}

// Fate tells what becomes of a pod that is bound now, whether or not it fits.
// Unlike Check, it does not ask what the pod does to others.
//
// The pod is taken to come after the equivalent pods that were bound before it.
// If it overtook one, the two would only swap their fates.
func (h *History) Fate(d *numa.Demand, budget *Budget) Fate {
	if fate, done := h.walkToFate(d, budget); done {
		return fate
	}
	// Check has shortcuts for nodes with too many orders to walk.
	return Fate{Admitted: h.Check(Pod{Demand: d}, budget).Outcome == Fits}
}

func (h *History) walkToFate(d *numa.Demand, budget *Budget) (fate Fate, done bool) {
	w := newWalk(h, budget.meter())
	defer w.recycle()
	if !w.prepare(Pod{Demand: d}) {
		return Fate{}, false
	}
	newcomer := &w.steps[w.newcomer]
	for i := range w.newcomer {
		if s := &w.steps[i]; !s.Optional && len(s.Or) == 0 && s.Demand.Key() == d.Key() {
			newcomer.after = newcomer.after.with(i)
		}
	}

	for w.start(false); len(w.todo) > 0 && (!fate.Admitted || !fate.Rejected); {
		p := w.pop()
		w.tryReleases(&p, true)
		for _, i := range w.next(&p) {
			if i != w.newcomer {
				if w.admitAssumed(&p, i) != Fits {
					return Fate{}, false
				}
				continue
			}
			v := &w.verdicts[with]
			h.Machine.Admit(p.states[with], d, v)
			if unknown(v) {
				return Fate{}, false
			}
			fate.add(h.Machine, v)
		}
		if w.isOverLimit() {
			return Fate{}, false
		}
	}
	return fate, !w.meter.Stopped()
}

// add includes the verdict of one more order.
func (f *Fate) add(m *numa.Machine, v *numa.Verdict) {
	if !v.Admitted() {
		f.Rejected, f.Refusal = true, v.Refusal
	}
	for i := range v.Outcomes {
		zones := m.ZonesOf(&v.Outcomes[i].Holding)
		if v.Partial || f.Admitted && zones != f.Zones {
			zones = 0
		}
		f.Admitted, f.Zones = true, zones
	}
}
