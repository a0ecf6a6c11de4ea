package fit_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

// TestVictimsAreThoseThatTheKubeletWouldNeed chooses victims twice: by asking
// the cache, and by evicting pods from a real kubelet and trying the newcomer.
func TestVictimsAreThoseThatTheKubeletWouldNeed(t *testing.T) {
	runs, preemptions := uint64(120), 0
	if os.Getenv("NUMAFIT_SOAK") != "" {
		runs = 3000
	}
	for seed := range runs {
		r := rand.New(rand.NewPCG(seed, 2))
		machine, config := fixture.RandomMachine(r, fixture.Numafit)
		// Each trial replays the node's past, which random picks would not repeat.
		if config.TopologyPolicy != kubelet.PolicySingleNUMANode {
			machine.Devices = machine.Devices[:1]
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := fixture.NewOn(t, cache.Options{}, machine, config)
			f.Publish()
			urgent := fillUntilRefused(f, r)
			if urgent == nil {
				return
			}
			if r.IntN(4) > 0 {
				f.Publish()
			}
			view, q := f.View(fixture.NodeName), f.Question(urgent)
			if view.Check(q).Unresolvable {
				return
			}
			var candidates []types.UID
			for _, i := range r.Perm(len(f.Running))[r.IntN(2):] {
				candidates = append(candidates, f.Running[i].UID)
			}
			got := chooseVictims(candidates, func(gone []types.UID) bool { return checkEvicting(view, q, gone...).Fits() })
			want := chooseVictims(candidates, func(gone []types.UID) bool { return admitsAfter(t, machine, config, f.Running, gone, urgent) })
			if !slices.Equal(got, want) {
				t.Errorf("%+v\n%s: got victims %v, want %v", config, fixture.Describe(urgent), got, want)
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

func checkEvicting(view *fit.NodeView, q fit.Question, victims ...types.UID) *fit.Verdict {
	return view.Evicting(fit.Eviction{Victims: victims}).Check(q)
}

// isConfirmed tells whether a view refuses a pod for certain.
func isConfirmed(view *fit.NodeView, q fit.Question) bool {
	verdict := view.Check(q)
	return verdict.Refuses() && view.Confirms(verdict, func(v *fit.NodeView) *fit.Verdict { return v.Check(q) }, nil)
}

// fillUntilRefused runs random pods, and returns the first that is refused once
// two are running. It returns nil if one pod leaves room for no other.
func fillUntilRefused(f *fixture.Node, r *rand.Rand) *v1.Pod {
	for i := range 1000 {
		pod := pods.New(fmt.Sprint("pod-", i), fixture.RandomContainers(r, fixture.Numafit)...)
		switch q := f.Question(pod); {
		case q.Signature == nil:
		case f.View(fixture.NodeName).Check(q).Fits():
			f.Run(pod)
		case len(f.Running) > 1:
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
	fixture.Must(t, err)
	defer k.Close()
	for _, pod := range running {
		if !k.Admit(pod).Admit {
			t.Fatalf("the replay rejects %s", fixture.Describe(pod))
		}
		k.Start(pod.UID)
	}
	for _, uid := range evicted {
		k.Remove(uid)
	}
	return k.Admit(pod).Admit
}

func TestEquivalentAssumedPodsAreCreditedOnlyIfTheirOrderIsKnown(t *testing.T) {
	for _, inTurn := range []bool{true, false} {
		f := fixture.New(t, cache.Options{}, 8, 6)
		f.Publish()
		first := f.Bind(f.Pinned(6))
		if inTurn {
			f.Admit(first)
		}
		second := f.Bind(f.Pinned(6))
		if !inTurn {
			f.Admit(first)
		}
		f.Admit(second)
		view, urgent := f.View(fixture.NodeName), f.Question(f.Pinned(8))
		if got := checkEvicting(view, urgent, first.UID).Fits(); got != inTurn {
			t.Errorf("admitted in turn: %t; evicting the first makes room: %t", inTurn, got)
		}
		if checkEvicting(view, urgent, second.UID).Fits() {
			t.Errorf("admitted in turn: %t; evicting the one in the small zone makes room", inTurn)
		}
	}
}

func TestAVictimWhoseZoneIsUnknownIsNotCredited(t *testing.T) {
	f := fixture.NewWithCounts(t, fixture.WithFingerprint, 8, 8)
	first, second := f.Run(f.Pinned(8)), f.Run(f.Pinned(8))
	f.Publish()
	if checkEvicting(f.View(fixture.NodeName), f.Question(f.Pinned(8)), first.UID, second.UID).Fits() {
		t.Error("evictions were credited from counts alone")
	}
}

func TestCountsSufficeToEvictWhereZonesDoNotMatter(t *testing.T) {
	machine, config := kubelet.Simple(8, 8)
	config.TopologyPolicy = kubelet.PolicyNone
	f := fixture.NewOn(t, cache.Options{}, machine, config)
	f.By = fixture.WithFingerprint
	victim := f.Run(f.Pinned(8))
	f.Run(f.Pinned(8))
	f.Publish()
	f.Want(fit.Rejected, 8)
	if got := checkEvicting(f.View(fixture.NodeName), f.Question(f.Pinned(8)), victim.UID); !got.Fits() {
		t.Errorf("got %q, want the eviction to be credited", got.Message)
	}
}

func TestANomineeComesFirstAndUntilItFitsNobodyDoes(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 4)
	victim := f.Run(f.Pinned(6))
	f.Publish()
	draining := true
	try := func(cpus int) fit.Cause {
		q := f.Question(f.Pinned(cpus))
		q.Nominated = []fit.Nominee{{Signature: f.Question(f.Pinned(6)).Signature, Draining: draining}}
		return f.View(fixture.NodeName).Check(q).Cause
	}
	if got := try(2); got != fit.Nominated {
		t.Errorf("before the nominee fits: got cause %d, want Nominated", got)
	}
	draining = false
	if try(2) != fit.None {
		t.Error("a nominee that does not fit closes a node that is not being emptied for it")
	}
	f.End(victim)
	if small, large := try(2), try(4); small != fit.None || large != fit.Nominated {
		t.Errorf("once it fits: got causes %d and %d, want None and Nominated", small, large)
	}
}

func TestNobodyIsEvictedForRoomThatIsOnlyYetToShow(t *testing.T) {
	for name, tc := range map[string]struct {
		options cache.Options
		by      fixture.Publisher
	}{
		"passthrough":       {cache.Options{Passthrough: true}, fixture.Numafit},
		"another publisher": {cache.Options{}, fixture.WithFingerprint},
		"a late topology":   {cache.Options{}, fixture.Numafit},
	} {
		machine, config := kubelet.Simple(8, 8)
		config.TopologyPolicy = kubelet.PolicyBestEffort
		f := fixture.NewOn(t, tc.options, machine, config)
		f.By = tc.by
		f.Publish()
		f.Run(f.Pinned(8))
		gone := f.Run(f.Pinned(8))
		topology := f.Decode(f.Scan())
		if name != "a late topology" {
			f.SetNRT(topology)
		}
		f.End(gone)
		if name == "a late topology" {
			f.SetNRT(topology)
		}
		view, q := f.View(fixture.NodeName), f.Question(f.Pinned(8))
		if view.Check(q).Fits() || isConfirmed(view, q) {
			t.Errorf("%s: want a refusal that is not confirmed", name)
		}
	}
}

func TestARefusalIsConfirmedOnlyIfEveryOrderLeadsToIt(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 6, 6, 10)
	f.Run(f.Pinned(6))
	f.Publish()
	six, four := fixture.Bound(f.Pinned(6)), fixture.Bound(f.Pinned(4))
	f.SetPod(six)
	f.SetPod(four)
	f.Admit(six)
	f.Admit(four)
	// Zone 2 has 6 CPUs free if the pod of 6 came first, and 4 if it came last.
	view := f.View(fixture.NodeName)
	if q := f.Question(f.Pinned(6)); view.Check(q).Fits() || isConfirmed(view, q) {
		t.Error("a pod of 6 CPUs: want a refusal that is not confirmed")
	}
	if !isConfirmed(view, f.Question(f.Pinned(7))) {
		t.Error("a pod of 7 CPUs fits in no order, and its refusal is not confirmed")
	}
}
