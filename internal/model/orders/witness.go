package orders

import (
	"slices"

	"github.com/numafit/numafit/internal/model/intervals"
)

// A witness is an exact order of events that confirms a failure which the bounded walk
// suspects. Bounds know how many CPUs are free but not which, so a set of releases
// may free the right amounts and still admit the pod. Several sets are therefore tried.
const (
	// witnessesPerCase is how many sets of releases are tried for one suspicion.
	witnessesPerCase = 12
	// maxWitnesses is how many are tried in one walk.
	maxWitnesses = 96
	// witnessStates limits the search for one. Even a fixed order branches, on
	// the kubelet's choice of devices and on the zones of unplaced releases.
	witnessStates = 128
)

// checkWithoutReleases searches the orders in which no pod leaves before it must, since
// most witnesses are among those. Any result but a refusal proves nothing.
func (w *walk) checkWithoutReleases(pod Pod) Result {
	if len(w.history.Admissions) == 0 || !w.prepare(pod) {
		return Result{} // With no other admission, that is the bounded walk's first case.
	}
	w.postponeUnsureReleases()
	w.maxStates = witnessStates
	return w.checkSteps()
}

// findWitness tries real orders that follow a trail, until one ends in a refusal.
func (b *boundedWalk) findWitness(last *trail) Result {
	var trails []*trail
	var steps []int
	for t := last; t != nil; t = t.previous {
		trails, steps = slices.Insert(trails, 0, t), slices.Insert(steps, 0, t.step)
	}
	if !slices.Contains(steps, b.newcomer) {
		return Result{Outcome: Undecided}
	}
	exact := b.sibling()
	defer exact.recycle()
	var tried [][]int
	for variant := 0; variant < witnessesPerCase && b.witnesses > 0 && !b.meter.Stopped(); variant++ {
		stages := b.chooseReleases(trails, variant)
		if slices.ContainsFunc(tried, func(other []int) bool { return slices.Equal(other, stages) }) {
			continue
		}
		tried = append(tried, stages)
		b.witnesses--
		if !exact.prepare(b.steps[b.newcomer].Pod) {
			break
		}
		exact.fixOrder(steps, stages)
		if result := exact.checkSteps(); result.Outcome.isRefusal() {
			return result
		}
	}
	return Result{Outcome: Undecided}
}

// chooseReleases returns, for each of the history's releases, how many of the
// admissions come before it. It meets their conditions as far as it can.
func (b *boundedWalk) chooseReleases(trails []*trail, variant int) (stages []int) {
	stages = slices.Repeat([]int{len(trails)}, len(b.gates))
	var done set
	var timings []intervals.Timing
	// Each unplaced release multiplies the orders, so a witness takes no more of them than it needs.
	pad := !slices.ContainsFunc(b.history.Releases, func(r Release) bool { return r.Holding == nil })
	for stage, t := range trails {
		timings = b.timingsAt(done, t.step, timings)
		for i := range timings {
			if stages[i] < stage && b.history.Releases[i].Holding != nil {
				timings[i] = intervals.Done
			}
			if timings[i] == intervals.Done {
				stages[i] = min(stages[i], stage)
			}
		}
		for i := range b.explorer.ChooseReleases(t.conditions, timings, variant, pad && stage == len(trails)-1) {
			stages[i] = min(stages[i], stage)
		}
		done = done.with(t.step)
	}
	return stages
}

// fixOrder narrows a prepared walk to one sequence of steps. stages has, for each release, how many steps precede it.
func (w *walk) fixOrder(steps, stages []int) {
	for i := range w.steps {
		w.steps[i].after = only(i) // never ready
	}
	done := make([]set, len(steps)+1)
	for stage, i := range steps {
		w.steps[i].after, done[stage+1] = done[stage], done[stage].with(i)
	}
	w.all, w.maxStates = done[len(steps)], witnessStates
	for i, stage := range stages {
		w.gates[i] = gate{after: done[stage]}
		if w.history.Releases[i].Holding != nil {
			w.gates[i].before = w.all.minus(done[stage])
		}
	}
}
