package nrt

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
)

func TestEncodeWritesFormat1(t *testing.T) {
	if diff := cmp.Diff(golden(t), mustEncode(t, goldenReport())); diff != "" {
		t.Errorf("object (-want +got):\n%s", diff)
	}
}

func TestEncodeIgnoresTheOrderOfLists(t *testing.T) {
	r := goldenReport()
	slices.Reverse(r.CPUs)
	slices.Reverse(r.Devices)
	slices.Reverse(r.Free.Devices)
	slices.Reverse(r.Pods[2].Holds.Memory)
	slices.Reverse(r.Pods[2].Holds.Devices)
	slices.Reverse(r.Pods)
	if diff := cmp.Diff(mustEncode(t, goldenReport()), mustEncode(t, r)); diff != "" {
		t.Errorf("object (-ordered +reversed):\n%s", diff)
	}
}

func TestALargeBusyNodeStaysUnder32KiB(t *testing.T) {
	obj := mustEncode(t, busyReport(8, 110))
	size := len(must(json.Marshal(obj)))
	t.Logf("8 zones, 256 CPUs and 110 pods: %d bytes", size)
	if size >= 32<<10 {
		t.Errorf("the object has %d bytes", size)
	}
	if got := len(mustDecode(t, new(Decoder), obj).Pods); got != 110 {
		t.Errorf("the object covers %d pods, want 110", got)
	}
}

func TestAnyCPULayoutSurvives(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		ids := rng.Perm(96)[:1+rng.IntN(64)]
		var want []numa.CPU
		for len(ids) > 0 {
			threads := ids[:min(len(ids), 1+rng.IntN(4))]
			core := numa.CPU{Core: slices.Min(threads), Socket: rng.IntN(2), Uncore: rng.IntN(3)}
			if seed%2 == 0 {
				core.Core = len(want)
			}
			for _, core.ID = range threads {
				want = append(want, core)
			}
			ids = ids[len(threads):]
		}

		got := must(appendLayout(nil, formatLayout(want), 0))
		for _, cpus := range [][]numa.CPU{want, got} {
			slices.SortFunc(cpus, func(a, b numa.CPU) int { return a.ID - b.ID })
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("seed %d: CPUs (-want +got):\n%s", seed, diff)
		}
	}
}

func TestTextOfUsersStaysText(t *testing.T) {
	r := goldenReport()
	r.Pods[1].UID = "odd uid\nb cpus=3 100%"
	r.Kubelet.CPUOptions = map[string]string{"new option": "a full-pcpus-only=true\x1b"}

	s := mustDecode(t, new(Decoder), mustEncode(t, r))
	if len(s.Pods) != 3 || s.Pods[2].UID != r.Pods[1].UID || !s.Pods[2].Holding.IsEmpty() {
		t.Errorf("pods = %+v", s.Pods)
	}
	settings := s.Machine.Spec().Settings
	if want := []string{`new option=a full-pcpus-only=true\x1b`}; settings.FullPCPUsOnly || !slices.Equal(settings.Unmodelled, want) {
		t.Errorf("settings = %+v", settings)
	}
}

func TestResourcesThatAreLeftOutAreNotAligned(t *testing.T) {
	// The golden node admits none of these pods.
	for _, tc := range []struct {
		name   string
		change func(*Report)
		limits []string
		absent string
	}{
		{"cpu is excluded", func(r *Report) { r.Exclude = []string{"cpu", "memory", hugepages} }, []string{"cpu=7"}, "cpus="},
		{"a device is excluded", func(r *Report) { r.Exclude = []string{gpu, "memory", hugepages} }, []string{"cpu=2", gpu + "=2"}, gpu},
		{"one kind of memory is excluded", func(r *Report) {
			r.Exclude, r.Kubelet.TopologyPolicy = []string{"memory"}, "none"
		}, []string{"cpu=2", "memory=12Gi", hugepages + "=1200Mi"}, "memory@"},
		{"the managers are off", func(r *Report) {
			r.Kubelet.CPUPolicy, r.Kubelet.MemoryPolicy, r.Pods = "", "", nil
		}, []string{"cpu=7", "memory=12Gi"}, attrFreeCPUs},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r, pod := goldenReport(), guaranteed(tc.limits...)
			r.Kubelet.TopologyOptions = nil // On these sparse zones, prefer-closest-numa-nodes refuses every pod.
			if admits(mustDecode(t, new(Decoder), mustEncode(t, r)), pod) {
				t.Fatal("the pod fits even without the change")
			}
			tc.change(r)
			obj := mustEncode(t, r)
			if text := string(must(json.Marshal(obj))); strings.Contains(text, tc.absent) {
				t.Errorf("the object has %q: %s", tc.absent, text)
			}
			if s := mustDecode(t, new(Decoder), obj); !s.Exact || !admits(s, pod) {
				t.Errorf("exact = %t, admitted = %t", s.Exact, admits(s, pod))
			}
		})
	}
}

func TestCoveringNoPodsIsNotCountsOnly(t *testing.T) {
	for _, countsOnly := range []bool{false, true} {
		r := busyReport(2, 0)
		r.CountsOnly = countsOnly
		if s := mustDecode(t, new(Decoder), mustEncode(t, r)); s.Exact == countsOnly || len(s.Pods) > 0 || s.Warning != "" {
			t.Errorf("CountsOnly = %t: snapshot = %+v", countsOnly, s)
		}
	}
}

func TestEncodeRefusesAnInconsistentReport(t *testing.T) {
	for want, change := range map[string]func(*Report){
		"not in ascending order":     func(r *Report) { slices.Reverse(r.Zones) },
		"CPU 0 is in no zone":        func(r *Report) { r.CPUs[0].Zone = 2 },
		"a zone that does not exist": func(r *Report) { r.Devices[0].Zones = 0b100 },
		"no UID":                     func(r *Report) { r.Pods[0].UID = "" },
		`"0b1c" is listed twice`:     func(r *Report) { r.Pods[1].UID = "0b1c" },
		`pod "5d6e"`:                 func(r *Report) { r.Pods[1].Holds.CPUs = cpuset.New(99) },
		"available is negative":      func(r *Report) { r.Free.Zones[0].Memory["memory"] = -1 },
	} {
		r := goldenReport()
		change(r)
		if _, err := Encode("worker", r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one with %q", err, want)
		}
	}
}
