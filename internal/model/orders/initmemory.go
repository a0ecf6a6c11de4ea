package orders

import (
	"bytes"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// An assumed pod frees the memory of its init containers at an unknown moment. With
// twenty such pods, trying each of those moments is most of a walk, though memory
// seldom decides where a pod lands.
//
// Freeing memory only adds to the zones that the kubelet may choose from. So if a
// pod gets the same single zones with none of that memory freed and with all of it
// freed, it gets them with any part of it freed. The walk may then make the admission
// first: the releases can still follow, and lead to the same states.

// isPostponable tells whether a release frees init containers' memory, and need not come before any admission.
func (r *release) isPostponable() bool { return r.initMemory && r.before == (set{}) }

// initMemoryMayMatter tells whether the postponable releases at p could change an admission that may come next.
func (w *walk) initMemoryMayMatter(p *point) bool {
	machine := w.history.Machine
	// Under a strategy, freed memory also changes which of those zones is best.
	if settings := machine.Settings(); w.blame || settings.Caution != 0 || settings.Strategy != numa.StrategyNone ||
		!slices.ContainsFunc(p.pending, (*release).isPostponable) {
		return true
	}
	allFreed := &w.scratch[without]
	allFreed.CopyFrom(p.states[with])
	for _, r := range p.pending {
		if r.isPostponable() {
			w.meter.Spend(32)
			machine.Release(allFreed, r.holdings[with])
		}
	}
	held, freed := &w.verdicts[with], &w.verdicts[without]
	for _, i := range w.next(p) {
		for d := range w.steps[i].demands {
			machine.Admit(p.states[with], d, held)
			machine.Admit(allFreed, d, freed)
			if w.steps[i].Anywhere || !held.Admitted() || !freed.Admitted() || held.Partial || freed.Partial ||
				!slices.EqualFunc(held.Outcomes, freed.Outcomes, w.sameSingleZones) {
				return true
			}
		}
	}
	return false
}

func (w *walk) sameSingleZones(a, b numa.Outcome) bool {
	w.key = a.Temporary.AppendKey(a.Holding.AppendKey(w.key[:0]))
	half := len(w.key)
	w.key = b.Temporary.AppendKey(b.Holding.AppendKey(w.key))
	w.meter.Spend(len(w.key))
	return a.Alignment == numa.SingleZone && b.Alignment == numa.SingleZone &&
		slices.Equal(a.Containers, b.Containers) && bytes.Equal(w.key[:half], w.key[half:])
}
