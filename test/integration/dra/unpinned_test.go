package dra

import (
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func burstable(name string, options ...pods.Option) *v1.Pod {
	return pods.Pinned(name, 1, append(options, pods.Burstable())...)
}

func anUnpinnedPodsDevicesAreTogether(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(1, 3), poolOf(nic, nic.Devices(1, 1)))
	c.remove(c.runs(burstable("stock", c.withGPUs(2), stock), "cpus [] devices [0 1]"))
	c.remove(c.runs(burstable("gpus", c.withGPUs(2)), "cpus [] devices [1 1]"))
	c.remove(c.runs(burstable("with-nic", c.withGPUs(2), c.claiming(nic.Request("nic", 1))), "cpus [] devices [1 1 1]"))
	c.remove(c.runs(pods.New("extended", pods.App("app", pods.GPUs(2)), pods.Burstable()), "cpus [] devices [1 1]"))
	c.remove(c.runs(pods.New("fractional", pods.App("app", pods.Amount("cpu", "500m"), pods.Memory("1Gi")), c.withGPUs(2)), "cpus [] devices [1 1]"))
	c.runs(burstable("all", c.withGPUs(4), require), "cpus [] devices [0 1 1 1]")
}

func anUnpinnedPodPrefersANodeThatAligns(c *cluster) {
	const metric, splits = "numafit_claim_placements_total", `result="split"`
	apart := c.node(harness.Zones(16, 16), gpus(1, 2))
	c.runs(burstable("single", c.withGPUs(1)), "cpus [] devices [1]")
	c.node(harness.Zones(2, 2), gpus(2, 0))
	before := c.Metric(c.scheduler, metric, splits)

	c.runs(burstable("first", c.withGPUs(2)), "cpus [] devices [0 0]")
	second := c.runs(burstable("second", c.withGPUs(2)), "cpus [] devices [0 1]")
	c.event(second, "DevicesNotAligned", apart.Name, "zones 0, 1, and not in one zone")
	c.WaitMetric(c.scheduler, before+1, metric, splits)
}

func anUnpinnedPodMayInsist(c *cluster) {
	c.node(harness.Zones(2, 16), gpus(1, 2))
	single := c.runs(burstable("single", c.withGPUs(1)), "cpus [] devices [1]")
	for _, mode := range []pods.Option{require, pods.Annotation("numafit.io/alignment", "restricted")} {
		c.remove(c.waits(burstable(c.unique("pod"), c.withGPUs(2), mode), "zones 0, 1, and not in one zone"))
	}
	waiting := c.waits(burstable("annotated", c.withGPUs(2), annotated), "zones 0, 1, and not in one zone")
	c.Delete(single)
	c.remove(c.lands(waiting, "cpus [] devices [1 1]"))
	c.waits(burstable("too-wide", c.withGPUs(3), annotated), "not in one zone")
}

func aPluginsDeviceDrawsTheClaimedOnes(c *cluster) {
	const vf = "example.com/vf"
	spec := harness.Zones(4, 4, 4)
	spec.Machine.Devices = kubelet.DevicesPerZone(vf, 0, 2, 0)
	c.node(spec, gpus(1, 1, 1))
	asking := func(name string) *v1.Pod {
		return pods.New(name, pods.App("app", pods.Count(vf, 1)), pods.Burstable(), c.withGPUs(1), annotated)
	}
	c.runs(asking("first"), "cpus [] devices [1]")
	c.waits(asking("second"), "the pod's other devices would be in zone 1")
}
