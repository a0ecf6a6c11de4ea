package orders_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func expect(t *testing.T, h *orders.History, pod orders.Pod, want orders.Outcome) {
	t.Helper()
	if got := h.Check(pod, orders.NewBudget()); got.Outcome != want {
		t.Errorf("got %+v, want outcome %d", got, want)
	}
}

// everyKubelet runs a test under each version, policy and scope, with and without the options that bear on it.
func everyKubelet(t *testing.T, test func(*testing.T, numa.Settings)) {
	for _, policy := range []numa.Policy{numa.PolicySingleNUMANode, numa.PolicyRestricted, numa.PolicyBestEffort, numa.PolicyNone} {
		for _, scope := range []numa.Scope{numa.ScopeContainer, numa.ScopePod} {
			for minor := numa.OldestMinor; minor <= numa.NewestMinor; minor++ {
				for options := range 4 {
					s := numa.Settings{
						Policy: policy, Scope: scope, StaticCPU: true, StaticMemory: options&1 != 0, FullPCPUsOnly: options&2 != 0,
						Features: numa.Version{Major: 1, Minor: minor}.Features(),
					}
					name := fmt.Sprintf("1.%d,%s,%s,memory=%t,whole-cores=%t", minor, policy, scope, s.StaticMemory, s.FullPCPUsOnly)
					t.Run(name, func(t *testing.T) { test(t, s) })
				}
			}
		}
	}
}

func sized(cpus, mebibytes int) orders.Pod {
	return podOf(pods.App("app", pods.CPU(cpus), pods.Memory(fmt.Sprintf("%dMi", mebibytes))))
}

// crowded fills zone 0 with so many terminating pods of 2 and 4 CPUs, no two
// with the same memory. Zone 1 is as large, and idle.
func crowded(tb testing.TB, settings numa.Settings, n int) *orders.History {
	h := idle(tb, settings, 2*(n+n/2), 2*(n+n/2))
	for i := range n {
		terminate(tb, h, 1, sized(2+2*(i%2), 1000+i))
	}
	return h
}

func TestAPodThatFitsInEveryOrderFitsHoweverManyPodsMayLeave(t *testing.T) {
	everyKubelet(t, func(t *testing.T, settings numa.Settings) {
		for _, n := range []int{13, 110} {
			h := crowded(t, settings, n)
			expect(t, h, initAndApp(4, 4), orders.Fits)
			if !h.SurelyFits(initAndApp(4, 4), nil) {
				t.Errorf("with %d pods, it takes a walk", n)
			}
			h.Admissions = []orders.Admission{assume(initAndApp(4, 4)), assume(initAndApp(2, 2)), assume(app(6))}
			expect(t, h, initAndApp(4, 4), orders.Fits)
		}
	})
}

