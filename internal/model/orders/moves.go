package orders

import (
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// tryReleases follows each release that may come next. It skips the postponable ones unless told otherwise.
func (w *walk) tryReleases(p *point, postponableToo bool) {
	for i, r := range p.pending {
		switch {
		case w.meter.Stopped():
			return
		case !p.done.covers(r.after), i > 0 && r == p.pending[i-1], !postponableToo && r.isPostponable():
		case r.unplaced == nil:
			w.reach(*p, i)
		default:
			seconds := w.vacate(p.states[without], r.unplaced)
			for _, first := range w.vacate(p.states[with], r.unplaced) {
				for _, second := range seconds {
					w.reach(point{p.done, [2]*numa.State{first, second}, p.pending}, i)
				}
			}
		}
	}
}

// vacate returns the states that follow when a pod leaves unknown zones.
func (w *walk) vacate(state *numa.State, d *numa.Demand) []*numa.State {
	if state == nil {
		return []*numa.State{nil}
	}
	states := w.history.Machine.ReleaseAnywhereUsing(state, d, &w.verdicts[with])
	w.meter.Spend(keepSteps * (2 + len(states)))
	pointers := make([]*numa.State, len(states))
	for i := range states {
		pointers[i] = &states[i]
	}
	return pointers
}

// admitAssumed follows the admission of an assumed pod.
func (w *walk) admitAssumed(p *point, i int) Outcome {
	s, later := &w.steps[i], p.done.has(w.newcomer)
	if !later && s.skippable() {
		w.advance(p, i, nil, nil)
	}
	for d := range s.demands {
		var outcome Outcome
		if later {
			outcome = w.admitLater(p, i, d)
		} else {
			outcome = w.admitEarlier(p, i, d)
		}
		if outcome != Fits {
			return outcome
		}
	}
	return Fits
}

// admitEarlier follows an admission that comes before the newcomer.
func (w *walk) admitEarlier(p *point, i int, d *numa.Demand) Outcome {
	s, v, machine := &w.steps[i], &w.verdicts[with], w.history.Machine
	machine.Admit(p.states[with], d, v)
	if !v.Admitted() && !s.Admitted {
		w.advance(p, i, nil, nil)
	}
	if s.Anywhere {
		machine.AdmitAnywhere(p.states[with], d, v)
	}
	if unknown(v) || w.sampled(v) {
		return Undecided
	}
	for k := range v.Outcomes {
		outcome := &v.Outcomes[k]
		if w.zones[i] != 0 && w.zones[i] != outcome.Zones {
			w.differs = w.differs.with(i)
		}
		w.zones[i] = outcome.Zones
		w.advance(p, i, outcome, outcome)
	}
	return Fits
}

// unknown tells whether the model declined to say what the kubelet does. A kubelet
// that hangs on a pod may admit it in the end.
func unknown(v *numa.Verdict) bool {
	return v.Refusal.Rule == numa.RuleTooComplex || v.Refusal.Rule == numa.RuleUnmodelled || v.Refusal.Rule == numa.RuleKubeletHang
}

// sampled tells whether a verdict left out device picks that later steps may depend on.
func (w *walk) sampled(v *numa.Verdict) bool {
	return v.Partial && (w.history.Machine.Settings().Policy != numa.PolicyNone ||
		slices.ContainsFunc(w.steps, func(s step) bool { return s.minds() }))
}

// admitNewcomer follows the admission of the pod being checked.
func (w *walk) admitNewcomer(p *point) Result {
	s, v := &w.steps[w.newcomer], &w.verdicts[with]
	w.history.Machine.Admit(p.states[with], s.Demand, v)
	result := s.ResultOf(v)
	if result.Outcome != Fits {
		return result
	}
	if w.sampled(v) && p.done.with(w.newcomer) != w.all {
		return Result{Outcome: Undecided}
	}
	from := *p
	if w.blame {
		from.states[without] = p.states[with]
	}
	for k := range v.Outcomes {
		w.advance(&from, w.newcomer, &v.Outcomes[k], nil)
	}
	return result
}

// admitLater follows an admission that comes after the newcomer. Such an
// admission is still to happen, so the scheduler cannot have missed anything
// about it, and Anywhere does not apply.
func (w *walk) admitLater(p *point, i int, d *numa.Demand) Outcome {
	s, now, before := &w.steps[i], &w.verdicts[with], &w.verdicts[without]
	w.history.Machine.Admit(p.states[with], d, now)
	if w.sampled(now) && p.done.with(i) != w.all {
		return Undecided
	}
	outcome := s.ResultOf(now).Outcome
	if !w.blame {
		if outcome != Fits {
			return Spoils
		}
		for k := range now.Outcomes {
			w.advance(p, i, &now.Outcomes[k], nil)
		}
		return Fits
	}

	w.history.Machine.Admit(p.states[without], d, before)
	if unknown(before) {
		return Undecided
	}
	for k := range before.Outcomes {
		if outcome == Rejected || outcome == Misaligned && s.accepts(&before.Outcomes[k]) {
			return Spoils
		}
	}
	for k := range branches(now) {
		for l := range branches(before) {
			w.advance(p, i, branch(now, k), branch(before, l))
		}
	}
	return Fits
}

// branches counts the ways in which an admission can end, rejection included.
func branches(v *numa.Verdict) int {
	if !v.Admitted() {
		return len(v.Outcomes) + 1
	}
	return len(v.Outcomes)
}

func branch(v *numa.Verdict, k int) *numa.Outcome {
	if k == len(v.Outcomes) {
		return nil
	}
	return &v.Outcomes[k]
}

// advance reaches the point after step i, given its outcome in each world. In a
// world where the outcome is nil, the pod takes nothing.
func (w *walk) advance(p *point, i int, first, second *numa.Outcome) {
	if w.meter.Stopped() {
		return
	}
	s := &w.steps[i]
	next := point{done: p.done.with(i), states: p.states, pending: p.pending}
	if next.done == w.all {
		return
	}
	initMemory, end := release{gate: s.initMemory, initMemory: true}, release{gate: s.end}
	for world, outcome := range [2]*numa.Outcome{with: first, without: second} {
		if outcome == nil {
			continue
		}
		initMemory.holdings[world], end.holdings[world] = &outcome.Temporary, &outcome.Holding
		if next.states[world] != nil {
			next.states[world] = &outcome.State
		}
	}
	next.pending = w.expect(next.pending, initMemory)
	if s.Ends {
		next.pending = w.expect(next.pending, end)
	}
	w.reach(next, -1)
}
