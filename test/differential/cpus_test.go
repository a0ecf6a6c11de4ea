package differential

import (
	"slices"
	"testing"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuretesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/topology"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// TestCPUChoiceMatchesKubelet puts the choice of CPU IDs straight to the static
// policy, on layouts and free sets that a sandbox node cannot have: cores of
// mixed sizes, several sockets in a zone, caches across zones.
func TestCPUChoiceMatchesKubelet(t *testing.T) {
	featuretesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.CPUManagerPolicyAlphaOptions, true)
	check(t, 1500, 100_000, func(t *rapid.T) {
		c := drawCPUCase(t)
		reserved := cpuset.New(c.taken.List()[0])
		m, v := c.predict(t, numa.Features{}, reserved)
		layout, options, free, pod := c.layout, c.options, c.free(), c.pod

		policy, err := cpumanager.NewStaticPolicy(logr.Discard(), layout, 1, reserved, topologymanager.NewFakeManagerWithPolicy(logr.Discard(), topologymanager.NewNonePolicy()), options)
		if err != nil {
			t.Fatal(err)
		}
		kubelet := state.NewMemoryState(logr.Discard())
		kubelet.SetDefaultCPUSet(free.Union(reserved))
		err = policy.Allocate(logr.Discard(), kubelet, pod, &pod.Spec.Containers[0], lifecycle.AddOperation)
		if (err == nil) != v.Admitted() {
			t.Fatalf("the kubelet says %v, and the model %s\n%v", err, v.Refusal.Rule, layout.CPUDetails)
		}
		if want, ok := kubelet.GetCPUSet(string(pod.UID), "app"); ok {
			if got := m.Allocation(&v.Outcomes[0].Holding).CPUs; !got.Equals(want.Difference(reserved)) {
				t.Fatalf("of %s the kubelet takes %s, and the model %s\n%v", free, want, got, layout.CPUDetails)
			}
		}
	})
}

// cpuCase is one pod's request on a machine of which some CPUs are taken.
type cpuCase struct {
	info     *cadvisor.MachineInfo
	layout   *topology.CPUTopology
	options  map[string]string
	settings numa.Settings
	taken    cpuset.CPUSet // at least one
	pod      *v1.Pod
}

func (c *cpuCase) free() cpuset.CPUSet { return c.layout.CPUDetails.CPUs().Difference(c.taken) }

func drawCPUCase(t *rapid.T) *cpuCase {
	c := &cpuCase{info: drawLayout(t), options: map[string]string{}, settings: numa.Settings{StaticCPU: true}}
	var err error
	c.layout, err = topology.Discover(logr.Discard(), c.info)
	if err != nil {
		t.Fatal(err)
	}
	enable := func(name string, field *bool) { c.options[name], *field = "true", true }
	switch draw(t, "option", 4) {
	case 1, 2:
		enable("distribute-cpus-across-numa", &c.settings.DistributeAcrossNUMA)
	case 3:
		enable("prefer-align-cpus-by-uncorecache", &c.settings.AlignByUncoreCache)
	}
	if draw(t, "full cores", 3) == 2 {
		enable("full-pcpus-only", &c.settings.FullPCPUsOnly)
	}
	if c.layout.NumSockets <= c.layout.NumNUMANodes && draw(t, "by socket", 3) == 2 {
		enable("align-by-socket", &c.settings.AlignBySocket)
	}
	cpus := c.layout.NumCPUs
	c.taken = cpuset.New(rapid.SliceOfN(rapid.IntRange(0, cpus-1), 1, 1+cpus/2).Draw(t, "taken")...)
	c.pod = pods.Pinned("pod", 1+draw(t, "CPUs", c.free().Size()+1))
	return c
}

// predict returns the model's verdict, given which of the taken CPUs are reserved ones.
func (c *cpuCase) predict(t *rapid.T, rules numa.Features, reserved cpuset.CPUSet) (*numa.Machine, *numa.Verdict) {
	c.settings.Features = rules
	m, err := numa.NewMachine(specOf(c.layout, c.settings, reserved))
	if err != nil {
		t.Fatal(err)
	}
	s, err := m.NewState(numa.Free{CPUs: c.free()})
	if err != nil {
		t.Fatal(err)
	}
	var v numa.Verdict
	m.Admit(&s, numa.Compile(c.pod), &v)
	if v.Refusal.Rule == numa.RuleUnevenSplit {
		t.Skip("the kubelet might never return")
	}
	return m, &v
}

// draw returns a number from 0 to n-1, more evenly than rapid's ranges do.
func draw(t *rapid.T, label string, n int) int {
	return int(rapid.Uint32().Draw(t, label) % uint32(n))
}

func drawLayout(t *rapid.T) *cadvisor.MachineInfo {
	zones, cores, threads := 1+draw(t, "zones", 8), 1+draw(t, "cores", 5), 1+draw(t, "threads", 2)
	coresPerSocket := rapid.SampledFrom([]int{cores, 2 * cores, 4 * cores, (cores + 1) / 2, cores + 1}).Draw(t, "cores per socket")
	coresPerCache := rapid.SampledFrom([]int{coresPerSocket, 2, 3}).Draw(t, "cores per cache")
	hybrid, interleaved := draw(t, "hybrid", 4) == 3, rapid.Bool().Draw(t, "interleaved")

	var layout []cadvisor.Core
	for i := range zones * cores {
		core := cadvisor.Core{Id: i, SocketID: i / coresPerSocket, UncoreCaches: []cadvisor.Cache{{Id: i / coresPerCache}}}
		core.Threads = make([]int, threads)
		if hybrid {
			core.Threads = make([]int, 1+draw(t, "threads of a core", 3))
		}
		layout = append(layout, core)
	}
	info := &cadvisor.MachineInfo{NumSockets: layout[len(layout)-1].SocketID + 1}
	for round := range 3 {
		for _, core := range layout {
			for thread := range core.Threads {
				if interleaved && thread == round || !interleaved && round == 0 {
					core.Threads[thread] = info.NumCores
					info.NumCores++
				}
			}
		}
	}
	for cores := range slices.Chunk(layout, cores) {
		info.Topology = append(info.Topology, cadvisor.Node{Id: len(info.Topology), Cores: cores})
	}
	return info
}

func specOf(layout *topology.CPUTopology, settings numa.Settings, reserved cpuset.CPUSet) numa.Spec {
	spec := numa.Spec{Settings: settings}
	for id := range layout.NumNUMANodes {
		spec.Zones = append(spec.Zones, numa.Zone{ID: id})
	}
	for id, cpu := range layout.CPUDetails {
		spec.CPUs = append(spec.CPUs, numa.CPU{
			ID: id, Core: cpu.CoreID, Socket: cpu.SocketID, Zone: cpu.NUMANodeID, Uncore: cpu.UncoreCacheID, Reserved: reserved.Contains(id),
		})
	}
	return spec
}
