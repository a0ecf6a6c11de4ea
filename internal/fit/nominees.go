package fit

import (
	"slices"

	"github.com/numafit/numafit/internal/model/orders"
)

// Nominee is a pod that is nominated for a node, and gets its room first.
type Nominee struct {
	Signature *Signature
	// Draining is set while the node is being emptied for the pod. If such a pod
	// does not fit yet, no other may take from the node's zones.
	Draining bool
}

// checkBesideNominees is Check for a question with nominated pods.
func (v *NodeView) checkBesideNominees(q Question) *Verdict {
	if verdict := v.precheck(q.Signature); verdict != nil {
		return verdict
	}
	beside, cause := v.withNominees(q)
	if cause != None {
		return q.Signature.verdict(Finding{Cause: cause})
	}
	verdict := beside.Check(q.plain())
	if verdict.Refuses() && !verdict.HitLimit() && v.Check(q.plain()).Fits() {
		return q.Signature.verdict(Finding{Cause: Nominated})
	}
	return verdict
}

// withNominees returns the view with the admissions of a question's nominated pods,
// or else the cause for which the node is closed to other pods.
func (v *NodeView) withNominees(q Question) (*NodeView, Cause) {
	for _, nominee := range q.Nominated {
		if !v.pinsFor(nominee.Signature) {
			continue
		}
		switch outcome := v.history.Check(nominee.Signature.Pod, q.Budget).Outcome; {
		case outcome == orders.Fits:
			v = v.plus(nominee.Signature, orders.Now)
		case outcome == orders.OverBudget:
			return nil, OverBudget
		case nominee.Draining:
			return nil, Nominated
		}
	}
	return v, None
}

// plus returns the view with a pod that will be admitted at some time from the given one on.
func (v *NodeView) plus(s *Signature, from orders.Tick) *NodeView {
	if !v.pinsFor(s) {
		return v
	}
	next := v.withHistory(v.history)
	next.history.Admissions = append(slices.Clip(v.history.Admissions), orders.Admission{
		Pod: s.Pod, When: orders.Window{From: from, By: orders.Never}, InitMemoryBy: orders.Never,
	})
	return next
}
