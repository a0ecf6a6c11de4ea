package noderesourcetopology

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// Reserve checks the node again, since the cache is no part of the cycle's
// snapshot, and charges the pod to it.
func (p *plugin) Reserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if err := p.await(ctx); err != nil {
		return fwk.AsStatus(err)
	}
	c := readCycle(state)
	if c == nil || p.unfiltered {
		// The profile is not ours to filter, but its pods count.
		if shape, _ := p.cache.Shape(pod); shape != nil {
			p.cache.Charge(pod, shape, nodeName)
		}
		return nil
	}
	if c.shape == nil {
		return nil
	}
	view := p.cache.View(nodeName)
	switch verdict := p.cache.Reserve(pod, c.shape, nodeName); {
	case verdict.Fits():
	case p.observe:
		observedBindings.WithLabelValues(verdict.Reason()).Inc()
		p.cache.Charge(pod, c.shape, nodeName)
	default:
		// Other nodes may have passed, and no event of theirs would bring the pod back.
		p.waiting.Wake(pod)
		return p.answer(c.attempt, nodeName, view, verdict)
	}
	p.waiting.Forget(pod.UID)
	return nil
}

// Unreserve takes the charge back. It may come without a Reserve.
func (p *plugin) Unreserve(_ context.Context, _ fwk.CycleState, pod *v1.Pod, _ string) {
	p.cache.Unreserve(pod.UID)
}

// PostBind makes the charge last until a snapshot covers the pod.
func (p *plugin) PostBind(_ context.Context, _ fwk.CycleState, pod *v1.Pod, _ string) {
	p.cache.Bound(pod.UID)
}
