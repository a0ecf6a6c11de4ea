// Package podinfo is the only place where numafit reads a v1.Pod: how far the kubelet
// has got with it, and what the kubelet's resource managers may give it.
//
// The scheduler charges a pod to its node until the updater reports it, so the
// two must agree on every answer here. Nothing in this package depends on a
// node. Whether a kubelet really hands out what a pod asks for is for package
// numa to say.
package podinfo

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// annotationConfigHash gives, on a mirror pod, the UID under which the kubelet runs the static pod.
const annotationConfigHash = "kubernetes.io/config.hash"

// KubeletUID returns the UID by which the kubelet's checkpoints know the pod,
// and whether it is the mirror of a static pod. A mirror has a UID of its own,
// which the kubelet's managers never see.
func KubeletUID(pod *v1.Pod) (uid types.UID, static bool) {
	hash, static := pod.Annotations[v1.MirrorPodAnnotationKey]
	if !static {
		return pod.UID, false
	}
	return types.UID(cmp.Or(pod.Annotations[annotationConfigHash], hash, string(pod.UID))), true
}

// Admitted reports whether the pod's status proves that its kubelet admitted it.
// The kubelet writes container statuses only after admission, while the phase is
// still Pending. A start time proves nothing, since a rejected pod gets one too.
func Admitted(pod *v1.Pod) bool {
	s := &pod.Status
	return len(s.ContainerStatuses)+len(s.InitContainerStatuses) > 0 || s.Phase == v1.PodRunning
}

// Started reports whether an app container has been started. By then the memory
// manager has freed the memory of the pod's init containers.
func Started(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s v1.ContainerStatus) bool {
		return s.State.Running != nil || s.ContainerID != ""
	})
}

// Terminal reports whether the pod has succeeded or failed.
func Terminal(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// The reasons that the kubelet writes into the status of a pod that its resource managers reject.
const (
	ReasonTopologyAffinity    = "TopologyAffinityError"
	ReasonSMTAlignment        = "SMTAlignmentError"
	ReasonUnexpectedAdmission = "UnexpectedAdmissionError"
	ReasonEmptyPodSharedPool  = "EmptyPodSharedPoolError"
	// ReasonPodLevelNotSupported is given for spec.resources while the gate PodLevelResources is off.
	ReasonPodLevelNotSupported = "PodLevelResourcesNotSupported"

	// From Kubernetes 1.38 the CPU and memory managers give these two when they
	// run out. So does, in every version, the check of the node's totals.
	ReasonOutOfCPU    = "OutOfcpu"
	ReasonOutOfMemory = "OutOfmemory"
)

// totalsExceeded is in the message of a pod that exceeds the node's totals. It
// comes from InsufficientResourceError in pkg/kubelet/lifecycle/predicate.go.
const totalsExceeded = "Node didn't have enough resource"

// IsManagerRejection reports whether the reason and message of a pod's status, or of an
// event, show that one of the kubelet's resource managers rejected the pod.
func IsManagerRejection(reason, message string) bool {
	switch reason {
	case ReasonTopologyAffinity, ReasonSMTAlignment, ReasonUnexpectedAdmission, ReasonEmptyPodSharedPool, ReasonPodLevelNotSupported:
		return true
	case ReasonOutOfCPU, ReasonOutOfMemory:
		return message != "" && !strings.Contains(message, totalsExceeded)
	}
	return false
}

// Rejected reports whether the pod failed because the kubelet's resource managers rejected it.
func Rejected(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodFailed && IsManagerRejection(pod.Status.Reason, pod.Status.Message)
}

// HoldsClaims reports whether a pod runs with devices from DRA.
func HoldsClaims(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && !Terminal(pod) && (len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil)
}
