// Package preemption tells the stock preemption plugin what its victims free in a
// node's zones, and keeps it from evicting anyone for nothing.
//
// The stock plugin supposes every pod of a lower priority gone, and then puts them back
// one by one, running Filter after each. Whatever makes Filter fail makes that pod a
// victim. So Filter may fail only if the preemptor is certain not to fit beside the pod.
// Anything less ends the choice with no eviction.
//
// Single pods and pod groups go the same way: an [Attempt] has the guards that hold for
// a whole scheduling attempt, and a [Choice] is the choosing of victims on one node.
package preemption

import (
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
)

// The reasons for which an attempt evicts nobody.
var (
	ErrMayBeBound       = errors.New("not preempting: an earlier binding may have succeeded")
	ErrHoldsDevices     = errors.New("not preempting: the pod's claims hold devices from an earlier attempt")
	ErrEvictionsPending = errors.New("waiting for the evictions on the nominated node to take effect")
	ErrOverBudget       = errors.New("not preempting: this attempt reached its work limit")
	ErrFitsByNow        = errors.New("not preempting: a node's NUMA zones have room by now")
	ErrMayFit           = errors.New("not preempting: a node's next NodeResourceTopology may show room")
	ErrNodeChanged      = errors.New("not preempting: the node changed while victims were being chosen")
	ErrUncertain        = errors.New("not preempting: it is not certain yet which pods are in the way")
)

// Options is what a Preemptor needs from the rest of the scheduler.
type Options struct {
	Clock   clock.PassiveClock
	Waiting *waitlist.List
	View    func(nodeName string) *fit.NodeView
	// MayBeBound tells whether the outcome of a pod's last binding is unknown.
	MayBeBound func(types.UID) bool
	// HoldsDevices tells whether a pod that is not bound has allocated claims to give back.
	HoldsDevices func(*v1.Pod) bool
	// EvictedOn returns the node on which a pod has preempted others, or "".
	EvictedOn func(*v1.Pod) string
	// Exists tells whether the pod informer still has a pod.
	Exists func(namespace, name string, uid types.UID) bool
}

// Preemptor serves all the attempts of one scheduler. It is safe for concurrent use.
type Preemptor struct {
	Options
	mu       sync.Mutex
	memories map[types.UID]*memory
}

// New returns a Preemptor that remembers nothing yet.
func New(options Options) *Preemptor {
	return &Preemptor{Options: options, memories: map[types.UID]*memory{}}
}

// AwaitsEvictions tells whether the room of a pod's victims has yet to show. An attempt
// before that would fail, find no victim that is still terminating, and evict more pods.
// fits tells whether the pod has its room all the same.
func (p *Preemptor) AwaitsEvictions(pod *v1.Pod, fits func(*fit.NodeView) bool) bool {
	nodeName := p.EvictedOn(pod)
	return nodeName != "" && p.Waiting.Hold(pod, func() bool {
		view := p.View(nodeName)
		// The informer, and the scheduler's own cache, can be ahead of our event handler.
		dropped := slices.ContainsFunc(view.Pods, func(pod fit.Pod) bool {
			return !pod.Ended && !pod.Static && !pod.Unseen && !p.Exists(pod.Namespace, pod.Name, pod.UID)
		})
		return (dropped || view.HidesEvictions()) && !fits(view)
	})
}

// Request describes a scheduling attempt that found no room.
type Request struct {
	// Owner is the UID of the pod, or of its pod group.
	Owner types.UID
	// Pods is the pod, or the members that are not bound.
	Pods   []*v1.Pod
	Budget *orders.Budget
	// FreesZones is set if the profile lets evictions count towards a node's zones.
	FreesZones bool
	// Refusals yields the nodes that refused a pod for their zones alone.
	Refusals iter.Seq[Refusal]
}

// Refusal is a node that did not take a pod.
type Refusal struct {
	Node string
	// Test asks again.
	Test fit.Test
	// View and Verdict are those of the refusal. They may be nil.
	View    *fit.NodeView
	Verdict *fit.Verdict
}

// Attempt is the search for victims in one scheduling attempt. It is safe for concurrent use.
type Attempt struct {
	Request
	*Preemptor
	memory *memory
	// Guard returns the reason for which the attempt must evict nobody, or nil.
	Guard func() error
}

// Begin starts the search.
func (p *Preemptor) Begin(r Request) *Attempt {
	a := &Attempt{Request: r, Preemptor: p, memory: p.recall(r.Owner)}
	a.Guard = sync.OnceValue(func() error {
		err := a.guard()
		if err != nil {
			a.wakeOnChange("", p.View("")) // Some of the reasons pass with no change to any node.
		}
		return err
	})
	return a
}

// KeepsNominations tells whether the pods still count on the nodes where they have preempted.
func (a *Attempt) KeepsNominations() bool { return errors.Is(a.Guard(), ErrEvictionsPending) }

func (a *Attempt) guard() error {
	refusedBy := map[string]bool{}
	mayFit := a.mayFit(refusedBy)
	for _, pod := range a.Pods {
		// A member's node may have been refused to another member, or to none.
		fits := func(view *fit.NodeView) bool { return pod.Spec.SchedulingGroup == nil && !refusedBy[view.Name] }
		switch {
		case a.MayBeBound(pod.UID):
			return ErrMayBeBound
		case a.HoldsDevices(pod):
			return ErrHoldsDevices
		case a.AwaitsEvictions(pod, fits):
			return ErrEvictionsPending
		}
	}
	if a.Budget.Exhausted() {
		return ErrOverBudget
	}
	return mayFit
}

// mayFit looks for a node that may take the pod with no eviction. It notes each node that refused.
func (a *Attempt) mayFit(refusedBy map[string]bool) (err error) {
	unconfirmed := map[string]*fit.NodeView{}
	for r := range a.Refusals {
		refusedBy[r.Node] = true
		view, verdict := a.View(r.Node), r.Verdict
		if view != r.View {
			verdict = r.Test(view)
		}
		if !verdict.Refuses() {
			a.Waiting.Retry(a.Pods[0])
			err = ErrFitsByNow
		} else if !view.Confirms(verdict, r.Test, a.Budget) {
			unconfirmed[r.Node] = view
		}
	}
	// A node whose updater is down would stay unconfirmed for good, so the wait has a limit.
	// Where the pod has evicted already, the end of its nomination is the limit.
	if a.memory.isPatient(&a.memory.mayFitSince, len(unconfirmed) > 0) && err == nil {
		err = ErrMayFit
	}
	for _, pod := range a.Pods {
		if nodeName := a.EvictedOn(pod); refusedBy[nodeName] && (unconfirmed[nodeName] != nil || errors.Is(err, ErrFitsByNow)) {
			err = ErrEvictionsPending
		}
	}
	if err != nil {
		for nodeName, view := range unconfirmed {
			a.wakeOnChange(nodeName, view)
		}
	}
	return err
}

// patience is for how long one node that may fit puts off evictions on the others.
const patience = 30 * time.Second

func (a *Attempt) wakeOnChange(nodeName string, view *fit.NodeView) {
	a.Waiting.WakeOnChange(a.Pods[0], nodeName, view, patience)
}
