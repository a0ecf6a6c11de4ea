package podinfo

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SpreadAnnotation is "false" on the replicas that may all share a node.
const SpreadAnnotation = "numafit.io/spread"

// leaderWorkerSetLabel is on each pod of a LeaderWorkerSet, whose groups fail as a whole.
const leaderWorkerSetLabel = "leaderworkerset.sigs.k8s.io/name"

// ServiceOf returns the controller whose replicas should survive the loss of a node, or nil
// if the pod is no such replica. Jobs are not, nor are pods that only work together.
func ServiceOf(pod *v1.Pod) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "DaemonSet" || pod.Spec.RestartPolicy != v1.RestartPolicyAlways || pod.Spec.SchedulingGroup != nil ||
		pod.Labels[leaderWorkerSetLabel] != "" || strings.EqualFold(pod.Annotations[SpreadAnnotation], "false") {
		return nil
	}
	return owner
}
