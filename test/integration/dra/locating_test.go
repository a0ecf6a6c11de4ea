package dra

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// onPCI puts a driver's devices into a node's sysfs, and returns their pool.
func onPCI(spec *sandbox.NodeSpec, driver claims.Driver, counts ...int) pool {
	spec.Machine.PCI = append(spec.Machine.PCI, driver.PCI(counts...)...)
	return poolOf(driver, driver.Devices(counts...))
}

func pciAddressesAreEnough(c *cluster) {
	spec := harness.Zones(2, 8)
	devices := onPCI(&spec, gpu, 1, 1)
	n := c.node(spec, devices)
	claim := c.withGPUs(1)
	for _, attribute := range []resourceapi.QualifiedName{claims.RootAttribute, claims.AddressAttribute, "pcieBusID", "pciAddress", "resource.aws.com/devicegroup1_id"} {
		c.T.Log("the attribute is", attribute)
		c.republish(n, nil)
		pod := c.waits(pods.Pinned(c.unique("pod"), 3, claim))
		c.republish(n, gpu.Publishing(attribute).Devices(1, 1))
		c.remove(c.lands(pod, inZone1))
	}
}

// The GPUs name only their roots. The first NIC of zone 1 is taken, so its GPU cannot be paired.
func aGPUIsPairedWithItsNIC(c *cluster) {
	spec := harness.Zones(2, 16)
	pools := []pool{onPCI(&spec, gpu.Publishing(claims.RootAttribute), 2, 4), onPCI(&spec, nic.Publishing(claims.RootAttribute, "dra.net/numaNode"), 2, 4)}
	c.node(spec, pools...)
	template := claims.Template("", gpu.Request("gpu", 1), nic.Request("nic", 1))
	template.Spec.Spec.Devices.Constraints = []resourceapi.DeviceConstraint{{MatchAttribute: new(resourceapi.FullyQualifiedName(claims.RootAttribute))}}
	pair := c.template(template, "app")
	template.Spec.Spec.Devices.Requests[0].Name = "second"
	secondPair := c.template(template, "app")

	c.hasDevices(c.runs(pods.Pinned("nic", 3, c.claiming(nic.Request("nic", 1))), inZone1), "nic-z1-0")
	c.hasDevices(c.runs(pods.Pinned("pinned", 3, pair, annotated), "cpus [1] devices [1 1]"), "gpu-z1-1", "nic-z1-1")
	c.hasDevices(c.runs(pods.Pinned("burstable", 1, pods.Burstable(), pair, secondPair, annotated), "cpus [] devices [1 1 1 1]"),
		"gpu-z1-2", "gpu-z1-3", "nic-z1-2", "nic-z1-3")
	c.waits(pods.Pinned("strict", 3, pair, annotated), "zone 0", "zone 1")
	c.hasDevices(c.runs(pods.Pinned("relaxed", 3, pair), "cpus [1] devices [0 0]"), "gpu-z0-0", "nic-z0-0")
}

// Each of two sockets has two zones, and a GPU in the second. The pods' CPUs fit only zone 2.
func theNearestZoneStandsIn(c *cluster) {
	spec := harness.Zones(2, 2, 16, 2)
	for i := range spec.Machine.Zones {
		spec.Machine.Zones[i].Socket = i / 2
	}
	drawn := drawnTo(c.node(spec, gpus(0, 1, 0, 0)))
	c.node(spec, gpus(0, 1, 0, 1))
	c.waits(pods.Pinned("strict", 3, c.withGPUs(1), annotated), "zone 3", "zone 2")
	c.runs(pods.Pinned("near", 3, c.withGPUs(1)), "cpus [2] devices [3]")
	c.runs(pods.Pinned("far", 3, c.withGPUs(1), drawn), "cpus [2] devices [1]")
}

func aZoneWithNoCPUsGoesWithTheNearest(c *cluster) {
	spec := harness.Zones(2, 16)
	spec.Machine.Zones = append(spec.Machine.Zones, kubelet.Zone{ID: 2, Socket: 0, Memory: kubelet.GiB}, kubelet.Zone{ID: 3, Socket: 1, Memory: kubelet.GiB})
	c.node(spec, gpus(0, 0, 1, 1))
	c.runs(pods.Pinned("pod", 3, c.withGPUs(1), annotated), "cpus [1] devices [3]")
}

func aStrictPodIsToldOfAnUnknownZone(c *cluster) {
	bare := nic
	bare.Attributes = []resourceapi.QualifiedName{}
	c.node(harness.Zones(2, 16), poolOf(channels, channels.Devices(1)), poolOf(bare, bare.Devices(2)), poolOf(gpu, gpu.Publishing(claims.AddressAttribute).Devices(1)))
	const unknown = "cpus [1] devices [-1]"
	quiet := []*v1.Pod{
		c.runs(pods.Pinned("channel", 3, c.claiming(channels.Request("channel", 1)), annotated), unknown),
		c.runs(pods.Pinned("relaxed", 3, c.claiming(nic.Request("nic", 1))), unknown),
	}
	c.event(c.runs(pods.Pinned("bare", 3, c.claiming(nic.Request("nic", 1)), require), unknown), "DeviceZoneUnknown", `claim "nic"`, "neither a zone nor a PCI address")
	c.event(c.runs(pods.Pinned("address", 3, c.withGPUs(1), annotated), unknown), "DeviceZoneUnknown", "gpu-z0-0", "no zone for its PCI address")
	for _, event := range c.events() {
		if event.Type == v1.EventTypeWarning && event.Reason != "FailedScheduling" && slices.ContainsFunc(quiet, func(pod *v1.Pod) bool { return pod.UID == event.Regarding.UID }) {
			c.T.Errorf("pod %s is warned: %s", event.Regarding.Name, event.Note)
		}
	}
}
