package numa

import (
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// This file turns a pod into the model's input. The totals for pod scope follow
// podGuaranteedCPUs in pkg/kubelet/cm/cpumanager/policy_static.go,
// getPodRequestedResources in memorymanager/policy_static.go, and
// getPodDeviceRequest in devicemanager/topology_hints.go.

// The largest pod that the model checks. A larger one gets RuleTooComplex.
const (
	maxContainers   = 1024
	maxPodResources = 1024

	maxAmount = podinfo.MaxAmount
)

// Demand is everything that some kubelet could take from its zones for a pod. Machine.ResourceFor
// tells which parts of it one kubelet hands out. It must not be changed.
type Demand struct {
	// Containers are in the order of admission: init containers, then app containers.
	Containers []Container
	// Resources names what any container asks for: cpu, memory, hugepages, devices.
	Resources []Resource
	// Pod is what the kubelet aligns in pod scope.
	Pod        []Request
	Guaranteed bool
	// Oversized is set for a pod that exceeds the limits above. Its Containers are empty.
	Oversized bool

	// podAllMemory is Pod for a kubelet with Features.PodHintsAllMemory.
	podAllMemory []Request
	podLevel     bool // the pod sets spec.resources
	// lacksMemory is set if a container of a Guaranteed pod requests no memory. Only spec.resources allows that.
	lacksMemory bool
	key         string
}

// ContainerKind tells how long a container keeps what it takes.
type ContainerKind = podinfo.ContainerKind

// The kinds of container.
const (
	AppContainer     = podinfo.AppContainer
	InitContainer    = podinfo.InitContainer
	SidecarContainer = podinfo.SidecarContainer
)

// Container is one container's part of a Demand.
type Container struct {
	Name string
	Kind ContainerKind
	// Requests go by resource index. They leave out what no kubelet pins, such
	// as fractional CPUs. An amount of 0 is kept: it still constrains the zones.
	Requests []Request
}

// Request is an amount of one resource.
type Request struct {
	Resource int // index in Demand.Resources
	Amount   int64
	// These are as in podinfo.Request.
	fractional, dra bool
}

// onlyPodLevel is the demand of every pod that is not pinned and sets spec.resources.
var onlyPodLevel = Demand{podLevel: true, key: "pod-level"}

// NoDemand stands for a pod that asks nothing of the kubelet, where a demand is needed all the same.
var NoDemand = &Demand{key: "none"}

// Compile extracts a pod's demand. It returns nil, and does not allocate, if
// every kubelet's managers admit the pod and give it nothing.
//
// A pod that sets spec.resources always has a demand, even if it is not pinned,
// because a kubelet with Features.RejectsPodLevel rejects it.
func Compile(pod *v1.Pod) *Demand {
	podLevel := podinfo.HasPodLevelResources(pod)
	switch pinned := podinfo.Pinned(pod); {
	case !pinned && podLevel:
		return &onlyPodLevel
	case !pinned:
		return nil
	}
	d := &Demand{Guaranteed: podinfo.Guaranteed(pod), podLevel: podLevel}
	d.Oversized = len(pod.Spec.InitContainers)+len(pod.Spec.Containers) > maxContainers || !d.addContainers(podinfo.Containers(pod))
	d.Pod, d.podAllMemory = d.sumContainers()
	d.key = d.makeKey()
	return d
}

// addContainers fills in d.Resources and d.Containers, unless the resources are too many.
func (d *Demand) addContainers(containers []podinfo.Container) bool {
	d.Resources = make([]Resource, 0, 4)
	for _, c := range containers {
		for _, r := range c.Requests {
			if index, found := d.findResource(r.Name); !found {
				d.Resources = slices.Insert(d.Resources, index, Resource{Name: r.Name, Kind: r.Kind})
			}
			if len(d.Resources) > maxPodResources {
				d.Resources = nil
				return false
			}
		}
	}
	for i, c := range containers {
		container := Container{Name: c.Name, Kind: c.Kind, Requests: make([]Request, len(c.Requests))}
		for j, r := range c.Requests {
			index, _ := d.findResource(r.Name)
			container.Requests[j] = Request{Resource: index, Amount: r.Amount, fractional: r.Fractional, dra: r.DRA}
		}
		d.Containers = append(d.Containers, container)
		d.lacksMemory = d.lacksMemory || d.Guaranteed && d.podLevel && !d.requestsMemory(i)
	}
	return true
}

// findResource returns where a resource is in d.Resources, or else where it belongs.
func (d *Demand) findResource(name string) (index int, found bool) {
	return slices.BinarySearchFunc(d.Resources, name, func(r Resource, name string) int { return podinfo.CompareResourceNames(r.Name, name) })
}

// Pinned reports whether some kubelet may give the pod anything from a zone. It
// is false for nil, for NoDemand, and for a pod that has one only for its spec.resources.
func (d *Demand) Pinned() bool { return d != nil && d != NoDemand && d != &onlyPodLevel }

// requestsMemory reports whether a container asks for ordinary memory, as opposed to hugepages.
func (d *Demand) requestsMemory(container int) bool {
	return slices.ContainsFunc(d.Containers[container].Requests, func(r Request) bool { return d.Resources[r.Resource].Name == memoryName })
}

// Key identifies the demand: equal keys get equal verdicts and equal messages.
func (d *Demand) Key() string { return d.key }

// Amount returns what a container asks of a resource, or with WholePod what the pod does.
func (d *Demand) Amount(container, resource int) int64 {
	for _, r := range d.requests(container) {
		if r.Resource == resource {
			return r.Amount
		}
	}
	return 0
}

// WholePod takes the place of a container index in pod scope. Either is called a unit:
// that for which the topology manager chooses one hint.
const WholePod = -1

func (d *Demand) requests(unit int) []Request {
	if unit == WholePod {
		return d.podAllMemory
	}
	return d.Containers[unit].Requests
}

// podRequests returns what the machine's kubelet aligns in pod scope.
func (m *Machine) podRequests(d *Demand) []Request {
	if m.spec.Settings.Features.PodHintsAllMemory {
		return d.podAllMemory
	}
	return d.Pod
}

// sumContainers returns the most that the pod's containers need at any one time.
// The first list leaves out the types of memory that no app container asks for.
func (d *Demand) sumContainers() (pod, podAllMemory []Request) {
	type total struct {
		running, peak int64
		inApp         bool
	}
	totals := make([]total, len(d.Resources))
	fractional := false
	for _, c := range d.Containers {
		for _, r := range c.Requests {
			t := &totals[r.Resource]
			now := min(t.running+r.Amount, maxAmount)
			t.peak = max(t.peak, now)
			if c.Kind != InitContainer {
				t.running = now
			}
			t.inApp = t.inApp || c.Kind == AppContainer
			fractional = fractional || r.fractional
		}
	}
	pod, podAllMemory = make([]Request, 0, len(totals)), make([]Request, 0, len(totals))
	for i, t := range totals {
		memory := d.Resources[i].Kind == KindMemory
		if memory && fractional {
			continue // The memory manager gives no hints at all if it cannot read one amount.
		}
		podAllMemory = append(podAllMemory, Request{Resource: i, Amount: t.peak})
		if !memory || t.inApp {
			pod = append(pod, Request{Resource: i, Amount: t.peak})
		}
	}
	return pod, podAllMemory
}

func (d *Demand) makeKey() string {
	key := make([]byte, 0, 128)
	key = strconv.AppendBool(key, d.Guaranteed)
	key = strconv.AppendBool(append(key, ' '), d.podLevel)
	key = strconv.AppendBool(append(key, ' '), d.Oversized)
	for _, r := range d.Resources {
		key = strconv.AppendQuote(append(key, ' '), r.Name)
	}
	for _, c := range d.Containers {
		key = strconv.AppendQuote(append(key, ';', '0'+byte(c.Kind)), c.Name)
		for _, r := range c.Requests {
			key = strconv.AppendInt(append(key, ' '), int64(r.Resource), 10)
			key = strconv.AppendInt(append(key, '='), r.Amount, 10)
			if r.fractional {
				key = append(key, '~')
			}
			if r.dra {
				key = append(key, '*')
			}
		}
	}
	return string(key)
}
