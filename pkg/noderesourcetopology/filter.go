package noderesourcetopology

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/fit"
)

// PreFilter builds the cycle's state. It skips Filter for a pod that wants
// nothing from a zone.
func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if err := p.await(ctx); err != nil {
		return nil, fwk.AsStatus(err)
	}
	c := p.newState(ctx, state, pod)
	if c.judged() {
		c.ticket = p.waiting.Begin(p.attemptOf(c))
		// Filter may leave a long proof to Reserve, which makes it for one node only.
		// If that fails, the pod's next attempt proves every node from the start.
		// A pod group has no such second chance.
		c.question.Quick = !c.ticket.Retry && !p.lacksReserve.Load() && c.trial == nil
		if p.mayPassOver(c) {
			c.claims.nodes, c.claims.state = nodes, state
		}
	}
	state.Write(stateKey, c)

	switch {
	case c.barred != nil:
		return nil, c.barred.status()
	case !c.judged():
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// Filter refuses a node whose kubelet could reject the pod, or could reject an
// assumed pod because of it. A node that passes is either proved to fit, or left
// for Reserve to prove.
func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeInfo fwk.NodeInfo) *fwk.Status {
	c, err := p.stateOrLate(ctx, state, pod)
	nodeName := nodeInfo.Node().Name
	switch {
	case err != nil:
		return fwk.AsStatus(err)
	case c.barred != nil:
		return c.barred.status()
	case !c.judged():
		return nil
	case c.dryRun != nil:
		return p.filterDryRun(ctx, c, nodeInfo.Node())
	}
	if p.lacksReserve.Load() {
		p.syncReservations(nodeInfo, c.trial)
	}
	if c.trial != nil {
		return p.filterInTrial(ctx, c, nodeInfo)
	}

	view, verdict := p.cache.Check(nodeInfo.Node(), c.question)
	verdict = c.checkDevices(ctx, nodeInfo.Node(), view, c.question, verdict)
	c.logVerdict(nodeName, &c.question, verdict)
	switch {
	case !verdict.Refuses():
		return p.passOver(ctx, c, nodeInfo.Node(), view)
	case p.observe:
		observedRefusals.WithLabelValues(verdict.Reason()).Inc()
		return nil
	}
	return p.refuse(c, nodeName, view, verdict)
}

// refuse turns a refusal into a status, and has the pod wait for the node.
func (p *plugin) refuse(c *cycleState, nodeName string, view *fit.NodeView, verdict *fit.Verdict) *fwk.Status {
	refusals.WithLabelValues(verdict.Reason()).Inc()
	c.ticket.Refused(nodeName, view, verdict)
	// The framework writes into a status, so each refusal needs its own.
	if verdict.Unresolvable || !p.preemption || p.points.evictsByPriority && !c.mayEvictOn(view, verdict) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, verdict.Message)
	}
	return fwk.NewStatus(fwk.Unschedulable, verdict.Message)
}

func (b *bar) status() *fwk.Status {
	refusals.WithLabelValues(b.reason).Inc()
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, b.message)
}
