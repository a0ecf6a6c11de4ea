package kubelet

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	memorystate "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
	"k8s.io/utils/cpuset"
)

// Holding is what one container has been given.
type Holding struct {
	Container string
	CPUs      cpuset.CPUSet
	Memory    []memorystate.Block
	// Devices are sorted IDs by resource.
	Devices map[string][]string
}

// Holdings reads from the managers what each of a pod's containers holds, init containers first.
func (k *Kubelet) Holdings(pod *v1.Pod) []Holding {
	m, uid := k.current.Load(), string(pod.UID)
	var holdings []Holding
	for _, c := range containers(pod) {
		h := Holding{
			Container: c.Name,
			CPUs:      m.cpu.GetExclusiveCPUs(uid, c.Name),
			Memory:    m.memory.GetMemory(discard, uid, c.Name),
			Devices:   map[string][]string{},
		}
		for resource, instances := range m.devices.GetDevices(uid, c.Name) {
			h.Devices[resource] = slices.Sorted(maps.Keys(instances))
		}
		holdings = append(holdings, h)
	}
	return holdings
}

// AllocatableCPUs returns the CPUs that can be pinned: none unless the policy is static.
func (k *Kubelet) AllocatableCPUs() cpuset.CPUSet { return k.current.Load().cpu.GetAllocatableCPUs() }

// FreeCPUs returns the allocatable CPUs that no active pod holds.
func (k *Kubelet) FreeCPUs() cpuset.CPUSet {
	free := k.AllocatableCPUs()
	assignments := k.current.Load().cpu.State().GetCPUAssignments()
	for _, pod := range k.Pods() {
		for _, cpus := range assignments[string(pod.UID)] {
			free = free.Difference(cpus)
		}
	}
	return free
}

// FreeDevices returns the healthy devices that no active pod holds.
func (k *Kubelet) FreeDevices() []Device {
	held := sets.New[[2]string]()
	for _, pod := range k.Pods() {
		for _, h := range k.Holdings(pod) {
			for resource, ids := range h.Devices {
				for _, id := range ids {
					held.Insert([2]string{resource, id})
				}
			}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	var free []Device
	for _, resource := range slices.Sorted(maps.Keys(k.devices)) {
		for _, d := range k.devices[resource] {
			if !d.Unhealthy && !held.Has([2]string{resource, d.ID}) {
				free = append(free, d)
			}
		}
	}
	return free
}

// Memory returns the memory manager's zones by ID. They count removed pods until the next
// admission or Purge.
func (k *Kubelet) Memory() memorystate.NUMANodeMap {
	return k.current.Load().memory.State().GetMachineState()
}
