package cache_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// TestVictimsAreThoseThatTheKubeletWouldNeed chooses victims twice: by asking
// the cache, and by evicting pods from a real kubelet and trying the newcomer.
func TestVictimsAreThoseThatTheKubeletWouldNeed(t *testing.T) {
	runs, preemptions := uint64(120), 0
	if os.Getenv("NUMAFIT_SOAK") != "" {
		runs = 3000
	}
	for seed := range runs {
		w := &world{rand: rand.New(rand.NewPCG(seed, 2))}
		machine, config := w.randomNode()
		// Each trial replays the node's past, which random picks would not repeat.
		if config.TopologyPolicy != kubelet.PolicySingleNUMANode {
			machine.Devices = machine.Devices[:1]
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := newFixtureOn(t, cache.Options{}, machine, config)
			f.publish()
			urgent := fillUntilRefused(f, w)
			if urgent == nil {
				return
			}
			if w.rand.IntN(4) > 0 {
				f.publish()
			}
			view, shape := f.View(nodeName), f.shape(urgent)
			if view.Check(shape).Hopeless {
				return
			}
			var candidates []types.UID
			for _, i := range w.rand.Perm(len(f.running))[w.rand.IntN(2):] {
				candidates = append(candidates, f.running[i].UID)
			}
			got := chooseVictims(candidates, func(gone []types.UID) bool { return view.Try(shape, cache.Trial{Evicted: gone}).Fits() })
			want := chooseVictims(candidates, func(gone []types.UID) bool { return admitsAfter(t, machine, config, f.running, gone, urgent) })
			if !slices.Equal(got, want) {
				t.Errorf("%+v\n%s: got victims %v, want %v", config, describe(urgent), got, want)
			}
			if len(want) > 0 {
				preemptions++
			}
		})
	}
	if preemptions < int(runs)/4 {
		t.Errorf("only %d of %d runs evicted anything", preemptions, runs)
	}
}

// fillUntilRefused runs random pods, and returns the first that is refused once
// two are running. It returns nil if one pod leaves room for no other.
func fillUntilRefused(f *fixture, w *world) *v1.Pod {
	for i := range 1000 {
		pod := pods.New(fmt.Sprint("pod-", i), w.randomShape()...)
		switch shape := f.shape(pod); {
		case shape == nil:
		case f.View(nodeName).Check(shape).Fits():
			f.run(pod)
		case len(f.running) > 1:
			return pod
		}
	}
	return nil
}

// chooseVictims is the stock plugin's method: remove every candidate, and then
// reprieve each one without whose eviction the pod still fits.
func chooseVictims(candidates []types.UID, fitsWithout func([]types.UID) bool) []types.UID {
	victims := slices.Clone(candidates)
	if !fitsWithout(victims) {
		return nil
	}
	for _, candidate := range candidates {
		if others := slices.DeleteFunc(slices.Clone(victims), func(uid types.UID) bool { return uid == candidate }); fitsWithout(others) {
			victims = others
		}
	}
	return victims
}

func admitsAfter(t *testing.T, machine kubelet.Machine, config kubelet.Config, running []*v1.Pod, evicted []types.UID, pod *v1.Pod) bool {
	k, err := kubelet.New(machine, config)
	must(t, err)
	defer k.Close()
	for _, pod := range running {
		if !k.Admit(pod).Admit {
			t.Fatalf("the replay rejects %s", describe(pod))
		}
		k.Start(pod.UID)
	}
	for _, uid := range evicted {
		k.Remove(uid)
	}
	return k.Admit(pod).Admit
}

func TestUncoveredTwinsAreCreditedOnlyIfTheirOrderIsKnown(t *testing.T) {
	for _, inTurn := range []bool{true, false} {
		f := newFixture(t, cache.Options{}, 8, 6)
		f.publish()
		first := f.bind(f.pinned(6))
		if inTurn {
			f.admit(first)
		}
		second := f.bind(f.pinned(6))
		if !inTurn {
			f.admit(first)
		}
		f.admit(second)
		view, urgent := f.View(nodeName), f.shape(f.pinned(8))
		if got := view.Try(urgent, cache.Trial{Evicted: []types.UID{first.UID}}).Fits(); got != inTurn {
			t.Errorf("admitted in turn: %t; evicting the first makes room: %t", inTurn, got)
		}
		if view.Try(urgent, cache.Trial{Evicted: []types.UID{second.UID}}).Fits() {
			t.Errorf("admitted in turn: %t; evicting the one in the small zone makes room", inTurn)
		}
	}
}

func TestAVictimWhoseZoneIsUnknownIsNotCredited(t *testing.T) {
	f := countsOnly(t, withFingerprint, 8, 8)
	first, second := f.run(f.pinned(8)), f.run(f.pinned(8))
	f.publish()
	if f.View(nodeName).Try(f.shape(f.pinned(8)), cache.Trial{Evicted: []types.UID{first.UID, second.UID}}).Fits() {
		t.Error("evictions were credited from counts alone")
	}
}

func TestCountsSufficeToEvictWhereZonesDoNotMatter(t *testing.T) {
	machine, config := kubelet.Simple(8, 8)
	config.TopologyPolicy = kubelet.PolicyNone
	f := newFixtureOn(t, cache.Options{}, machine, config)
	f.by = withFingerprint
	victim := f.run(f.pinned(8))
	f.run(f.pinned(8))
	f.publish()
	f.want(cache.Rejected, 8)
	if got := f.View(nodeName).Try(f.shape(f.pinned(8)), cache.Trial{Evicted: []types.UID{victim.UID}}); !got.Fits() {
		t.Errorf("got %q, want the eviction to be credited", got.Message)
	}
}

func TestANomineeComesFirstAndUntilItFitsNobodyDoes(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 4)
	victim := f.run(f.pinned(6))
	f.publish()
	try := func(cpus int) cache.Cause {
		return f.View(nodeName).Try(f.shape(f.pinned(cpus)), cache.Trial{Nominees: []*cache.Shape{f.shape(f.pinned(6))}}).Cause
	}
	if got := try(2); got != cache.Nominated {
		t.Errorf("before the nominee fits: got cause %d, want Nominated", got)
	}
	f.end(victim)
	if small, large := try(2), try(4); small != cache.None || large != cache.Nominated {
		t.Errorf("once it fits: got causes %d and %d, want None and Nominated", small, large)
	}
}

func TestNobodyIsEvictedForRoomThatIsOnlyYetToShow(t *testing.T) {
	for name, tc := range map[string]struct {
		options cache.Options
		by      publisher
	}{
		"passthrough":       {cache.Options{Passthrough: true}, numafit},
		"another publisher": {cache.Options{}, withFingerprint},
		"a late topology":   {cache.Options{}, numafit},
	} {
		machine, config := kubelet.Simple(8, 8)
		config.TopologyPolicy = kubelet.PolicyBestEffort
		f := newFixtureOn(t, tc.options, machine, config)
		f.by = tc.by
		f.publish()
		bystander, gone := f.run(f.pinned(8)), f.run(f.pinned(8))
		topology := f.Decode(f.scan())
		if name != "a late topology" {
			f.SetTopology(topology)
		}
		f.end(gone)
		if name == "a late topology" {
			f.SetTopology(topology)
		}
		view, shape := f.View(nodeName), f.shape(f.pinned(8))
		if !view.Promises(shape) || view.Try(shape, cache.Trial{Evicted: []types.UID{bystander.UID}}).Fits() {
			t.Errorf("%s: the bystander would be evicted", name)
		}
	}
}
