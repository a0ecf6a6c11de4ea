package plugin

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/scheduler/claims"
)

// EventsToRegister names the events that the cache cannot see the effect of.
//
// NRTs are not among them. The framework would watch them a
// second time, and could retry a pod before our cache had the change.
func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	// This is the plugin's first call once its profile is built, and an error stops the scheduler.
	if err := p.readProfile(); err != nil {
		return nil, err
	}
	events := []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}, QueueingHintFn: p.afterNodeAdded},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: p.afterPodUpdated},
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}, QueueingHintFn: p.afterPodLeft},
	}
	if p.aligner != nil {
		events = append(events, claims.Events(p.waitsForDevices)...)
	}
	return events, nil
}

// waitsForDevices tells whether a node may have refused the pod for where its devices are.
func (p *plugin) waitsForDevices(pod *v1.Pod) bool {
	if ticket := p.waiting.Ticket(pod.UID); ticket != nil {
		return ticket.Refusals().DevicesApart
	}
	// The members of a pod group have no tickets.
	if pod.Spec.SchedulingGroup == nil {
		return false
	}
	signature, _ := p.cache.SignatureOf(pod)
	return p.aligner.Insists(pod, signature)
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
	before, had := old.Annotations[fit.AlignmentAnnotation]
	after, has := pod.Annotations[fit.AlignmentAnnotation]
	// The generation would be cheaper to compare, but pods have none on a 1.32 API server.
	was, _ := p.cache.SignatureOf(old)
	is, _ := p.cache.SignatureOf(pod)
	if before != after || had != has || was != is {
		return fwk.Queue, nil
	}
	return fwk.QueueSkip, nil
}

// afterPodLeft handles a pod that left a node, or lost its nomination or
// reservation. The waitlist wakes the pods that fit into the room that this
// frees, so the hint queues a pod only in the cases that the waitlist misses.
func (p *plugin) afterPodLeft(_ klog.Logger, pod *v1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
	left, _, err := schedulerutil.As[*v1.Pod](oldObj, newObj)
	if err != nil || left == nil {
		return fwk.Queue, err
	}
	if left.UID == pod.UID {
		return fwk.QueueSkip, nil
	}
	var queue bool
	switch node := left.Spec.NodeName; {
	case node == "":
		// Nominations are the framework's business, and no view shows them.
		ticket := p.waiting.Ticket(pod.UID)
		queue = ticket != nil && ticket.Refusals().ForNominated
	case node == pod.Status.NominatedNodeName:
		// While a preemptor's evictions run, the queue swallows our wake-ups.
		queue = true
	case left.Status.StartTime == nil:
		// A binding may have failed. No claim event tells of the devices that it frees.
		queue = p.waitsForDevices(pod)
	}
	if queue {
		return fwk.Queue, nil
	}
	return fwk.QueueSkip, nil
}

// SignPod lets the framework reuse one pod's ranking of nodes for equivalent pods.
func (p *plugin) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	if p.packs {
		return nil, fwk.NewStatus(fwk.Unschedulable, "each binding can change which node ranks first")
	}
	signature, err := p.cache.SignatureOf(pod)
	if err != nil {
		return nil, fwk.NewStatus(fwk.Unschedulable, err.Error())
	}
	if p.auditor.Concerns(pod, signature) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "the ranking of nodes for a pod with DRA devices changes with each allocation")
	}
	if signature == nil {
		return nil, nil
	}
	return []fwk.SignFragment{{Key: "numafit.io/signature", Value: []byte(signature.Key())}}, nil
}
