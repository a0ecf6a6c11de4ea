package saved

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/sandbox"
)

// Restore runs the saved pods on the node that was made from Spec, and returns how many run. A pod
// that cannot be restored is noted and left out. Different nodes may be restored at the same time.
func (n *Node) Restore(ctx context.Context, c *sandbox.Cluster, node *sandbox.Node) (running int, err error) {
	n.restoreDevices(ctx, c.Client, node)
	nameOf := func(pod *v1.Pod) types.NamespacedName {
		return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
	}
	zones := map[types.NamespacedName]map[string][]int{}
	for _, pod := range n.pods {
		zones[nameOf(pod)] = n.zonesOf(pod)
	}
	defer node.Kubelet.Confine(func(pod *v1.Pod, container string) []int { return zones[nameOf(pod)][container] })()

	// The pods with the least choice go first, so that the others find only the room that they had.
	// Those whose zones are unknown come last, oldest first.
	width := func(pod *v1.Pod) int { return cmp.Or(len(zones[nameOf(pod)][""]), math.MaxInt) }
	slices.SortStableFunc(n.pods, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(width(a), width(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	for _, pod := range n.pods {
		switch err := n.run(ctx, c, pod); {
		case ctx.Err() != nil:
			return running, context.Cause(ctx)
		case err != nil:
			n.note("the pod %s is left out: %v", nameOf(pod), err)
		default:
			running++
		}
	}
	return running, nil
}

// run creates a pod's copy and waits until it runs. By then its init containers have freed their memory.
func (n *Node) run(ctx context.Context, c *sandbox.Cluster, saved *v1.Pod) error {
	if err := createReferents(ctx, c.Client, saved); err != nil {
		return err
	}
	pods := c.Client.CoreV1().Pods(saved.Namespace)
	pod := copyOf(saved)
	claims := n.copyClaims(saved, pod)
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for _, claim := range claims {
		if err := reserve(ctx, c.Client, claim, pod); err != nil {
			return errors.Join(err, c.ForceDelete(ctx, pod))
		}
	}
	err = sandbox.Poll(ctx, func(ctx context.Context) error {
		got, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		pod = got
		if pod.Status.Phase == v1.PodPending {
			return errors.New("it has not started")
		}
		return nil
	})
	if err == nil && sandbox.Rejected(pod) {
		return errors.Join(fmt.Errorf("the kubelet rejects it with %s", pod.Status.Reason), c.ForceDelete(ctx, pod))
	}
	return err
}

// createReferents creates the objects without which the API server would refuse a pod.
func createReferents(ctx context.Context, client kubernetes.Interface, pod *v1.Pod) error {
	var errs []error
	keep := func(_ any, err error) {
		if !apierrors.IsAlreadyExists(err) {
			errs = append(errs, err)
		}
	}
	keep(client.CoreV1().Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: pod.Namespace}}, metav1.CreateOptions{}))
	// Every cluster has the system's own classes.
	if name := pod.Spec.PriorityClassName; name != "" && !strings.HasPrefix(name, "system-") {
		class := &schedulingv1.PriorityClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Value: ptr.Deref(pod.Spec.Priority, 0), PreemptionPolicy: pod.Spec.PreemptionPolicy,
		}
		keep(client.SchedulingV1().PriorityClasses().Create(ctx, class, metav1.CreateOptions{}))
	}
	if name := pod.Spec.RuntimeClassName; name != nil {
		class := &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: *name}, Handler: "sandbox"}
		if len(pod.Spec.Overhead) > 0 {
			class.Overhead = &nodev1.Overhead{PodFixed: pod.Spec.Overhead}
		}
		keep(client.NodeV1().RuntimeClasses().Create(ctx, class, metav1.CreateOptions{}))
	}
	return errors.Join(errs...)
}

// copyOf returns the parts of a pod that affect the placing of other pods. The copy has no owner, since
// the garbage collector would find that missing.
func copyOf(saved *v1.Pod) *v1.Pod {
	spec := &saved.Spec
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: saved.Namespace, Name: saved.Name, Labels: saved.Labels},
		Spec: v1.PodSpec{
			NodeName: spec.NodeName, SchedulerName: spec.SchedulerName, Tolerations: spec.Tolerations,
			PriorityClassName: spec.PriorityClassName, RuntimeClassName: spec.RuntimeClassName, Resources: spec.Resources,
			InitContainers: copyContainers(spec.InitContainers), Containers: copyContainers(spec.Containers),
		},
	}
	if a := spec.Affinity; a != nil {
		pod.Spec.Affinity = &v1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity}
	}
	return pod
}

func copyContainers(saved []v1.Container) []v1.Container {
	var containers []v1.Container
	for _, c := range saved {
		containers = append(containers, v1.Container{
			Name: c.Name, Image: cmp.Or(c.Image, "unknown"), Ports: c.Ports, RestartPolicy: c.RestartPolicy,
			Resources: v1.ResourceRequirements{Requests: c.Resources.Requests, Limits: c.Resources.Limits},
		})
	}
	return containers
}
