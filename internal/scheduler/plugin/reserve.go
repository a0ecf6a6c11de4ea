package plugin

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/scheduler/condition"
)

// Reserve charges the pod to its node. It runs before the other plugins' Reserve.
func (p *plugin) Reserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) (status *fwk.Status) {
	c, inTrial := cycleOf(state), state.IsPodGroupSchedulingCycle()
	if err := p.ledger.Reserve(ctx, state, pod, nodeName, c.began); err != nil {
		p.waiting.Retry(pod)
		return fwk.NewStatus(fwk.Unschedulable, err.Error())
	}
	switch {
	case inTrial && c.member != nil:
		return c.member.Place(ctx, state, c.question, nodeName)
	case inTrial:
		return nil
	case c.member != nil:
		c.member.Reserve(nodeName)
	case c.ticket != nil:
		status = p.proveAndCharge(ctx, state, c, nodeName)
	case c.wantsZones():
		p.cache.Reserve(pod, c.question.Signature, nodeName) // The profile refuses no node, but its pods take room all the same.
	}
	if status.IsSuccess() {
		p.binding.Store(pod.UID, true)
		p.ranking.Reserve(pod, nodeName)
		p.waiting.Forget(pod.UID)
	}
	return status
}

// proveAndCharge proves that the pod fits the node as it is now, since our cache is no part
// of the framework's snapshot. It does so outside the cache's lock, and again if the node
// changes meanwhile.
func (p *plugin) proveAndCharge(ctx context.Context, state fwk.CycleState, c *cycle, nodeName string) *fwk.Status {
	// The other nodes may have used up the attempt's budget.
	q := fit.Question{Signature: c.question.Signature, Scorer: c.question.Scorer, Budget: orders.NewBudget()}
	for {
		view := p.cache.View(nodeName)
		verdict := view.Check(q)
		c.charge = q.Signature
		if verdict.Fits() && c.claims != nil {
			node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
			if err == nil {
				c.charge, verdict, err = c.claims.Choose(ctx, state, node, view, q)
			}
			if err != nil {
				return fwk.AsStatus(err)
			}
			c.claims.NotePredecessors(view, q)
		}
		if c.logVerdict(nodeName, verdict); !verdict.Fits() {
			// Other nodes may have passed Filter, and no event of theirs would bring the pod back.
			p.waiting.Retry(c.pod)
			return p.refuse(c, nodeName, view, verdict)
		}
		if p.cache.ReserveIf(view, c.pod, c.charge, nodeName) {
			return nil
		}
	}
}

// Permit delays no pod. It is the first point after the stock plugin has reserved the pod's devices.
func (p *plugin) Permit(_ context.Context, _ fwk.CycleState, pod *v1.Pod, _ string) (*fwk.Status, time.Duration) {
	return fwk.AsStatus(p.ledger.Pin(pod)), 0
}

// PreBindPreFlight skips PreBind for a pod whose binding follows its reservation at once.
func (p *plugin) PreBindPreFlight(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if c := cycleOf(state); c.member == nil && (c.charge == nil || c.claims == nil && len(pod.Spec.ResourceClaims) == 0) {
		return &fwk.PreBindPreFlightResult{AllowParallel: true}, fwk.NewStatus(fwk.Skip)
	}
	// It runs alone and last, so that nothing comes between it and the binding.
	return nil, nil
}

// PreBind holds a binding back until the pod's gang is ready, and until the pods that must
// be admitted first are.
func (p *plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	c := cycleOf(state)
	if c.member != nil {
		if err := c.member.PreBind(ctx); err != nil {
			return fwk.AsStatus(err)
		}
	}
	c.claims.AwaitPredecessors(ctx, func() *fit.NodeView { return p.cache.View(nodeName) })
	if c.charge != nil && time.Since(c.began) > time.Second {
		// A device can take minutes to attach, and another scheduler's pod may have come meanwhile.
		if verdict := p.cache.View(nodeName).BeforeReserving(pod.UID).Check(fit.Question{Signature: c.charge}); !verdict.Fits() && !verdict.HitLimit() {
			return fwk.NewStatus(fwk.Error, "the node has changed since the pod was reserved: "+verdict.Message)
		}
	}
	return nil
}

// Unreserve follows every failure after Reserve, and is not told which it was. If
// it was the binding, the API server may have stored that all the same. So the pod
// stays charged until a live read has found it unbound.
func (p *plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) {
	c := cycleOf(state)
	switch {
	case state.IsPodGroupSchedulingCycle():
		if c.member != nil {
			c.member.Unplace()
		}
		return
	case c.member != nil && !c.member.Leave(true):
		p.feed.Confirm(p.cache.Withdraw(pod.UID, nodeName))
	default:
		p.feed.Confirm(p.cache.Unreserve(pod.UID, nodeName))
	}
	p.ranking.Unreserve(pod)
	p.endBindingCycle(pod)
}

// PostBind makes the charge last until an NRT reports the pod.
func (p *plugin) PostBind(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) {
	p.cache.Bound(pod.UID, nodeName)
	p.conditions.Set(pod, condition.Status{})
	p.followUpClaims(cycleOf(state), nodeName)
	if member := cycleOf(state).member; member != nil {
		member.Leave(false)
	}
	p.endBindingCycle(pod)
}

func (s *shared) endBindingCycle(pod *v1.Pod) {
	s.binding.Delete(pod.UID)
	s.ledger.Done(pod)
}
