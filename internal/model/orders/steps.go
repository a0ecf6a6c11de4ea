package orders

import "slices"

// gate says between which admissions a release must come.
type gate struct {
	after  set // the admissions that precede it
	before set // the admissions that it precedes
}

func (g gate) appendKey(key []byte) []byte { return g.before.appendKey(g.after.appendKey(key)) }

// step is an admission with its windows turned into constraints.
type step struct {
	Admission
	after           set
	initMemory, end gate
	// class is the index of the first step that is interchangeable with this one.
	class int
}

// prepare turns the history's windows into constraints between steps. The last
// step is the newcomer: the pod being checked, or a marker for the present.
// It fails if there are too many admissions.
func (w *walk) prepare(newcomer Pod) bool {
	admissions, releases := len(w.history.Admissions), len(w.history.Releases)
	if admissions > MaxAdmissions || !w.meter.Spend((admissions+1)*(32+8*admissions+4*releases)) {
		return false
	}
	w.steps, w.all, w.maxStates = w.steps[:0], set{}, MaxStates
	for _, admission := range w.history.Admissions {
		w.steps = append(w.steps, step{Admission: admission})
	}
	w.newcomer = len(w.steps)
	w.steps = append(w.steps, step{Admission: Admission{Pod: newcomer, When: Window{Now, Never}, InitMemoryBy: Never}})

	for i := range w.steps {
		s := &w.steps[i]
		w.all = w.all.with(i)
		s.after = w.gate(s.When).after
		s.initMemory = w.gate(Window{By: s.InitMemoryBy})
		if s.Ends {
			s.end = w.gate(s.End)
		}
		s.class = i
		for j := 0; j < i && i != w.newcomer; j++ {
			if s.resembles(&w.steps[j]) {
				s.class = j
				break
			}
		}
	}
	w.gates = w.gates[:0]
	for _, r := range w.history.Releases {
		g := w.gate(r.When)
		if r.Holding == nil {
			g.before = set{} // No pod may rely on room whose zone is unknown.
		}
		w.gates = append(w.gates, g)
	}
	return true
}

func (w *walk) gate(when Window) (g gate) {
	for i := range w.steps {
		switch other := w.steps[i].When; {
		case other.precedes(when):
			g.after = g.after.with(i)
		case when.precedes(other):
			g.before = g.before.with(i)
		}
	}
	return g
}

// resembles tells whether two steps do the same to any state.
func (s *step) resembles(o *step) bool {
	return s.MinAlignment == o.MinAlignment && s.Admitted == o.Admitted && s.skippable() == o.skippable() &&
		s.Anywhere == o.Anywhere && s.Ends == o.Ends && s.end == o.end && s.initMemory == o.initMemory &&
		s.Demand.Key() == o.Demand.Key() && slices.Equal(s.Or, o.Or) && slices.Equal(s.Anchors, o.Anchors)
}

// mayChangePlaces tells whether a step can come both before and after one that
// is interchangeable with it.
func (w *walk) mayChangePlaces(i int) bool {
	s := &w.steps[i]
	for j := range w.steps {
		if other := &w.steps[j]; j != i && other.class == s.class && !s.after.has(j) && !other.after.has(i) {
			return true
		}
	}
	return false
}

// skippable tells whether the walk must also try leaving the step out. A step that
// may not have happened yet needs no such try: the orders in which it comes last
// already show what happens without it.
func (s *step) skippable() bool { return s.Optional && s.When.By != Never }

// next returns the steps that may be taken at p. Of interchangeable steps it
// returns only the one whose window ends first. An order that takes another
// stays valid, and leads through the same states, when the two are swapped.
func (w *walk) next(p *point) []int {
	w.meter.Spend(4*len(w.steps) + len(p.pending))
	barred := p.done
	for _, r := range p.pending {
		barred = barred.union(r.before)
	}
	w.ready = w.ready[:0]
steps:
	for i := range w.steps {
		s := &w.steps[i]
		if barred.has(i) || !p.done.covers(s.after) {
			continue
		}
		for k, j := range w.ready {
			if rival := &w.steps[j]; rival.class == s.class {
				if s.When.By < rival.When.By {
					w.ready[k] = i
				}
				continue steps
			}
		}
		w.ready = append(w.ready, i)
	}
	return w.ready
}
