package orders_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// seeds returns how many random cases a test runs.
func seeds(quick, soak uint64) uint64 {
	if os.Getenv("NUMAFIT_SOAK") != "" {
		return soak
	}
	return quick
}

// generator makes random machines, pods and histories.
type generator struct {
	*rand.Rand
	tb testing.TB
}

func generate(tb testing.TB, seed, stream uint64) generator {
	return generator{rand.New(rand.NewPCG(seed, stream)), tb}
}

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func oneOf[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) settings() numa.Settings {
	s := numa.Settings{
		Policy:        oneOf(g, numa.PolicySingleNUMANode, numa.PolicySingleNUMANode, numa.PolicyRestricted, numa.PolicyBestEffort, numa.PolicyNone),
		Scope:         oneOf(g, numa.ScopeContainer, numa.ScopeContainer, numa.ScopePod),
		StaticCPU:     !g.oneIn(12),
		StaticMemory:  g.oneIn(2),
		FullPCPUsOnly: g.oneIn(6),
		PreferClosest: g.oneIn(6),
	}
	s.Features = numa.Version{Major: 1, Minor: numa.OldestMinor + g.IntN(numa.NewestMinor-numa.OldestMinor+1)}.Features()
	if g.oneIn(20) {
		s.Unmodelled, s.Caution = []string{"an alpha option"}, oneOf(g, numa.CautionCPUs, numa.CautionCPUs, numa.CautionPodLevel, numa.CautionUnknown)
	}
	s.DistributeAcrossNUMA = g.oneIn(10)
	s.AlignByUncoreCache = !s.DistributeAcrossNUMA && g.oneIn(10)
	s.AlignBySocket = s.StaticCPU && s.Policy != numa.PolicySingleNUMANode && g.oneIn(5)
	switch {
	case s.Caution == numa.CautionUnknown && g.oneIn(2):
		s.Strategy = numa.StrategyUnknown
	case g.oneIn(5):
		s.Strategy = oneOf(g, numa.StrategyLeastAllocated, numa.StrategyMostAllocated)
	}
	return s
}

// smallMachine has 2 to 4 zones of 6 to 16 CPUs, and any oddity that the model knows.
func (g generator) smallMachine() *orders.History {
	zones, threads := oneOf(g, 2, 2, 2, 3, 4), oneOf(g, 1, 2, 2)
	hardware := hardware{threads: threads, memory: 16 << 30, gpus: 2, zonesPerSocket: oneOf(g, 1, 1, 2), coresPerCache: oneOf(g, 2, 3, 64)}
	size, uneven := 2*(3+g.IntN(6)), g.oneIn(4)
	for range zones {
		if uneven {
			size = 2 * (3 + g.IntN(6))
		}
		hardware.cpus = append(hardware.cpus, size)
	}
	spec := hardware.spec(g.settings())
	for i := range g.IntN(3) {
		spec.CPUs[i].Reserved = true
	}
	for z := range spec.Zones {
		for other := range zones {
			spec.Zones[z].Distances = append(spec.Zones[z].Distances, 10+(z^other)*(7+z*other%3))
		}
	}
	switch g.IntN(14) {
	case 0:
		spec.Devices = spec.Devices[1:]
	case 1:
		spec.Devices[0].Zones = numa.MaskOf(0, 1)
	case 2:
		spec.Devices[0].Zones, spec.Devices[0].Topology = 0, oneOf(g, numa.NoTopology, numa.EmptyTopology, numa.UnknownZone)
	case 3:
		spec.Devices[0].Healthy = 1
	case 4:
		spec.CPUs[len(spec.CPUs)-1].Core = len(spec.CPUs) // a core with a thread offline
	case 5:
		spec.Settings.ServedByDRA = []string{pods.GPU}
	}
	return idleMachine(g.tb, spec)
}

// pod returns a pod whose containers ask for up to so many CPUs and Gi.
func (g generator) pod(h *orders.History, size int) orders.Pod {
	resources := func(most int) []v1.ResourceList {
		cpus := 1 + g.IntN(most)
		if h.Machine.Settings().FullPCPUsOnly && !g.oneIn(20) {
			cpus += cpus % 2
		}
		list := []v1.ResourceList{pods.CPU(cpus), pods.Memory(fmt.Sprintf("%dMi", 256*(1+g.IntN(5*most))))}
		if g.oneIn(12) {
			list[0] = pods.Amount("cpu", "500m")
		}
		if g.oneIn(6) {
			list = append(list, pods.GPUs(oneOf(g, 0, 1, 1, 1, 1, 2, 3)))
		}
		if g.oneIn(10) {
			list = append(list, pods.Amount(hugePages, fmt.Sprintf("%dGi", 1+g.IntN(2))))
		}
		return list
	}
	var options []pods.Option
	for i := range oneOf(g, 0, 0, 1, 1, 1, 2) {
		if name := fmt.Sprint("init", i); g.oneIn(4) {
			options = append(options, pods.Sidecar(name, resources(min(size, 2))...))
		} else {
			options = append(options, pods.Init(name, resources(size)...))
		}
	}
	for i := range oneOf(g, 1, 1, 1, 2) {
		options = append(options, pods.App(fmt.Sprint("app", i), resources(size)...))
	}
	if g.oneIn(20) {
		options = append(options, g.withPodLevelResources)
	}
	pod := podOf(options...)
	if g.oneIn(8) {
		pod.MinAlignment = oneOf(g, numa.SingleZone, numa.Restricted)
	}
	return pod
}

