package sandbox

import (
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Admitted reports whether a pod's kubelet has accepted it.
func Admitted(pod *v1.Pod) bool { return len(pod.Status.ContainerStatuses) > 0 && !Rejected(pod) }

// Rejected reports whether a pod's kubelet has turned it away.
func Rejected(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodFailed && strings.HasPrefix(pod.Status.Message, rejectionPrefix)
}

// Unschedulable returns the scheduler's message for a pod for which it has found no node, else "".
func Unschedulable(pod *v1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodScheduled && c.Reason == v1.PodReasonUnschedulable {
			return c.Message
		}
	}
	return ""
}

// Tally counts pods by their fate.
type Tally struct {
	Admitted, Rejected, Unschedulable int
	// Undecided pods still wait for the scheduler's or the kubelet's answer.
	Undecided int
}

// Count tallies pods.
func Count(pods []v1.Pod) Tally {
	var t Tally
	for i := range pods {
		switch pod := &pods[i]; {
		case Rejected(pod):
			t.Rejected++
		case Admitted(pod):
			t.Admitted++
		case Unschedulable(pod) != "":
			t.Unschedulable++
		default:
			t.Undecided++
		}
	}
	return t
}
