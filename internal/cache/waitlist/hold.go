package waitlist

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

// MaxHold is how long a preemptor waits for its nominated node to settle.
const MaxHold = 30 * time.Second

// hold keeps a preemptor from trying again while its evictions settle.
type hold struct {
	pod   *v1.Pod
	node  string
	until time.Time
	// expired is set once the pod has been woken for reaching until.
	expired bool
}

// Hold tells whether a nominated pod must go on waiting: settling says so, and
// it has not waited for MaxHold yet. If it must, it is woken by the next change
// to its nominated node, or at the limit.
func (l *List) Hold(pod *v1.Pod, settling func() bool) bool {
	// Record the hold before looking: a change between the two would wake nobody.
	l.mu.Lock()
	now, h := l.clock.Now(), l.holds[pod.UID]
	if h == nil || h.node != pod.Status.NominatedNodeName {
		h = &hold{pod: pod, node: pod.Status.NominatedNodeName, until: now.Add(MaxHold)}
		l.holds[pod.UID] = h
	}
	l.mu.Unlock()

	if settling() {
		return now.Before(h.until)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds[pod.UID] == h {
		delete(l.holds, pod.UID)
	}
	return false
}

func (l *List) dueHolds(changes []change) map[string]*v1.Pod {
	due, now := map[string]*v1.Pod{}, l.clock.Now()
	for uid, h := range l.holds {
		if h.expired {
			continue
		}
		h.expired = !now.Before(h.until)
		if h.expired || slices.ContainsFunc(changes, func(c change) bool { return c.after.Name == h.node }) {
			due[string(uid)] = h.pod
		}
	}
	return due
}
