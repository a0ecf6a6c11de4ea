package filters

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/numafit/numafit/internal/placement"
)

// cycle is one pod's scheduling cycle. Most pods never get past the zones, so the
// plugins that read the whole cluster start only when first asked.
type cycle struct {
	*Plugins
	pod   *v1.Pod
	among []*placement.Node
	state fwk.CycleState
	// bars and crowds are the plugins that have something to say about the pod.
	bars, crowds []plugin

	// infos has the version of each node that the state counts, and index their places by name.
	infos []fwk.NodeInfo
	index map[string]int
	// samples is nil until sampleDomains has run.
	samples []fwk.NodeInfo
	// invalid is set if a plugin cannot read the pod's rules.
	invalid placement.Refusal
}

// For implements placement.Plugins.
func (p *Plugins) For(pod *v1.Pod, among []*placement.Node) placement.Filter {
	c := &cycle{Plugins: p, pod: pod, among: slices.Clone(among), state: framework.NewCycleState()}
	for _, plugin := range p.barring {
		// Where PreFilter refuses the pod, Filter refuses each node too.
		if _, status := plugin.PreFilter(context.Background(), c.state, pod, nil); !status.IsSkip() {
			c.bars = append(c.bars, plugin)
		}
	}
	return c
}

// Bars implements placement.Filter.
func (c *cycle) Bars(n *placement.Node) string {
	info := c.nodes[n.Name]
	if info == nil || info.Node() != n.Object {
		info = c.infoOf(n)
	}
	for _, plugin := range c.bars {
		if !plugin.Filter(context.Background(), c.state, c.pod, info).IsSuccess() {
			return plugin.reason
		}
	}
	return ""
}

// start runs PreFilter, unless it has run.
func (c *cycle) start() {
	if c.index != nil {
		return
	}
	c.index, c.infos, c.handle.repelling = map[string]int{}, make([]fwk.NodeInfo, 0, len(c.among)), nil
	for _, n := range c.among {
		if n.Object != nil {
			info := c.infoOf(n)
			if c.infos = append(c.infos, info); len(info.PodsWithRequiredAntiAffinity) > 0 {
				c.handle.repelling = append(c.handle.repelling, info)
			}
		}
	}
	for _, plugin := range c.crowding {
		if _, status := plugin.PreFilter(context.Background(), c.state, c.pod, c.infos); status.IsSuccess() {
			c.crowds = append(c.crowds, plugin)
		} else if !status.IsSkip() {
			c.invalid = plugin.refusal(status)
		}
	}
	if len(c.crowds) > 0 {
		for i, info := range c.infos {
			c.index[info.Node().Name] = i
		}
	}
}

// Refuses implements placement.Filter. For a changed node it does as preemption
// does: it tells the plugins of the pods that differ, and afterwards takes that back.
func (c *cycle) Refuses(n *placement.Node) placement.Refusal {
	if c.start(); len(c.crowds) == 0 || c.invalid.Reason != "" {
		return c.invalid
	}
	info := c.counted(n.Name)
	if counted := info; counted == nil || counted.of != n {
		info = c.infoOf(n)
		gone, added := difference(counted, info)
		c.swap(info, gone, added)
		defer c.swap(info, added, gone)
	}
	for _, plugin := range c.crowds {
		if status := plugin.Filter(context.Background(), c.state, c.pod, info); !status.IsSuccess() {
			return plugin.refusal(status)
		}
	}
	return placement.Refusal{}
}

// Replace implements placement.Filter. The node must differ by replicas of the pod.
func (c *cycle) Replace(n *placement.Node) {
	if c.start(); c.counted(n.Name) == nil {
		return
	}
	info := c.infoOf(n)
	gone, added := difference(c.counted(n.Name), info)
	c.swap(info, gone, added)
	c.infos[c.index[n.Name]] = info
	c.findEmptiestDomains()
}

func (c *cycle) counted(nodeName string) (info *nodeInfo) {
	if i, found := c.index[nodeName]; found {
		info, _ = c.infos[i].(*nodeInfo)
	}
	return info
}

// swap changes the pods of one node in the plugins' states. That fails only for a plugin with no state.
func (c *cycle) swap(node *nodeInfo, gone, added []fwk.PodInfo) {
	for _, plugin := range c.crowds {
		extensions := plugin.PreFilterExtensions()
		if extensions == nil {
			continue
		}
		for _, pod := range gone {
			_ = extensions.RemovePod(context.Background(), c.state, c.pod, pod, node)
		}
		for _, pod := range added {
			_ = extensions.AddPod(context.Background(), c.state, c.pod, pod, node)
		}
	}
}
