package orders

import (
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// Forecast is where a history leads, once every admission is decided and every
// release that is known to have happened is applied.
type Forecast struct {
	// States is empty if the walk ended Undecided. The first is the likeliest.
	States []*numa.State
	// Zones has, for each admission, the zones that it takes in every order,
	// or none if that differs.
	Zones []numa.Mask
	// OverBudget is set if the Budget ran out. Such a forecast is empty, and
	// must not be remembered.
	OverBudget bool
}

// Forecast follows every order to its end.
func (h *History) Forecast(budget *Budget) Forecast {
	w := newWalk(h, budget.meter())
	defer w.recycle()
	if !w.prepare(Pod{}) {
		return Forecast{OverBudget: w.meter.Unpaid()}
	}
	if len(h.Admissions) == 0 {
		w.postponeUnsureReleases()
	}
	states, ok := w.finalStates(MaxStates)
	if !ok {
		return Forecast{OverBudget: w.meter.Unpaid()}
	}
	zones := make([]numa.Mask, len(h.Admissions))
	for i := range zones {
		zones[i] = w.sureZones(i)
	}
	return Forecast{States: states, Zones: zones}
}

// Likely returns the state that follows if the events come in the order given,
// as far as that is possible, or nil if the walk ends Undecided. If the Budget
// runs out it returns nil and overBudget, which must not be remembered.
func (h *History) Likely(budget *Budget) (state *numa.State, overBudget bool) {
	if len(h.Admissions)+len(h.Releases) == 0 {
		return h.State, false
	}
	w := newWalk(h, budget.meter())
	defer w.recycle()
	return w.likely(), w.meter.Unpaid()
}

func (w *walk) likely() *numa.State {
	// First leave out the releases that may not have happened yet. If some admitted
	// pod then has no room, they must have happened, so try again with them.
	for _, postpone := range [...]bool{true, false} {
		if !w.prepare(Pod{}) {
			return nil
		}
		if postpone {
			w.postponeUnsureReleases()
		}
		if states, _ := w.finalStates(1); len(states) > 0 {
			return states[0]
		}
	}
	return nil
}

// postponeUnsureReleases moves the releases that precede no admission to after the last.
func (w *walk) postponeUnsureReleases() {
	for i := range w.gates {
		if g := &w.gates[i]; g.before == (set{}) {
			g.after = w.all
		}
	}
}

// finalStates follows a prepared walk until it has found limit final states, or all of them. It
// fails if the walk ends Undecided.
func (w *walk) finalStates(limit int) (states []*numa.State, ok bool) {
	w.start(false)
	for len(w.todo) > 0 && len(states) < limit {
		if w.isOverLimit() {
			return nil, false
		}
		p := w.pop()
		if p.done.with(w.newcomer) == w.all {
			state := p.states[with].Clone()
			states = append(states, &state)
			continue
		}
		// What is reached last is walked first, so the likeliest goes last.
		w.tryReleases(&p, true)
		for _, i := range slices.Backward(w.next(&p)) {
			if i != w.newcomer && w.admitAssumed(&p, i) != Fits {
				return nil, false
			}
		}
	}
	if w.meter.Stopped() {
		return nil, false
	}
	return states, true
}

// sureZones returns the zones that a finished walk saw a step take in every
// order, or none if they differ.
func (w *walk) sureZones(i int) numa.Mask {
	if w.differs.has(i) {
		return 0
	}
	// Interchangeable steps were walked in one order, but may swap places.
	if w.mayChangePlaces(i) {
		for j := range w.newcomer {
			if w.steps[j].class == w.steps[i].class && (w.differs.has(j) || w.zones[j] != w.zones[i]) {
				return 0
			}
		}
	}
	return w.zones[i]
}
