package waitlist

import (
	"cmp"
	"sort"
	"time"

	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// retest tries waiting pods against one change to a node.
type retest struct {
	cache.Change
	// current is the node's view by now, which may be newer than Change.After.
	current *fit.NodeView
	// number is the node's, if refusedAny is set.
	number     int
	refusedAny bool
	now        time.Time
	// opened remembers for which preemptors the change has made evicting worthwhile.
	opened map[preemptor]bool
}

// preemptor is what decides whether evictions can make room for a pod.
type preemptor struct {
	signature *fit.Signature
	priority  int32
}

func (l *List) newRetest(change cache.Change) *retest {
	r := &retest{Change: change, current: l.options.View(change.Node), now: l.options.Clock.Now()}
	r.number, r.refusedAny = l.numbers.find(change.Node)
	return r
}

// wake adds the pods that could now go on to those that are due. Of the pods that
// fit, it adds up to limit that were not woken before, and returns the next that may fit, if any.
func (r *retest) wake(line []waiter, limit int, due wakeUps) (next *waiter) {
	if !r.refusedAny {
		return nil
	}
	// No pod is put off if the change can give it a cause to wake that a later look
	// would not find: the node's first NRT, a way to preempt, or a new landing.
	if r.Before.Snapshot == nil {
		for i := range line {
			r.try(line[i].Ticket, due)
		}
		return nil
	}
	budget := orders.NewBudget()
	room, byPreempting := r.After.Room(budget), numa.Room{}
	outranking := sort.Search(len(line), func(i int) bool { return !r.After.HasVictims(line[i].priority) })
	for i := range line[:outranking] {
		w := &line[i]
		if i == 0 || w.priority != line[i-1].priority {
			byPreempting = r.After.RoomByPreempting(w.priority, budget)
		}
		if room.MayHold(&w.need) || byPreempting.MayHold(&w.need) {
			r.try(w.Ticket, due)
		}
	}

	for i := outranking; i < len(line); i++ {
		w := &line[i]
		switch {
		case !room.MayHold(&w.need):
		case w.Refusals().DevicesApart:
			r.try(w.Ticket, due)
		case limit == 0:
			next = cmp.Or(next, w)
		default:
			if isNew := !w.activated.Load(); r.try(w.Ticket, due) && isNew {
				limit--
			}
		}
	}
	return next
}

// try wakes a pod if the node refused it, and it could now go on.
func (r *retest) try(t *Ticket, due wakeUps) (woken bool) {
	if due.pods[string(t.pod.UID)] != nil || !t.waitsFor(r.number) {
		return false
	}
	cause := r.causeToWake(t)
	if cause != "" {
		due.add(t.pod, r.Node, cause)
		t.activated.Store(true)
		t.repeatIfPreemptor()
	}
	return cause != ""
}

// causeToWake says why a pod could now go on, or returns "" if it could not.
func (r *retest) causeToWake(t *Ticket) string {
	q := t.retestQuestion(r.now)
	verdict := r.current.Check(q)
	t.setAsideIfOverBudget(verdict, retestPeriod)
	switch refusals := t.Refusals(); {
	case refusals.DevicesApart && r.landsAnew(t, q):
		return "its CPUs would land anew"
	case verdict.Fits() && (!refusals.DevicesApart || refusals.ForNominated):
		return "it fits"
	case r.After.Snapshot != nil && !refusals.ByNRT:
		// The pod's status says only that NRTs are missing. Another attempt makes it
		// say why the pod does not fit.
		return "the node has its first NRT"
	case t.preempts && r.opensPreemption(t, q):
		return "it would fit by preempting"
	}
	return ""
}

// landsAnew is for a pod whose DRA devices were apart from its CPUs. Its CPUs already
// fitted, so it is woken only if their zones change.
func (r *retest) landsAnew(t *Ticket, q fit.Question) bool {
	if r.After.LandsAnew(r.Before, q) {
		return true
	}
	priority := ptr.Deref(t.pod.Spec.Priority, 0)
	return t.preempts && r.After.HasVictims(priority) && r.After.Preempting(q, priority).LandsAnew(r.Before.Preempting(q, priority), q)
}

// opensPreemption is true only at the change that makes preemption possible. The
// stock plugin may decline for reasons of its own, and the pod would otherwise be
// woken by every change after that.
func (r *retest) opensPreemption(t *Ticket, q fit.Question) bool {
	p := preemptor{q.Signature, ptr.Deref(t.pod.Spec.Priority, 0)}
	open, known := r.opened[p]
	if !known {
		open = fitsByPreempting(r.After, q, p.priority) && !fitsByPreempting(r.Before, q, p.priority)
		if r.opened == nil {
			r.opened = map[preemptor]bool{}
		}
		r.opened[p] = open
	}
	return open
}

// fitsByPreempting tells whether evicting every pod below a priority makes room.
func fitsByPreempting(view *fit.NodeView, q fit.Question, priority int32) bool {
	after := view.Preempting(q, priority)
	q.Nominated, q.Quick = nil, false
	return after != view && after.Check(q).Fits()
}
