package orders

import (
	"slices"

	"github.com/numafit/numafit/internal/model/intervals"
	"github.com/numafit/numafit/internal/model/numa"
)

// exitSteps is what it takes to rule out the exit of one pod. That much is free
// for each running pod, so that a busy node gets an answer like any other.
const exitSteps = 32

// SurvivesAnyExit tells whether a pod that fits would still fit if any one
// running pod ended just before the kubelet saw it. Nothing announces such an
// end, and the room that it frees can draw an init container to a zone that
// cannot hold the rest of the pod.
//
// state is the node's likely state, in which the pod must fit, and running has
// what each of the node's pods holds there. The result is Fits, or the refusal
// that some exit would cause, or Undecided or OverBudget. harmful counts the exits
// that were found to cause a refusal. It does not allocate, and does not look at running
// if more room cannot hurt the pod.
func SurvivesAnyExit(m *numa.Machine, state *numa.State, pod Pod, running []*numa.Holding, budget *Budget) (result Result, harmful int) {
	w := newWalk(nil, budget.MeterWith(freeSteps+exitSteps*len(running)))
	defer w.recycle()
	w.settled = History{Machine: m, State: state}
	w.history = &w.settled
	if len(running) == 0 || w.monotone(pod) || w.hasHeadroom(pod, true) {
		return w.conclude(Result{}), 0
	}
	result, harmful = w.checkExits(pod, running)
	if harmful == 0 {
		result = w.conclude(result)
	}
	return result, harmful
}

// checkExits first finds what would have to be released for the pod to fail.
// Only for an exit that releases just that does it try the admission.
func (w *walk) checkExits(pod Pod, running []*numa.Holding) (refusal Result, harmful int) {
	m, x := w.history.Machine, &w.bounded.explorer
	// A danger is the conditions of a case in which the pod fails. On a machine that the
	// explorer cannot follow, a danger with no conditions has every exit tried.
	w.conditions, w.dangers = w.conditions[:0], w.dangers[:0]
	if bounds := x.Start(m, w.history.State, w.meter); bounds == nil {
		w.dangers = append(w.dangers, nil)
	} else {
		x.AddAnyRelease(0)
		w.bounded.timings = append(w.bounded.timings[:0], intervals.Maybe)
		for c := range x.Cases(bounds, w.bounded.timings, pod.Demand, false) {
			if c.Result != intervals.CaseAdmitted || !pod.surelyAccepts(c) {
				w.conditions = append(w.conditions, c.Conditions...)
				w.dangers = append(w.dangers, w.conditions[len(w.conditions)-len(c.Conditions):])
			}
		}
	}

	after := &w.scratch[with]
	isMet := func(conditions []intervals.Condition) bool { return x.Meets(after, conditions) }
	for i := 0; i < len(running) && len(w.dangers) > 0 && w.meter.Spend(12+m.NumZones()); i++ {
		after.CopyFrom(w.history.State)
		m.Release(after, running[i])
		if !slices.ContainsFunc(w.dangers, isMet) {
			continue
		}
		m.Admit(after, pod.Demand, &w.verdicts[with])
		if result := pod.ResultOf(&w.verdicts[with]); result.Outcome != Fits && !w.meter.Stopped() {
			refusal, harmful = result, harmful+1
		}
	}
	return refusal, harmful
}
