package orders_test

import (
	"slices"
	"testing"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// The shortcuts of Check reason about room, which says nothing of the zone that a
// pod gets. None of them may pass a pod that some order parts from its anchors.
func TestAnchorsHoldInEveryOrder(t *testing.T) {
	changed := map[orders.Outcome]int{}
	for seed := range seeds(1000, 10_000) {
		g := generate(t, seed, 0)
		h, pod := g.smallHistory(g.IntN(4), g.IntN(5))
		plain := h.Check(pod, nil).Outcome

		anchor := func(p *orders.Pod) {
			if g.oneIn(2) {
				p.Anchors = []orders.Anchor{{Users: numa.ContainerSet(g.IntN(4)), Zones: numa.MaskOf(g.IntN(min(2, h.Machine.NumZones())))}}
			}
		}
		anchor(&pod)
		h.Admissions = slices.Clone(h.Admissions)
		for i := range h.Admissions {
			// The generator's resizes change a pod's containers, which real ones cannot.
			if len(h.Admissions[i].Or) == 0 {
				anchor(&h.Admissions[i].Pod)
			}
		}
		got, want := h.Check(pod, nil).Outcome, tryEveryOrder(h, pod, 1000)
		if want != tooLong && got != orders.Undecided && !agrees(got, want) {
			t.Fatalf("seed %d: got outcome %d, and the truth is %d\n%s\nanchors: %v", seed, got, want, describe(h, pod), pod.Anchors)
		}
		if plain == orders.Fits {
			changed[got]++
		}
	}
	t.Logf("outcomes of the pods that fit without anchors: %v", changed)
	if changed[orders.Misaligned] == 0 || changed[orders.Spoils] == 0 || changed[orders.Undecided] > changed[orders.Fits]/10 {
		t.Errorf("want some of them misaligned, some spoiling, and few undecided")
	}
}
