package orders

import (
	"encoding/binary"
	"slices"

	"github.com/numafit/numafit/internal/model/intervals"
	"github.com/numafit/numafit/internal/model/numa"
)

// boundedWalk goes through the orders of a history's admissions, but not through
// those of its releases. Instead, at each admission, an intervals.Explorer
// allows for every release that may have come by then. So the walk
// is as long with 110 terminating pods as with 3.
//
// It errs only on the safe side. If it finds no rejection or misalignment, no order
// has any. One that it does find counts only once an exact order confirms it.
type boundedWalk struct {
	*walk
	explorer intervals.Explorer
	timings  []intervals.Timing

	open    []*boundedPoint
	visited map[string]struct{}
	refunds map[string]*refund
	// tried is set once some order has reached the newcomer.
	tried bool
	// unconfirmed is set once the walk has found a failure that no exact order confirms.
	unconfirmed bool
	// witnesses is how many more real orders may be tried.
	witnesses int

	root   boundedPoint
	after  intervals.Bounds
	queued []int
}

// boundedPoint is a moment in some order of the admissions.
type boundedPoint struct {
	done   set
	bounds *intervals.Bounds
	// pending is what the pods admitted so far may still give back, ordered by id.
	pending []*refund
	// trail is one sequence of admissions that leads here.
	trail *trail
}

// refund is the end of a pod that the walk has admitted, or the release of its
// init containers' memory. Equal ones are the same object.
type refund struct {
	gate
	intervals.Refund
	id int
}

// trail is an admission, what must have been released before it, and the admissions before that.
type trail struct {
	step       int
	conditions []intervals.Condition
	previous   *trail
}

// checkWithBounds returns Fits if it can prove that, and a refusal if it finds
// a real order that goes wrong. Otherwise it returns Undecided.
func (w *walk) checkWithBounds(pod Pod) Result {
	b := &w.bounded
	b.walk, b.witnesses, b.tried, b.unconfirmed = w, maxWitnesses, false, false
	if !w.prepare(pod) || !b.loadReleases() {
		return Result{Outcome: Undecided}
	}
	b.visited, b.refunds = emptied(b.visited), emptied(b.refunds)
	b.open = append(b.open[:0], &b.root)
	for len(b.open) > 0 {
		p := b.open[len(b.open)-1]
		b.open = b.open[:len(b.open)-1]
		b.tryRefunds(p)
		for _, i := range b.nextSteps(p) {
			for d := range b.steps[i].demands {
				if result := b.admit(p, i, d); result.Outcome != Fits {
					return result
				}
			}
		}
		if len(b.visited) > MaxStates || b.meter.Stopped() {
			return Result{Outcome: Undecided}
		}
	}
	if b.unconfirmed || !b.tried {
		return Result{Outcome: Undecided}
	}
	return Result{}
}

// loadReleases starts the explorer. It fails on a machine that the explorer cannot follow.
func (b *boundedWalk) loadReleases() bool {
	h := b.history
	b.root = boundedPoint{bounds: b.explorer.Start(h.Machine, h.State, b.meter)}
	if b.root.bounds == nil {
		return false
	}
	for i, r := range h.Releases {
		switch {
		case b.meter.Stopped():
			return false
		case r.Holding != nil:
			b.explorer.AddRelease(i, r.Holding)
		case r.Unplaced != nil:
			b.explorer.AddUnplacedRelease(i, r.Unplaced)
		}
	}
	return true
}

// nextSteps returns the steps that may be taken at p. It leaves out a step if
// an interchangeable one is ready whose window starts and ends no later: any
// order stays valid, and leads through the same states, when the two are swapped.
func (b *boundedWalk) nextSteps(p *boundedPoint) []int {
	barred := p.done
	for _, r := range p.pending {
		barred = barred.union(r.before)
	}
	standsFor := func(i, j int) bool {
		s, o := &b.steps[i], &b.steps[j]
		return s.class == o.class && s.When.From <= o.When.From && s.When.By <= o.When.By
	}
	b.queued = b.queued[:0]
	for i := range b.steps {
		b.meter.Spend(4 + 2*len(b.queued))
		if barred.has(i) || !p.done.covers(b.steps[i].after) || slices.ContainsFunc(b.queued, func(j int) bool { return standsFor(j, i) }) {
			continue
		}
		b.queued = append(slices.DeleteFunc(b.queued, func(j int) bool { return standsFor(i, j) }), i)
	}
	return b.queued
}

