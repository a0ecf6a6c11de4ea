package orders

import (
	"sync"

	"github.com/numafit/numafit/internal/model/intervals"
	"github.com/numafit/numafit/internal/model/numa"
)

// walk is a depth-first search of the points that a history's orders pass
// through. Two things keep it short: of equivalent pods only one order is
// tried, and orders that lead to the same point are followed once from there.
type walk struct {
	history *History
	meter   *numa.Meter

	// steps has the history's admissions and then, at index newcomer, that of the pod being checked.
	steps    []step
	all      set
	newcomer int
	// gates has an entry for each of the history's releases.
	gates []gate
	// blame is set when the walk follows two worlds after the newcomer.
	blame     bool
	maxStates int

	todo     []point
	seen     map[string]struct{}
	releases map[string]*release
	// zones has the zones that each step was seen to take; differs marks the
	// steps for which that varied.
	zones   []numa.Mask
	differs set

	// The rest is storage that the next walk reuses.
	ownMeter   numa.Meter
	settled    History
	dangers    [][]intervals.Condition // parts of conditions
	conditions []intervals.Condition
	bounded    boundedWalk
	verdicts   [2]numa.Verdict
	scratch    [2]numa.State
	headroom   numa.Headroom
	demands    []*numa.Demand
	storage    []*numa.State
	used       int
	key        []byte
	ready      []int
	pending    []*release
}

// smallWalk is the size up to which a walk's map is worth clearing and reusing.
const smallWalk = 256

var walks = sync.Pool{New: func() any { return new(walk) }}

func newWalk(h *History, meter numa.Meter) *walk {
	w, _ := walks.Get().(*walk)
	w.ownMeter = meter
	w.bind(h, &w.ownMeter)
	return w
}

// sibling returns another walk of the same history, on the same meter.
func (w *walk) sibling() *walk {
	other, _ := walks.Get().(*walk)
	other.bind(w.history, w.meter)
	return other
}

func (w *walk) bind(h *History, meter *numa.Meter) {
	w.history, w.meter = h, meter
	w.verdicts[with].ChargeTo(meter)
	w.verdicts[without].ChargeTo(meter)
}

func (w *walk) recycle() {
	w.history, w.ownMeter = nil, numa.Meter{}
	walks.Put(w)
}

// emptied returns an empty map, which is m itself unless that has grown large.
func emptied[V any](m map[string]V) map[string]V {
	if m == nil || len(m) > smallWalk {
		return map[string]V{}
	}
	clear(m)
	return m
}

// start puts a prepared walk at the reported state.
func (w *walk) start(blame bool) {
	w.seen, w.releases = emptied(w.seen), emptied(w.releases)
	w.blame, w.todo, w.used, w.differs = blame, w.todo[:0], 0, set{}
	w.zones = append(w.zones[:0], make([]numa.Mask, len(w.steps))...)

	first := point{states: [2]*numa.State{with: w.history.State}}
	for i, r := range w.history.Releases {
		switch next := (release{gate: w.gates[i], holdings: [2]*numa.Holding{r.Holding, r.Holding}, unplaced: r.Unplaced}); {
		case next.after.covers(w.all), w.meter.Stopped():
			// A release that follows the last admission makes no difference.
		case next.before.covers(w.all):
			w.free(&first, &next)
		default:
			first.pending = w.expect(first.pending, next)
		}
	}
	w.reach(first, -1)
}

func (w *walk) pop() point {
	p := w.todo[len(w.todo)-1]
	w.todo = w.todo[:len(w.todo)-1]
	return p
}

func (w *walk) isOverLimit() bool { return len(w.seen) > w.maxStates || w.meter.Stopped() }

// checkExactly walks through every order.
func (w *walk) checkExactly(pod Pod) Result {
	if !w.prepare(pod) {
		return Result{Outcome: Undecided}
	}
	return w.checkSteps()
}

func (w *walk) checkSteps() Result {
	// Most walks meet no rejection at all, and need not ask whose fault one is.
	if result := w.search(false); result.Outcome != Spoils {
		return result
	}
	return w.search(true)
}

// search walks until some order goes wrong. If blame is false, any pod that is rejected
// or misaligned after the newcomer counts as Spoils, whether or not the newcomer caused that.
func (w *walk) search(blame bool) Result {
	w.start(blame)
	tried := false
	for len(w.todo) > 0 && !w.isOverLimit() {
		p := w.pop()
		if !w.roomOnlyHelps(&p) {
			w.tryReleases(&p, w.initMemoryMayMatter(&p))
		}
		for _, i := range w.next(&p) {
			var result Result
			if i == w.newcomer {
				tried, result = true, w.admitNewcomer(&p)
			} else {
				result.Outcome = w.admitAssumed(&p, i)
			}
			if result.Outcome != Fits {
				return result
			}
		}
	}
	if !tried || len(w.todo) > 0 {
		return Result{Outcome: Undecided}
	}
	return Result{}
}

// roomOnlyHelps tells whether the releases pending at p can be left alone: one
// admission remains, and if it passes without them it passes with them.
func (w *walk) roomOnlyHelps(p *point) bool {
	if len(p.pending) == 0 {
		return true
	}
	remaining := w.all.minus(p.done)
	for i := range w.steps {
		if remaining == only(i) {
			return p.states[without] == nil && len(w.steps[i].Or) == 0 && w.monotone(w.steps[i].Pod)
		}
	}
	return false
}
