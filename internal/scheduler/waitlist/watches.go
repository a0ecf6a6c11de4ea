package waitlist

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
)

// watch wakes a pod once, when any of some nodes changes or at a deadline.
type watch struct {
	pod   *v1.Pod
	nodes map[string]bool
	until time.Time
}

// WakeOnChange wakes a pod once a node has another view than the given one, or after some time.
func (l *List) WakeOnChange(pod *v1.Pod, nodeName string, view *fit.NodeView, atMost time.Duration) {
	l.mu.Lock()
	w := l.watches[pod.UID]
	if w == nil {
		w = &watch{pod: pod, nodes: map[string]bool{}, until: l.options.Clock.Now().Add(atMost)}
		l.watches[pod.UID] = w
	}
	w.nodes[nodeName] = true
	l.mu.Unlock()
	// A change between the caller's reading of the view and now has woken nobody.
	if current := l.options.View(nodeName); current != view {
		l.Changed(cache.Change{Node: nodeName, Before: view, After: current})
	}
}

func (l *List) wakeWatches(changes []cache.Change, due wakeUps) {
	now := l.options.Clock.Now()
	for uid, w := range l.watches {
		if !now.Before(w.until) || slices.ContainsFunc(changes, func(c cache.Change) bool { return w.nodes[c.Node] }) {
			if !l.retryGroup(w.pod) {
				due.add(w.pod, "", "it may be clear by now whether it has to preempt")
			}
			delete(l.watches, uid)
		}
	}
}
