package plugin

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/numafit/numafit/internal/scheduler/condition"
	"github.com/numafit/numafit/internal/scheduler/preemption"
)

// PostFilter runs after the stock preemption, and only if that found nobody to evict.
// The stock plugin has then cleared the pod's nomination.
func (p *plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	c := cycleOf(state)
	p.ledger.Refused(pod)
	shown := condition.Status{Reason: c.reason()}
	defer func() { p.conditions.Set(pod, shown) }()

	if nodeName := p.evictedOn(pod); nodeName != "" && c.ticket != nil && p.evictionsOf(ctx, c).KeepsNominations() {
		p.earmarks.Forget(pod.UID)
		return framework.NewPostFilterResultWithNominatedNode(nodeName), fwk.NewStatus(fwk.Unschedulable)
	}
	p.nominations.Refused(pod)
	status := fwk.NewStatus(fwk.Unschedulable, p.ledger.MissingFeatures(pod)...)
	if e, found := p.earmark(ctx, state, pod, statuses); found {
		shown.EarmarkedUntil = e.Until.UTC().Format(time.RFC3339)
		status.AppendReason(fmt.Sprintf("node %s is earmarked for the pod until %s", e.Node, shown.EarmarkedUntil))
		return framework.NewPostFilterResultWithNominatedNode(e.Node), status
	}
	if _, had := p.conditions.EarmarkOf(pod); had {
		// The stock plugin leaves the nomination of a pod that may not preempt.
		return framework.NewPostFilterResultWithNominatedNode(""), status
	}
	return nil, status
}

// PodGroupPostFilter is PostFilter for a pod group, which gets no earmark. It runs before the stock preemption.
func (p *plugin) PodGroupPostFilter(ctx context.Context, state fwk.PodGroupCycleState, group fwk.PodGroupInfo, _ fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	shown := condition.Status{Reason: p.gangs.Reason(state)}
	for _, pod := range group.GetUnscheduledPods() {
		p.ledger.Refused(pod)
		p.conditions.Set(pod, shown)
	}
	if kept := p.gangs.KeptNominations(ctx, state); kept != nil {
		return &fwk.PodGroupPostFilterResult{NominatingInfos: kept}, fwk.NewStatus(fwk.Success, preemption.ErrEvictionsPending.Error())
	}
	missing := sets.New[string]()
	for _, pod := range group.GetUnscheduledPods() {
		p.nominations.Refused(pod)
		missing.Insert(p.ledger.MissingFeatures(pod)...)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable, sets.List(missing)...)
}

// reason returns the label of the refusal that says best why a single pod waits, or "" if there was none.
func (c *cycle) reason() string {
	switch {
	case c.barred != nil:
		return c.barred.reason
	case c.ticket != nil:
		return c.ticket.Reason()
	}
	return ""
}

// allNodes returns the nodes of the attempt's snapshot.
func (p *plugin) allNodes() []fwk.NodeInfo {
	nodes, _ := p.handle.SnapshotSharedLister().NodeInfos().List() // The snapshot's never fails.
	return nodes
}
