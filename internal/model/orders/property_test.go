package orders_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

func describe(h *orders.History, pod orders.Pod) string {
	text := fmt.Sprintf("%+v\nfree: %+v\npod: %s, at least %v", h.Machine.Settings(), h.Machine.Free(h.State), pod.Demand.Key(), pod.MinAlignment)
	for _, a := range h.Admissions {
		text += fmt.Sprintf("\nadmission: %s %+v", a.Demand.Key(), a)
	}
	for _, r := range h.Releases {
		if r.Holding != nil {
			text += fmt.Sprintf("\nrelease: %+v %v", h.Machine.Allocation(r.Holding), r.When)
		} else {
			text += fmt.Sprintf("\nrelease: %s %v", r.Unplaced.Key(), r.When)
		}
	}
	return text
}

// agrees tells whether an outcome may be given. Where no order explains the
// past, there is nothing to be wrong about as long as no refusal is made up.
func agrees(got orders.Outcome, want truth) bool {
	switch got {
	case orders.Fits:
		return want != unsafe
	case orders.Undecided:
		return want == unexplained
	default:
		return want == unsafe
	}
}

// mayReachALimit tells whether Check reaches one of its limits, or the model may find too many places for a pod.
func mayReachALimit(h *orders.History, pod orders.Pod) bool {
	return h.ReachesALimit(pod) || slices.ContainsFunc(h.Admissions, func(a orders.Admission) bool { return a.Anywhere })
}

func TestCheckAgreesWithTryingEveryOrder(t *testing.T) {
	outcomes, unplaced, missed := map[orders.Outcome]int{}, 0, 0
	for seed := range seeds(1500, 15_000) {
		g := generate(t, seed, 0)
		h, pod := g.smallHistory(g.IntN(5), g.IntN(4))
		want := tryEveryOrder(h, pod, 1000)
		if want == tooLong {
			continue
		}
		got := h.Check(pod, nil).Outcome
		outcomes[got]++
		switch undecided := got == orders.Undecided; {
		case undecided && want != unexplained && mayReachALimit(h, pod):
			missed++
		case undecided && h.Machine.Settings().Caution != 0 && len(h.Admissions) > 0:
			// The model may decline to say what becomes of an assumed pod.
		case !agrees(got, want):
			t.Fatalf("seed %d: got outcome %d, and the truth is %d\n%s", seed, got, want, describe(h, pod))
		}
		if len(h.Releases) > 0 && h.Releases[0].Unplaced != nil {
			unplaced++
		}
	}
	t.Logf("outcomes: %v; %d histories with unplaced releases", outcomes, unplaced)
	for outcome := orders.Fits; outcome <= orders.Undecided; outcome++ {
		if outcomes[outcome] == 0 {
			t.Errorf("outcome %d never came up", outcome)
		}
	}
	if missed > outcomes[orders.Fits]/100 {
		t.Errorf("%d pods were left undecided at some limit", missed)
	}
	if unplaced == 0 {
		t.Error("no history had an unplaced release")
	}
}

// The bounded walk may leave a pod undecided, but what it decides must be true.
func TestBoundsAgreeWithTryingEveryOrder(t *testing.T) {
	counts := map[truth]int{}
	decided := map[truth]int{}
	for seed := range seeds(1500, 15_000) {
		g := generate(t, seed, 1)
		h, pod := g.smallHistory(g.IntN(7), g.IntN(3))
		want := tryEveryOrder(h, pod, 1000)
		if want == tooLong {
			continue
		}
		counts[want]++
		if got := h.CheckWithBounds(pod).Outcome; got != orders.Undecided {
			decided[want]++
			if !agrees(got, want) {
				t.Fatalf("seed %d: got outcome %d, and the truth is %d\n%s", seed, got, want, describe(h, pod))
			}
		}
	}
	t.Logf("proved %d of %d safe cases, and refuted %d of %d unsafe ones", decided[safe], counts[safe], decided[unsafe], counts[unsafe])
	for _, want := range []truth{safe, unsafe} {
		if decided[want] < counts[want]*8/10 {
			t.Errorf("only %d of %d cases with the truth %d were decided", decided[want], counts[want], want)
		}
	}
}

// The exact walk is quick enough for longer histories than the naive one, and many more of them.
func TestShortcutsNeverPassWhatTheExactWalkRefuses(t *testing.T) {
	runs, counted, bounded := seeds(3000, 40_000), 0, 0
	for seed := range runs {
		g := generate(t, seed, 2)
		h, pod := g.smallHistory(g.IntN(8), g.IntN(4))
		sure, proved := h.SurelyFits(pod, nil) || h.FitsAmongAll(pod), h.CheckWithBounds(pod).Outcome == orders.Fits
		if sure {
			counted++
		}
		if proved {
			bounded++
		}
		if !sure && !proved {
			continue
		}
		if got := h.CheckExactly(pod); got.Outcome != orders.Fits && got.Outcome != orders.Undecided {
			t.Fatalf("seed %d: the proof without a walk is %t and the bounded walk %t, but the exact walk gives %+v\n%s", seed, sure, proved, got, describe(h, pod))
		}
	}
	t.Logf("of %d histories, %d surely fit and %d were proved by bounds", runs, counted, bounded)
	if min(counted, bounded) < int(runs)/20 {
		t.Error("too few histories were safe")
	}
}

