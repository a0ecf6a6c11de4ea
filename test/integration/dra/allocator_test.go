package dra

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func oneGPU() *resourceapi.ResourceClaimTemplate { return claims.Template("", gpu.Request("gpu", 1)) }

// withModels gives each device an attribute "model".
func withModels(devices []resourceapi.Device, models ...string) []resourceapi.Device {
	for i, model := range models {
		devices[i].Attributes["model"] = resourceapi.DeviceAttribute{StringValue: &model}
	}
	return devices
}

func ofModel(model string) []resourceapi.DeviceSelector {
	return claims.Where(fmt.Sprintf("device.attributes[%q].model == %q", gpu.Name, model))
}

func (c *cluster) withModel(model string) pods.Option {
	request := gpu.Request("gpu", 1)
	request.Exactly.Selectors = ofModel(model)
	return c.claiming(request)
}

// hasDevices expects the only container of a running pod to have these devices.
func (c *cluster) hasDevices(pod *v1.Pod, want ...string) {
	c.T.Helper()
	var got []string
	for _, device := range c.placements(pod)[0].Devices {
		got = append(got, device.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		c.T.Fatalf("pod %s has the devices %v, want %v", pod.Name, got, want)
	}
}

// Each zone has one card, which is offered whole and as two halves, as with MIG.
func sharedCountersAreKept(c *cluster) {
	devices := withModels(gpu.Devices(3, 3), "whole", "half", "half", "whole", "half", "half")
	memory := func(amount string) map[string]resourceapi.Counter {
		return map[string]resourceapi.Counter{"memory": {Value: resource.MustParse(amount)}}
	}
	for i := range devices {
		devices[i].ConsumesCounters = []resourceapi.DeviceCounterConsumption{{
			CounterSet: fmt.Sprint("card-", i/3), Counters: memory([]string{"80Gi", "40Gi", "40Gi"}[i%3]),
		}}
	}
	c.node(harness.Zones(2, 16), poolOf(gpu, devices,
		resourceapi.CounterSet{Name: "card-0", Counters: memory("80Gi")}, resourceapi.CounterSet{Name: "card-1", Counters: memory("80Gi")}))
	whole, half := c.withModel("whole"), c.withModel("half")

	c.runs(pods.Pinned("half", 3, half), inZone1)
	strict := c.waits(pods.Pinned("strict-whole", 3, whole, require), `claim "gpu"`, "zone 0")
	c.remove(strict)
	c.runs(pods.Pinned("whole", 3, whole), split)
	c.runs(pods.Pinned("other-half", 3, half), inZone1)
	c.waits(pods.Pinned("nothing-left", 2, half), "cannot allocate all claims")
}

func aPrioritizedListKeepsItsOrder(c *cluster) {
	c.node(harness.Zones(2, 16), poolOf(gpu, withModels(gpu.Devices(2, 3), "fast", "fast", "slow", "fast", "slow")))
	list := c.claiming(resourceapi.DeviceRequest{Name: "gpu", FirstAvailable: []resourceapi.DeviceSubRequest{
		{Name: "fast", DeviceClassName: gpu.Name, Selectors: ofModel("fast")},
		{Name: "slow", DeviceClassName: gpu.Name, Selectors: ofModel("slow")},
	}})
	c.hasDevices(c.runs(pods.Pinned("first-choice-nearby", 3, list), inZone1), "gpu-z1-1")
	c.runs(pods.Pinned("first-choice-apart", 3, list), split)
	c.hasDevices(c.runs(pods.Pinned("second-choice-nearby", 3, list, require), inZone1), "gpu-z1-0")
}

var broken = []resourceapi.DeviceTaint{{Key: "example.com/broken", Effect: resourceapi.DeviceTaintEffectNoSchedule}}

func taintsAreKept(c *cluster) {
	devices := gpu.Devices(2, 2)
	devices[2].Taints = broken
	c.node(harness.Zones(2, 16), poolOf(gpu, devices))
	c.hasDevices(c.runs(pods.Pinned("first", 3, c.withGPUs(1)), inZone1), "gpu-z1-1")
	c.runs(pods.Pinned("second", 3, c.withGPUs(1)), split)

	tolerant := gpu.Request("gpu", 1)
	tolerant.Exactly.Tolerations = []resourceapi.DeviceToleration{{Operator: resourceapi.DeviceTolerationOpExists}}
	c.hasDevices(c.runs(pods.Pinned("tolerates-every-taint", 3, c.claiming(tolerant)), inZone1), "gpu-z1-0")
	c.waits(pods.Pinned("tolerant-and-strict", 3, c.claiming(tolerant), require), `claim "gpu"`, "zone 0")
}

func allGPUs() resourceapi.DeviceRequest {
	request := gpu.Request("gpu", 0)
	request.Exactly.AllocationMode = resourceapi.DeviceAllocationModeAll
	return request
}

func allDevicesAreAllocated(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(2, 1), poolOf(nic, nic.Devices(1, 1)))
	for _, mode := range []pods.Option{prefer, require} {
		c.remove(c.runs(pods.Pinned("all", 3, c.claiming(allGPUs(), nic.Request("nic", 1)), mode), "cpus [1] devices [0 0 1 1]"))
	}
}

