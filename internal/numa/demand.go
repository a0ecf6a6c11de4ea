package numa

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
)

// The largest pod that the model judges. A larger one gets RuleTooComplex.
const (
	MaxContainers   = 1024
	MaxPodResources = 1024

	// maxAmount is more than any machine has, and far enough from overflow to add to.
	maxAmount = 1 << 58
)

// Demand is what a pod asks of the zones. It must not be changed.
type Demand struct {
	// Containers are in the order of admission: init containers, then app containers.
	Containers []Container
	// Resources names what any container asks for: cpu, memory, hugepages, devices.
	Resources []Resource
	// Pod is what the kubelet aligns in pod scope.
	Pod        []Request
	Guaranteed bool

	podLevel  bool // the pod sets spec.resources, which turns CPU and memory pinning off
	oversized bool
	key       string
}

// ContainerKind tells how long a container keeps what it takes.
type ContainerKind uint8

// The kinds of container.
const (
	AppContainer     ContainerKind = iota
	InitContainer                  // runs to completion, so later containers may reuse what it has
	SidecarContainer               // an init container that keeps running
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
	// fractional marks memory that is not a whole number of bytes, such as
	// 0.1Gi, which the memory manager cannot read.
	fractional bool
}

// Compile extracts a pod's demand. It returns nil if the pod can want nothing
// from a zone on any machine. As in the API server, a limit stands in for a missing request.
func Compile(pod *v1.Pod) *Demand {
	d := Demand{Guaranteed: isGuaranteed(pod), podLevel: hasPodLevelResources(pod)}
	pinned := d.Guaranteed && !d.podLevel
	names := askedNames(pod, pinned)
	if len(names) == 0 && !d.Guaranteed {
		return nil
	}
	if len(pod.Spec.InitContainers)+len(pod.Spec.Containers) > MaxContainers || len(names) > MaxPodResources {
		return &Demand{Guaranteed: d.Guaranteed, oversized: true, key: "oversized " + strconv.FormatBool(d.Guaranteed)}
	}
	for i, name := range slices.SortedFunc(maps.Keys(names), compareResourceNames) {
		names[name] = i
		d.Resources = append(d.Resources, Resource{Name: name, Kind: kindOf(name)})
	}
	for c, kind := range containersOf(pod) {
		container := Container{Name: c.Name, Kind: kind}
		for name, quantity := range asked(c, pinned) {
			amount, whole := amountOf(quantity)
			container.Requests = append(container.Requests, Request{Resource: names[name], Amount: amount, fractional: !whole && isMemory(name)})
		}
		slices.SortFunc(container.Requests, func(a, b Request) int { return a.Resource - b.Resource })
		d.Containers = append(d.Containers, container)
	}
	d.Pod = d.podRequests()
	d.key = d.makeKey()
	compiled := d // only pods that want something pay for the allocation
	return &compiled
}

// Key identifies the demand: equal keys get equal verdicts and equal messages.
func (d *Demand) Key() string { return d.key }

// Amount returns what a container asks of a resource, or with container -1 what the pod does.
func (d *Demand) Amount(container, resource int) int64 {
	for _, r := range d.requests(container) {
		if r.Resource == resource {
			return r.Amount
		}
	}
	return 0
}

// wholePod stands where a container index would, for the unit of pod scope.
const wholePod = -1

func (d *Demand) requests(unit int) []Request {
	if unit == wholePod {
		return d.Pod
	}
	return d.Containers[unit].Requests
}

// podRequests returns the most that the pod's containers need at any one time.
func (d *Demand) podRequests() []Request {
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
	var requests []Request
	for i, t := range totals {
		// The memory manager overlooks types that no app container asks for, and
		// gives no hints at all for a pod with an amount that it cannot read.
		if d.Resources[i].Kind != KindMemory || t.inApp && !fractional {
			requests = append(requests, Request{Resource: i, Amount: t.peak})
		}
	}
	return requests
}

func (d *Demand) makeKey() string {
	key := make([]byte, 0, 128)
	key = strconv.AppendBool(key, d.Guaranteed)
	key = strconv.AppendBool(append(key, ' '), d.podLevel)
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
		}
	}
	return string(key)
}

func kindOf(name string) Kind {
	switch {
	case name == cpuName:
		return KindCPU
	case isMemory(name):
		return KindMemory
	}
	return KindDevice
}

// isExtended reports whether a device plugin could register the name.
func isExtended(name string) bool {
	return strings.Contains(name, "/") && !strings.Contains(name, v1.ResourceDefaultNamespacePrefix)
}

// amountOf rounds a quantity up into 0 to maxAmount, and reports whether it was a whole number.
func amountOf(q apiresource.Quantity) (amount int64, whole bool) {
	// The approximation comes first: exact arithmetic on 1e999999999 would not end soon.
	switch approximate := q.AsApproximateFloat64(); {
	case approximate >= maxAmount:
		return maxAmount, true
	case approximate > 0:
		return q.Value(), q.CmpInt64(q.Value()) == 0
	}
	return 0, true
}
