package podinfo

import (
	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// HasPodLevelResources reports whether the pod sets CPU, memory or hugepages in spec.resources.
func HasPodLevelResources(pod *v1.Pod) bool { return resourcehelper.IsPodLevelResourcesSet(pod) }

// Guaranteed reports whether the pod's QoS class is Guaranteed. Like the kubelet
// (GetPodQOS in pkg/apis/core/v1/helper/qos), it believes the status. It works the
// class out only for a pod that has none, such as a template.
func Guaranteed(pod *v1.Pod) bool {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass == v1.PodQOSGuaranteed
	}
	if HasPodLevelResources(pod) {
		return RequestsEqualLimits(pod.Spec.Resources)
	}
	for c := range containersOf(pod) {
		if !RequestsEqualLimits(&c.Resources) {
			return false
		}
	}
	return len(pod.Spec.Containers) > 0
}

// RequestsEqualLimits reports whether CPU and memory have limits, and no other requests.
func RequestsEqualLimits(r *v1.ResourceRequirements) bool {
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		limit := r.Limits[name]
		if limit.Sign() <= 0 {
			return false
		}
		request, ok := r.Requests[name]
		if !ok {
			continue
		}
		// The rounded amounts are compared first, because Cmp is very slow on exponents that are far apart.
		a, _ := amountOf(request)
		b, _ := amountOf(limit)
		if a != b || a < MaxAmount && request.Cmp(limit) != 0 {
			return false
		}
	}
	return true
}
