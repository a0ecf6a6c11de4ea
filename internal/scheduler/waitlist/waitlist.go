// Package waitlist wakes the pods that a node refused, once it would take them.
//
// A pod is tested again only against the nodes that refused it, and woken only
// if it could now go on. Whatever happens on other nodes costs it nothing.
// Where many pods fit the same room, they are woken in waves.
package waitlist

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
)

// Options configures a List.
type Options struct {
	// View returns a node's current view.
	View func(nodeName string) *fit.NodeView
	// NominatedFor returns the node that a pod is nominated for by now, or "".
	NominatedFor func(*v1.Pod) string
	Clock        clock.PassiveClock
	// Logger gets each wake-up with its cause, at level 4.
	Logger logr.Logger
}

// List is the set of waiting pods. It is safe for concurrent use.
type List struct {
	options Options
	numbers nodeNumbers
	// signal tells Run that there is something new to look at.
	signal chan struct{}

	// retesting guards waves, which goes by node name.
	retesting sync.Mutex
	waves     map[string]wave

	mu      sync.Mutex
	tickets tickets
	holds   map[types.UID]*hold
	watches map[types.UID]*watch
	groups  map[types.NamespacedName]*group
	timers  map[types.UID]timer
	changes []cache.Change
	retries []*v1.Pod
}

// New returns an empty list.
func New(options Options) *List {
	return &List{
		options: options, signal: make(chan struct{}, 1),
		waves: map[string]wave{}, holds: map[types.UID]*hold{}, timers: map[types.UID]timer{},
		groups: map[types.NamespacedName]*group{}, watches: map[types.UID]*watch{},
	}
}

// Changed notes that a node has a new view. It suits cache.Options.Changed.
func (l *List) Changed(change cache.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.tickets.line)+len(l.holds)+len(l.watches)+len(l.groups) > 0 {
		l.changes = append(l.changes, change)
		l.notify()
	}
}

// Retest has the pods that wait for a node tested again, though its view is the same.
func (l *List) Retest(nodeName string) {
	view := l.options.View(nodeName)
	l.Changed(cache.Change{Node: nodeName, Before: view, After: view})
}

// Retry wakes a pod or its pod group, whatever the views say.
func (l *List) Retry(pod *v1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.retryGroup(pod) {
		l.retries = append(l.retries, pod)
	}
	l.notify()
}

func (l *List) notify() {
	select {
	case l.signal <- struct{}{}:
	default:
	}
}

// Forget drops a pod that was placed or deleted.
func (l *List) Forget(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tickets.remove(uid)
	delete(l.holds, uid)
	delete(l.watches, uid)
	maps.DeleteFunc(l.groups, func(_ types.NamespacedName, g *group) bool { return g.member.UID == uid })
}

// Prune drops the pods that no longer wait, and the nodes that no longer exist.
// A pod that is deleted in the middle of an attempt joins the list after Forget
// was called for it, so call Prune now and then.
func (l *List) Prune(waits func(*v1.Pod) bool, exists func(nodeName string) bool) {
	l.numbers.prune(exists)
	l.mu.Lock()
	defer l.mu.Unlock()
	for uid, t := range l.tickets.byUID {
		if !waits(t.pod) {
			l.tickets.remove(uid)
		}
	}
	maps.DeleteFunc(l.holds, func(_ types.UID, h *hold) bool { return !waits(h.pod) })
	maps.DeleteFunc(l.groups, func(_ types.NamespacedName, g *group) bool { return !waits(g.member) })
}

// Ticket returns the ticket of a pod's last attempt, or nil if no node refused it then.
func (l *List) Ticket(uid types.UID) *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tickets.byUID[uid]
}

// Tickets returns the tickets of all waiting pods, in no order.
func (l *List) Tickets() []*Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.tickets.byUID))
}

// Run passes the pods that are due to wake, with no lock held, until ctx ends.
func (l *List) Run(ctx context.Context, wake func(map[string]*v1.Pod)) {
	deadlines := time.NewTicker(wavePeriod / 2)
	defer deadlines.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.signal:
		case <-deadlines.C:
		}
		if pods := l.Due(); len(pods) > 0 {
			wake(pods)
		}
	}
}

// Due returns, by UID, the pods that the changes since the last call let go on.
// They stay on the list, since waking a pod does not place it.
func (l *List) Due() map[string]*v1.Pod {
	due := wakeUps{logger: l.options.Logger.V(4), pods: map[string]*v1.Pod{}}
	l.mu.Lock()
	changes := l.changes
	l.wakeHolds(changes, due)
	l.wakeWatches(changes, due)
	l.wakeTimers(due)
	for _, pod := range l.retries {
		due.add(pod, "", "its last attempt is out of date")
	}
	l.changes, l.retries = nil, nil
	line := l.tickets.share()
	l.mu.Unlock()
	l.wakeGroups(changes, due)
	l.wakeWaiters(line, changes, due)
	return due.pods
}

// wakeUps collects the pods that are due, and logs why each is.
type wakeUps struct {
	logger logr.Logger
	pods   map[string]*v1.Pod
}

func (w wakeUps) add(pod *v1.Pod, nodeName, cause string) {
	w.pods[string(pod.UID)] = pod
	if w.logger.Enabled() {
		w.logger.Info("Waking a pod", "pod", klog.KObj(pod), "node", nodeName, "cause", cause)
	}
}
