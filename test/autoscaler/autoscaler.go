// Package autoscaler stands in for Cluster Autoscaler and Karpenter. It decides as
// they do: it puts the unschedulable pods on the nodes that exist or are starting,
// by their totals, and adds nodes for the rest. It removes the nodes whose pods fit the
// others' totals. It knows nothing of NUMA zones or of numafit.
//
// It follows ArrangePodsBySchedulability, FilterOutExpendableAndSplit,
// filterOutSchedulableByPacking and GetUpcomingNodes in Cluster Autoscaler, and
// IsProvisionable and Provisioner.Schedule in Karpenter.
package autoscaler

import (
	"cmp"
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
)

// Style is one of the two autoscalers.
type Style string

const (
	// ClusterAutoscaler takes pods by priority, and goes round the nodes. It ignores
	// pods of a very low priority, and charges a nominated pod to its node.
	ClusterAutoscaler Style = "ClusterAutoscaler"
	// Karpenter takes the largest pods first, and gives each the first node that fits.
	Karpenter Style = "Karpenter"
)

// Styles has both.
var Styles = []Style{ClusterAutoscaler, Karpenter}

// priorityCutoff is the default of --expendable-pods-priority-cutoff.
const priorityCutoff = -10

// Decide returns the nodes to add, each as an index in pools, which has a new node
// of each pool. nodes includes those that are starting, as they will be when ready.
func (style Style) Decide(nodes []*v1.Node, pods []*v1.Pod, pools []*v1.Node) (add []int) {
	infos, byName := make([]*framework.NodeInfo, len(nodes)), map[string]*framework.NodeInfo{}
	for i, node := range nodes {
		infos[i] = infoOf(node)
		byName[node.Name] = infos[i]
	}
	var pending []*v1.Pod
	for _, pod := range pods {
		node := pod.Spec.NodeName
		if style == ClusterAutoscaler {
			node = cmp.Or(node, pod.Status.NominatedNodeName)
		}
		switch {
		case pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed:
		case style == ClusterAutoscaler && corev1.PodPriority(pod) < priorityCutoff:
		case byName[node] != nil:
			byName[node].AddPod(pod)
		case needsNode(pod):
			pending = append(pending, pod)
		}
	}
	slices.SortStableFunc(pending, style.order)

	var added []*framework.NodeInfo
	next := 0
	for _, pod := range pending {
		fits := func(info *framework.NodeInfo) bool { return Fits(pod, info) }
		if i := slices.IndexFunc(slices.Concat(infos[next:], infos[:next]), fits); i >= 0 {
			i = (next + i) % len(infos)
			infos[i].AddPod(pod)
			if style == ClusterAutoscaler {
				next = (i + 1) % len(infos)
			}
		} else if i := slices.IndexFunc(added, fits); i >= 0 {
			added[i].AddPod(pod)
		} else if i := slices.IndexFunc(pools, func(node *v1.Node) bool { return fits(infoOf(node)) }); i >= 0 {
			add, added = append(add, i), append(added, infoOf(pools[i], pod))
		}
	}
	return add
}

// keepKeys has the annotation by which each autoscaler is told to keep a node.
var keepKeys = map[Style]string{ClusterAutoscaler: "cluster-autoscaler.kubernetes.io/scale-down-disabled", Karpenter: "karpenter.sh/do-not-disrupt"}

// Shrink returns the nodes to remove together, the emptiest first.
func (style Style) Shrink(nodes []*v1.Node, pods []*v1.Pod) (remove []string) {
	var infos []*framework.NodeInfo
	for _, node := range nodes {
		infos = append(infos, infoOf(node, slices.DeleteFunc(slices.Clone(pods), func(p *v1.Pod) bool { return p.Spec.NodeName != node.Name })...))
	}
	slices.SortStableFunc(infos, func(a, b *framework.NodeInfo) int { return cmp.Compare(a.Requested.MilliCPU, b.Requested.MilliCPU) })
	for i := 0; i < len(infos); i++ {
		node := infos[i].Node()
		if node.Spec.ProviderID == "" || node.Annotations[keepKeys[style]] == "true" {
			continue
		}
		if rest, fit := without(infos, i); fit {
			infos, remove, i = rest, append(remove, node.Name), i-1
		}
	}
	return remove
}

// without puts one node's pods on the others, the fullest first.
func without(infos []*framework.NodeInfo, i int) (rest []*framework.NodeInfo, fit bool) {
	for _, info := range slices.Delete(slices.Clone(infos), i, i+1) {
		rest = append(rest, info.SnapshotConcrete())
	}
	for _, moved := range infos[i].Pods {
		pod, last := moved.GetPod(), len(rest)-1
		if isDaemon(pod) {
			continue
		}
		for last >= 0 && !Fits(pod, rest[last]) {
			last--
		}
		if last < 0 {
			return nil, false
		}
		rest[last].AddPod(pod)
	}
	return rest, true
}

func isDaemon(pod *v1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

func needsNode(pod *v1.Pod) bool {
	if pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != "" || pod.DeletionTimestamp != nil || isDaemon(pod) {
		return false
	}
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodScheduled && c.Status == v1.ConditionFalse && c.Reason == v1.PodReasonUnschedulable
	})
}

func (style Style) order(a, b *v1.Pod) int {
	if style == ClusterAutoscaler {
		return cmp.Compare(corev1.PodPriority(b), corev1.PodPriority(a))
	}
	ofA, ofB := resourcehelper.PodRequests(a, resourcehelper.PodResourcesOptions{}), resourcehelper.PodRequests(b, resourcehelper.PodResourcesOptions{})
	return cmp.Or(ofB.Cpu().Cmp(*ofA.Cpu()), ofB.Memory().Cmp(*ofA.Memory()), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
}

func infoOf(node *v1.Node, pods ...*v1.Pod) *framework.NodeInfo {
	info := framework.NewNodeInfo(pods...)
	info.SetNode(node)
	return info
}

// Fits runs the stock scheduler's checks of selectors, taints and totals.
func Fits(pod *v1.Pod, info *framework.NodeInfo) bool {
	node := info.Node()
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	binding := func(t *v1.Taint) bool { return t.Effect != v1.TaintEffectPreferNoSchedule }
	_, tainted := corev1.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations, binding, true)
	return matches && !tainted && !node.Spec.Unschedulable && len(noderesources.Fits(pod, info, nil, noderesources.ResourceRequestsOptions{})) == 0
}
