package plugin

import (
	"context"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/scheduler/fleet"
)

const (
	eventTimeout = 5 * time.Second
	// maxEventNote is the API server's limit, in bytes.
	maxEventNote = 1024
)

// viewChanged runs under the cache's lock.
func (s *shared) viewChanged(change cache.Change) {
	s.waiting.Changed(change)
	s.ranking.Changed(change.Node)
	s.reportNRT(change)
	s.auditClaims(change)
	if match, known := change.Before.Foresaw(change.After); known {
		countPrediction(match)
	}
}

// reportNRT logs what an operator should know of a node's NRT, each time that it changes.
func (s *shared) reportNRT(change cache.Change) {
	before, after := change.Before, change.After
	if after.Fault != nil && (before.Fault == nil || before.Fault.Error() != after.Fault.Error()) {
		s.logger.Error(after.Fault, "Refusing pinned pods on a node whose NodeResourceTopology is invalid", "node", change.Node)
	}
	if after.Snapshot == nil || after.Snapshot == before.Snapshot {
		return
	}
	if warning := after.Snapshot.Warning; warning != "" && (before.Snapshot == nil || before.Snapshot.Warning != warning) {
		s.logger.Info("Using only the counts of a NodeResourceTopology", "node", change.Node, "reason", warning)
	}
	if settings := unmodelled(after); len(settings) > 0 && !slices.Equal(settings, unmodelled(before)) {
		s.logger.Info("Giving cautious verdicts on a node with kubelet settings that are not modelled", "node", change.Node, "settings", settings)
	}
}

func unmodelled(view *fit.NodeView) []string {
	if view.Snapshot == nil {
		return nil
	}
	return view.Snapshot.Machine.Settings().Unmodelled
}

// reportRejection tells of one of our pods that a kubelet rejected. A standby
// keeps the back-off for when it takes over, but leaves the report to the leader.
func (s *shared) reportRejection(pod *v1.Pod) {
	if !s.leading.Load() {
		return
	}
	reason, nodeName := pod.Status.Reason, pod.Spec.NodeName
	kubeletRejections.WithLabelValues(reason).Inc()
	s.logger.Info("The kubelet rejected a pod", "pod", klog.KObj(pod), "node", nodeName, "reason", reason)
	consequence := "Pods like it stay off that node until its NUMA zones change or a back-off ends."
	if s.observes(pod.Spec.SchedulerName) {
		consequence = "Its profile is in mode Observe, so numafit keeps no pod off that node."
	}
	s.first.EventRecorder().WithLogger(s.logger).Eventf(pod, nil, v1.EventTypeWarning, "KubeletRejected", "Admitting",
		"The kubelet on %s rejected the pod with %s. %s", nodeName, reason, consequence)
}

func (s *shared) reportEndedNomination(pod *v1.Pod) {
	takenBack.WithLabelValues(takenNomination).Inc()
	s.first.EventRecorder().WithLogger(s.logger).Eventf(pod, nil, v1.EventTypeNormal, "NominationEnded", "Scheduling",
		"Node %s is no longer kept for the pod.", pod.Status.NominatedNodeName)
}

func (s *shared) reportReleasedClaim(pod *v1.Pod, claim *resourceapi.ResourceClaim) {
	takenBack.WithLabelValues(takenClaim).Inc()
	related := &v1.ObjectReference{APIVersion: resourceapi.SchemeGroupVersion.String(), Kind: "ResourceClaim", Namespace: claim.Namespace, Name: claim.Name}
	s.first.EventRecorder().WithLogger(s.logger).Eventf(pod, related, v1.EventTypeNormal, "ClaimReleased", "Scheduling",
		"The pod no longer holds the devices of claim %s, which it got for a binding that did not happen.", claim.Name)
}

// reportFault gives a running pod an event. Its name follows from the pod, so that neither a new leader nor a second finder adds another.
func (s *shared) reportFault(ctx context.Context, fault fleet.Fault) (done bool) {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	pod, controller := fault.Pod, s.first.ProfileName()
	if s.hasProfile(pod.Spec.SchedulerName) {
		controller = pod.Spec.SchedulerName
	}
	_, err := s.first.ClientSet().EventsV1().Events(pod.Namespace).Create(ctx, &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "numafit-audit." + string(pod.UID)},
		Regarding:  v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		EventTime:  metav1.NowMicro(), ReportingController: controller, ReportingInstance: controller,
		Type: v1.EventTypeWarning, Action: "Auditing", Reason: fault.Reason, Note: strings.ToValidUTF8(fault.Message[:min(len(fault.Message), maxEventNote)], ""),
	}, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		return true
	}
	s.logger.Error(err, "Cannot put an event on a pod that is not aligned", "pod", klog.KObj(pod))
	// What is refused would be again, and would hold up the other pods' events.
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err)
}
