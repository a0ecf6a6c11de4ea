package differential

import (
	"fmt"
	"maps"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// setup is a node as a case describes it. Unless an option says otherwise it is
// kubelet.Simple: single-numa-node, container scope, static CPUs, no memory manager.
type setup struct {
	machine kubelet.Machine
	config  kubelet.Config
	// isFree, if set, says which CPUs are left once others have been taken by small pods.
	isFree func(cpu int) bool
}

type option func(*setup)

// zones returns a node with so many allocatable CPUs in each zone.
func zones(cpus ...int) setup {
	var s setup
	s.machine, s.config = kubelet.Simple(cpus...)
	return s
}

func (s setup) with(options ...option) setup {
	for _, apply := range options {
		apply(&s)
	}
	return s
}

func policy(name string) option { return func(s *setup) { s.config.TopologyPolicy = name } }

var (
	restricted = policy(kubelet.PolicyRestricted)
	bestEffort = policy(kubelet.PolicyBestEffort)
)

func podScope(s *setup)  { s.config.TopologyScope = kubelet.ScopePod }
func fullCores(s *setup) { s.config.CPUOptions = map[string]string{"full-pcpus-only": "true"} }

func cpuOption(name string) option {
	return func(s *setup) { s.config.CPUOptions = map[string]string{name: "true"} }
}

// bySocket comes after the other CPU options.
func bySocket(s *setup) {
	s.config.CPUOptions = maps.Collect(maps.All(s.config.CPUOptions))
	s.config.CPUOptions["align-by-socket"], s.config.FeatureGates = "true", map[string]bool{"CPUManagerPolicyAlphaOptions": true}
}

func strategy(name, weights string) option {
	return func(s *setup) {
		s.config.TopologyOptions = map[string]string{"numa-allocation-strategy": name, "numa-score-weights": weights}
		s.config.FeatureGates = map[string]bool{"TopologyManagerPolicyAlphaOptions": true}
	}
}

func closest(s *setup) {
	s.config.TopologyOptions = map[string]string{"prefer-closest-numa-nodes": "true"}
}

func noCPUManager(s *setup) { s.config.CPUPolicy, s.config.ReservedCPUs = "none", cpuset.New() }

// smt makes each zone so many cores of two threads, numbered in pairs.
func smt(cores ...int) option {
	return func(s *setup) {
		s.machine.ThreadsPerCore = 2
		for i, n := range cores {
			s.machine.Zones[i].Cores = n
		}
	}
}

func reserved(cpus ...int) option {
	return func(s *setup) { s.config.ReservedCPUs = cpuset.New(cpus...) }
}

// staticMemory gives each zone so many GiB of allocatable memory.
func staticMemory(size int64) option {
	return func(s *setup) {
		s.config.MemoryPolicy = kubelet.MemoryStatic
		for i := range s.machine.Zones {
			s.machine.Zones[i].Memory = size * kubelet.GiB
		}
		s.machine.Zones[0].Memory += kubelet.GiB // reserved
	}
}

func hugePages(size int64, pages int) option {
	return func(s *setup) {
		for i := range s.machine.Zones {
			s.machine.Zones[i].HugePages = map[int64]int{size: pages}
		}
	}
}

func devices(list []kubelet.Device) option {
	return func(s *setup) { s.machine.Devices = append(s.machine.Devices, list...) }
}

func gpus(perZone ...int) option { return devices(kubelet.DevicesPerZone(pods.GPU, perZone...)) }

func zoneIDs(ids ...int) option {
	return func(s *setup) {
		for i, id := range ids {
			s.machine.Zones[i].ID = id
		}
	}
}

func freeIDs(cpus ...int) option { return func(s *setup) { s.isFree = cpuset.New(cpus...).Contains } }

// free leaves the last so many CPUs of each zone.
func free(perZone ...int) option {
	return func(s *setup) {
		var ids []int
		end := 0
		for i, n := range perZone {
			end += s.machine.Zones[i].Cores * max(s.machine.ThreadsPerCore, 1)
			for cpu := end - n; cpu < end; cpu++ {
				ids = append(ids, cpu)
			}
		}
		freeIDs(ids...)(s)
	}
}

// start brings the node up. It gets to the free CPUs by filling the machine and removing some pods again.
func (s setup) start(t *testing.T) *twin { return s.startWith(t, newTwin) }

func (s setup) startWith(t *testing.T, start starter) *twin {
	t.Helper()
	tw := start(t, s.machine, s.config)
	if s.isFree == nil {
		return tw
	}
	size := 1
	if s.config.CPUOptions["full-pcpus-only"] != "" {
		size = s.machine.ThreadsPerCore
	}
	var fillers []*v1.Pod
	for i := range tw.FreeCPUs().Size() / size {
		pod := pods.Pinned(fmt.Sprint("filler", i), size)
		if result := tw.Admit(pod); !result.Admit {
			t.Fatalf("filling the node: %s", result.Message)
		}
		fillers = append(fillers, pod)
	}
	for _, pod := range fillers {
		if s.isFree(tw.Holdings(pod)[0].CPUs.List()[0]) {
			tw.Remove(pod.UID)
		}
	}
	tw.look()
	return tw
}
