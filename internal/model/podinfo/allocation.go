package podinfo

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// HasAllocation reports whether the pod's status says with what requests the
// kubelet admitted it. From 1.33 on, kubelets say so for each container that they have created.
func HasAllocation(pod *v1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s v1.ContainerStatus) bool { return len(s.AllocatedResources) == 0 })
}

// AsAdmitted returns the pod with the requests that its status says the kubelet
// allocated. They differ from the spec's after a resize that the kubelet could not
// make, as it cannot with pinned resources. The result shares memory with pod.
func AsAdmitted(pod *v1.Pod) *v1.Pod {
	if !HasAllocation(pod) || !MayBeResized(pod) {
		return pod
	}
	admitted := *pod
	if Guaranteed(pod) {
		admitted.Status.QOSClass = v1.PodQOSGuaranteed // The requests may no longer equal the limits.
	}
	admitted.Spec.InitContainers = withAllocation(pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
	admitted.Spec.Containers = withAllocation(pod.Spec.Containers, pod.Status.ContainerStatuses)
	return &admitted
}

func withAllocation(containers []v1.Container, statuses []v1.ContainerStatus) []v1.Container {
	allocated := make(map[string]v1.ResourceList, len(statuses))
	for i := range statuses {
		allocated[statuses[i].Name] = statuses[i].AllocatedResources
	}
	containers = slices.Clone(containers)
	for i := range containers {
		requests := v1.ResourceList{}
		maps.Copy(requests, containers[i].Resources.Requests)
		maps.Copy(requests, allocated[containers[i].Name])
		containers[i].Resources.Requests = requests
	}
	return containers
}

// MayBeResized is false only if the pod's status shows no other requests than its
// spec, which holds for nearly every pod. Callers then need not read the status.
func MayBeResized(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodResizePending }) ||
		differ(pod.Spec.InitContainers, pod.Status.InitContainerStatuses) || differ(pod.Spec.Containers, pod.Status.ContainerStatuses)
}

func differ(containers []v1.Container, statuses []v1.ContainerStatus) bool {
	for i := range statuses {
		var requests v1.ResourceList
		status := &statuses[i]
		for j := range containers {
			if containers[j].Name == status.Name {
				requests = containers[j].Resources.Requests
			}
		}
		if !isPartOf(status.AllocatedResources, requests) || status.Resources != nil && !isPartOf(status.Resources.Requests, requests) {
			return true
		}
	}
	return false
}

// isPartOf may miss equal amounts that are spelt differently. Comparing their values can be very slow.
func isPartOf(part, whole v1.ResourceList) bool {
	for name, amount := range part {
		if whole[name] != amount {
			return false
		}
	}
	return true
}