func adminAccessIsKept(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(1, 1))
	c.runs(pods.Pinned("user", 3, c.withGPUs(1)), inZone1)
	all, one := allGPUs(), gpu.Request("gpu", 1)
	all.Exactly.AdminAccess, one.Exactly.AdminAccess = new(true), new(true)
	c.runs(pods.Pinned("monitor-of-all", 3, c.claiming(all), require), "cpus [1] devices [0 1]")
	c.runs(pods.Pinned("monitor-of-one", 3, c.claiming(one), require), split)
	c.runs(pods.Pinned("not-taken-by-monitors", 2, c.withGPUs(1)), inZone0)
}

func constraintsAreKept(c *cluster) {
	c.node(harness.Zones(2, 16), poolOf(gpu, withModels(gpu.Devices(2, 4), "a", "a", "b", "c", "d", "c")))
	pair := claims.Template("", gpu.Request("gpu", 2))
	pair.Spec.Spec.Devices.Constraints = []resourceapi.DeviceConstraint{{MatchAttribute: new(resourceapi.FullyQualifiedName(gpu.Name + "/model"))}}
	alike := c.template(pair, "app")
	c.hasDevices(c.runs(pods.Pinned("first", 3, alike), "cpus [1] devices [1 1]"), "gpu-z1-1", "gpu-z1-3")
	c.waits(pods.Pinned("strict", 3, alike, require), `claim "gpu"`)
	c.runs(pods.Pinned("second", 3, alike), "cpus [1] devices [0 0]")
}

// Each zone has one NIC, whose bandwidth claims share.
func sharedCapacityIsKept(c *cluster) {
	devices := nic.Devices(1, 1)
	for i := range devices {
		devices[i].AllowMultipleAllocations = new(true)
		devices[i].Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"bandwidth": {Value: resource.MustParse("100G")}}
	}
	c.node(harness.Zones(2, 16), poolOf(nic, devices))
	request := nic.Request("nic", 1)
	request.Exactly.Capacity = &resourceapi.CapacityRequirements{Requests: map[resourceapi.QualifiedName]resource.Quantity{"bandwidth": resource.MustParse("40G")}}
	share := c.claiming(request)
	first := c.runs(pods.Pinned("first", 3, share), inZone1)
	c.runs(pods.Pinned("second", 3, share), inZone1)
	c.runs(pods.Pinned("third", 3, share), split)
	waiting := c.waits(pods.Pinned("strict", 3, share, require), `claim "nic"`)
	c.Delete(first)
	c.lands(waiting, inZone1)
}

// On the second node, the allocator would try every subset of a zone's 23 devices.
func aShortNodeDoesNotStopAStrictPod(c *cluster) {
	c.node(harness.Zones(8, 8, 8, 8), poolOf(nic, nic.Devices(32, 32, 32, 32)))
	c.node(harness.Zones(8, 8), poolOf(nic, nic.Devices(23, 23)))
	c.burst(4, 8, c.claiming(nic.Request("vfs", 24)), annotated)
	c.endsWith(outcome{aligned: 4})
}

func aSelectorMayNameASlicesNode(c *cluster) {
	bySelector := func(node string) []*resourceapi.ResourceSlice {
		slices := gpus(1, 1)(node)
		slices[0].Spec.NodeName, slices[0].Spec.NodeSelector = nil, &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
			MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{node}}},
		}}}
		return slices
	}
	c.node(harness.Zones(2, 4), bySelector)
	c.node(harness.Zones(2, 4), bySelector)
	c.burst(2, 4, c.withGPUs(1), annotated)
	c.endsWith(outcome{aligned: 2})
}
