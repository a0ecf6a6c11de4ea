package orders

import (
	"slices"

	"github.com/numafit/numafit/internal/model/intervals"
	"github.com/numafit/numafit/internal/model/numa"
)

// fitsAmongAll tells whether every pod is admitted even under bounds so wide
// that they cover all orders of the other pods and of the releases. That takes
// no walk, but proves less, since it does not know where the other pods land.
func (w *walk) fitsAmongAll(pod Pod) bool {
	b := &w.bounded
	b.walk = w
	if !w.prepare(pod) || !b.loadReleases() {
		return false
	}
	// A pod that surely came before the newcomer may have been rejected: that is not the newcomer's fault.
	var mustFit set
	for i := range w.steps {
		for d := range w.steps[i].demands {
			b.explorer.Expect(d)
		}
		if !w.steps[w.newcomer].after.has(i) {
			mustFit = mustFit.with(w.steps[i].class)
		}
	}
	b.timings = b.timings[:0]
	for _, g := range w.gates {
		timing := intervals.Maybe
		if g.before.covers(w.all) {
			timing = intervals.Done
		}
		b.timings = append(b.timings, timing)
	}
	for i := range slices.Backward(w.steps) {
		s := &w.steps[i]
		for d := range s.demands {
			if s.class == i && !b.isHarmlessAmongAll(s, d, mustFit.has(i)) {
				return false
			}
		}
	}
	return true
}

// isHarmlessAmongAll tells whether a pod fits in every case, if it must, and does nothing
// but take room. The bounds for the other pods rely on the latter.
func (b *boundedWalk) isHarmlessAmongAll(s *step, d *numa.Demand, mustFit bool) bool {
	x := &b.explorer
	for c := range x.Cases(x.Among(d), b.timings, d, s.Anywhere) {
		fine := c.Result == intervals.CaseRejected && !mustFit
		if c.Result == intervals.CaseAdmitted {
			fine = (s.surelyAccepts(c) || !mustFit) && (len(b.steps) == 1 || x.OnlyTakesRoom(c))
		}
		if !fine && x.MayMeet(c.Conditions, b.timings) {
			return false
		}
	}
	return true
}
