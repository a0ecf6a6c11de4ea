package orders

import (
	"encoding/binary"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// To tell whether a rejection is the newcomer's fault, a walk can follow each order
// in two worlds at once: one with the newcomer, and one without.
const (
	with    = iota // the newcomer was admitted
	without        // it never came
)

// What it costs, in steps, to look a point up and to keep a new one, apart from its size.
const (
	lookupSteps = 32
	keepSteps   = 128
)

// point is a moment in some order. What it points to is shared and immutable.
type point struct {
	done set
	// states[without] is nil while the walk follows one world.
	states [2]*numa.State
	// pending holds the releases that can still come, ordered by id.
	pending []*release
}

// release is a Release as a walk sees it. Equal ones are the same object.
type release struct {
	gate
	id       int
	holdings [2]*numa.Holding
	unplaced *numa.Demand
	// initMemory is set if the holdings are the memory of an assumed pod's init containers.
	initMemory bool
}

// expect returns pending with one more release, unless that would free nothing.
// It copies what it keeps of the holdings.
func (w *walk) expect(pending []*release, r release) []*release {
	key := r.appendKey(w.key[:0])
	useful := r.unplaced != nil
	for i, holding := range r.holdings {
		if holding == nil || holding.IsEmpty() {
			r.holdings[i] = nil
			continue
		}
		useful = true
		key = holding.AppendKey(append(key, byte(i)))
	}
	if r.unplaced != nil {
		key = append(append(key, byte(len(r.holdings))), r.unplaced.Key()...)
	}
	if r.initMemory {
		key = append(key, byte(len(r.holdings))+1)
	}
	w.key = key
	w.meter.Spend(lookupSteps + keepSteps + 2*len(key) + 2*len(pending))
	if !useful {
		return pending
	}

	known := w.releases[string(key)]
	if known == nil {
		known = &release{gate: r.gate, id: len(w.releases), unplaced: r.unplaced, initMemory: r.initMemory}
		for i, holding := range r.holdings {
			if holding != nil {
				clone := holding.Clone()
				known.holdings[i] = &clone
			}
		}
		w.releases[string(key)] = known
	}
	at, _ := slices.BinarySearchFunc(pending, known, func(a, b *release) int { return a.id - b.id })
	return slices.Insert(slices.Clip(pending), at, known)
}

// reach adds a point to the walk, unless the walk has been there. It first applies
// the pending release at index made, if that is not negative, and every release that
// precedes all the remaining admissions. It copies the states that it keeps.
func (w *walk) reach(p point, made int) {
	remaining := w.all.minus(p.done)
	if remaining == (set{}) {
		return
	}
	key := p.done.appendKey(w.key[:0])
	pending := w.pending[:0]
	for i, r := range p.pending {
		if i == made || r.before.covers(remaining) {
			w.free(&p, r)
			continue
		}
		pending = append(pending, r)
		key = binary.AppendUvarint(key, uint64(r.id)+1)
	}
	for _, state := range p.states {
		if state != nil {
			key = state.AppendKey(append(key, 0))
		}
	}
	w.key, w.pending = key, pending
	w.meter.Spend(lookupSteps + len(key) + 4*len(p.pending))
	if _, seen := w.seen[string(key)]; seen {
		return
	}
	w.seen[string(key)] = struct{}{}
	w.meter.Spend(keepSteps + len(key))

	if len(pending) != len(p.pending) {
		p.pending = slices.Clone(pending)
	}
	for i, state := range p.states {
		if state != nil {
			p.states[i] = w.keep(state)
		}
	}
	w.todo = append(w.todo, p)
}

// free applies a release to scratch copies of the point's states.
func (w *walk) free(p *point, r *release) {
	for i, holding := range r.holdings {
		if holding == nil || p.states[i] == nil {
			continue
		}
		if scratch := &w.scratch[i]; p.states[i] != scratch {
			scratch.CopyFrom(p.states[i])
			p.states[i] = scratch
		}
		w.meter.Spend(32)
		w.history.Machine.Release(p.states[i], holding)
	}
}

// keep copies a state into storage that lasts as long as the walk.
func (w *walk) keep(state *numa.State) *numa.State {
	if w.used == len(w.storage) {
		w.storage = append(w.storage, new(numa.State))
	}
	kept := w.storage[w.used]
	w.used++
	kept.CopyFrom(state)
	return kept
}
