package plugin

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// bar is a refusal that holds on every node.
type bar struct{ reason, message string }

// The reasons of bars.
const (
	invalidAlignment     = "invalid_alignment"
	draUnavailable       = "dra_unavailable"
	podGroupsUnavailable = "pod_groups_unavailable"
)

// barOf returns why a pod may go to no node at all, or nil. invalid is the error in its alignment annotation.
//
// With a feature off, no stock plugin looks at it, and the pod would be bound as if it had
// not asked. That is worth a refusal even in a profile that refuses no node.
func (p *plugin) barOf(pod *v1.Pod, invalid error) *bar {
	switch {
	case len(pod.Spec.ResourceClaims) > 0 && !p.features.EnableDynamicResourceAllocation:
		return &bar{draUnavailable, "the pod has resource claims, and this scheduler cannot allocate them: " +
			"DynamicResourceAllocation is off, as it has to be on an API server before 1.34"}
	case pod.Spec.SchedulingGroup != nil && !p.features.EnableGenericWorkload:
		return &bar{podGroupsUnavailable, "the pod belongs to a pod group, and this scheduler cannot place those: its feature gate GenericWorkload is off"}
	case invalid != nil && p.enforces:
		return &bar{invalidAlignment, invalid.Error()}
	}
	if err := p.ledger.Ready(pod); err != nil {
		return &bar{draUnavailable, err.Error()}
	}
	return nil
}

func (b *bar) status() *fwk.Status {
	refusals.WithLabelValues(b.reason).Inc()
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, b.message)
}
