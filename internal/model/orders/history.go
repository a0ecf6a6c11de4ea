// Package orders tells whether a pod is safe on a node whose recent past is
// known only in part.
//
// A [History] is the state that a node's NRT reports, plus the admissions and
// releases that it does not report yet. Each of these events happened, or will,
// within a [Window], and events whose windows overlap may come in any order. A
// pod fits if the kubelet admits it in every order, and it harms no other pod.
//
// [History.Check] tries these methods, the cheapest first:
//
//	check.go    one admission, if no event can matter; or a count, if there is room to spare
//	among.go    each pod's admission by itself, with intervals for what the others take and give back
//	bounded.go  if many pods may leave: a walk with intervals for the room that they free
//	witness.go  if that walk finds a rejection: a search for a real order that leads to it
//	walk.go     a walk through every order, on exact states
//
// A walk is a depth-first search of the orders, and the newcomer is the pod being checked.
// All work is counted in steps and charged to a [Budget].
package orders

import (
	"math"

	"github.com/numafit/numafit/internal/model/numa"
)

// Limits on one walk. Past either, it ends Undecided.
const (
	MaxAdmissions = setSize - 1
	MaxStates     = 4096
)

// Tick is a logical time. Ticks order what the scheduler has seen and done.
type Tick uint64

const (
	// Now is later than everything seen so far.
	Now Tick = Never - 1
	// Never is the end of the window of an event that may not have happened yet.
	Never Tick = math.MaxUint64
)

// Window is when an event takes place: not before From, and not after By.
type Window struct{ From, By Tick }

func (w Window) precedes(other Window) bool { return w.By < other.From }

// Pod is what a pod asks of the kubelet, and of its placement.
type Pod struct {
	Demand *numa.Demand
	// MinAlignment is the least alignment that the pod accepts.
	MinAlignment numa.Alignment
	// Anchors is set for a pod that insists on being beside its DRA devices.
	Anchors []Anchor
}

// Admission is the kubelet's decision on an assumed pod: one that is reserved
// or bound, and that the NRT does not report yet.
type Admission struct {
	Pod
	// Or has the other demands that the kubelet may have seen in place of Demand,
	// as when a resize races the admission. It sees exactly one of them all.
	Or   []*numa.Demand
	When Window

	// Admitted is set when the pod is known to have been admitted, which rules
	// out the orders that reject it.
	Admitted bool
	// Optional is set when the admission may take nothing more: the NRT may already
	// include the pod, or the pod may never reach the kubelet.
	Optional bool
	// Anywhere is set when the scheduler missed events around the admission. The
	// pod may then be in any zone where it fits.
	Anywhere bool

	// InitMemoryBy is when the memory of the pod's init containers is known to be free.
	InitMemoryBy Tick
	// Ends is set when the pod has ended or is about to, within End.
	Ends bool
	End  Window
}

// demands yields what the kubelet may see of the pod, ending with the likeliest.
func (a *Admission) demands(yield func(*numa.Demand) bool) {
	for _, d := range a.Or {
		if !yield(d) {
			return
		}
	}
	yield(a.Demand)
}

// Release gives back something that the NRT reports as taken.
type Release struct {
	Holding *numa.Holding
	// Unplaced stands in for Holding when only the pod's demand is known. Such
	// a release may have happened in any zone, and no pod relies on its room.
	Unplaced *numa.Demand
	When     Window
}

// History is the state that an NRT reports, and the events that it does not report yet.
type History struct {
	Machine    *numa.Machine
	State      *numa.State
	Admissions []Admission
	Releases   []Release
}

// Outcome says how a pod fares over all orders.
type Outcome uint8

const (
	// Fits means that in every order the pod is admitted and harms no other.
	Fits Outcome = iota
	// Rejected means that in some order the kubelet rejects the pod.
	Rejected
	// Misaligned means that in some order the pod lands below its MinAlignment, or
	// away from an Anchor.
	Misaligned
	// Spoils means that in some order another pod is rejected or misaligned, only
	// because of this one.
	Spoils
	// Undecided means that a limit was reached, or that no order explains what
	// is known to have happened.
	Undecided
	// OverBudget means that the attempt's Budget ran out. Unlike the others it
	// says nothing about the node, so it must not be remembered.
	OverBudget

	// NumOutcomes is one more than the highest Outcome.
	NumOutcomes
)

// isRefusal tells whether the outcome names an order that goes wrong.
func (o Outcome) isRefusal() bool { return o == Rejected || o == Misaligned || o == Spoils }

// Result is an Outcome, with the kubelet's reason if that is Rejected.
type Result struct {
	Outcome Outcome
	Refusal numa.Refusal
}
