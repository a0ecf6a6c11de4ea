package scheduler

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// noZone is a part of every refusal for want of room in a zone.
const noZone = "NUMA zone"

func bestEffort(name string, options ...pods.Option) *v1.Pod {
	return pods.New(name, append([]pods.Option{pods.App("app")}, options...)...)
}

// runs creates a pod and waits until it runs.
func (c *cluster) runs(pod *v1.Pod) *v1.Pod {
	c.T.Helper()
	return c.WaitRunning(c.Create(pod))
}

// binds creates a pod and waits until it has a node.
func (c *cluster) binds(pod *v1.Pod) *v1.Pod {
	c.T.Helper()
	return c.WaitBound(c.Create(pod))
}

// waits creates a pod and expects the scheduler to refuse it, with a message that has all of the parts.
func (c *cluster) waits(pod *v1.Pod, parts ...string) *v1.Pod {
	c.T.Helper()
	pod = c.Create(pod)
	c.mentions("the refusal of "+pod.Name, c.WaitUnschedulable(pod), parts...)
	return pod
}

// isRejected creates a pod and expects that it is bound, and that the kubelet rejects it.
func (c *cluster) isRejected(pod *v1.Pod) *v1.Pod {
	c.T.Helper()
	c.mayBeRejected = append(c.mayBeRejected, pod.Name)
	pod = c.Create(pod)
	if reason := c.WaitRejected(pod); reason != "TopologyAffinityError" {
		c.T.Fatalf("pod %s was rejected with %s, want TopologyAffinityError", pod.Name, reason)
	}
	return pod
}

// bindForeign binds a pod as another scheduler would.
func (c *cluster) bindForeign(pod *v1.Pod, n *node) *v1.Pod {
	c.T.Helper()
	pod.Spec.SchedulerName = "another-scheduler"
	pod = c.Create(pod)
	c.Must(c.Client.CoreV1().Pods(pod.Namespace).Bind(c.T.Context(), &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Target:     v1.ObjectReference{Kind: "Node", Name: n.Name},
	}, metav1.CreateOptions{}))
	return pod
}

// remove deletes pods and waits until they are gone.
func (c *cluster) remove(list ...*v1.Pod) {
	c.T.Helper()
	for _, pod := range list {
		c.Delete(pod)
		c.WaitGone(pod)
	}
}

// complete has a pod exit by itself, and waits until the API says so.
func (c *cluster) complete(n *node, pod *v1.Pod) {
	c.T.Helper()
	c.Must(n.Complete(pod))
	c.WaitPod(pod, "complete", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodSucceeded })
}

func (c *cluster) patch(pod *v1.Pod, patch string, subresources ...string) {
	c.T.Helper()
	_, err := c.Client.CoreV1().Pods(pod.Namespace).Patch(c.T.Context(), pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	c.Must(err)
}

// fills waits until so many pods are admitted and all others refused.
func (c *cluster) fills(admitted, refused int) {
	c.T.Helper()
	c.WaitTally(sandbox.Tally{Admitted: admitted, Unschedulable: refused})
}

// event waits for an event about a pod.
func (c *cluster) event(pod *v1.Pod, reason string) (found eventsv1.Event) {
	c.T.Helper()
	c.Eventually(func() error {
		list, err := c.Client.EventsV1().Events(pod.Namespace).List(c.T.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, found = range list.Items {
			if found.Regarding.UID == pod.UID && found.Reason == reason {
				return nil
			}
		}
		return fmt.Errorf("pod %s has no event %s", pod.Name, reason)
	})
	return found
}

func (c *cluster) mentions(what, text string, parts ...string) {
	c.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			c.T.Fatalf("%s lacks %q: %s", what, part, text)
		}
	}
}
