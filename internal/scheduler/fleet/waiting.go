package fleet

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// The reasons of the pods that no zone keeps waiting.
const (
	// reasonQueued is for a pod that the scheduler has yet to try.
	reasonQueued = "queued"
	// reasonOther is for one that every node refused before its zones were looked at.
	reasonOther = "other"
)

// waiter is a pinned pod that is ready for this scheduler to bind.
type waiter struct {
	pod   *v1.Pod
	since time.Time
}

// noteWaiting follows a pod that has no node.
func (f *Fleet) noteWaiting(old, pod *v1.Pod) {
	if !podinfo.Waits(pod) || !f.options.Ours(pod.Spec.SchedulerName) || !podinfo.Pinned(pod) {
		delete(f.waiting, pod.UID)
		return
	}
	w, known := f.waiting[pod.UID]
	if !known {
		// A pod that has just lost its last gate waits from now on. So does one that has
		// just been created, since its timestamp is cut to the second.
		if w.since = f.now(); old == nil && w.since.Sub(pod.CreationTimestamp.Time) > 2*time.Second {
			w.since = pod.CreationTimestamp.Time
		}
	}
	w.pod = pod
	f.waiting[pod.UID] = w
}

// noteBound ends a pod's wait, if it had one.
func (f *Fleet) noteBound(pod *v1.Pod) {
	if w, waited := f.waiting[pod.UID]; waited && f.options.Leading() {
		waitTime.Observe(f.now().Sub(w.since).Seconds())
	}
	delete(f.waiting, pod.UID)
}

// Waiting sums up the pinned pods that wait for this scheduler.
type Waiting struct {
	ByReason map[string]int
	Longest  time.Duration
}

// Waiting returns the current sums.
func (f *Fleet) Waiting() Waiting {
	f.mu.Lock()
	waiters := slices.Collect(maps.Values(f.waiting))
	f.mu.Unlock()

	sum, now := Waiting{ByReason: map[string]int{reasonQueued: 0, reasonOther: 0}}, f.now()
	for _, w := range waiters {
		reason := podinfo.WaitingReason(w.pod)
		switch {
		case reason != "":
		case podinfo.Unschedulable(w.pod) != nil:
			reason = reasonOther
		default:
			reason = reasonQueued
		}
		sum.ByReason[reason]++
		sum.Longest = max(sum.Longest, now.Sub(w.since))
	}
	return sum
}
