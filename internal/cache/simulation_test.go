package cache_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/numafit/numafit/internal/cache"
)

// TestSimulation puts the cache beside the kubelet's real managers and the
// updater's real logic, shuffles everything that can be shuffled, and adds the
// faults of simulation_faults_test.go. It holds the cache to the first four rules; see
// the check methods of world.
//
// NUMAFIT_SEED=n replays one run.
func TestSimulation(t *testing.T) {
	first, runs := uint64(1), uint64(60)
	if os.Getenv("NUMAFIT_SOAK") != "" {
		runs = 3000
	}
	if seed, err := strconv.ParseUint(os.Getenv("NUMAFIT_SEED"), 10, 64); err == nil {
		first, runs = seed, 1
	}
	tally := map[string]int{}
	for seed := first; seed < first+runs; seed++ {
		if err := simulate(t, seed, cache.Options{}, tally); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tally)) {
		t.Logf("%7d %s", tally[name], name)
	}
	for _, name := range []string{
		"admitted", "checked against the kubelet", "checked against the kubelet with pods uncovered", "compared with a fresh cache",
		"failed binding", "refused: spoils_pod_in_flight", "restart", "reused name", "skipped snapshot", "woken",
		"stored binding whose reply was lost", "relist", "resize", "bound while the kubelet was down", "dozens of terminating pods",
		"waiting pod checked at rest",
	} {
		if tally[name] == 0 && runs > 1 {
			t.Errorf("no run had the case %q", name)
		}
	}
}

func TestSimulationCatchesACacheThatDoesNotCharge(t *testing.T) {
	for seed := range uint64(50) {
		if err := simulate(t, seed, cache.Options{Passthrough: true}, map[string]int{}); err != nil {
			if violation, ok := err.(*violation); ok && violation.rule == "safe" { //nolint:errorlint // It is never wrapped.
				return
			}
		}
	}
	t.Error("no run found the cache unsafe")
}

// violation is a broken rule, with the steps that led to it.
type violation struct{ rule, detail, trace string }

func (v *violation) Error() string { return fmt.Sprintf("not %s: %s\n%s", v.rule, v.detail, v.trace) }

func simulate(t *testing.T, seed uint64, options cache.Options, tally map[string]int) error {
	w := newWorld(t, rand.New(rand.NewPCG(seed, 0)), options, tally)
	defer w.Kubelet.Close()

	// Each run has its own mix, so that some starve the updater and some the watch.
	steps := []func(){
		w.schedule, w.schedule, w.retry, w.bind, w.bind, w.loseReply, w.confirmBinding, w.bindForeign,
		w.deletePod, w.forceDelete, w.exit, w.resize,
		w.kubeletReads, w.kubeletReads, w.kubeletAdmits, w.kubeletAdmits, w.kubeletReports, w.kubeletStops,
		w.scan, w.deliverSnapshot, w.deliverPod, w.deliverPod, w.deliverPod,
	}
	for range 12 {
		steps = append(steps, steps[w.rand.IntN(len(steps))])
	}
	if w.crowded {
		w.crowd()
	}
	for i := 0; i < 250 && w.violation == nil && w.kubeletFault == ""; i++ {
		switch dice := w.rand.IntN(100); {
		case dice < 1:
			w.restart()
		case dice < 3:
			w.checkDerived()
		case dice < 5:
			w.settle()
			w.checkNoneWaitsInVain()
			w.proceedInOrder()
		case dice < 7:
			w.relist()
		case dice < 8:
			w.stopKubelet()
		case dice < 11:
			w.startKubelet()
		default:
			steps[w.rand.IntN(len(steps))]()
		}
		w.checkPrompt()
	}
	if w.kubeletFault != "" {
		tally["runs cut short: the kubelet "+w.kubeletFault]++
	} else if w.violation == nil {
		w.checkNothingRetained()
	}
	if w.violation != nil {
		return w.violation
	}
	return nil
}