// sampleFails tells whether a pod or an assumed one fails in one random order of a crowded history.
func sampleFails(g generator, h *orders.History, pod orders.Pod) bool {
	queue := []orders.Pod{pod}
	for _, a := range h.Admissions {
		queue = append(queue, a.Pod)
	}
	turns := g.Perm(len(queue))
	state, pending := h.State.Clone(), slices.Clone(h.Releases)
	var v numa.Verdict
	for turn, i := range turns {
		odds := oneOf(g, 0, 0.02, 0.1, 0.5, 0.95)
		pending = slices.DeleteFunc(pending, func(r orders.Release) bool {
			if g.Float64() >= odds {
				return false
			}
			if r.Holding != nil {
				h.Machine.Release(&state, r.Holding)
			} else if states := h.Machine.ReleaseAnywhere(&state, r.Unplaced); len(states) > 0 {
				state = oneOf(g, states...)
			}
			return true
		})
		// The assumed pods were safe among themselves, so any failure is the newcomer's fault.
		h.Machine.Admit(&state, queue[i].Demand, &v)
		if queue[i].ResultOf(&v).Outcome != orders.Fits {
			return slices.Index(turns, 0) <= turn
		}
		outcome := oneOf(g, v.Outcomes...)
		state = outcome.State.Clone()
		temporary := outcome.Temporary.Clone()
		pending = append(pending, orders.Release{Holding: &temporary})
	}
	return false
}

// TestCrowdedNodesGetAnAnswer logs the shares of undecided cases that docs/performance.md gives.
func TestCrowdedNodesGetAnAnswer(t *testing.T) {
	for _, tc := range []struct {
		name             string
		leaving, assumed int
		unplaced         bool
	}{
		{name: "13 leaving", leaving: 13},
		{name: "110 leaving", leaving: 110},
		{name: "13 leaving and 3 assumed", leaving: 13, assumed: 3},
		{name: "110 leaving and 3 assumed", leaving: 110, assumed: 3},
		{name: "13 leaving from unknown zones", leaving: 13, unplaced: true},
		{name: "110 leaving from unknown zones", leaving: 110, unplaced: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			runs, outcomes := seeds(60, 1000), map[orders.Outcome]int{}
			// A search on exact states mostly runs to its limit here, so a quick run makes few.
			searches, undecidedBySearch := seeds(5, 1000), 0
			for seed := range runs {
				g := generate(t, seed, 3)
				h, pod := g.crowdedHistory(tc.leaving, tc.assumed, tc.unplaced)
				got := h.Check(pod, nil).Outcome
				outcomes[got]++
				if seed < searches {
					switch exact := h.CheckWithoutIntervals(pod).Outcome; {
					case exact == orders.Undecided:
						undecidedBySearch++
					case got != orders.Undecided && (got == orders.Fits) != (exact == orders.Fits):
						t.Fatalf("seed %d: got outcome %d, and %d without intervals\n%s", seed, got, exact, describe(h, pod))
					}
				}
				for i := 0; got == orders.Fits && i < 10; i++ {
					if sampleFails(g, h, pod) {
						t.Fatalf("seed %d: the pod fits, but an order fails\n%s", seed, describe(h, pod))
					}
				}
			}
			undecided := outcomes[orders.Undecided]
			t.Logf("%d cases: %d fit, %d undecided (%.1f%%)", runs, outcomes[orders.Fits], undecided, 100*float64(undecided)/float64(runs))
			t.Logf("without intervals, %d of %d are undecided", undecidedBySearch, searches)
			if undecided > int(runs)/10 || outcomes[orders.Fits] == 0 || outcomes[orders.Rejected] == 0 {
				t.Errorf("got outcomes %v", outcomes)
			}
		})
	}
}

func TestSurvivesAnyExitAgreesWithTryingEachExit(t *testing.T) {
	outcomes := map[orders.Outcome]int{}
	for seed := range seeds(4000, 40_000) {
		g := generate(t, seed, 4)
		h := g.smallMachine()
		var running []*numa.Holding
		for range g.IntN(10) {
			if outcome := run(h, g.pod(h, g.size())); outcome != nil {
				h.Machine.Release(h.State, &outcome.Temporary)
				running = append(running, &outcome.Holding)
			}
		}
		pod := g.pod(h, g.size())
		if tryEveryOrder(h, pod, 10) != safe {
			continue
		}
		want, wantHarmful := safe, 0
		for _, exit := range running {
			h.Releases = []orders.Release{{Holding: exit, When: anyTime}}
			if truth := tryEveryOrder(h, pod, 10); truth != safe {
				want, wantHarmful = max(want, truth), wantHarmful+1
			}
		}
		got, harmful := orders.SurvivesAnyExit(h.Machine, h.State, pod, running, nil)
		outcomes[got.Outcome]++
		if !agrees(got.Outcome, want) || harmful != wantHarmful {
			t.Fatalf("seed %d: got outcome %d for %d exits, and the truth is %d for %d\n%s", seed, got.Outcome, harmful, want, wantHarmful, describe(h, pod))
		}
	}
	if outcomes[orders.Fits] == 0 || outcomes[orders.Rejected] == 0 {
		t.Errorf("got outcomes %v", outcomes)
	}
}
