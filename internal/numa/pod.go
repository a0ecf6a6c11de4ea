package numa

import (
	"iter"

	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
)

// This file reads a v1.Pod the way the kubelet's managers do. Pod overhead and
// ephemeral containers do not appear because none of them looks at either.

// containersOf yields the pod's containers in the order of admission.
func containersOf(pod *v1.Pod) iter.Seq2[*v1.Container, ContainerKind] {
	return func(yield func(*v1.Container, ContainerKind) bool) {
		for i := range pod.Spec.InitContainers {
			c, kind := &pod.Spec.InitContainers[i], InitContainer
			if c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways {
				kind = SidecarContainer
			}
			if !yield(c, kind) {
				return
			}
		}
		for i := range pod.Spec.Containers {
			if !yield(&pod.Spec.Containers[i], AppContainer) {
				return
			}
		}
	}
}

// asked yields what a container may get from a zone: its device limits and, in
// a pod whose resources are pinned, its memory and whole CPUs.
func asked(c *v1.Container, pinned bool) iter.Seq2[string, apiresource.Quantity] {
	return func(yield func(string, apiresource.Quantity) bool) {
		for name, quantity := range c.Resources.Requests {
			if pinned && isPinnable(string(name), quantity) && !yield(string(name), quantity) {
				return
			}
		}
		for name, quantity := range c.Resources.Limits {
			_, requested := c.Resources.Requests[name]
			wanted := isExtended(string(name)) || pinned && !requested && isPinnable(string(name), quantity)
			if wanted && !yield(string(name), quantity) {
				return
			}
		}
	}
}

func isPinnable(name string, quantity apiresource.Quantity) bool {
	if name == cpuName {
		amount, whole := amountOf(quantity)
		return whole && amount > 0
	}
	return isMemory(name)
}

// askedNames returns a map with a key for each resource that any container asks for.
func askedNames(pod *v1.Pod, pinned bool) map[string]int {
	var names map[string]int
	for c := range containersOf(pod) {
		for name := range asked(c, pinned) {
			if names == nil {
				names = map[string]int{}
			}
			names[name] = 0
		}
	}
	return names
}

func hasPodLevelResources(pod *v1.Pod) bool {
	if pod.Spec.Resources == nil {
		return false
	}
	for _, list := range []v1.ResourceList{pod.Spec.Resources.Requests, pod.Spec.Resources.Limits} {
		for name := range list {
			if kindOf(string(name)) != KindDevice {
				return true
			}
		}
	}
	return false
}

func isGuaranteed(pod *v1.Pod) bool {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass == v1.PodQOSGuaranteed
	}
	if hasPodLevelResources(pod) {
		return requestsEqualLimits(pod.Spec.Resources)
	}
	for c := range containersOf(pod) {
		if !requestsEqualLimits(&c.Resources) {
			return false
		}
	}
	return len(pod.Spec.Containers) > 0
}

func requestsEqualLimits(r *v1.ResourceRequirements) bool {
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		limit := r.Limits[name]
		if limit.Sign() <= 0 {
			return false
		}
		request, ok := r.Requests[name]
		if !ok {
			continue
		}
		// Comparing the rounded amounts first spares Cmp exponents that are far apart.
		a, _ := amountOf(request)
		b, _ := amountOf(limit)
		if a != b || a < maxAmount && request.Cmp(limit) != 0 {
			return false
		}
	}
	return true
}
