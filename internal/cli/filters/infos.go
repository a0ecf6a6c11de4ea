package filters

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/numafit/numafit/internal/placement"
)

// nodeInfo is one version of a node, in the framework's form.
type nodeInfo struct {
	*framework.NodeInfo
	of *placement.Node
}

// podInfo has no requests. Package placement has added those up, and no plugin here reads them.
type podInfo struct{ *framework.PodInfo }

func (*podInfo) CalculateResource() fwk.PodResource {
	return fwk.PodResource{Resource: &framework.Resource{}}
}

// infoOf takes a node whose Object was read. It remembers the latest version of each.
func (p *Plugins) infoOf(n *placement.Node) *nodeInfo {
	if known := p.nodes[n.Name]; known != nil && known.of == n {
		return known
	}
	info := &nodeInfo{framework.NewNodeInfo(), n}
	info.SetNode(n.Object)
	for _, pod := range n.Pods {
		info.AddPodInfo(p.podInfoOf(pod))
	}
	for _, added := range n.Added {
		if !added.Moved {
			info.AddPodInfo(p.podInfoOf(added.Pod))
		}
	}
	p.nodes[n.Name] = info
	return info
}

func (p *Plugins) podInfoOf(pod *v1.Pod) *podInfo {
	if p.pods[pod] == nil {
		// As in the scheduler, terms that cannot be parsed hurt only their own pod's PreFilter.
		info, _ := framework.NewPodInfo(pod)
		p.pods[pod] = &podInfo{info}
	}
	return p.pods[pod]
}

// difference returns the pods that only a has, and those that only b has. A nil a has none.
func difference(a, b *nodeInfo) (onlyA, onlyB []fwk.PodInfo) {
	if a == nil {
		return nil, b.Pods
	}
	if a.of == b.of {
		return nil, nil
	}
	// Replicas share one PodInfo, so they have to be counted.
	unmatched := map[fwk.PodInfo]int{}
	for _, pod := range a.Pods {
		unmatched[pod]++
	}
	for _, pod := range b.Pods {
		if unmatched[pod]--; unmatched[pod] < 0 {
			onlyB = append(onlyB, pod)
		}
	}
	for _, pod := range a.Pods {
		if unmatched[pod]--; unmatched[pod] >= 0 {
			onlyA = append(onlyA, pod)
		}
	}
	return onlyA, onlyB
}
