package score

import (
	"math"
	"math/rand/v2"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

var strategies = []string{LeastAllocated, MostAllocated, BalancedAllocation, LeastNUMANodes, LeastFragmentation}

// zone has 16 CPUs, of which cpus are free, and gpus free GPUs out of allGPUs.
type zone struct{ cpus, gpus, allGPUs int }

type node struct {
	policy numa.Policy // single-numa-node if empty
	zones  []zone
	// distance is between any two zones, if it is set.
	distance int
}

func freeCPUs(cpus ...int) node {
	var n node
	for _, free := range cpus {
		n.zones = append(n.zones, zone{cpus: free})
	}
	return n
}

func freeOfFourGPUs(cpus, gpus int) node { return node{zones: []zone{{cpus, gpus, 4}}} }

func (n node) under(policy numa.Policy) node { n.policy = policy; return n }

func (n node) apart(distance int) node { n.distance = distance; return n }

func (n node) build(t testing.TB) (*numa.Machine, *numa.State) {
	t.Helper()
	spec := numa.Spec{Settings: numa.Settings{Policy: n.policy, StaticCPU: true}}
	if n.policy == "" {
		spec.Settings.Policy = numa.PolicySingleNUMANode
	}
	var free numa.Free
	for i, z := range n.zones {
		spec.Zones = append(spec.Zones, numa.Zone{ID: 2 * i, CPUCapacity: 16, CPUAllocatable: 16})
		for j := 0; n.distance > 0 && j < len(n.zones); j++ {
			spec.Zones[i].Distances = append(spec.Zones[i].Distances, n.distance)
			if j == i {
				spec.Zones[i].Distances[j] = 10
			}
		}
		free.Zones = append(free.Zones, numa.ZoneFree{CPUs: z.cpus})
		if z.allGPUs > 0 {
			spec.Devices = append(spec.Devices, numa.DevicePool{Resource: pods.GPU, Zones: numa.MaskOf(i), Capacity: z.allGPUs, Healthy: z.allGPUs})
			free.Devices = append(free.Devices, numa.DeviceCount{Resource: pods.GPU, Zones: numa.MaskOf(i), Count: z.gpus})
		}
	}
	m, err := numa.NewMachine(spec)
	if err != nil {
		t.Fatal(err)
	}
	state, err := m.NewState(free)
	if err != nil {
		t.Fatal(err)
	}
	return m, &state
}

func pod(cpus, gpus int) *numa.Demand {
	resources := []v1.ResourceList{pods.CPU(cpus)}
	if gpus > 0 {
		resources = append(resources, pods.GPUs(gpus))
	}
	return numa.Compile(pods.New("pod", pods.App("app", resources...)))
}

func scorer(t testing.TB, strategy string, weights map[string]int64) *Scorer {
	t.Helper()
	s, err := New(strategy, weights)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (n node) score(t *testing.T, s *Scorer, d *numa.Demand) int64 {
	t.Helper()
	m, state := n.build(t)
	var v numa.Verdict
	m.Admit(state, d, &v)
	if !v.Admitted() {
		t.Fatalf("%+v refuses the pod: %s", n, v.Refusal.Message(d))
	}
	return s.Score(m, state, d, &v.Outcomes[0])
}

func TestPreferences(t *testing.T) {
	for _, tc := range []struct {
		strategy, name string
		weights        map[string]int64
		pod            *numa.Demand
		better, worse  node
	}{
		{LeastAllocated, "the emptier zone", nil, pod(4, 0), freeCPUs(12, 0), freeCPUs(8, 8)},
		{LeastAllocated, "the kubelet's zone and not the best", nil, pod(4, 0), freeCPUs(8, 8), freeCPUs(4, 16)},
		{LeastAllocated, "CPUs when they weigh more", map[string]int64{"cpu": 5}, pod(2, 1), freeOfFourGPUs(14, 1), freeOfFourGPUs(6, 4)},
		{LeastAllocated, "GPUs when they weigh more", map[string]int64{pods.GPU: 5}, pod(2, 1), freeOfFourGPUs(6, 3), freeOfFourGPUs(16, 1)},
		{LeastAllocated, "the emptier zone under policy none", nil, pod(4, 0), freeCPUs(12, 0).under(numa.PolicyNone), freeCPUs(8, 0).under(numa.PolicyNone)},
		{MostAllocated, "the fuller zone", nil, pod(4, 0), freeCPUs(4, 16), freeCPUs(8, 0)},
		{MostAllocated, "the kubelet's zone and not the best", nil, pod(4, 0), freeCPUs(8, 8), freeCPUs(16, 4)},
		{BalancedAllocation, "even use", nil, pod(4, 1), freeOfFourGPUs(8, 2), freeOfFourGPUs(16, 2)},
		{LeastNUMANodes, "one zone", nil, pod(8, 0), freeCPUs(8, 0).under(numa.PolicyBestEffort), freeCPUs(4, 4).under(numa.PolicyBestEffort)},
		{LeastNUMANodes, "close zones", nil, pod(20, 0), freeCPUs(16, 16).under(numa.PolicyRestricted).apart(12), freeCPUs(16, 16).under(numa.PolicyRestricted).apart(32)},
		{LeastNUMANodes, "two far zones to three close ones", nil, pod(9, 0), freeCPUs(5, 4, 0).under(numa.PolicyBestEffort).apart(40), freeCPUs(3, 3, 3).under(numa.PolicyBestEffort).apart(11)},
		{LeastFragmentation, "a zone in use to a whole one", nil, pod(4, 0), freeCPUs(15, 16), freeCPUs(16, 4)},
		{LeastFragmentation, "the tighter fit", nil, pod(4, 0), freeCPUs(4, 16), freeCPUs(12, 16)},
		{LeastFragmentation, "not to take the last CPUs beside GPUs", nil, pod(8, 0), freeCPUs(16), freeOfFourGPUs(8, 2)},
		{LeastFragmentation, "CPUs that the GPUs do not need", nil, pod(4, 0), freeOfFourGPUs(12, 1), freeOfFourGPUs(4, 1)},
		{LeastFragmentation, "a GPU that is short of CPUs", nil, pod(1, 1), freeOfFourGPUs(2, 3), freeOfFourGPUs(4, 1)},
	} {
		t.Run(tc.strategy+" prefers "+tc.name, func(t *testing.T) {
			s := scorer(t, tc.strategy, tc.weights)
			if better, worse := tc.better.score(t, s, tc.pod), tc.worse.score(t, s, tc.pod); better <= worse {
				t.Errorf("scores are %d and %d", better, worse)
			}
		})
	}
}

func TestSuccessivePodsAreScoredInTheZoneThatFillsUp(t *testing.T) {
	m, state := freeCPUs(16, 16).build(t)
	s, d := scorer(t, MostAllocated, nil), pod(4, 0)
	var v numa.Verdict
	for i, want := range []int64{51, 68, 84, 100, 51} {
		m.Admit(state, d, &v)
		if got := s.Score(m, state, d, &v.Outcomes[0]); got != want {
			t.Errorf("pod %d scores %d, want %d", i, got, want)
		}
		state.CopyFrom(&v.Outcomes[0].State)
	}
}

func TestAlignedBeatsSplitAndScoresStayInRange(t *testing.T) {
	policies := []numa.Policy{numa.PolicyNone, numa.PolicyBestEffort, numa.PolicyRestricted, numa.PolicySingleNUMANode}
	weights := map[string]int64{"cpu": math.MaxInt64, pods.GPU: -1}
	for _, strategy := range strategies {
		rng := rand.New(rand.NewPCG(1, 1))
		scorers := []*Scorer{scorer(t, strategy, nil), scorer(t, strategy, weights)}
		highestSplit, lowestAligned := int64(-1), int64(101)
		var v numa.Verdict
		for i := range 500 {
			n := node{policy: policies[rng.IntN(len(policies))], distance: rng.IntN(40)}
			for range 1 + rng.IntN(5) {
				all := rng.IntN(3)
				n.zones = append(n.zones, zone{rng.IntN(17), rng.IntN(all + 1), all})
			}
			m, state := n.build(t)
			d := pod(1+rng.IntN(24), rng.IntN(3))
			m.Admit(state, d, &v)
			for _, o := range v.Outcomes {
				got := scorers[i%2].Score(m, state, d, &o)
				if got < 0 || got > 100 {
					t.Fatalf("%s gives %d on %+v", strategy, got, n)
				}
				if o.Alignment == numa.Split {
					highestSplit = max(highestSplit, got)
				} else {
					lowestAligned = min(lowestAligned, got)
				}
			}
		}
		if highestSplit < 0 || lowestAligned > 100 || highestSplit >= lowestAligned {
			t.Errorf("%s: split placements score up to %d, and aligned ones from %d", strategy, highestSplit, lowestAligned)
		}
	}
}

func TestAPodThatIsGivenNothingScoresZero(t *testing.T) {
	d := numa.Compile(pods.New("pod", pods.App("app", pods.Amount("cpu", "500m"))))
	for _, strategy := range strategies {
		if got := freeCPUs(8, 8).score(t, scorer(t, strategy, nil), d); got != 0 {
			t.Errorf("%s gives %d", strategy, got)
		}
	}
}

func TestScoreDoesNotAllocate(t *testing.T) {
	m, state := node{policy: numa.PolicyRestricted, zones: []zone{{16, 4, 4}, {12, 3, 4}}}.build(t)
	d := pod(20, 6)
	var v numa.Verdict
	m.Admit(state, d, &v)
	for _, strategy := range strategies {
		s := scorer(t, strategy, map[string]int64{"cpu": 2})
		if n := testing.AllocsPerRun(10, func() { s.Score(m, state, d, &v.Outcomes[0]) }); n > 0 {
			t.Errorf("%s allocates %v times", strategy, n)
		}
	}
}

func TestAnUnknownStrategyIsAnError(t *testing.T) {
	if _, err := New("Tightest", nil); err == nil {
		t.Error("no error")
	}
}

func BenchmarkScore(b *testing.B) {
	m, state := node{zones: []zone{{2, 4, 4}, {12, 3, 4}, {16, 4, 4}, {16, 4, 4}}}.build(b)
	d := pod(4, 1)
	var v numa.Verdict
	m.Admit(state, d, &v)
	for _, strategy := range strategies {
		b.Run(strategy, func(b *testing.B) {
			s := scorer(b, strategy, nil)
			for b.Loop() {
				s.Score(m, state, d, &v.Outcomes[0])
			}
		})
	}
}
