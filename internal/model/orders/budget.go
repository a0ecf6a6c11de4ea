package orders

import (
	"sync/atomic"

	"github.com/numafit/numafit/internal/model/numa"
)

// The limits on work, in the model's steps. BenchmarkStep measures what a step costs.
const (
	// freeSteps is what each call may use without touching its Budget. It covers
	// the verdict on an ordinary pod, so that any number of those can be made.
	freeSteps = 1 << 12
	// callSteps is the most that one call may use. Past it the call ends
	// Undecided, as it would in any attempt.
	callSteps = 3 * numa.MaxSteps
	// sharedSteps is what the calls of one attempt may use beyond their free steps.
	sharedSteps = 7 * numa.MaxSteps
	// memberSteps is what each member of a pod group adds to that. It is about what
	// the stock plugins spend on a member.
	memberSteps = numa.MaxSteps / 2
)

// Budget bounds the work of one scheduling attempt, over all of its nodes. It
// counts steps, not time, and is safe for concurrent use.
//
// Once it is exhausted, calls that need no more than their free steps still
// succeed, and the others end OverBudget. With a nil *Budget none does.
type Budget struct {
	drawn atomic.Int64
	// lastCall is set once sharedSteps is used up. The call that sets it may still finish.
	// Otherwise parallel calls could split the steps in every attempt, and none would ever finish.
	lastCall atomic.Bool
}

// NewBudget returns the budget for one scheduling attempt.
func NewBudget() *Budget { return new(Budget) }

// AddMember enlarges the budget of a pod group's attempt for one more member to place.
func (b *Budget) AddMember() { b.drawn.Add(-memberSteps) }

// Exhausted tells whether the budget has run out.
func (b *Budget) Exhausted() bool { return b != nil && b.lastCall.Load() }

// Draw implements [numa.Account].
func (b *Budget) Draw(steps int) int {
	switch {
	case b.Exhausted():
		return 0
	case b.drawn.Add(int64(steps)) <= sharedSteps:
		return steps
	case b.lastCall.CompareAndSwap(false, true):
		return steps + callSteps
	}
	return 0
}

// meter returns the meter for one call.
func (b *Budget) meter() numa.Meter { return b.MeterWith(freeSteps) }

// MeterWith returns the meter for a call that has so many free steps.
func (b *Budget) MeterWith(free int) numa.Meter {
	if b == nil {
		return numa.NewMeter(nil, free, callSteps)
	}
	return numa.NewMeter(b, free, callSteps)
}

// Admit is [numa.Machine.Admit], charged to the budget. It returns false if the
// budget does not cover the admission, and v then means nothing.
func (b *Budget) Admit(m *numa.Machine, s *numa.State, d *numa.Demand, v *numa.Verdict) bool {
	w := newWalk(nil, b.meter())
	defer w.recycle()
	v.ChargeTo(w.meter)
	m.Admit(s, d, v)
	v.ChargeTo(nil)
	return !w.meter.Unpaid()
}

// conclude discards a result if the meter stopped while it was worked out.
func (w *walk) conclude(result Result) Result {
	switch {
	case w.meter.Unpaid():
		return Result{Outcome: OverBudget}
	case w.meter.Stopped():
		return Result{Outcome: Undecided}
	}
	return result
}

// FreeOnly returns a budget that allows each call its free steps and no more. It
// suits a question that is asked of every node and is fine to leave open, since it
// takes nothing from the attempt's budget, and any number of attempts may share it.
func FreeOnly() *Budget {
	b := NewBudget()
	b.lastCall.Store(true)
	return b
}
