package orders

import (
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

const (
	// fewReleases is the number of open releases up to which trying each subset
	// is quicker than reasoning with bounds.
	fewReleases = 2
	// shortWalk is the number of combinations of events up to which a walk counts as short.
	shortWalk = 4
)

// Check tells whether a pod that is reserved now fits in every order of events. It does not allocate
// when the history has no events.
func (h *History) Check(pod Pod, budget *Budget) Result {
	w := newWalk(h, budget.meter())
	defer w.recycle()
	return w.conclude(w.decide(pod))
}

func (w *walk) decide(pod Pod) Result {
	h := w.history
	if result, decided := w.decideAtOnce(pod); decided {
		return result
	}
	if len(h.Admissions) > 0 && !h.Short() && w.fitsAmongAll(pod) {
		return Result{}
	}
	if h.openReleases() > fewReleases {
		if result := w.checkWithoutReleases(pod); result.Outcome.isRefusal() {
			return result
		}
		if result := w.checkWithBounds(pod); result.Outcome != Undecided {
			return result
		}
	}
	return w.checkExactly(pod)
}

// decideAtOnce settles the cases that take only one admission, or a count of the room.
func (w *walk) decideAtOnce(pod Pod) (result Result, decided bool) {
	h := w.history
	if len(h.Admissions) == 0 && (len(h.Releases) == 0 || w.onlyGainsRoom(pod)) {
		h.Machine.Admit(h.State, pod.Demand, &w.verdicts[with])
		return pod.ResultOf(&w.verdicts[with]), true
	}
	return Result{}, w.hasHeadroom(pod, len(h.Releases) > 0)
}

// ResultOf tells whether the pod fits, given the verdict of one admission.
func (p *Pod) ResultOf(v *numa.Verdict) Result {
	if !v.Admitted() {
		return Result{Outcome: Rejected, Refusal: v.Refusal}
	}
	for i := range v.Outcomes {
		if !p.accepts(&v.Outcomes[i]) {
			return Result{Outcome: Misaligned}
		}
	}
	return Result{}
}

// SurelyFits is the quick part of Check, which makes no walk. If it returns
// false, the pod may still fit.
func (h *History) SurelyFits(pod Pod, budget *Budget) bool {
	w := newWalk(h, budget.meter())
	defer w.recycle()
	fits := w.hasHeadroom(pod, len(h.Releases) > 0) ||
		h.openReleases() > fewReleases && w.fitsAmongAll(pod)
	return fits && !w.meter.Stopped()
}

// hasHeadroom tells whether the node has so much room that no order can go wrong.
func (w *walk) hasHeadroom(pod Pod, releases bool) bool {
	h := w.history
	if len(pod.Anchors) > 0 {
		return false // A count of the room cannot tell which zone the pod gets.
	}
	settings := h.Machine.Settings()
	strict := settings.Policy.Strict()
	pending := numa.PendingPods{Demands: append(w.demands[:0], pod.Demand), Aligned: pod.MinAlignment != numa.Split, Releases: releases}
	for i := range h.Admissions {
		a := &h.Admissions[i]
		if a.Anywhere && !strict && settings.StaticMemory {
			return false // The assumed pod may have tied zones into a memory group.
		}
		if len(a.Anchors) > 0 && a.When.By == Never {
			return false
		}
		pending.Demands = append(append(pending.Demands, a.Demand), a.Or...)
		pending.Aligned = pending.Aligned || a.MinAlignment != numa.Split
	}
	w.demands = pending.Demands
	return w.meter.Spend(pending.Steps(h.Machine)) && w.headroom.Suffices(h.Machine, h.State, pending)
}

// openReleases counts the releases that may come before some admission or after it.
func (h *History) openReleases() (n int) {
	for i := range h.Releases {
		if r := &h.Releases[i]; len(h.Admissions) > 0 || r.When.By == Never || r.Holding == nil {
			n++
		}
	}
	return n
}

// Short tells whether Check is sure to be cheap for an ordinary pod.
func (h *History) Short() bool {
	combinations := 1 << min(h.openReleases(), shortWalk)
	for i := range h.Admissions {
		a := &h.Admissions[i]
		if a.Anywhere || len(a.Or) > 0 || combinations > shortWalk {
			return false
		}
		// A replica, or a pod whose place in the order is known, adds a step to the walk but no branch.
		if slices.ContainsFunc(h.Admissions[:i], func(b Admission) bool { return b.Demand == a.Demand }) ||
			a.When.By != Never && !h.overlaps(i) {
			continue
		}
		combinations *= 2
	}
	return combinations <= shortWalk
}

func (h *History) overlaps(i int) bool {
	for j := range h.Admissions {
		if a, b := h.Admissions[i].When, h.Admissions[j].When; j != i && !a.precedes(b) && !b.precedes(a) {
			return true
		}
	}
	return false
}

// onlyGainsRoom tells whether the reported state is the worst case for the pod:
// no release is sure to have come, and none could harm it.
func (w *walk) onlyGainsRoom(pod Pod) bool {
	sure := func(r Release) bool { return r.Holding != nil && r.When.By != Never }
	return !slices.ContainsFunc(w.history.Releases, sure) && w.monotone(pod)
}

// monotone tells whether a pod that fits still does after any release.
func (w *walk) monotone(pod Pod) bool {
	m := w.history.Machine
	switch {
	case len(pod.Anchors) > 0, !w.meter.Spend(m.Size(pod.Demand)):
		return false
	case pod.MinAlignment == numa.Split:
		return m.MonotoneVerdict(pod.Demand)
	default:
		return m.Monotone(pod.Demand)
	}
}
