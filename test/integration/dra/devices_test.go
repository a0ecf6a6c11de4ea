package dra

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// The usual outcomes for a pod of one container and one device.
const (
	inZone0 = "cpus [0] devices [0]"
	inZone1 = "cpus [1] devices [1]"
	// split is what the stock allocator makes of a pod that is too large for zone 0.
	split = "cpus [1] devices [0]"
)

func aTemplateAndAClaimAreAligned(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(4, 5))
	c.runs(pods.Pinned("stock", 3, c.withGPUs(1), stock), split)
	c.runs(pods.Pinned("template", 3, c.withGPUs(2)), "cpus [1] devices [1 1]")
	c.runs(pods.Pinned("claim", 3, c.claim("mine", gpu.Request("gpu", 1))), inZone1)
	c.runs(pods.Pinned("required", 3, c.withGPUs(1), require), inZone1)
	c.runs(pods.Pinned("annotated", 3, c.withGPUs(1), annotated), inZone1)
	c.runs(pods.Pinned("small", 2, c.withGPUs(1)), inZone0)
}

func anExtendedResourceIsAligned(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(4, 4))
	asking := func(name string, resources v1.ResourceList, mode pods.Option) *v1.Pod {
		return pods.New(name, pods.App("app", pods.CPU(3), resources), mode)
	}
	c.runs(asking("stock", pods.GPUs(1), stock), split)
	c.runs(asking("default", pods.GPUs(2), prefer), "cpus [1] devices [1 1]")
	c.runs(asking("by-class", pods.Count(resourceapi.ResourceDeviceClassPrefix+gpu.Name, 1), prefer), inZone1)
	last := c.runs(asking("required", pods.GPUs(1), require), inZone1)

	waiting := c.waits(asking("waiting", pods.GPUs(1), require), pods.GPU, "zone 0", "zone 1")
	c.Delete(last)
	c.lands(waiting, inZone1)
}

func aGPUAndANICAreAligned(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(4, 4), poolOf(nic, nic.Devices(2, 2)))
	two := []pods.Option{c.withGPUs(1), c.claiming(nic.Request("nic", 1))}
	c.runs(pods.Pinned("two-claims", 3, two...), "cpus [1] devices [1 1]")
	c.runs(pods.Pinned("one-claim", 3, c.claiming(gpu.Request("gpu", 1), nic.Request("nic", 1))), "cpus [1] devices [1 1]")

	// Zone 1 has no NIC left.
	c.waits(pods.Pinned("required", 3, append(two, require)...), `claim "nic"`)
	c.runs(pods.Pinned("as-near-as-can-be", 3, two...), "cpus [1] devices [0 1]")
}

func containersGetTheDevicesOfTheirOwnZones(c *cluster) {
	c.eachContainerIsAligned(gpus(2, 2))
}

// The allocator goes through a pool slice by slice, and some drivers publish one for each card.
func aPoolMayHaveASliceForEachDevice(c *cluster) {
	c.eachContainerIsAligned(func(node string) (all []*resourceapi.ResourceSlice) {
		devices := gpu.Devices(2, 2)
		for i := range devices {
			slice := gpu.Slices(node, devices[i:i+1])[0]
			slice.Name, slice.Spec.Pool.ResourceSliceCount = slice.Name+"-"+devices[i].Name, int64(len(devices))
			all = append(all, slice)
		}
		return all
	})
}

func (c *cluster) eachContainerIsAligned(devices pool) {
	c.node(harness.Zones(2, 4), devices)
	for _, mode := range []pods.Option{prefer, require} {
		c.remove(c.runs(pods.New("claims", pods.App("large", pods.CPU(4)), pods.App("small", pods.CPU(2)), mode,
			c.template(claims.Template("", gpu.Request("a", 1)), "large"), c.template(claims.Template("", gpu.Request("b", 1)), "small")), inZone1, inZone0))
		c.remove(c.runs(pods.New("extended", pods.App("large", pods.CPU(4), pods.GPUs(1)), pods.App("small", pods.CPU(2), pods.GPUs(1)), mode), inZone1, inZone0))
	}
	c.waits(pods.New("sharing", pods.App("large", pods.CPU(4)), pods.App("small", pods.CPU(2)), require,
		c.template(claims.Template("", gpu.Request("gpu", 1)), "large", "small")), `claim "gpu"`)
}

