package gen

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Pod is a generated pod, which prints briefly in the log of a failed test.
type Pod struct{ *v1.Pod }

// GoString lists the containers and their requests.
func (p Pod) GoString() string {
	var b strings.Builder
	b.WriteString(p.Name)
	if p.Spec.Resources != nil {
		fmt.Fprintf(&b, " with pod-level resources (%s)", p.Status.QOSClass)
	}
	if claim := p.Status.ExtendedResourceClaimStatus; claim != nil {
		fmt.Fprintf(&b, " with DRA for %v", claim.RequestMappings)
	}
	for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		fmt.Fprintf(&b, " %s{", c.Name)
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Requests)) {
			quantity := c.Resources.Requests[name]
			fmt.Fprintf(&b, " %s=%s", name, quantity.String())
		}
		b.WriteString(" }")
	}
	return b.String()
}

// Pods generates pods with the given name, sized so that a few of them fill the node.
func (n Node) Pods(name string) *rapid.Generator[Pod] {
	return rapid.Custom(func(t *rapid.T) Pod {
		var options []pods.Option
		size := podSize{node: n, width: 1, focus: oneOf(t, onAll, onAll, onAll, onCPUs, onMemory, onDevices)}
		inits, apps := oneOf(t, 0, 0, 0, 1, 1, 2, 3), oneOf(t, 1, 1, 1, 2, 2, 3)
		if len(n.Machine.Zones) > 1 && (oneIn(t, 5) || size.focus != onAll && oneIn(t, 3)) {
			size.width = 2 + below(t, len(n.Machine.Zones)-1)*below(t, 2)
			if oneIn(t, 2) {
				inits, apps = 0, 1
			}
		}
		for i := range inits {
			if oneIn(t, 3) {
				options = append(options, pods.Sidecar(fmt.Sprint("sidecar", i), size.container(t, false)...))
			} else {
				options = append(options, pods.Init(fmt.Sprint("init", i), size.container(t, oneIn(t, 2))...))
			}
		}
		for i := range apps {
			options = append(options, pods.App(fmt.Sprint("app", i), size.container(t, i == 0)...))
		}
		if oneIn(t, 10) {
			options = append(options, pods.Burstable())
		}
		pod := pods.New(name, options...)
		if oneIn(t, 10) {
			pod.Spec.Overhead = pods.Amount("cpu", "250m")
		}
		if oneIn(t, 25) {
			all := v1.ResourceList{v1.ResourceCPU: resource.MustParse("512"), v1.ResourceMemory: resource.MustParse("1Ti")}
			pod.Spec.Resources = &v1.ResourceRequirements{Requests: all, Limits: all}
			pod.Status.QOSClass = v1.PodQOSGuaranteed
		}
		return Pod{pod}
	})
}

// podSize draws containers. In a wide pod the main ones need several zones, of
// most resources at once, or restricted would seldom admit any.
type podSize struct {
	node  Node
	width int
	focus focus
}

// focus is what a pod asks for in earnest. Of the rest it asks little or
// nothing, which lets it reach the rules that only one manager has.
type focus int

const (
	onAll focus = iota
	onCPUs
	onMemory
	onDevices
)

func (s podSize) container(t *rapid.T, main bool) []v1.ResourceList {
	m := s.node.Machine
	width := 1
	if main {
		width = s.width
	}
	// amount draws up to a zone's worth, on top of the zones before the last.
	amount := func(perZone int) int {
		if width > 1 && !oneIn(t, 8) {
			return (width-1)*perZone + 1 + below(t, perZone)*below(t, 2)
		}
		if main && oneIn(t, 3) {
			return 1 + below(t, perZone)
		}
		return 1 + below(t, (perZone+2)/3)
	}

	cpus := amount(m.Zones[0].Cores * m.ThreadsPerCore)
	if s.node.Config.CPUOptions["full-pcpus-only"] != "" && !oneIn(t, 10) {
		cpus += (m.ThreadsPerCore - cpus%m.ThreadsPerCore) % m.ThreadsPerCore
	}
	lists := []v1.ResourceList{pods.CPU(cpus), pods.Memory(fmt.Sprint(amount(14)*512, "Mi"))}
	if s.focus == onCPUs || s.focus == onDevices {
		lists[1] = pods.Memory("256Mi")
	}
	if s.focus == onMemory || s.focus == onDevices || oneIn(t, 10) {
		lists[0] = pods.Amount("cpu", fmt.Sprint(cpus*1000-500, "m"))
	}
	if oneIn(t, 60) {
		lists[1] = pods.Memory("0.1Gi")
	}
	return slices.Concat(lists, s.hugePages(t, amount), s.devices(t, amount))
}

func (s podSize) hugePages(t *rapid.T, amount func(perZone int) int) (lists []v1.ResourceList) {
	// Only sizes that the machine has, so that any test may put the pod to a kubelet. UnusualPods draws others.
	for size := range s.node.Machine.Zones[0].HugePages {
		if (s.focus == onAll || s.focus == onMemory) && oneIn(t, 3) {
			name := "hugepages-" + resource.NewQuantity(size, resource.BinarySI).String()
			lists = append(lists, pods.Amount(name, fmt.Sprint(orZero(t, amount(2)), "Gi")))
		}
	}
	return lists
}

func (s podSize) devices(t *rapid.T, amount func(perZone int) int) (lists []v1.ResourceList) {
	m := s.node.Machine
	for _, name := range []string{pods.GPU, NIC} {
		count := len(slices.DeleteFunc(slices.Clone(m.Devices), func(d kubelet.Device) bool { return d.Resource != name }))
		if count > 0 && (s.focus == onDevices && !oneIn(t, 4) || s.focus == onAll && oneIn(t, 3)) || oneIn(t, 60) {
			lists = append(lists, pods.Count(name, orZero(t, amount(max(count/len(m.Zones), 1)))))
		}
	}
	return lists
}

func orZero(t *rapid.T, amount int) int {
	if oneIn(t, 10) {
		return 0
	}
	return amount
}
