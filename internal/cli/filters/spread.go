package filters

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/placement"
)

// PodTopologySpread counts the pods of every domain, but remembers only which two
// domains have the fewest. Once replicas go to those two, a third may have fewer. A
// new PreFilter would find it, by reading every pod of the cluster for each replica.
// It is enough to show the plugin each domain again, with a pod that comes and goes.

// findEmptiestDomains follows a lasting change to the plugins' states.
func (c *cycle) findEmptiestDomains() {
	spread := c.crowds[len(c.crowds)-1]
	if spread.reason != placement.ReasonSpread {
		return
	}
	if c.samples == nil {
		c.samples = c.sampleDomains()
	}
	ctx, extensions, visitor := context.Background(), spread.PreFilterExtensions(), c.podInfoOf(c.pod)
	for _, node := range c.samples {
		_ = extensions.AddPod(ctx, c.state, c.pod, visitor, node) // See swap for the errors.
		_ = extensions.RemovePod(ctx, c.state, c.pod, visitor, node)
	}
}

// sampleDomains returns one of each set of nodes that the spread cannot tell apart:
// they are in the same domains, and their affinity and taints make them count alike.
func (c *cycle) sampleDomains() (samples []fwk.NodeInfo) {
	seen := map[string]bool{}
	for _, info := range c.infos {
		var key []byte
		for _, constraint := range c.pod.Spec.TopologySpreadConstraints {
			if value, found := info.Node().Labels[constraint.TopologyKey]; constraint.WhenUnsatisfiable == v1.DoNotSchedule {
				key = fmt.Appendf(key, "%t %q ", found, value)
			}
		}
		for _, plugin := range c.bars {
			key = fmt.Append(key, plugin.Filter(context.Background(), c.state, c.pod, info).IsSuccess())
		}
		if !seen[string(key)] {
			seen[string(key)], samples = true, append(samples, info)
		}
	}
	return samples
}
