package harness

import (
	"fmt"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Gang creates a pod group that needs so many members, and returns the option that makes a pod one of them.
func (h *Harness) Gang(name string, minCount int, priorityClass string) pods.Option {
	h.T.Helper()
	group := &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Name: name}}
	group.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(minCount)}
	group.Spec.PriorityClassName = priorityClass
	_, err := h.Client.SchedulingV1beta1().PodGroups(h.Namespace).Create(h.T.Context(), group, metav1.CreateOptions{})
	h.Must(err)
	return func(pod *v1.Pod) {
		pod.Spec.SchedulingGroup, pod.Spec.PriorityClassName = &v1.PodSchedulingGroup{PodGroupName: &name}, priorityClass
	}
}

const bystanderNamespace = metav1.NamespacePublic

// AddBystanders binds BestEffort pods to nodes of their own, which no other pod tolerates.
// Those nodes have no kubelet, so a pod that is evicted stays Terminating.
func (h *Harness) AddBystanders(count int) {
	h.T.Helper()
	const perNode = 100
	ctx, api := h.T.Context(), h.Client.CoreV1()
	totals := v1.ResourceList{v1.ResourcePods: pods.Count("pods", perNode)[v1.ResourcePods]}
	var creating errgroup.Group
	creating.SetLimit(8)
	for i := range count {
		nodeName := fmt.Sprint("bystanders-", i/perNode)
		if i%perNode == 0 {
			node := sandbox.NodeObject(nodeName, nil, totals, totals)
			node.Spec.Taints = []v1.Taint{{Key: "bystanders", Effect: v1.TaintEffectNoSchedule}}
			_, err := api.Nodes().Create(ctx, node, metav1.CreateOptions{})
			h.Must(err)
		}
		pod := pods.New(fmt.Sprint("bystander-", i), pods.App("app"), pods.OnNode(nodeName))
		pod.Namespace = bystanderNamespace
		creating.Go(func() error {
			_, err := api.Pods(bystanderNamespace).Create(ctx, pod, metav1.CreateOptions{})
			return err
		})
	}
	h.Must(creating.Wait())
}

// SparesBystanders fails the test if any of those pods has been evicted.
func (h *Harness) SparesBystanders() {
	h.T.Helper()
	list, err := h.Client.CoreV1().Pods(bystanderNamespace).List(h.T.Context(), metav1.ListOptions{})
	h.Must(err)
	evicted := 0
	for _, pod := range list.Items {
		if pod.DeletionTimestamp != nil {
			evicted++
		}
	}
	if evicted > 0 {
		h.T.Errorf("%d of %d BestEffort pods on other nodes were evicted", evicted, len(list.Items))
	}
}