// withPodLevelResources sets spec.resources, under which kubelets up to 1.33 still pin containers.
func (g generator) withPodLevelResources(pod *v1.Pod) {
	all := pods.CPU(1000)
	all[v1.ResourceMemory] = pods.Memory("1Ti")[v1.ResourceMemory]
	pod.Spec.Resources = &v1.ResourceRequirements{Requests: all, Limits: all}
	if g.oneIn(3) {
		pod.Spec.Containers[0].Resources = v1.ResourceRequirements{}
	}
}

func (g generator) size() int { return oneOf(g, 2, 2, 4, 4, 7, 18) }

func (g generator) window(earliest orders.Tick) orders.Window {
	from := earliest + orders.Tick(g.IntN(6))
	return orders.Window{From: from, By: oneOf(g, orders.Never, orders.Never, from+orders.Tick(g.IntN(4)))}
}

// smallHistory has few enough events to try every order.
func (g generator) smallHistory(releases, admissions int) (*orders.History, orders.Pod) {
	h := g.smallMachine()
	unplaced := g.oneIn(6)
	for range releases + g.IntN(3) {
		pod := g.pod(h, g.size())
		outcome := run(h, pod)
		switch {
		case outcome == nil || len(h.Releases) == releases:
		case unplaced:
			h.Releases = append(h.Releases, orders.Release{Unplaced: pod.Demand, When: g.window(0)})
		case !outcome.Temporary.IsEmpty() && g.oneIn(2):
			h.Releases = append(h.Releases, orders.Release{Holding: &outcome.Temporary, When: orders.Window{By: g.window(0).By}})
		default:
			h.Releases = append(h.Releases, orders.Release{Holding: &outcome.Holding, When: g.window(0)})
		}
	}
	kinds := make([]orders.Pod, 1+g.IntN(3))
	for i := range kinds {
		kinds[i] = g.pod(h, g.size())
	}
	for range admissions {
		a := orders.Admission{Pod: oneOf(g, kinds...), When: g.window(0), InitMemoryBy: orders.Never}
		if g.oneIn(10) {
			a.Or = []*numa.Demand{g.pod(h, g.size()).Demand}
		}
		if a.When.By != orders.Never {
			a.Admitted, a.Optional, a.Anywhere = !g.oneIn(4), g.oneIn(6), g.oneIn(6)
			a.InitMemoryBy = g.window(a.When.By).By
			a.Ends = g.oneIn(4)
			if a.Ends {
				a.End = g.window(a.When.By)
			}
		}
		h.Admissions = append(h.Admissions, a)
	}
	return h, oneOf(g, kinds...)
}

// crowdedHistory is a server on which up to so many pods of unlike sizes may
// leave, among others that stay. Its assumed pods fitted when they were reserved.
func (g generator) crowdedHistory(leaving, assumed int, unplaced bool) (*orders.History, orders.Pod) {
	zones := oneOf(g, 2, 2, 2, 4, 8)
	hardware := hardware{threads: oneOf(g, 1, 2, 2), gpus: 16 / zones, zonesPerSocket: zones / 2, coresPerCache: 8}
	size := max(2*(leaving*oneOf(g, 3, 4, 6)/zones/2), 16)
	hardware.memory = int64(size) * oneOf[int64](g, 1, 4) << 30
	for range zones {
		hardware.cpus = append(hardware.cpus, size)
	}
	spec := hardware.spec(g.settings())
	spec.CPUs[0].Reserved, spec.CPUs[1].Reserved = true, true
	if unplaced {
		spec.CPUs, spec.Settings = nil, numa.Settings{
			Policy: spec.Settings.Policy, Scope: spec.Settings.Scope, StaticCPU: true, StaticMemory: spec.Settings.StaticMemory,
			Features: spec.Settings.Features,
		}
	}
	h := idleMachine(g.tb, spec)
	for try := 0; try < 3*leaving && len(h.Releases) < leaving; try++ {
		pod := g.pod(h, oneOf(g, 1, 2, 2, 4))
		switch outcome := run(h, pod); {
		case outcome == nil:
		case g.oneIn(6):
			h.Machine.Release(h.State, &outcome.Temporary)
		case unplaced:
			h.Releases = append(h.Releases, orders.Release{Unplaced: pod.Demand, When: anyTime})
		case !outcome.Temporary.IsEmpty() && g.oneIn(2):
			h.Releases = append(h.Releases, orders.Release{Holding: &outcome.Temporary, When: anyTime})
		default:
			h.Machine.Release(h.State, &outcome.Temporary)
			h.Releases = append(h.Releases, orders.Release{Holding: &outcome.Holding, When: anyTime})
		}
	}
	for try := 0; try < 3*assumed && len(h.Admissions) < assumed; try++ {
		if pod := g.pod(h, 4); h.Check(pod, nil).Outcome == orders.Fits {
			h.Admissions = append(h.Admissions, assume(pod))
		}
	}
	return h, g.pod(h, oneOf(g, 4, 4, 8, size+size/4))
}
