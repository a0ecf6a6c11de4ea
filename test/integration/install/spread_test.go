package install

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// replicaSet creates a ReplicaSet, and returns a pod such as its controller would make.
func replicaSet(h *harness.Harness, pod *v1.Pod) *v1.Pod {
	pod.Labels = map[string]string{"app": pod.Name}
	set, err := h.Client.AppsV1().ReplicaSets(h.Namespace).Create(h.T.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}, metav1.CreateOptions{})
	h.Must(err)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	return pod
}

// nodesUsed returns the number of nodes that the pods are bound to.
func nodesUsed(h *harness.Harness, replicas []*v1.Pod) int {
	nodes := sets.New[string]()
	for _, pod := range replicas {
		nodes.Insert(h.WaitBound(pod).Spec.NodeName)
	}
	return nodes.Len()
}

func TestAStrategyThatDoesNotPackHasTheStockSpreading(t *testing.T) {
	h := harness.Parallel(t)
	for range 3 {
		h.StartUpdater(h.AddNode(harness.Zones(8, 8)))
	}
	pinned := replicaSet(h, pods.Pinned("pinned", 2))
	all := render(t, "scheduler: {pluginArgs: {scoringStrategy: {type: LeastAllocated}}}")
	h.StartScheduler(sandbox.SchedulerOptions{ConfigFile: writeTemp(t, podTemplates(t, all)["scheduler"].Annotations["numafit.io/config"])})
	wantEqual(t, nodesUsed(h, h.Replicas(3, pinned)), 3)
}

func TestTheShippedProfileSpreadsReplicas(t *testing.T) {
	h := harness.Parallel(t)
	// One node is so much larger that the scores by the nodes' totals always prefer it.
	for _, cpus := range []int{8, 8, 64} {
		h.StartUpdater(h.AddNode(harness.Zones(cpus, cpus)))
	}
	burstable := func(name string, options ...pods.Option) *v1.Pod {
		return replicaSet(h, pods.Pinned(name, 1, append(options, pods.Burstable())...))
	}
	stock, plain := burstable("stock", pods.Scheduler(v1.DefaultSchedulerName)), burstable("plain")
	pinned := replicaSet(h, pods.Pinned("pinned", 2))
	h.StartScheduler(sandbox.SchedulerOptions{StockProfile: true})

	wantEqual(t, nodesUsed(h, h.Replicas(3, stock)), 3)
	wantEqual(t, nodesUsed(h, h.Replicas(3, plain)), 3)
	wantEqual(t, nodesUsed(h, h.Replicas(3, pinned)), 3)
}
