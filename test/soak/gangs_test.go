package soak

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// gangPatience is how long the rest of a gang may take to be bound, once the schedulers can see.
const gangPatience = 20 * time.Second

// awaitWholeGangs holds the workload while a gang is bound in part. Its other members were
// promised their room, so they must be bound with no pod ending.
func (w *workload) awaitWholeGangs() {
	for {
		member, since := w.strandedMember()
		if member == nil {
			return
		}
		if slices.ContainsFunc(w.c.schedulers, func(s *program) bool { return s.link.knewUpTo(time.Now()).Sub(since) < gangPatience }) {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		cause := w.c.upsetSince(since.Add(-5 * time.Second))
		if w.tally["gangs left in part, since "+cause]++; cause == unexplained {
			w.c.T.Errorf("a gang has been bound in part since %s; %s is Pending: %s", clock(since), describe(member), sandbox.Unschedulable(member))
		}
		w.mu.Lock()
		w.broken[member.Labels[jobLabel]] = true
		w.mu.Unlock()
		w.delete(member, *metav1.NewDeleteOptions(0))
	}
}

// strandedMember returns a pod that waits though another of its gang is bound, and since when that one is.
func (w *workload) strandedMember() (*v1.Pod, time.Time) {
	list := w.list()
	for _, pod := range list {
		if !isWaiting(pod) || !w.jobOf(pod).isGang || w.isAbandoned(pod) {
			continue
		}
		for _, other := range list {
			if other.Labels[jobLabel] == pod.Labels[jobLabel] && !isWaiting(other) {
				w.mu.Lock()
				since := w.bound[other.UID]
				w.mu.Unlock()
				if since.IsZero() {
					since = time.Now()
				}
				return pod, since
			}
		}
	}
	return nil, time.Time{}
}

// upsetSince names what happened within ten seconds of a time, and can take a member's room from it.
// A gang's bindings are separate requests, so no scheduler can rule these out.
func (c *cluster) upsetSince(from time.Time) string {
	within := func(t time.Time) bool { return t.After(from) && t.Before(from.Add(10*time.Second)) }
	for _, s := range c.schedulers {
		if slices.ContainsFunc(s.endings(), within) {
			return "a scheduler ended"
		}
	}
	for _, n := range c.nodes {
		if slices.ContainsFunc(n.steps(), func(e entry) bool {
			return within(e.time) && (e.Call == kubelet.CallRestart || e.Resource != "" || e.Call == kubelet.CallAdmit && isForeign(e.Pods[0]))
		}) {
			return "a node changed under them"
		}
	}
	return unexplained
}
