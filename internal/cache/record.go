package cache

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache/orders"
)

// coverage says how a pod stands to its node's snapshot.
type coverage uint8

const (
	hidden   coverage = iota // the snapshot does not show it
	doubtful                 // the snapshot may show it already
	shown                    // the snapshot shows it
	fading                   // an earlier snapshot showed it; this one may show it gone
	released                 // an earlier snapshot showed it; this one shows it gone
)

// record is what the cache knows of a pod on a node. Views hold copies.
type record struct {
	// uid is the one that the kubelet uses: for a mirror pod, its static pod's.
	uid             types.UID
	namespace, name string
	// shape is nil if the pod can want nothing from a zone.
	shape    *Shape
	priority int32
	coverage coverage

	foreign bool
	static  bool
	// reservedHere is set if this cache placed the pod, so that from is early
	// enough even when the pod watch lags.
	reservedHere bool
	bound        bool
	// missed is set if events around the pod's admission went unseen.
	missed bool

	// from is a time before which the pod was not admitted. The others are when
	// we saw each thing happen, or orders.Never.
	from                              orders.Tick
	admitted, started, leaving, ended orders.Tick
	// since is the wall-clock time of the latest of arrival, admission and end.
	since time.Time
}

func newRecord(pod *v1.Pod, shape *Shape, from orders.Tick, now time.Time) *record {
	uid, static := kubeletUID(pod)
	r := &record{
		uid: uid, namespace: pod.Namespace, name: pod.Name, shape: shape, static: static, from: from, since: now,
		admitted: orders.Never, started: orders.Never, leaving: orders.Never, ended: orders.Never,
	}
	if pod.Spec.Priority != nil {
		r.priority = *pod.Spec.Priority
	}
	return r
}

func (r *record) isAdmitted() bool { return r.admitted != orders.Never }
func (r *record) isLeaving() bool  { return r.leaving != orders.Never }
func (r *record) hasEnded() bool   { return r.ended != orders.Never }

// uncovered tells whether the pod's admission may be missing from the snapshot.
func (r *record) uncovered() bool {
	return r.shape != nil && (r.coverage == hidden || r.coverage == doubtful)
}

// admission is when the kubelet decided on the pod.
func (r *record) admission() orders.Window {
	return orders.Window{From: r.from, By: min(r.admitted, r.ended)}
}

// end is when the kubelet released the pod. It stops a deleted pod after the
// deletion; one that ended unannounced may have done so at any time.
func (r *record) end() orders.Window {
	if r.isLeaving() {
		return orders.Window{From: r.leaving, By: r.ended}
	}
	return orders.Window{By: r.ended}
}

// progress is how far a pod has come on its node.
type progress struct{ admitted, started, leaving bool }

func progressOf(pod *v1.Pod) progress {
	return progress{
		// A start time proves nothing: a rejected pod gets one too.
		admitted: len(pod.Status.ContainerStatuses)+len(pod.Status.InitContainerStatuses) > 0,
		started: slices.ContainsFunc(pod.Status.ContainerStatuses, func(s v1.ContainerStatus) bool {
			return s.State.Running != nil || s.ContainerID != ""
		}),
		leaving: pod.DeletionTimestamp != nil,
	}
}

// advance records what is new in p, and tells whether anything was.
func (r *record) advance(p progress, tick orders.Tick, now time.Time) bool {
	before := *r
	if p.admitted && !r.isAdmitted() {
		r.admitted, r.since = tick, now
	}
	if p.started {
		r.started = min(r.started, tick)
	}
	if p.leaving && !r.static { // Deleting a mirror pod stops nothing.
		r.leaving = min(r.leaving, tick)
	}
	return *r != before
}

func kubeletUID(pod *v1.Pod) (uid types.UID, static bool) {
	if hash := pod.Annotations[v1.MirrorPodAnnotationKey]; hash != "" {
		return types.UID(hash), true
	}
	return pod.UID, false
}

func isTerminal(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// wasScheduled tells a pod that was bound from one created with a node name.
func wasScheduled(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodScheduled && c.Status == v1.ConditionTrue
	})
}
