package differential

import (
	"slices"
	"testing"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/topology"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/numa"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// TestCPUChoiceMatchesKubelet puts the choice of CPU IDs straight to the static
// policy, on layouts and free sets that a sandbox node cannot have: cores of
// mixed sizes, several sockets in a zone, caches across zones.
func TestCPUChoiceMatchesKubelet(t *testing.T) {
	check(t, 1500, 100_000, func(t *rapid.T) {
		layout := drawLayout(t)
		options := map[string]string{}
		settings := numa.Settings{StaticCPU: true}
		enable := func(name string, field *bool) { options[name], *field = "true", true }
		switch draw(t, "option", 4) {
		case 1, 2:
			enable("distribute-cpus-across-numa", &settings.DistributeAcrossNUMA)
		case 3:
			enable("prefer-align-cpus-by-uncorecache", &settings.AlignByUncoreCache)
		}
		if draw(t, "full cores", 3) == 2 {
			enable("full-pcpus-only", &settings.FullPCPUsOnly)
		}
		reserved := cpuset.New(draw(t, "reserved", layout.NumCPUs))
		inUse := rapid.SliceOfN(rapid.IntRange(0, layout.NumCPUs-1), 0, layout.NumCPUs/2).Draw(t, "in use")
		free := layout.CPUDetails.CPUs().Difference(reserved).Difference(cpuset.New(inUse...))
		pod := pods.Pinned("pod", 1+draw(t, "CPUs", free.Size()+1))

		m, err := numa.NewMachine(specOf(layout, settings, reserved))
		if err != nil {
			t.Fatal(err)
		}
		s, err := m.NewState(numa.Free{CPUs: free})
		if err != nil {
			t.Fatal(err)
		}
		var v numa.Verdict
		if m.Admit(&s, numa.Compile(pod), &v); v.Refusal.Rule == numa.RuleUnevenSplit {
			t.Skip("the kubelet might never return")
		}

		policy, err := cpumanager.NewStaticPolicy(logr.Discard(), layout, 1, reserved, topologymanager.NewFakeManager(logr.Discard()), options)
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

// draw returns a number from 0 to n-1, more evenly than rapid's ranges do.
func draw(t *rapid.T, label string, n int) int {
	return int(rapid.Uint32().Draw(t, label) % uint32(n))
}

func drawLayout(t *rapid.T) *topology.CPUTopology {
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
	discovered, err := topology.Discover(logr.Discard(), info)
	if err != nil {
		t.Fatal(err)
	}
	return discovered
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