func TestCrowdedNodes(t *testing.T) {
	staticMemory := singleNUMANode
	staticMemory.StaticMemory = true
	withGPUs := func(initGPUs, appGPUs int) orders.Pod {
		return podOf(pods.Init("init", pods.GPUs(initGPUs)), pods.App("app", pods.GPUs(appGPUs)), pods.Burstable())
	}
	// zoneOf returns a node whose zone 0 is full of terminating pods of the given CPUs.
	zoneOf := func(t *testing.T, cpus ...int) *orders.History {
		total := 0
		for _, n := range cpus {
			total += n
		}
		h := idle(t, singleNUMANode, total, 32)
		for _, n := range cpus {
			terminate(t, h, 1, app(n))
		}
		return h
	}
	fours := slices.Repeat([]int{4}, 110)
	unplaced := func(h *orders.History, pod orders.Pod) *orders.History {
		for i := range h.Releases {
			h.Releases[i] = orders.Release{Unplaced: pod.Demand, When: anyTime}
		}
		return h
	}
	gpuNode := func(t *testing.T, each int) *orders.History {
		h := idleMachine(t, hardware{cpus: []int{8, 8}, threads: 2, gpus: 110 * each}.spec(singleNUMANode))
		terminate(t, h, 110, podOf(pods.App("app", pods.GPUs(each)), pods.Burstable()))
		return h
	}
	for _, tc := range []struct {
		name string
		node func(*testing.T) *orders.History
		pod  orders.Pod
		want orders.Outcome
	}{
		{
			name: "2 freed CPUs draw the init container to a zone that cannot hold the app",
			node: func(t *testing.T) *orders.History { return crowded(t, singleNUMANode, 110) },
			pod:  initAndApp(2, 4), want: orders.Rejected,
		},
		{
			name: "no set of 4-CPU pods frees room for the init container alone",
			node: func(t *testing.T) *orders.History { return zoneOf(t, fours...) },
			pod:  initAndApp(1, 4), want: orders.Fits,
		},
		{
			name: "one small pod among them does",
			node: func(t *testing.T) *orders.History { return zoneOf(t, append(fours[:109:109], 2)...) },
			pod:  initAndApp(1, 4), want: orders.Rejected,
		},
		{
			name: "only the two small pods together free 5 or 6 CPUs",
			node: func(t *testing.T) *orders.History { return zoneOf(t, append(fours[:108:108], 3, 3)...) },
			pod:  initAndApp(5, 7), want: orders.Rejected,
		},
		{
			name: "it takes exactly five pods to leave",
			node: func(t *testing.T) *orders.History { return zoneOf(t, fours...) },
			pod:  initAndApp(19, 21), want: orders.Rejected,
		},
		{
			name: "no number of pods leaves 17 to 19 CPUs",
			node: func(t *testing.T) *orders.History { return zoneOf(t, fours...) },
			pod:  initAndApp(17, 20), want: orders.Fits,
		},
		{
			name: "an assumed pod turns 4 freed CPUs into 2",
			node: func(t *testing.T) *orders.History {
				h := zoneOf(t, fours...)
				h.Admissions = append(h.Admissions, assume(app(2)))
				return h
			},
			pod: initAndApp(1, 4), want: orders.Rejected,
		},
		{
			name: "the pod does that to an assumed pod",
			node: func(t *testing.T) *orders.History {
				h := zoneOf(t, fours...)
				h.Admissions = append(h.Admissions, assume(initAndApp(1, 4)))
				return h
			},
			pod: app(2), want: orders.Spoils,
		},
		{
			name: "pods leave both zones, and only a third has sure room",
			node: func(t *testing.T) *orders.History {
				h := idle(t, staticMemory, 110, 110, 110)
				terminate(t, h, 110, sized(2, 500))
				return h
			},
			pod: initAndApp(4, 4), want: orders.Fits,
		},
		{
			name: "nothing may be counted on before it is released",
			node: func(t *testing.T) *orders.History {
				h := idle(t, singleNUMANode, 110, 110)
				terminate(t, h, 110, app(2))
				return h
			},
			pod: initAndApp(4, 4), want: orders.Rejected,
		},
		{
			name: "110 pods hold init memory of unlike sizes",
			node: func(t *testing.T) *orders.History {
				h := idle(t, staticMemory, 112, 112)
				for i := range 110 {
					init := pods.Init("init", pods.CPU(1), pods.Memory(fmt.Sprintf("%dMi", 2000+i)))
					outcome := run(h, podOf(init, pods.App("app", pods.CPU(1), pods.Memory("1Gi"))))
					h.Releases = append(h.Releases, orders.Release{Holding: &outcome.Temporary, When: anyTime})
				}
				return h
			},
			pod: initAndApp(4, 4), want: orders.Fits,
		},
		{
			name: "an alpha CPU option leaves the zones as they are",
			node: func(t *testing.T) *orders.History {
				alpha := singleNUMANode
				alpha.Unmodelled, alpha.Caution = []string{"distribute-cpus-across-cores"}, numa.CautionCPUs
				return crowded(t, alpha, 110)
			},
			pod: initAndApp(4, 4), want: orders.Fits,
		},
		{
			name: "devices come back in pairs",
			node: func(t *testing.T) *orders.History { return gpuNode(t, 2) },
			pod:  withGPUs(1, 2), want: orders.Fits,
		},
		{
			name: "devices come back one by one",
			node: func(t *testing.T) *orders.History { return gpuNode(t, 1) },
			pod:  withGPUs(1, 2), want: orders.Rejected,
		},
		{
			name: "4-CPU pods leave unknown zones",
			node: func(t *testing.T) *orders.History { return unplaced(zoneOf(t, fours...), app(4)) },
			pod:  initAndApp(1, 4), want: orders.Fits,
		},
		{
			name: "they free too little for a larger app",
			node: func(t *testing.T) *orders.History { return unplaced(zoneOf(t, fours...), app(4)) },
			pod:  initAndApp(1, 6), want: orders.Rejected,
		},
	} {
		t.Run(tc.name, func(t *testing.T) { expect(t, tc.node(t), tc.pod, tc.want) })
	}
}

func TestManyUnlikePodsNeedNoWalkOnARoomyNode(t *testing.T) {
	h := idle(t, singleNUMANode, 128, 128, 128, 128)
	for cpus := 1; cpus <= 25; cpus++ {
		h.Admissions = append(h.Admissions, assume(app(cpus)))
	}
	expect(t, h, app(8), orders.Fits)
}

