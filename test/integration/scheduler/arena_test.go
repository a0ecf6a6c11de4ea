package scheduler

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox/pods"
)

// high is the priority of the preemptors, and of the pods that they cannot evict.
var high = pods.PriorityClass("high")

// arena is a cluster that remembers its pods, to tell which were evicted.
type arena struct {
	*cluster
	residents []*v1.Pod
}

func newArena(c *cluster) *arena {
	c.T.Helper()
	ctx := c.T.Context()
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 1000}
	if _, err := c.Client.SchedulingV1().PriorityClasses().Create(ctx, class, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		c.Must(err)
	}
	// The API server's admission learns of the class through a watch.
	c.Eventually(func() error {
		_, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, bestEffort("probe", high), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
	return &arena{cluster: c}
}

// house runs pods on a node, one after the other.
func (a *arena) house(n *node, list ...*v1.Pod) {
	a.T.Helper()
	for _, pod := range list {
		pod.Spec.NodeName = n.Name
		a.residents = append(a.residents, a.runs(pod))
	}
}

// gap holds room on a node until the returned function is called, to steer later pods past it.
func (a *arena) gap(n *node, resources v1.ResourceList) (open func()) {
	a.T.Helper()
	pod := a.runs(pods.New(unique("gap"), pods.App("app", resources), pods.OnNode(n.Name)))
	return func() { a.remove(pod) }
}

func (a *arena) resident(name string) *v1.Pod {
	return a.residents[slices.IndexFunc(a.residents, func(p *v1.Pod) bool { return p.Name == name })]
}

// evicted returns the names of the residents that are gone or going.
func (a *arena) evicted() (names []string) {
	a.T.Helper()
	for _, pod := range a.residents {
		current, err := a.Client.CoreV1().Pods(pod.Namespace).Get(a.T.Context(), pod.Name, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			a.Must(err)
		}
		if err != nil || current.DeletionTimestamp != nil {
			names = append(names, pod.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (a *arena) hasEvicted(want ...string) {
	a.T.Helper()
	if got := a.evicted(); !slices.Equal(got, want) {
		a.T.Fatalf("the evicted pods are %v, want %v", got, want)
	}
}

// evicts expects a pod to run at the cost of exactly these pods.
func (a *arena) evicts(pod *v1.Pod, victims ...string) {
	a.T.Helper()
	a.runs(pod)
	a.hasEvicted(victims...)
}

// evictsNobody expects a pod to be refused, with no node nominated for it.
func (a *arena) evictsNobody(pod *v1.Pod, parts ...string) *v1.Pod {
	a.T.Helper()
	pod = a.Get(a.waits(pod, parts...))
	if node := pod.Status.NominatedNodeName; node != "" {
		a.T.Fatalf("pod %s was nominated for %s", pod.Name, node)
	}
	a.hasEvicted()
	return pod
}

func (a *arena) waitTerminating(names ...string) {
	a.T.Helper()
	for _, name := range names {
		a.WaitPod(a.resident(name), "terminating", func(p *v1.Pod) bool { return p.DeletionTimestamp != nil })
	}
}
