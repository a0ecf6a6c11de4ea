package harness

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Create creates a pod, in the test's namespace and for the test's scheduler unless it names others.
func (h *Harness) Create(pod *v1.Pod) *v1.Pod {
	h.T.Helper()
	pod = pod.DeepCopy()
	if pod.Namespace == "" || pod.Namespace == metav1.NamespaceDefault {
		pod.Namespace = h.Namespace
	}
	if pod.Spec.SchedulerName == pods.SchedulerName {
		pod.Spec.SchedulerName = h.SchedulerName
	}
	if h.id != "" && pod.Spec.NodeName == "" {
		pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, labels.Set{testLabel: h.id})
	}
	pod, err := h.Client.CoreV1().Pods(pod.Namespace).Create(h.T.Context(), pod, metav1.CreateOptions{})
	h.Must(err)
	return pod
}

// Replicas creates n copies of a pod, with its name and a number.
func (h *Harness) Replicas(n int, pod *v1.Pod) []*v1.Pod {
	h.T.Helper()
	replicas := make([]*v1.Pod, n)
	for i := range replicas {
		replica := pod.DeepCopy()
		replica.Name = fmt.Sprintf("%s-%d", pod.Name, i)
		replicas[i] = h.Create(replica)
	}
	return replicas
}

// Get reads a pod again.
func (h *Harness) Get(pod *v1.Pod) *v1.Pod {
	h.T.Helper()
	pod, err := h.Client.CoreV1().Pods(pod.Namespace).Get(h.T.Context(), pod.Name, metav1.GetOptions{})
	h.Must(err)
	return pod
}

// Delete deletes a pod gracefully, and does not wait for it to go.
func (h *Harness) Delete(pod *v1.Pod) {
	h.T.Helper()
	h.Must(h.Client.CoreV1().Pods(pod.Namespace).Delete(h.T.Context(), pod.Name, metav1.DeleteOptions{}))
}

// WaitPod waits until a pod is as described, and returns it. A rejection ends the wait: it is final.
func (h *Harness) WaitPod(pod *v1.Pod, description string, is func(*v1.Pod) bool) *v1.Pod {
	h.T.Helper()
	h.Eventually(func() error {
		h.T.Helper()
		if pod = h.Get(pod); is(pod) {
			return nil
		}
		err := fmt.Errorf("pod %s is not %s: it is %s on node %q: %s%s",
			pod.Name, description, pod.Status.Phase, pod.Spec.NodeName, pod.Status.Message, sandbox.Unschedulable(pod))
		if sandbox.Rejected(pod) {
			h.Must(err)
		}
		return err
	})
	return pod
}

// WaitBound waits until a pod has a node.
func (h *Harness) WaitBound(pod *v1.Pod) *v1.Pod {
	h.T.Helper()
	return h.WaitPod(pod, "bound", func(p *v1.Pod) bool { return p.Spec.NodeName != "" })
}

// WaitRunning waits until a pod has been admitted and started.
func (h *Harness) WaitRunning(pod *v1.Pod) *v1.Pod {
	h.T.Helper()
	return h.WaitPod(pod, "running", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodRunning })
}

// WaitRejected waits until the kubelet has rejected a pod, and returns its reason.
func (h *Harness) WaitRejected(pod *v1.Pod) string {
	h.T.Helper()
	return h.WaitPod(pod, "rejected", sandbox.Rejected).Status.Reason
}

// WaitUnschedulable waits until the scheduler has refused a pod, and returns its message. It fails
// the test if the pod is bound instead.
func (h *Harness) WaitUnschedulable(pod *v1.Pod) string {
	h.T.Helper()
	pod = h.WaitPod(pod, "unschedulable", func(p *v1.Pod) bool { return p.Spec.NodeName != "" || sandbox.Unschedulable(p) != "" })
	if pod.Spec.NodeName != "" {
		h.T.Fatalf("pod %s was bound to %s, want it refused", pod.Name, pod.Spec.NodeName)
	}
	return sandbox.Unschedulable(pod)
}

// WaitGone waits until a pod no longer exists.
func (h *Harness) WaitGone(pod *v1.Pod) {
	h.T.Helper()
	h.Eventually(func() error {
		got, err := h.Client.CoreV1().Pods(pod.Namespace).Get(h.T.Context(), pod.Name, metav1.GetOptions{})
		if err == nil && got.UID == pod.UID {
			return fmt.Errorf("pod %s still exists", pod.Name)
		}
		return ignoreNotFound(err)
	})
}

// WaitTally waits until the pods in the test's namespace add up to this.
func (h *Harness) WaitTally(want sandbox.Tally) {
	h.T.Helper()
	h.Eventually(func() error {
		list, err := h.Client.CoreV1().Pods(h.Namespace).List(h.T.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		if got := sandbox.Count(list.Items); got != want {
			return fmt.Errorf("the pods are %+v, want %+v", got, want)
		}
		return nil
	})
}