func TestAssumedReplicasNeverReachTheLimit(t *testing.T) {
	h := idle(t, singleNUMANode, 32, 32, 32, 32)
	h.Admissions = slices.Repeat([]orders.Admission{assume(app(1))}, orders.MaxAdmissions)
	expect(t, h, app(1), orders.Fits)
	if got := h.Check(app(2), nil).Outcome; got != orders.Rejected && got != orders.Spoils {
		t.Errorf("one CPU too many: got outcome %d, want a refusal", got)
	}
}

// exactOnly returns an idle node on which no shortcut applies: its cores differ
// in size, which rules out bounds, and its CPU option rules out counting.
func exactOnly(tb testing.TB, cpus ...int) *orders.History {
	settings := allManagers
	settings.DistributeAcrossNUMA = true
	spec := hardware{cpus: cpus, threads: 2, memory: 256 << 30}.spec(settings)
	spec.CPUs[len(spec.CPUs)-1].Core = len(spec.CPUs)
	return idleMachine(tb, spec)
}

// tangled has too many orders to walk, though none of them fails.
func tangled(tb testing.TB) *orders.History {
	h := exactOnly(tb, 128, 128)
	for cpus := 1; cpus <= 14; cpus++ {
		h.Admissions = append(h.Admissions, assume(app(cpus)))
	}
	return h
}

func TestTooManyOrdersAreUndecided(t *testing.T) { expect(t, tangled(t), app(1), orders.Undecided) }

func TestForecastKnowsZonesOnlyWhereTheOrderCannotMatter(t *testing.T) {
	six, four := app(6), app(4)
	for _, tc := range []struct {
		name       string
		admissions []orders.Admission
		want       []numa.Mask
	}{
		{
			"one after the other",
			[]orders.Admission{{Pod: six, When: orders.Window{From: 1, By: 2}}, {Pod: four, When: orders.Window{From: 3, By: orders.Never}}},
			[]numa.Mask{numa.MaskOf(0), numa.MaskOf(1)},
		},
		{"at the same time", []orders.Admission{assume(six), assume(four)}, []numa.Mask{0, 0}},
		{"equivalent pods that can swap zones", []orders.Admission{assume(six), assume(six)}, []numa.Mask{0, 0}},
		{"equivalent pods in one zone", []orders.Admission{assume(four), assume(four)}, []numa.Mask{numa.MaskOf(0), numa.MaskOf(0)}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := idle(t, singleNUMANode, 8, 8)
			h.Admissions = tc.admissions
			if got := h.Forecast(nil).Zones; !slices.Equal(got, tc.want) {
				t.Errorf("got zones %v, want %v", got, tc.want)
			}
		})
	}
}

func TestLikelyMakesOnlyTheReleasesThatItMust(t *testing.T) {
	admitted := func(cpus int) []orders.Admission {
		return []orders.Admission{{Pod: app(cpus), When: orders.Window{By: 1}, Admitted: true}}
	}
	for _, tc := range []struct {
		name       string
		admissions []orders.Admission
		ended      int
		wantFree   int64
	}{
		{name: "terminating pods keep their CPUs", wantFree: 2},
		{name: "ended pods do not", ended: 100, wantFree: 202},
		{name: "an assumed pod takes what is free", admissions: admitted(2), ended: 100, wantFree: 200},
		{name: "a pod was admitted into the room of a terminating one", admissions: admitted(4), wantFree: 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := idle(t, singleNUMANode, 222)
			terminate(t, h, 110, app(2))
			for i := range tc.ended {
				h.Releases[i].When.By = 2
			}
			h.Admissions = tc.admissions
			state, _ := h.Likely(nil)
			if state == nil {
				t.Fatal("got no state")
			}
			if got := h.Machine.Available(state, 0, 0); got != tc.wantFree {
				t.Errorf("got %d free CPUs, want %d", got, tc.wantFree)
			}
		})
	}
}

// holdings turns a history's releases into pods that are running.
func holdings(h *orders.History) (running []*numa.Holding) {
	for _, r := range h.Releases {
		running = append(running, r.Holding)
	}
	return running
}

// The answers need no more than the free steps, even with 110 pods running.
func TestSurvivesAnyExit(t *testing.T) {
	h, budget := crowded(t, allManagers, 110), exhausted(t)
	for _, tc := range []struct {
		name string
		pod  orders.Pod
		want orders.Outcome
	}{
		{"more room cannot hurt one container", app(6), orders.Fits},
		{"one exit makes room for the init container alone", initAndApp(1, 6), orders.Rejected},
		{"it would take two exits", initAndApp(6, 12), orders.Fits},
		{"no exit makes room for the init container alone", initAndApp(1, 2), orders.Fits},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got, _ := orders.SurvivesAnyExit(h.Machine, h.State, tc.pod, holdings(h), budget); got.Outcome != tc.want {
				t.Errorf("got outcome %d, want %d", got.Outcome, tc.want)
			}
		})
	}
}
