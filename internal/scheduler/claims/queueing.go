package claims

import (
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"
)

// Events returns the events that can free a device in the zone of a strict pod. They queue
// the pods for which waits is true. The waitlist covers the other half: a change in where
// the pod's CPUs would land.
func Events(waits func(*v1.Pod) bool) []fwk.ClusterEventWithHint {
	afterDevicesChanged := func(_ klog.Logger, pod *v1.Pod, _, _ any) (fwk.QueueingHint, error) {
		if waits(pod) {
			return fwk.Queue, nil
		}
		return fwk.QueueSkip, nil
	}
	afterClaimChanged := func(logger klog.Logger, pod *v1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
		old, claim, err := schedulerutil.As[*resourceapi.ResourceClaim](oldObj, newObj)
		if err != nil {
			return fwk.Queue, err
		}
		if gaveBack := (old == nil || old.Status.Allocation != nil) && (claim == nil || claim.Status.Allocation == nil); !gaveBack {
			return fwk.QueueSkip, nil
		}
		return afterDevicesChanged(logger, pod, oldObj, newObj)
	}
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.ResourceClaim, ActionType: fwk.Update | fwk.Delete}, QueueingHintFn: afterClaimChanged},
		{Event: fwk.ClusterEvent{Resource: fwk.ResourceSlice, ActionType: fwk.All}, QueueingHintFn: afterDevicesChanged},
		{Event: fwk.ClusterEvent{Resource: fwk.DeviceClass, ActionType: fwk.Add | fwk.Update}, QueueingHintFn: afterDevicesChanged},
	}
}
