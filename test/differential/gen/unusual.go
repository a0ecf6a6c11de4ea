package gen

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// This file adds what few clusters have, and what the kubelet's versions treat differently.

// WithZonelessDevices has some of the node's plugins describe their devices on
// no zone in another way than by no topology: by an empty one, or by zone -1.
func WithZonelessDevices(t *rapid.T, n Node) Node {
	n.Machine.Devices = slices.Clone(n.Machine.Devices)
	for _, resource := range []string{pods.GPU, NIC} {
		form := oneOf(t,
			func(*kubelet.Device) {},
			func(d *kubelet.Device) { d.EmptyTopology = true },
			func(d *kubelet.Device) { d.Zones = []int{-1} },
		)
		for i := range n.Machine.Devices {
			if d := &n.Machine.Devices[i]; d.Resource == resource && len(d.Zones) == 0 {
				form(d)
			}
		}
	}
	return n
}

// UnusualPods is Pods with many more pods that set spec.resources, in all the
// forms that this allows. With dra, a DRA claim serves some device limits. A few
// pods name a size of hugepages that the machine may lack, on which a kubelet can panic.
func (n Node) UnusualPods(name string, dra bool) *rapid.Generator[Pod] {
	return rapid.Custom(func(t *rapid.T) Pod {
		pod := n.Pods(name).Draw(t, "")
		if oneIn(t, 8) {
			moveToPodLevel(t, pod.Pod)
		}
		if dra && oneIn(t, 10) {
			serveByDRA(t, pod.Pod)
		}
		if oneIn(t, 15) {
			addAnyPageSize(t, pod.Pod)
		}
		return pod
	})
}

// addAnyPageSize has one container ask for hugepages. No kernel has a pool named 2048Ki, though that is 2Mi.
func addAnyPageSize(t *rapid.T, pod *v1.Pod) {
	c := oneOf(t, slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)...)
	pages := pods.Amount("hugepages-"+oneOf(t, "1Gi", "2Mi", "32Mi", "2048Ki"), oneOf(t, "0", "0", "1Gi"))
	maps.Copy(c.Resources.Requests, pages)
	maps.Copy(c.Resources.Limits, pages)
}

func moveToPodLevel(t *rapid.T, pod *v1.Pod) {
	all := pods.CPU(512)
	all[v1.ResourceMemory] = pods.Memory("1Ti")[v1.ResourceMemory]
	pod.Spec.Resources, pod.Status.QOSClass = &v1.ResourceRequirements{Requests: all, Limits: all}, v1.PodQOSGuaranteed
	if oneIn(t, 5) {
		pod.Spec.Resources.Limits, pod.Status.QOSClass = nil, v1.PodQOSBurstable
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			if oneIn(t, 2) {
				delete(c.Resources.Limits, name)
				if oneIn(t, 2) {
					delete(c.Resources.Requests, name)
				}
			}
		}
	}
}

func serveByDRA(t *rapid.T, pod *v1.Pod) {
	resource := oneOf(t, pods.GPU, NIC)
	var claim v1.PodExtendedResourceClaimStatus
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if limit := c.Resources.Limits[v1.ResourceName(resource)]; !limit.IsZero() {
			claim.RequestMappings = append(claim.RequestMappings, v1.ContainerExtendedResourceRequest{ContainerName: c.Name, ResourceName: resource})
		}
	}
	if len(claim.RequestMappings) > 0 {
		pod.Status.ExtendedResourceClaimStatus = &claim
	}
}

// WithAlphaOptions now and then turns on the modelled alpha options that a kubelet of this minor version has.
func WithAlphaOptions(t *rapid.T, n Node, minor int) Node {
	c := &n.Config
	c.CPUOptions, c.TopologyOptions, c.FeatureGates = cloned(c.CPUOptions), cloned(c.TopologyOptions), cloned(c.FeatureGates)
	if c.CPUPolicy == kubelet.CPUStatic && c.TopologyPolicy != kubelet.PolicySingleNUMANode && oneIn(t, 3) {
		c.CPUOptions["align-by-socket"], c.FeatureGates["CPUManagerPolicyAlphaOptions"] = "true", true
	}
	if minor < 38 || !oneIn(t, 2) {
		return n
	}
	c.FeatureGates["TopologyManagerPolicyAlphaOptions"] = true
	c.TopologyOptions["numa-allocation-strategy"] = oneOf(t, "least-allocated", "most-allocated", "least-allocated", "most-allocated", "none")
	if oneIn(t, 2) {
		weights := ""
		for _, resource := range []string{"cpu", "memory", "hugepages-1Gi", "hugepages-2Mi", pods.GPU, NIC} {
			if oneIn(t, 2) {
				weights += fmt.Sprintf("%s = %d, ", resource, oneOf(t, 1, 0, 3, 100))
			}
		}
		c.TopologyOptions["numa-score-weights"] = weights
	}
	return n
}

// cloned returns a copy that is never nil.
func cloned[V any](m map[string]V) map[string]V { return maps.Collect(maps.All(m)) }
