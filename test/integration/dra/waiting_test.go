package dra

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func aChangeOfZonesWakes(c *cluster) {
	n := c.node(harness.Zones(4, 8), gpus(1, 1))
	occupant := c.occupy(n, 4)
	c.runs(pods.Pinned("takes-the-gpu-of-zone-1", 2, c.withGPUs(1)), inZone1)
	waiting := c.waits(pods.Pinned("for-room", 2, c.withGPUs(1), annotated))
	c.event(waiting, "FailedScheduling", `claim "gpu"`, "a device in NUMA zone 0", "CPUs would be in zone 1")
	c.Must(n.Complete(occupant))
	c.lands(waiting, inZone0)

	// Less room can help too. The stock plugins would not retry the pod for another's arrival.
	n = c.node(harness.Zones(4, 8), gpus(0, 1))
	waiting = c.waits(pods.Pinned("for-less-room", 2, c.withGPUs(1), annotated), "a device in NUMA zone 1", "CPUs would be in zone 0")
	c.occupy(n, 4)
	c.lands(waiting, inZone1)
}

// The holder is not pinned, so its end changes no topology.
func aFreedDeviceWakes(c *cluster) {
	n := c.node(harness.Zones(8, 2), gpus(1, 1))
	holder := c.runs(pods.New("holder", pods.App("app"), c.withGPUs(1), ignore), "cpus [] devices [0]")
	waiting := c.waits(pods.Pinned("waiting", 4, c.withGPUs(1), require), `claim "gpu"`, "zone 1")
	c.Must(n.Complete(holder))
	c.lands(waiting, inZone0)
}

func aNewDeviceWakes(c *cluster) {
	n := c.node(harness.Zones(2, 8), gpus(1, 0))
	waiting := c.waits(pods.Pinned("waiting", 4, c.withGPUs(1), require), `claim "gpu"`, "zone 0")
	c.republish(n, gpu.Devices(1, 1))
	c.lands(waiting, inZone1)
}

func aRemovedTaintWakes(c *cluster) {
	devices := gpu.Devices(1, 1)
	devices[1].Taints = broken
	n := c.node(harness.Zones(2, 8), poolOf(gpu, devices))
	waiting := c.waits(pods.Pinned("waiting", 4, c.withGPUs(1), require), `claim "gpu"`, "zone 0")
	c.republish(n, gpu.Devices(1, 1))
	c.lands(waiting, inZone1)
}

// A pod with a GPU of zone 1 gets CPUs there only if those with the GPUs of zone 0 are admitted before it.
func aBurstOnAPausedNodeIsAligned(c *cluster) {
	n := c.node(harness.Zones(16, 16), gpus(4, 4))
	n.Pause()
	strict := c.burst(8, 4, c.withGPUs(1), require)
	c.waitBound(4)
	n.Resume()
	c.endsWith(outcome{aligned: 8})

	c.remove(strict...)
	// The default does not wait for good, so the node must keep up.
	c.burst(8, 4, c.withGPUs(1))
	c.endsWith(outcome{aligned: 8})
}

// waitBound waits until the scheduler has bound at least n pods.
func (c *cluster) waitBound(n int) {
	c.T.Helper()
	c.Eventually(func() error {
		bound := 0
		for _, pod := range c.pods() {
			if pod.Spec.NodeName != "" {
				bound++
			}
		}
		if bound < n {
			return fmt.Errorf("%d pods are bound, want %d", bound, n)
		}
		return nil
	})
}

// promise binds a strict pod to a paused node. Its GPU is in zone 0, which has room for only one pod.
func (c *cluster) promise() (*sandbox.Node, *v1.Pod) {
	c.T.Helper()
	n := c.node(harness.Zones(4, 8), gpus(1, 0))
	n.Pause()
	return n, c.WaitBound(c.create(pods.Pinned("strict", 4, c.withGPUs(1), require)))
}

// keepsPromise expects that a pod waits if it could be admitted first, and so push the strict one to zone 1.
func (c *cluster) keepsPromise(n *sandbox.Node, strict *v1.Pod) {
	c.T.Helper()
	later := c.waits(pods.Pinned("later", 4))
	n.Resume()
	c.lands(strict, inZone0)
	c.lands(later, "cpus [1] devices []")
}

func aLaterPodCannotSpoilAStrictOne(c *cluster) {
	c.keepsPromise(c.promise())
}

func aNewSchedulerKeepsThePromise(c *cluster) {
	n, strict := c.promise()
	c.Must(c.scheduler.Restart())
	c.Must(c.scheduler.WaitReady(c.T.Context()))
	c.keepsPromise(n, strict)
}
