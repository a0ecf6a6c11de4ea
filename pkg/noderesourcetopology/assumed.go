package noderesourcetopology

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// assumed remembers, by node name, the generation of the NodeInfo that was last
// searched for assumed pods.
type assumed struct{ generations sync.Map }

func (a *assumed) forget(nodeName string) { a.generations.Delete(nodeName) }

// chargeAssumed stands in for Reserve in a profile that lacks it. The framework
// puts a pod into its NodeInfo before binding it, well before our informer hears.
func (c *cluster) chargeAssumed(nodeInfo fwk.NodeInfo) {
	name, generation := nodeInfo.Node().Name, nodeInfo.GetGeneration()
	if last, _ := c.assumed.generations.Load(name); last == generation {
		return
	}
	c.assumed.generations.Store(name, generation)
	var pods []*v1.Pod
	for _, info := range nodeInfo.GetPods() {
		// Nominated pods have no node name, and the NodeInfo may still have a pod that ended.
		pod := info.GetPod()
		if current := c.current(pod.Namespace, pod.Name); pod.Spec.NodeName == name && current != nil && current.UID == pod.UID &&
			c.profiles.Has(pod.Spec.SchedulerName) {
			pods = append(pods, pod)
		}
	}
	c.cache.Assume(name, pods)
}
