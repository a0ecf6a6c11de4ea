package noderesourcetopology

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

// rejectionReasons are the reasons with which the kubelet's resource managers
// reject a pod.
var rejectionReasons = []string{
	"TopologyAffinityError", "UnexpectedAdmissionError", "SMTAlignmentError", "EmptyPodSharedPoolError",
}

// investigate finds out why one of our pods left its node unadmitted. The
// scheduler's informer drops a failed pod without showing its last status.
func (c *cluster) investigate(ctx context.Context, pod *v1.Pod) {
	logger := klog.FromContext(ctx)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	current, err := c.client.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		logger.Error(err, "Reading why a pod left its node", "pod", klog.KObj(pod), "node", pod.Spec.NodeName)
	}
	rejected := err == nil && current.UID == pod.UID && current.Status.Phase == v1.PodFailed &&
		slices.Contains(rejectionReasons, current.Status.Reason)
	c.cache.Resolve(pod.Spec.NodeName, pod.UID, rejected)
	// A standby keeps the brake for when it takes over, and leaves the report to the leader.
	if !rejected || !c.leading.Load() {
		return
	}
	reason := current.Status.Reason
	kubeletRejections.WithLabelValues(reason).Inc()
	logger.Info("The kubelet rejected a pod", "pod", klog.KObj(pod), "node", pod.Spec.NodeName, "reason", reason)
	c.first.EventRecorder().WithLogger(logger).Eventf(current, nil, v1.EventTypeWarning, "KubeletRejected", "Admitting",
		"The kubelet on %s rejected the pod with %s. Pods like it stay off that node until its NUMA zones change or a back-off ends.",
		pod.Spec.NodeName, reason)
}
