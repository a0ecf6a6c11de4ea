package numa

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
)

const (
	gpuName       = "example.com/gpu"
	hugePagesName = "hugepages-1Gi"
	gib           = int64(1) << 30
)

var allPolicies = []Policy{PolicySingleNUMANode, PolicyRestricted, PolicyBestEffort, PolicyNone}

// server returns a machine with both managers on and two zones a socket. Every
// zone has 64Gi of memory and 8Gi of hugepages, and the first few have cores of
// two threads and GPUs. The first core is reserved.
func server(policy Policy, zones, zonesWithCPUs, cores, gpus int) Spec {
	spec := Spec{Settings: Settings{Policy: policy, StaticCPU: true, StaticMemory: true}}
	for z := range zones {
		zone := Zone{ID: z, Memory: map[string]int64{memoryName: 64 * gib, hugePagesName: 8 * gib}}
		for other := range zones {
			zone.Distances = append(zone.Distances, 10+2*min(z^other, 1)+20*min(z/2^other/2, 1))
		}
		spec.Zones = append(spec.Zones, zone)
	}
	for z := range zonesWithCPUs {
		for core := z * cores; core < (z+1)*cores; core++ {
			for thread := range 2 {
				id := thread*zonesWithCPUs*cores + core
				spec.CPUs = append(spec.CPUs, CPU{ID: id, Core: core, Socket: z / 2, Zone: z, Uncore: core / 4, Reserved: core == 0})
			}
		}
		spec.Devices = append(spec.Devices, DevicePool{Resource: gpuName, Zones: 1 << z, Capacity: gpus, Healthy: gpus})
	}
	return spec
}

// counted returns a counts-only machine with so many CPUs in each zone.
func counted(policy Policy, cpus ...int) Spec {
	spec := Spec{Settings: Settings{Policy: policy, StaticCPU: true}}
	for z, n := range cpus {
		spec.Zones = append(spec.Zones, Zone{ID: z, CPUCapacity: n, CPUAllocatable: n})
	}
	return spec
}

func newMachine(t testing.TB, spec Spec) *Machine {
	t.Helper()
	m, err := NewMachine(spec)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// limits reads pairs of resource name and amount.
func limits(pairs ...any) v1.ResourceList {
	list := v1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[v1.ResourceName(fmt.Sprint(pairs[i]))] = apiresource.MustParse(fmt.Sprint(pairs[i+1]))
	}
	return list
}

// pinned is the limits of a container of a Guaranteed pod.
func pinned(cpus int, more ...any) v1.ResourceList {
	return limits(append([]any{cpuName, cpus, memoryName, "1Gi"}, more...)...)
}

func podOf(apps ...v1.ResourceList) *v1.Pod {
	pod := &v1.Pod{}
	for i, list := range apps {
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: fmt.Sprint("app", i), Resources: v1.ResourceRequirements{Limits: list}})
	}
	return pod
}

func withInit(list v1.ResourceList, pod *v1.Pod) *v1.Pod {
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, v1.Container{Name: "init", Resources: v1.ResourceRequirements{Limits: list}})
	return pod
}

func admit(m *Machine, s State, pod *v1.Pod) *Verdict {
	v := &Verdict{}
	m.Admit(&s, Compile(pod), v)
	return v
}

// after returns the state that the pods leave on an idle machine, on the first pick of devices.
func after(t testing.TB, m *Machine, pods ...*v1.Pod) State {
	t.Helper()
	s := m.Empty()
	for _, pod := range pods {
		v := admit(m, s, pod)
		if !v.Admitted() {
			t.Fatal(v.Refusal.Message(Compile(pod)))
		}
		s = v.Outcomes[0].State
	}
	return s
}

func freeCPUs(m *Machine, s *State) []int {
	var counts []int
	for _, zone := range m.Free(s).Zones {
		counts = append(counts, zone.CPUs)
	}
	return counts
}
