package cache

import (
	"slices"

	"github.com/numafit/numafit/internal/cache/orders"
)

const (
	// maxGhosts bounds the pods that are remembered only for their effect on others.
	maxGhosts = 16
	// maxEnded bounds the ended pods that are remembered because another
	// publisher's next topology may still count them.
	maxEnded = 32
)

// prune forgets the ended pods that no longer matter.
//
// A pod that ended before any snapshot covered it is a ghost. It holds nothing,
// but it decided where the pods admitted beside it went, so it stays until
// those are covered.
func (n *node) prune() {
	if !slices.ContainsFunc(n.pods, (*record).hasEnded) {
		return
	}
	ghosts := n.neededGhosts()
	if len(ghosts) > maxGhosts || len(ghosts) > 0 && n.snapshot == nil {
		for _, r := range n.pods {
			r.missed = r.missed || r.uncovered()
		}
		ghosts = nil
	}
	spare := 0
	for _, r := range slices.Backward(n.pods) {
		switch {
		case !r.hasEnded() || slices.Contains(ghosts, r):
		case n.snapshot == nil:
			r.coverage = released
		case n.snapshot.Exact:
			if r.coverage != shown {
				r.coverage = released
			}
		default:
			if spare++; spare > maxEnded {
				r.coverage = released
			}
		}
	}
	n.drop(func(r *record) bool { return r.hasEnded() && r.coverage == released })
}

// neededGhosts returns the ghosts that may have moved a live pod in flight,
// directly or by moving another ghost.
func (n *node) neededGhosts() []*record {
	var ghosts []*record
	var moved []orders.Window
	for _, r := range n.pods {
		if r.uncovered() && !r.hasEnded() {
			moved = append(moved, r.admission())
		}
	}
	for i := 0; i < len(moved); i++ {
		window := moved[i]
		for _, r := range n.pods {
			if r.uncovered() && r.hasEnded() && r.from <= window.By && window.From <= r.ended && !slices.Contains(ghosts, r) {
				ghosts = append(ghosts, r)
				moved = append(moved, r.admission())
			}
		}
	}
	return ghosts
}
