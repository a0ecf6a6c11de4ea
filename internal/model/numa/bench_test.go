package numa

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// scenario is one admission worth timing.
type scenario struct {
	name    string
	machine *Machine
	state   State
	demand  *Demand
}

// patientMachine refuses no pod for the kubelet's time, so that the model's own search is reached on any number of zones.
func patientMachine(t testing.TB, spec Spec) *Machine {
	m := newMachine(t, spec)
	m.slowestHints = 0
	return m
}

func scenarios(t testing.TB) []scenario {
	var all []scenario
	add := func(name string, spec Spec, pod *v1.Pod, running ...*v1.Pod) {
		m := patientMachine(t, spec)
		name = fmt.Sprintf("%s/zones=%d/%s", name, m.NumZones(), spec.Settings.Policy)
		all = append(all, scenario{name, m, after(t, m, running...), Compile(pod)})
	}
	four := func(cpus, gpus int, memory, hugePages string) *v1.Pod {
		return podOf(pinned(cpus, memoryName, memory, hugePagesName, hugePages, gpuName, gpus))
	}
	for _, policy := range allPolicies {
		for _, zones := range [][2]int{{2, 2}, {4, 4}, {8, 8}, {34, 2}} {
			add("common", server(policy, zones[0], zones[1], 16, 2), podOf(pinned(4, memoryName, "4Gi", gpuName, 1)), podOf(pinned(27)))
		}
		eight := server(policy, 8, 8, 16, 2)
		add("four resources", eight, four(8, 2, "8Gi", "2Gi"), podOf(pinned(27)))
		add("four wide resources", eight, four(100, 7, "200Gi", "28Gi"))
		add("four resources of unequal widths", eight, four(100, 3, "130Gi", "2Gi"))
		add("nothing fits one zone", eight, four(8, 2, "8Gi", "2Gi"), slices.Repeat([]*v1.Pod{podOf(pinned(26))}, 8)...)
		add("init container and three apps", eight, withInit(pinned(1), podOf(pinned(4, gpuName, 1), pinned(2), pinned(2))))

		eight.Settings.PreferClosest, eight.Settings.DistributeAcrossNUMA = true, true
		add("closest and distributed", eight, four(102, 7, "200Gi", "28Gi"))

		huge := server(policy, 64, 64, 8, 2)
		huge.Settings.PreferClosest = true
		add("1024 CPUs", huge, four(60, 8, "200Gi", "28Gi"))
	}
	return all
}

func BenchmarkAdmit(b *testing.B) {
	for _, s := range scenarios(b) {
		b.Run(s.name, func(b *testing.B) {
			var v Verdict
			b.ReportAllocs()
			for b.Loop() {
				s.machine.Admit(&s.state, s.demand, &v)
			}
			b.ReportMetric(float64(len(v.Outcomes)), "outcomes")
		})
	}
}

// BenchmarkBound times admissions that use up all of MaxSteps.
func BenchmarkBound(b *testing.B) {
	for _, s := range hostileScenarios(b) {
		b.Run(s.name, func(b *testing.B) {
			var v Verdict
			for b.Loop() {
				s.machine.Admit(&s.state, s.demand, &v)
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	pod := podOf(pinned(4, gpuName, 1))
	b.ReportAllocs()
	for b.Loop() {
		Compile(pod)
	}
}

func TestWarmAdmitNeitherAllocatesNorGivesUp(t *testing.T) {
	var v Verdict
	for _, s := range scenarios(t) {
		before := s.state.Clone()
		s.machine.Admit(&s.state, s.demand, &v)
		if n := testing.AllocsPerRun(2, func() { s.machine.Admit(&s.state, s.demand, &v) }); n > 0 {
			t.Errorf("%s: %v allocations", s.name, n)
		}
		if v.Refusal.Rule == RuleTooComplex {
			t.Errorf("%s: too complex", s.name)
		}
		if !s.state.Equal(&before) {
			t.Errorf("%s: the state was changed", s.name)
		}
	}
}

func hostileScenarios(t testing.TB) []scenario {
	var all []scenario
	add := func(name string, spec Spec, pod *v1.Pod) {
		m := patientMachine(t, spec)
		all = append(all, scenario{name, m, m.Empty(), Compile(pod)})
	}
	scattered := server(PolicyRestricted, 64, 64, 8, 2)
	scattered.Settings.PreferClosest = true
	for z, zone := range scattered.Zones {
		for other := range zone.Distances {
			zone.Distances[other] = 10 + (z+1)*(other+1)*7919%97
		}
	}
	add("the closest 32 of 64 zones", scattered, podOf(pinned(510, memoryName, "2040Gi")))

	distributed := server(PolicyNone, 64, 64, 64, 2)
	distributed.Settings.DistributeAcrossNUMA = true
	add("an uneven split over 32 of 64 zones", distributed, podOf(pinned(4001)))

	devices := server(PolicyBestEffort, 16, 16, 8, 1000)
	add("picks that later containers depend on", devices, podOf(limits(gpuName, 7500), limits(gpuName, 1)))
	add("too many containers", devices, podOf(slices.Repeat([]v1.ResourceList{limits(gpuName, 1)}, maxContainers+1)...))
	return all
}

func TestWorkIsBounded(t *testing.T) {
	var v Verdict
	for _, s := range hostileScenarios(t) {
		s.machine.Admit(&s.state, s.demand, &v)
		if v.Refusal.Rule != RuleTooComplex || v.Refusal.Message(s.demand) == "" {
			t.Errorf("%s: got %s, want too_complex", s.name, v.Refusal.Rule)
		}
		if spent := MaxSteps - v.scratch.Work.left; spent > 3*MaxSteps {
			t.Errorf("%s: %d steps", s.name, spent)
		}
	}
}
