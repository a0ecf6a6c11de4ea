package waitlist

import (
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
)

// Ticket records which nodes refused a pod in one scheduling attempt. It joins
// the list at the first refusal. It is safe for concurrent use.
type Ticket struct {
	// Retry is set if the pod was waiting when the attempt began.
	Retry bool

	list      *List
	pod       *v1.Pod
	signature *fit.Signature
	preempts  bool
	// choseBefore is set if an earlier attempt chose victims.
	choseBefore bool

	join sync.Once
	// setAside is set while the pod waits for a timer, and not for changes.
	setAside atomic.Bool
	// activated is set once a change has woken the pod, and woken if it was a preemptor by then.
	activated, woken atomic.Bool

	mu        sync.Mutex
	refusedBy nodeSet
	refusals  Refusals
	telling   *fit.Verdict
	victims   victimSets
	// question is for re-tests. Its Budget lasts until budgetEnds.
	question   fit.Question
	budgetEnds time.Time
}

// Refusals sums up why nodes refused a pod.
type Refusals struct {
	// ByNRT is set if some node that has an NRT refused the pod.
	ByNRT bool
	// ForNominated is set if some node was kept for a nominated pod.
	ForNominated bool
	// AtLimit is set if some node was refused for a limit on numafit's own work.
	AtLimit bool
	// DevicesApart is set if some node had room, but not beside the pod's DRA devices.
	DevicesApart bool
}

// Attempt is a scheduling attempt, as far as the list needs to know it.
type Attempt struct {
	Pod *v1.Pod
	// Question is what the list asks a node after each change. It has no nominated pods.
	Question fit.Question
	// Preemption is set if the pod's profile lets evictions free zones.
	Preemption bool
}

// Begin returns the ticket for a new attempt, and drops that of the pod's last one.
func (l *List) Begin(a Attempt) *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &Ticket{
		list: l, pod: a.Pod, signature: a.Question.Signature,
		question: fit.Question{Signature: a.Question.Signature, Scorer: a.Question.Scorer},
		preempts: a.Preemption && ptr.Deref(a.Pod.Spec.PreemptionPolicy, "") != v1.PreemptNever,
	}
	if last := l.tickets.byUID[a.Pod.UID]; last != nil {
		t.Retry, t.choseBefore = true, last.hasChosenVictims()
	}
	l.tickets.remove(a.Pod.UID)
	return t
}

func (t *Ticket) joinList() {
	t.join.Do(func() {
		t.list.mu.Lock()
		defer t.list.mu.Unlock()
		t.list.tickets.add(t)
	})
}

// Pod returns the pod that waits.
func (t *Ticket) Pod() *v1.Pod { return t.pod }

// Refused records that a node refused the pod, going by the given view.
func (t *Ticket) Refused(nodeName string, view *fit.NodeView, verdict *fit.Verdict) {
	l := t.list
	t.joinList()
	number := l.numbers.assign(nodeName)
	t.mu.Lock()
	t.refusedBy.add(number)
	t.refusals.ByNRT = t.refusals.ByNRT || view.Snapshot != nil
	t.refusals.ForNominated = t.refusals.ForNominated || verdict.Cause == fit.Nominated
	t.refusals.AtLimit = t.refusals.AtLimit || verdict.HitLimit()
	t.refusals.DevicesApart = t.refusals.DevicesApart || verdict.Cause == fit.DevicesApart
	t.telling = MoreTelling(t.telling, verdict)
	t.mu.Unlock()
	t.setAsideIfOverBudget(verdict, overBudgetPause)

	// A change between the caller's reading of the view and now has woken nobody.
	if current := l.options.View(nodeName); current != view {
		l.Changed(cache.Change{Node: nodeName, Before: view, After: current})
	}
}

// Offer tells whether a new node takes the pod. If not, the pod waits for it too.
func (t *Ticket) Offer(nodeName string) bool {
	view := t.list.options.View(nodeName)
	verdict := view.Check(t.retestQuestion(t.list.options.Clock.Now()))
	if !verdict.Fits() {
		t.Refused(nodeName, view, verdict)
	}
	return verdict.Fits()
}

// RefusedBy tells whether a node refused the pod.
func (t *Ticket) RefusedBy(nodeName string) bool {
	number, known := t.list.numbers.find(nodeName)
	return known && t.refusedByNumber(number)
}

func (t *Ticket) refusedByNumber(number int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refusedBy.has(number)
}

// Refusals returns the sum of the refusals so far.
func (t *Ticket) Refusals() Refusals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refusals
}

func (t *Ticket) waitsFor(number int) bool { return !t.setAside.Load() && t.refusedByNumber(number) }