// timingsAt tells which of the history's releases have come when a step is taken after those that are done.
func (b *boundedWalk) timingsAt(done set, step int, timings []intervals.Timing) []intervals.Timing {
	b.meter.Spend(2 * len(b.gates))
	timings = timings[:0]
	for _, g := range b.gates {
		switch {
		case g.before.meets(done.with(step)):
			timings = append(timings, intervals.Done)
		case done.covers(g.after):
			timings = append(timings, intervals.Maybe)
		default:
			timings = append(timings, intervals.NotYet)
		}
	}
	return timings
}

// admit follows each case of a step. It returns Fits unless the walk is over.
func (b *boundedWalk) admit(p *boundedPoint, i int, d *numa.Demand) Result {
	s := &b.steps[i]
	earlier := i != b.newcomer && !p.done.has(b.newcomer)
	b.tried = b.tried || i == b.newcomer
	if earlier && s.skippable() {
		b.move(p, i, nil, nil)
	}
	b.timings = b.timingsAt(p.done, i, b.timings)
	for c := range b.explorer.Cases(p.bounds, b.timings, d, earlier && s.Anywhere) {
		fine := c.Result == intervals.CaseAdmitted && (earlier || s.surelyAccepts(c))
		switch {
		case b.meter.Stopped():
			return Result{Outcome: Undecided}
		case fine && p.done.with(i) == b.all:
		case !b.explorer.MayMeet(c.Conditions, b.timings):
			// No set of releases leads to this case.
		case fine:
			b.move(p, i, c.Conditions, c)
		case earlier && c.Result == intervals.CaseRejected:
			if !s.Admitted {
				b.move(p, i, c.Conditions, nil)
			}
		case b.witnesses == 0:
			return Result{Outcome: Undecided}
		default:
			b.unconfirmed = true
			if result := b.findWitness(&trail{i, c.Conditions, p.trail}); result.Outcome.isRefusal() {
				return result
			}
		}
	}
	return Result{}
}

// move reaches the point after step i. With no case, the pod takes nothing.
func (b *boundedWalk) move(p *boundedPoint, i int, conditions []intervals.Condition, c *intervals.Case) {
	s := &b.steps[i]
	next := boundedPoint{done: p.done.with(i), bounds: p.bounds, pending: p.pending}
	if c != nil {
		next.bounds = c.After
		next.pending = b.expectRefund(next.pending, s.initMemory, &c.Temporary)
		if s.Ends {
			next.pending = b.expectRefund(next.pending, s.end, &c.Holding)
		}
	}
	if kept := b.visit(next, -1); kept != nil {
		kept.trail = &trail{i, slices.Clone(conditions), p.trail}
	}
}

// expectRefund returns pending with one more refund, unless that is empty.
func (b *boundedWalk) expectRefund(pending []*refund, g gate, r *intervals.Refund) []*refund {
	if r.IsEmpty() {
		return pending
	}
	b.key = r.AppendKey(g.appendKey(b.key[:0]))
	b.meter.Spend(lookupSteps + len(b.key) + len(pending))
	known := b.refunds[string(b.key)]
	if known == nil {
		known = &refund{g, r.Clone(), len(b.refunds)}
		b.refunds[string(b.key)] = known
	}
	at, _ := slices.BinarySearchFunc(pending, known, func(a, b *refund) int { return a.id - b.id })
	return slices.Insert(slices.Clip(pending), at, known)
}

// tryRefunds follows each refund that may come next.
func (b *boundedWalk) tryRefunds(p *boundedPoint) {
	for i, r := range p.pending {
		if p.done.covers(r.after) && (i == 0 || r != p.pending[i-1]) {
			b.visit(*p, i)
		}
	}
}

// visit is walk.reach for bounds. It returns the point as it is kept, or nil if the walk has been there.
func (b *boundedWalk) visit(p boundedPoint, made int) *boundedPoint {
	remaining := b.all.minus(p.done)
	b.after.CopyFrom(p.bounds)
	b.key = p.done.appendKey(b.key[:0])
	var pending []*refund
	for i, r := range p.pending {
		if i == made || r.before.covers(remaining) {
			b.explorer.Release(&b.after, &r.Refund)
			continue
		}
		pending = append(pending, r)
		b.key = binary.AppendUvarint(b.key, uint64(r.id)+1)
	}
	b.key = b.after.AppendKey(append(b.key, 0))
	b.meter.Spend(lookupSteps + 2*len(b.key) + 8*len(p.pending))
	if _, seen := b.visited[string(b.key)]; seen {
		return nil
	}
	b.visited[string(b.key)] = struct{}{}
	b.meter.Spend(keepSteps + 4*len(b.key))
	kept := &boundedPoint{done: p.done, bounds: new(intervals.Bounds), pending: pending, trail: p.trail}
	kept.bounds.CopyFrom(&b.after)
	b.open = append(b.open, kept)
	return kept
}
