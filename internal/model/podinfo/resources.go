package podinfo

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// This file reads a pod's spec as the kubelet's managers do. It follows
// guaranteedCPUs in pkg/kubelet/cm/cpumanager/policy_static.go,
// getContainerRequestedResources in memorymanager/policy_static.go, and
// getContainerDeviceRequest and isDRAExtendedResource in devicemanager. Pod
// overhead and ephemeral containers do not appear, because no manager looks at them.
//
// The pod may be a template that no API server has defaulted, so a limit stands
// in for a missing request.

// MaxAmount is the largest Request.Amount. It is more than any machine has, and
// far enough from overflow to add to.
const MaxAmount = 1 << 58

// ResourceKind tells which of the kubelet's managers hands a resource out.
type ResourceKind uint8

// The kinds of resource.
const (
	CPU    ResourceKind = iota
	Memory              // memory and hugepages, in bytes
	Device
)

// ContainerKind tells how long a container keeps what it takes.
type ContainerKind uint8

// The kinds of container.
const (
	AppContainer     ContainerKind = iota
	InitContainer                  // runs to completion, so later containers may reuse what it has
	SidecarContainer               // an init container that keeps running
)

// Container is what one container may get from the kubelet's managers.
type Container struct {
	Name string
	Kind ContainerKind
	// Requests are in the order of CompareResourceNames. They hold the container's
	// device limits and, in a Guaranteed pod, its memory, hugepages and whole CPUs.
	// An amount of 0 is kept, because it still gives the kubelet hints.
	Requests []Request
}

// Request is an amount of one resource.
type Request struct {
	Name   string
	Kind   ResourceKind
	Amount int64 // rounded up, from 0 to MaxAmount
	// Fractional marks memory that is not a whole number of bytes, such as
	// 0.1Gi, which the memory manager cannot read.
	Fractional bool
	// DRA marks a device limit that the pod's status assigns to a DRA claim. The
	// device manager allocates nothing for it, even if a plugin has the same name.
	DRA bool
}

// Pinned reports whether some kubelet may give the pod exclusive CPUs, memory or
// devices: whether it is Guaranteed or has a device limit. The updater reports
// these pods, and the scheduler waits for it to. It does not allocate.
func Pinned(pod *v1.Pod) bool {
	if Guaranteed(pod) {
		return true
	}
	for c := range containersOf(pod) {
		for name := range c.Resources.Limits {
			if IsDevice(string(name)) {
				return true
			}
		}
	}
	return false
}

// NamesDRA reports whether the pod has claims, or asks for a DeviceClass by its name. It does not allocate.
func NamesDRA(pod *v1.Pod) bool {
	for c := range containersOf(pod) {
		for _, list := range [...]v1.ResourceList{c.Resources.Requests, c.Resources.Limits} {
			for name := range list {
				if strings.HasPrefix(string(name), resourceapi.ResourceDeviceClassPrefix) {
					return true
				}
			}
		}
	}
	return len(pod.Spec.ResourceClaims) > 0
}

// Containers returns the pod's containers in the order of admission: init
// containers, then app containers.
//
// It keeps the CPUs and memory of a pod that HasPodLevelResources, although only
// kubelets before 1.34 pin them.
func Containers(pod *v1.Pod) []Container {
	guaranteed, byDRA := Guaranteed(pod), servedByDRA(pod)
	containers := make([]Container, 0, len(pod.Spec.InitContainers)+len(pod.Spec.Containers))
	for spec, kind := range containersOf(pod) {
		c := Container{Name: spec.Name, Kind: kind}
		for name, limit := range spec.Resources.Limits {
			if _, requested := spec.Resources.Requests[name]; IsDevice(string(name)) {
				amount, _ := amountOf(limit)
				c.Requests = append(c.Requests, Request{Name: string(name), Kind: Device, Amount: amount, DRA: byDRA[deviceLimit{c.Name, string(name)}]})
			} else if guaranteed && !requested {
				c.addExclusive(string(name), limit)
			}
		}
		for name, request := range spec.Resources.Requests {
			if guaranteed {
				c.addExclusive(string(name), request)
			}
		}
		slices.SortFunc(c.Requests, func(a, b Request) int { return CompareResourceNames(a.Name, b.Name) })
		containers = append(containers, c)
	}
	return containers
}

// addExclusive adds a Guaranteed pod's request, if it is for memory or for whole CPUs.
func (c *Container) addExclusive(name string, quantity resource.Quantity) {
	switch amount, whole := amountOf(quantity); {
	case IsMemory(name):
		c.Requests = append(c.Requests, Request{Name: name, Kind: Memory, Amount: amount, Fractional: !whole})
	case name == string(v1.ResourceCPU) && whole && amount > 0:
		c.Requests = append(c.Requests, Request{Name: name, Kind: CPU, Amount: amount})
	}
}

type deviceLimit struct{ container, resource string }

func servedByDRA(pod *v1.Pod) map[deviceLimit]bool {
	claim := pod.Status.ExtendedResourceClaimStatus
	if claim == nil {
		return nil
	}
	served := make(map[deviceLimit]bool, len(claim.RequestMappings))
	for _, m := range claim.RequestMappings {
		served[deviceLimit{m.ContainerName, m.ResourceName}] = true
	}
	return served
}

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

// IsMemory reports whether the resource is memory or a size of hugepages.
func IsMemory(name string) bool {
	return name == string(v1.ResourceMemory) || strings.HasPrefix(name, v1.ResourceHugePagesPrefix)
}

// IsDevice reports whether a device plugin could register the resource.
func IsDevice(name string) bool {
	return strings.Contains(name, "/") && !strings.Contains(name, v1.ResourceDefaultNamespacePrefix)
}

// CompareResourceNames puts cpu first, then memory, then hugepages, then devices.
func CompareResourceNames(a, b string) int {
	rank := func(name string) int {
		switch {
		case name == string(v1.ResourceCPU):
			return 0
		case name == string(v1.ResourceMemory):
			return 1
		case IsMemory(name):
			return 2
		}
		return 3
	}
	return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b))
}

// amountOf rounds a quantity up into 0 to MaxAmount, and reports whether it was a whole number.
func amountOf(q resource.Quantity) (amount int64, whole bool) {
	// The approximation comes first: exact arithmetic on 1e999999999 would not end soon.
	switch approximate := q.AsApproximateFloat64(); {
	case approximate >= MaxAmount:
		return MaxAmount, true
	case approximate > 0:
		return q.Value(), q.CmpInt64(q.Value()) == 0
	}
	return 0, true
}
