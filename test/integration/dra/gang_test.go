package dra

import (
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// gang creates a pod group that needs all of its members, each of 4 CPUs and one GPU.
func (c *cluster) gang(size int, mode pods.Option) []*v1.Pod {
	c.T.Helper()
	return c.burst(size, 4, c.withGPUs(1), mode, c.Gang(c.unique("gang"), size, ""))
}

// Zone 0 has more GPUs than its CPUs can use, and the members for zone 1 must be admitted last.
func aGangIsAligned(c *cluster) {
	c.node(harness.Zones(8, 8), gpus(4, 2))
	for _, mode := range []pods.Option{prefer, require} {
		members := c.gang(4, mode)
		c.endsWith(outcome{aligned: 4})
		c.remove(members...)
	}
}

func aStrictGangWaitsForAlignment(c *cluster) {
	n := c.node(harness.Zones(4, 8), gpus(3, 1))
	relaxed := c.gang(3, prefer)
	c.endsWith(outcome{aligned: 2, split: 1})
	c.remove(relaxed...)

	c.gang(3, require)
	c.endsWith(outcome{pending: 3})
	c.republish(n, gpu.Devices(3, 2))
	c.endsWith(outcome{aligned: 3})
}

// Each zone has one GPU, and the last has CPUs for two members.
func aStrictGangEvictsEnough(c *cluster) {
	n := c.node(harness.Zones(4, 4, 8), gpus(1, 1, 1))
	c.occupy(n, 4)
	c.occupy(n, 4)
	c.burst(3, 4, c.withGPUs(1), annotated, c.Gang("gang", 3, "high"))
	c.endsWith(outcome{aligned: 3})
}

// With every pod gone, the members would take zones 0 and 1. Zone 2 serves as well as zone 0.
func aStrictGangEvictsNoMoreThanItNeeds(c *cluster) {
	n := c.node(harness.Zones(4, 4, 4), gpus(1, 1, 1))
	spared := c.occupy(n, 4)
	victim := c.occupy(n, 4)
	members := c.burst(2, 4, c.withGPUs(1), annotated, c.Gang("gang", 2, "high"))
	for _, pod := range members {
		c.WaitRunning(pod)
	}
	if left := len(c.pods()); left != 3 {
		c.T.Errorf("%d pods are left; want the members, and one of %s and %s", left, spared.Name, victim.Name)
	}
}

// The stock plugin fails the PreBind of every member but the one that writes the claim first.
func aGangSharesAClaim(c *cluster) {
	c.node(harness.Zones(8, 8), gpus(1, 1))
	c.givesNoDeviceTwice(c.burst(2, 4, c.claim("shared", gpu.Request("gpu", 1)), c.Gang("gang", 2, ""))...)
}

func aGangCountsBeforeItSearches(c *cluster) {
	c.node(harness.Zones(8, 8, 8, 8), poolOf(nic, nic.Devices(24, 24, 24, 24)))
	c.node(harness.Zones(8, 8), poolOf(nic, nic.Devices(23, 23)))
	c.burst(4, 8, c.claiming(nic.Request("vfs", 24)), c.Gang("gang", 4, ""))
	c.endsWith(outcome{aligned: 4})
}

// Both claims call their request "gpu", so the API server would store either's allocation in the other.
func aSharedClaimMayComeBeforeAMembersOwn(c *cluster) {
	c.node(harness.Zones(8, 8), gpus(3, 3))
	for _, mode := range []pods.Option{require, ignore} {
		shared := c.claim(c.unique("shared"), gpu.Request("gpu", 1))
		members := c.burst(2, 4, shared, c.withGPUs(1), mode, c.Gang(c.unique("gang"), 2, ""))
		c.givesNoDeviceTwice(members...)
		c.remove(members...)
	}
}

func anUnpinnedGangIsAligned(c *cluster) {
	c.node(harness.Zones(8, 8), gpus(3, 3))
	for _, mode := range []pods.Option{prefer, annotated} {
		members := c.burst(2, 1, pods.Burstable(), c.withGPUs(2), mode, c.Gang(c.unique("gang"), 2, ""))
		for _, member := range members {
			if devices := c.placements(member)[0].Devices; devices[0].Zone != devices[1].Zone {
				c.T.Errorf("pod %s has the devices %v", member.Name, devices)
			}
		}
		c.remove(members...)
	}
	c.burst(3, 1, pods.Burstable(), c.withGPUs(2), annotated, c.Gang(c.unique("gang"), 3, ""))
	c.endsWith(outcome{pending: 3})
}
