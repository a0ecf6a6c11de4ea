package dra

import (
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func claimsArePackedOntoWholeNodes(c *cluster) {
	for range 5 {
		c.node(harness.Zones(32, 32), gpus(4, 4))
	}
	plain := c.node(harness.Zones(8, 8))
	if got := c.WaitRunning(c.burst(1, 2)[0]).Spec.NodeName; got != plain.Name {
		c.T.Errorf("a pod with no claim is on %s, want %s", got, plain.Name)
	}
	for name, class := range map[string]pods.Option{"Guaranteed": prefer, "Burstable": pods.Burstable()} {
		list, counts := c.burst(24, 8, c.withGPUs(1), class), map[string]int{}
		for _, pod := range list {
			counts[c.WaitRunning(pod).Spec.NodeName]++
		}
		if len(counts) != 3 {
			c.T.Errorf("24 %s pods of one GPU are spread as %v, want three nodes", name, counts)
		}
		c.remove(list...)
	}
}