func anInitContainerSharesTheAppsDevice(c *cluster) {
	spec := harness.Zones(2, 16)
	spec.Config.TopologyScope = kubelet.ScopePod
	c.node(spec, gpus(4, 4))
	c.runs(pods.New("extended", pods.Init("init", pods.CPU(1), pods.GPUs(2)), pods.Sidecar("logs", pods.Amount("cpu", "100m")),
		pods.App("app", pods.CPU(3), pods.GPUs(1)), require), "cpus [1] devices [1 1]", "cpus [] devices []", inZone1)
	c.runs(pods.New("claim", pods.Init("init", pods.CPU(1)), pods.App("app", pods.CPU(3)), require,
		c.template(claims.Template("", gpu.Request("gpu", 1)), "init", "app")), inZone1, inZone1)
}

func pinnedMemoryAloneDrawsTheDevice(c *cluster) {
	spec := harness.Zones(4, 4)
	spec.Config.MemoryPolicy = kubelet.MemoryStatic
	n := c.node(spec, gpus(1, 1))
	// 1 GiB of zone 0 is reserved.
	pod := c.runs(pods.New("pod", pods.App("app", pods.Amount("cpu", "500m"), pods.Memory("64Gi")), c.withGPUs(1)), "cpus [] devices [1]")
	if got := n.Kubelet.Holdings(pod)[0].Memory[0].NUMAAffinity; !slices.Equal(got, []int{1}) {
		c.T.Errorf("the pod's memory is in the zones %v, want zone 1", got)
	}
}

func aWidePodGetsDevicesInItsZones(c *cluster) {
	spec := harness.Zones(1, 4, 4)
	spec.Config.TopologyPolicy = kubelet.PolicyRestricted
	c.node(spec, gpus(2, 1, 1))
	c.runs(pods.Pinned("wide", 8, c.withGPUs(2), require), "cpus [1 2] devices [1 2]")
}

// For minutes after a device plugin has gone, its kubelet gives hints for the unhealthy devices.
func aNodeFreshFromMigrationIsUsed(c *cluster) {
	spec := harness.Zones(2, 8)
	spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 2, 2)
	for i := range spec.Machine.Devices {
		spec.Machine.Devices[i].Unhealthy = true
	}
	// The updater starts now, so it has never seen the devices.
	n := c.node(spec, gpus(2, 2))
	pod := c.waits(pods.New("pod", pods.App("app", pods.CPU(3), pods.GPUs(1))), "a device plugin that has gone")
	c.runs(pods.Pinned("claim", 3, c.withGPUs(1)), inZone1)

	// A restart makes the kubelet forget them too. The Node goes on listing the resource, with a capacity of 0.
	n.Kubelet.DisconnectPlugin(pods.GPU)
	c.Must(n.Restart(c.T.Context(), n.Config))
	c.lands(pod, inZone1)
}

func olderAttributesAreRead(c *cluster) {
	n := c.node(harness.Zones(2, 8), gpus(1, 1))
	claim := c.withGPUs(1)
	for _, attribute := range []resourceapi.QualifiedName{"dra.net/numaNode", "dra.cpu/numaNodeID", "numa", "numaNode", "gpu.example.com/numa"} {
		c.T.Log("the attribute is", attribute)
		// The pod is refused until the scheduler has the new slice.
		c.republish(n, nil)
		pod := c.waits(pods.Pinned(c.unique("pod"), 3, claim))
		c.republish(n, gpu.Publishing(attribute).Devices(1, 1))
		c.remove(c.lands(pod, inZone1))
	}
}

func theAttributesAreAnArg(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(1, 1), poolOf(ownDriver, ownDriver.Devices(2, 2)))
	own := c.claiming(ownDriver.Request("own", 1))
	c.runs(pods.Pinned("listed", 3, own, ownAttribute), inZone1)
	c.runs(pods.Pinned("not-listed-by-default", 3, own, require), split)
	c.runs(pods.Pinned("standard-one-replaced", 3, c.withGPUs(1), ownAttribute), split)
}

func aDeviceWithNoZoneIsNotHeldAgainstAPod(c *cluster) {
	devices := gpu.Devices(4)
	devices[1].Attributes = nil
	devices[2].Attributes[claims.ZoneAttribute] = resourceapi.DeviceAttribute{IntValue: new(int64(-1))}
	devices[3].Attributes[claims.ZoneAttribute] = resourceapi.DeviceAttribute{StringValue: new("none")}
	c.node(harness.Zones(2, 16), poolOf(gpu, devices))
	c.runs(pods.Pinned("pod", 3, c.withGPUs(3), require), "cpus [1] devices [-1 -1 -1]")
}

func aClassIsRequestedWithNoLimit(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(2, 2))
	pod := pods.Pinned("pod", 3, annotated)
	pod.Spec.Containers[0].Resources.Requests = pods.Count(resourceapi.ResourceDeviceClassPrefix+gpu.Name, 1)
	c.runs(pod, inZone1)
}
