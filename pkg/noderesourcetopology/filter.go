package noderesourcetopology

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/cache"
)

// invalidAlignment is the refusal reason of a pod with a wrong annotation.
const invalidAlignment = "invalid_alignment"

// PreFilter compiles the pod, and skips Filter if it can want nothing from a zone.
func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	c, err := p.cycleOf(ctx, state, pod)
	switch {
	case err != nil:
		return nil, fwk.AsStatus(err)
	case c.invalid != nil && !p.observe:
		return nil, refuseInvalid(c.invalid)
	case c.shape == nil:
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// Filter passes a node if its kubelet will admit the pod, and every pod in
// flight that it would have admitted anyway.
func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeInfo fwk.NodeInfo) *fwk.Status {
	c, err := p.cycleOf(ctx, state, pod)
	switch {
	case err != nil:
		return fwk.AsStatus(err)
	case c.invalid != nil && !p.observe:
		return refuseInvalid(c.invalid)
	case c.shape == nil:
		return nil
	}
	if p.unreserved.Load() && !c.dryRun {
		p.chargeAssumed(nodeInfo)
	}
	node := nodeInfo.Node()
	if c.dryRun {
		return p.filterDryRun(c, node.Name)
	}

	view := p.cache.ViewOf(node)
	return p.answer(c.attempt, node.Name, view, p.judge(c, view))
}

func (p *plugin) judge(c *cycle, view *cache.View) *cache.Verdict {
	switch {
	case view != nil && len(c.trial.Nominees) > 0:
		return view.Try(c.shape, c.trial)
	case view != nil && !c.ticket.Retry && !p.unreserved.Load():
		// Reserve finishes the proof for the one node that is chosen. If that
		// fails, the next attempt is thorough from the start.
		return view.Glance(c.shape)
	}
	return p.cache.Judge(view, c.shape)
}

// answer turns a verdict into a status, and has the pod wait for the node.
func (p *plugin) answer(a *attempt, nodeName string, view *cache.View, verdict *cache.Verdict) *fwk.Status {
	if verdict.Fits() {
		return nil
	}
	if p.observe {
		observedRefusals.WithLabelValues(verdict.Reason()).Inc()
		return nil
	}
	refusals.WithLabelValues(verdict.Reason()).Inc()
	a.ticket.Refused(nodeName, view, verdict)
	// The framework writes into a status, so each refusal needs its own.
	if verdict.Hopeless || !p.preemption {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, verdict.Message)
	}
	return fwk.NewStatus(fwk.Unschedulable, verdict.Message)
}

func refuseInvalid(err error) *fwk.Status {
	refusals.WithLabelValues(invalidAlignment).Inc()
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
}
