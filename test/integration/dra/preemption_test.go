package dra

import (
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// spares expects that nobody has evicted these pods.
func (c *cluster) spares(list ...*v1.Pod) {
	c.T.Helper()
	for _, pod := range list {
		if c.Get(pod).DeletionTimestamp != nil {
			c.T.Fatalf("pod %s was evicted", pod.Name)
		}
	}
}

func preemptionFreesTheZoneOfTheDevice(c *cluster) {
	n := c.node(harness.Zones(4, 4), gpus(1, 0))
	// The stock plugin would rather evict the younger pod, which is in zone 1.
	inTheWay, bystander := c.occupy(n, 4), c.occupy(n, 4)
	c.runs(pods.Pinned("urgent", 4, c.withGPUs(1), require, high), inZone0)
	c.WaitGone(inTheWay)
	c.spares(bystander)
}

func preemptionEvictsNobodyInVain(c *cluster) {
	n := c.node(harness.Zones(4, 4), gpus(0, 1))
	low := c.occupy(n, 4)
	c.occupy(n, 4, high)
	for _, pod := range []*v1.Pod{
		pods.Pinned("claim", 4, c.withGPUs(1), require, high),
		pods.New("extended", pods.App("app", pods.CPU(4), pods.GPUs(1)), annotated, high),
	} {
		if pod = c.waits(pod, "preemption: "); pod.Status.NominatedNodeName != "" {
			c.T.Fatalf("pod %s was nominated for %s", pod.Name, pod.Status.NominatedNodeName)
		}
	}
	c.spares(low)

	// The default evicts for room, as the stock scheduler does.
	c.lands(c.create(pods.Pinned("relaxed", 4, c.withGPUs(1), high)), "cpus [0] devices [1]")
}

func theDefaultEvictsNobodyForAlignment(c *cluster) {
	n := c.node(harness.Zones(4, 4), gpus(1, 0))
	low := c.occupy(n, 4)
	c.runs(pods.Pinned("urgent", 4, c.withGPUs(1), high), split)
	c.spares(low)
}

// The nominee needs zone 0 for its GPU. By its CPUs alone it would already fit zone 1.
func aNomineesOwnProfileDecides(c *cluster) {
	n := c.node(harness.Zones(4, 4, 4), gpus(1, 0, 0))
	victim := c.occupy(n, 4)
	n.Pause()
	urgent := c.create(pods.Pinned("urgent", 4, c.withGPUs(1), require, high))
	c.WaitPod(victim, "terminating", func(p *v1.Pod) bool { return p.DeletionTimestamp != nil })
	c.WaitPod(urgent, "nominated", func(p *v1.Pod) bool { return p.Status.NominatedNodeName != "" })
	c.waits(pods.Pinned("small", 2), "nominated")
	n.Resume()
	c.lands(urgent, inZone0)
}

func anUnpinnedPodEvictsOnlyForRoom(c *cluster) {
	n := c.node(harness.Zones(4, 4), gpus(1, 1))
	low := c.occupy(n, 4)
	large := func(name string, options ...pods.Option) *v1.Pod {
		return pods.Pinned(name, 6, append(options, pods.Burstable(), high)...)
	}
	c.remove(c.waits(large("too-wide", c.withGPUs(2), annotated), "preemption: "))
	c.spares(low)
	for _, mode := range []pods.Option{prefer, annotated} {
		c.remove(c.lands(c.create(large(c.unique("pod"), c.withGPUs(1), mode)), "cpus [] devices [1]"))
		c.WaitGone(low)
		low = c.occupy(n, 4)
	}
}
