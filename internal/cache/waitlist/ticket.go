package waitlist

import (
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/cache"
)

// Ticket records which nodes refused a pod in one scheduling attempt.
type Ticket struct {
	// Retry is set if the pod was waiting when the attempt began.
	Retry bool

	list     *List
	cache    *cache.Cache
	pod      *v1.Pod
	shape    *cache.Shape
	preempts bool

	// The ticket joins the list at its first refusal.
	join   sync.Once
	joined atomic.Bool
	// slots has a bit for each node, and names the nodes that are too new for that.
	slots   []atomic.Uint64
	names   sync.Map
	nominee atomic.Bool
	// judged is set once a node that has a topology has refused the pod.
	judged atomic.Bool
}

// Begin starts an attempt, and drops the record of the pod's last one.
func (l *List) Begin(c *cache.Cache, pod *v1.Pod, shape *cache.Shape, preemption bool) *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, retry := l.tickets[pod.UID]
	delete(l.tickets, pod.UID)
	preempts := preemption && ptr.Deref(pod.Spec.PreemptionPolicy, "") != v1.PreemptNever
	return &Ticket{list: l, cache: c, pod: pod, shape: shape, preempts: preempts, Retry: retry}
}

// Refused records that a node refused the pod, going by view, which may be nil.
func (t *Ticket) Refused(nodeName string, view *cache.View, verdict *cache.Verdict) {
	t.join.Do(func() {
		t.slots = make([]atomic.Uint64, t.cache.Slots()/64+1)
		t.joined.Store(true)
		t.list.mu.Lock()
		defer t.list.mu.Unlock()
		t.list.tickets[t.pod.UID] = t
	})
	if view != nil && view.Slot/64 < len(t.slots) {
		t.slots[view.Slot/64].Or(1 << (view.Slot % 64))
	} else {
		t.names.Store(nodeName, true)
	}
	if verdict.Cause == cache.Nominated {
		t.nominee.Store(true)
	}
	if view != nil && view.Snapshot != nil && !t.judged.Load() {
		t.judged.Store(true)
	}
	// A change between reading the view and recording the node has woken nobody.
	if current := t.cache.View(nodeName); current != view {
		t.list.Changed(view, current)
	}
}

// Offer tells whether a new node takes the pod. If not, the pod waits for it too.
func (t *Ticket) Offer(nodeName string) bool {
	view := t.cache.View(nodeName)
	verdict := t.cache.Judge(view, t.shape)
	if !verdict.Fits() {
		t.Refused(nodeName, view, verdict)
	}
	return verdict.Fits()
}

// RefusedBy tells whether the node of a view refused the pod.
func (t *Ticket) RefusedBy(view *cache.View) bool {
	if !t.joined.Load() {
		return false
	}
	if view.Slot/64 < len(t.slots) && t.slots[view.Slot/64].Load()>>(view.Slot%64)&1 == 1 {
		return true
	}
	_, refused := t.names.Load(view.Name)
	return refused
}

// YieldedToNominee tells whether some node was kept for a nominated pod.
func (t *Ticket) YieldedToNominee() bool { return t.nominee.Load() }

func (t *Ticket) waitsFor(view *cache.View) bool {
	// A pod group is tried by reserving its members and taking that back, which
	// must not look like news to the members that did not fit.
	return t.RefusedBy(view) && (!view.Rebooked || t.pod.Spec.SchedulingGroup == nil)
}

// preemptor is what decides whether evictions can make room for a pod.
type preemptor struct {
	shape    *cache.Shape
	priority int32
}

// canGo tells whether the pod fits the node now, or whether the change has made
// preemption possible. opened remembers the latter for like pods.
func (t *Ticket) canGo(c change, opened map[preemptor]bool) bool {
	if current := t.cache.View(c.after.Name); current != nil && current.Check(t.shape).Fits() {
		return true
	}
	// All that the pod's status says is that topologies are missing. Let it say why it does not fit.
	if c.after.Snapshot != nil && !t.judged.Load() {
		return true
	}
	if !t.preempts {
		return false
	}
	p := preemptor{t.shape, ptr.Deref(t.pod.Spec.Priority, 0)}
	open, known := opened[p]
	if !known {
		open = c.after.Preemptible(p.shape, p.priority) && !c.before.Preemptible(p.shape, p.priority)
		opened[p] = open
	}
	return open
}
