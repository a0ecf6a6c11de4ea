package waitlist

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
)

// MaxHold is how long a preemptor waits for its evictions to show in the view of
// its nominated node.
const MaxHold = 30 * time.Second

// hold keeps a preemptor from evicting again before its last evictions show.
type hold struct {
	pod   *v1.Pod
	node  string
	until time.Time
	// expired is set once the pod has been woken for reaching until.
	expired bool
}

// Hold tells whether a nominated pod must go on waiting: mustWait says so, and
// the pod has not waited for MaxHold yet. If it must, it is woken by the next
// change to its nominated node, by the end of its nomination, or at the limit.
func (l *List) Hold(pod *v1.Pod, mustWait func() bool) bool {
	// Record the hold before looking: a change between the two would wake nobody.
	l.mu.Lock()
	now, h := l.options.Clock.Now(), l.holds[pod.UID]
	if h == nil || h.node != pod.Status.NominatedNodeName {
		h = &hold{pod: pod, node: pod.Status.NominatedNodeName, until: now.Add(MaxHold)}
		l.holds[pod.UID] = h
	}
	l.mu.Unlock()

	if mustWait() {
		return now.Before(h.until)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds[pod.UID] == h {
		delete(l.holds, pod.UID)
	}
	return false
}

func (l *List) wakeHolds(changes []cache.Change, due wakeUps) {
	now := l.options.Clock.Now()
	for uid, h := range l.holds {
		switch {
		case l.options.NominatedFor(h.pod) != h.node:
			// The queue does not look at a gated pod again when its status changes.
			delete(l.holds, uid)
			due.add(h.pod, h.node, "its nomination ended")
		case h.expired:
		case !now.Before(h.until):
			h.expired = true
			due.add(h.pod, h.node, "its evictions did not show in time")
		case slices.ContainsFunc(changes, func(c cache.Change) bool { return c.Node == h.node }):
			due.add(h.pod, h.node, "its nominated node changed")
		}
	}
}
