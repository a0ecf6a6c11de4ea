package fit

import "github.com/numafit/numafit/internal/model/orders"

// Fate tells what the node's kubelet does with a pod that is bound to it now.
// Back-offs, alignment annotations and numafit's other own refusals play no part.
func (v *NodeView) Fate(s *Signature) orders.Fate {
	// An NRT that lists a pod which the pod watch has not shown is ahead of that
	// watch. It may be from after the binding, and even list the pod in question.
	if v.Snapshot == nil || v.unknowable || v.hasPod((*Pod).MayHaveEndedUnseen) {
		return orders.Fate{}
	}
	return v.history.Fate(s.Demand, nil)
}
