package noderesourcetopology

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/numafit/numafit/internal/cache"
)

// pluginLister is what the framework's handle offers beyond fwk.Handle.
type pluginLister interface {
	ListPlugins() *schedulerconfig.Plugins
}

// EventsToRegister names the events that the cache cannot see the effect of.
//
// NodeResourceTopologies are not among them. The framework would watch them a
// second time, and could retry a pod before our cache had the change.
func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	// This is the first moment at which the profile's plugins are known.
	if profile, ok := p.handle.(pluginLister); ok {
		lacks := func(set schedulerconfig.PluginSet) bool {
			return !slices.ContainsFunc(set.Enabled, func(p schedulerconfig.Plugin) bool { return p.Name == Name })
		}
		plugins := profile.ListPlugins()
		p.unfiltered = lacks(plugins.Filter)
		if lacks(plugins.Reserve) {
			p.unreserved.Store(true)
		}
	}
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}, QueueingHintFn: p.afterNodeAdded},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: p.afterPodUpdated},
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}, QueueingHintFn: p.afterPodLeft},
	}, nil
}

// afterNodeAdded queues a pod that the new node takes. If the node refuses it
// for now, the pod waits for that node as for those that it has tried.
func (p *plugin) afterNodeAdded(_ klog.Logger, pod *v1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
	_, node, err := schedulerutil.As[*v1.Node](oldObj, newObj)
	if err != nil {
		return fwk.Queue, err
	}
	if ticket := p.waiting.Ticket(pod.UID); ticket != nil && !ticket.Offer(node.Name) {
		return fwk.QueueSkip, nil
	}
	return fwk.Queue, nil
}

// afterPodUpdated queues a pod whose own demand or alignment has changed.
func (p *plugin) afterPodUpdated(_ klog.Logger, _ *v1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
	old, pod, err := schedulerutil.As[*v1.Pod](oldObj, newObj)
	if err != nil || old == nil || pod == nil {
		return fwk.Queue, err
	}
	before, had := old.Annotations[cache.AlignmentAnnotation]
	after, has := pod.Annotations[cache.AlignmentAnnotation]
	if before != after || had != has || old.Generation != pod.Generation {
		return fwk.Queue, nil
	}
	return fwk.QueueSkip, nil
}

// afterPodLeft handles a pod that left a node or lost its claim on one. Room
// that this frees is the cache's news, so it queues only for other reasons.
func (p *plugin) afterPodLeft(_ klog.Logger, pod *v1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
	left, _, err := schedulerutil.As[*v1.Pod](oldObj, newObj)
	if err != nil || left == nil {
		return fwk.Queue, err
	}
	if left.UID == pod.UID {
		return fwk.QueueSkip, nil
	}
	ticket := p.waiting.Ticket(pod.UID)
	var queue bool
	switch node := left.Spec.NodeName; {
	case node == "":
		// Nominations are the framework's business, and no view shows them.
		queue = ticket != nil && ticket.YieldedToNominee()
	case node == pod.Status.NominatedNodeName:
		// While a preemptor's evictions run, the queue swallows our wake-ups.
		queue = true
	case left.Status.StartTime == nil:
		// A binding may have failed. Without Unreserve the cache cannot know,
		// and it does not tell the members of a pod group.
		queue = p.unreserved.Load() || pod.Spec.SchedulingGroup != nil
	}
	if queue {
		return fwk.Queue, nil
	}
	return fwk.QueueSkip, nil
}

// SignPod lets the framework reuse one pod's ranking of nodes for its twins.
func (p *plugin) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	shape, err := p.cache.Shape(pod)
	if err != nil {
		return nil, fwk.NewStatus(fwk.Unschedulable, err.Error())
	}
	if shape == nil {
		return nil, nil
	}
	return []fwk.SignFragment{{Key: "numafit.io/shape", Value: []byte(shape.Key())}}, nil
}
