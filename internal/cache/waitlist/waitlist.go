// Package waitlist wakes the pods that a node refused, once it would take them.
//
// A pod is tested again only against the nodes that refused it, and woken only
// if it could now go on. Whatever happens on other nodes costs it nothing.
package waitlist

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/cache"
)

// List is the set of waiting pods. It is safe for concurrent use.
type List struct {
	clock  clock.PassiveClock
	signal chan struct{}

	mu      sync.Mutex
	tickets map[types.UID]*Ticket
	holds   map[types.UID]*hold
	changes []change
	urgent  []*v1.Pod
}

type change struct{ before, after *cache.View }

// New returns an empty list.
func New(clock clock.PassiveClock) *List {
	return &List{
		clock: clock, signal: make(chan struct{}, 1),
		tickets: map[types.UID]*Ticket{}, holds: map[types.UID]*hold{},
	}
}

// Changed notes that a node has a new view. It suits cache.Options.Changed.
func (l *List) Changed(before, after *cache.View) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.tickets)+len(l.holds) == 0 || after == nil {
		return
	}
	l.changes = append(l.changes, change{before, after})
	l.notify()
}

// Wake makes a pod due, whatever the views say.
func (l *List) Wake(pod *v1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.urgent = append(l.urgent, pod)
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
	delete(l.tickets, uid)
	delete(l.holds, uid)
}

// Ticket returns the ticket of a pod's last attempt, if a node refused it then.
func (l *List) Ticket(uid types.UID) *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tickets[uid]
}

// Pods returns the pods on the list.
func (l *List) Pods() []*v1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	pods := make([]*v1.Pod, 0, len(l.tickets)+len(l.holds))
	for _, t := range l.tickets {
		pods = append(pods, t.pod)
	}
	for uid, h := range l.holds {
		if l.tickets[uid] == nil {
			pods = append(pods, h.pod)
		}
	}
	return pods
}

// Run passes the pods that are due to wake, with no lock held, until ctx ends.
func (l *List) Run(ctx context.Context, wake func(map[string]*v1.Pod)) {
	holds := time.NewTicker(time.Second)
	defer holds.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.signal:
		case <-holds.C:
		}
		if pods := l.Due(); len(pods) > 0 {
			wake(pods)
		}
	}
}

// Due returns, by UID, the pods that the changes since the last call let go on.
// They stay on the list, since waking a pod does not place it.
func (l *List) Due() map[string]*v1.Pod {
	l.mu.Lock()
	changes := l.changes
	due := l.dueHolds(changes)
	for _, pod := range l.urgent {
		due[string(pod.UID)] = pod
	}
	l.changes, l.urgent = nil, nil
	var tickets []*Ticket
	if len(changes) > 0 {
		tickets = make([]*Ticket, 0, len(l.tickets))
		for _, t := range l.tickets {
			tickets = append(tickets, t)
		}
	}
	l.mu.Unlock()

	for _, c := range changes {
		opened := map[preemptor]bool{}
		for _, t := range tickets {
			if due[string(t.pod.UID)] == nil && t.waitsFor(c.after) && t.canGo(c, opened) {
				due[string(t.pod.UID)] = t.pod
			}
		}
	}
	return due
}
