package saved

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// imitate gives the node the machine and the kubelet settings that a snapshot describes.
func (n *Node) imitate(snapshot *nrt.Snapshot) error {
	spec := snapshot.Machine.Spec()
	var cpus, devices int
	for _, zone := range spec.Zones {
		cpus += zone.CPUCapacity
	}
	for _, pool := range spec.Devices {
		devices += pool.Capacity
	}
	if err := sandbox.CheckSize(cpus, devices); err != nil {
		return err
	}

	machine, config := kubelet.Machine{Devices: devicesOf(spec)}, configOf(spec.Settings)
	for _, zone := range spec.Zones {
		z, err := zoneOf(zone)
		if err != nil {
			return err
		}
		machine.Zones = append(machine.Zones, z)
	}
	for _, device := range snapshot.PCI.Devices() {
		machine.PCI = append(machine.PCI, kubelet.PCIDevice{Address: device.Address.String(), Root: "pci" + device.Root.Bus(), Zone: device.ZoneID})
	}
	// An NRT tells what is allocatable. The sandbox's kubelet reserves this much of the first zone.
	machine.Zones[0].Memory += kubelet.GiB
	if spec.CPUs == nil {
		n.note("its NodeResourceTopology has counts only, so it has no SMT and no policy options here, and its pods' zones are guessed")
		config.ReservedCPUs = countCPUs(&machine, spec.Zones)
	} else {
		config.ReservedCPUs = n.layOutCPUs(&machine, spec.CPUs)
	}
	if s := spec.Settings.Strategy; s == numa.StrategyLeastAllocated || s == numa.StrategyMostAllocated {
		n.note("numa-allocation-strategy is left out, since the sandbox's kubelet is older than 1.38")
	}
	if unmodelled := spec.Settings.Unmodelled; len(unmodelled) > 0 {
		n.note("these settings are left out: %s", strings.Join(unmodelled, ", "))
	}

	// The kubelet validates the result before anything slow is started.
	k, err := kubelet.New(machine, config)
	if err != nil {
		return err
	}
	n.Spec.Machine, n.Spec.Config, n.snapshot = machine, config, snapshot
	return k.Close()
}

func configOf(s numa.Settings) kubelet.Config {
	c := kubelet.Config{TopologyPolicy: string(s.Policy), TopologyScope: string(s.Scope), CPUOptions: map[string]string{}}
	if s.StaticMemory {
		c.MemoryPolicy = kubelet.MemoryStatic
	}
	if s.StaticCPU {
		c.CPUPolicy = kubelet.CPUStatic
	}
	if s.AlignBySocket {
		c.CPUOptions["align-by-socket"], c.FeatureGates = "true", map[string]bool{"CPUManagerPolicyAlphaOptions": true}
	}
	if s.PreferClosest {
		c.TopologyOptions = map[string]string{"prefer-closest-numa-nodes": "true"}
	}
	for option, on := range map[string]bool{
		"full-pcpus-only": s.FullPCPUsOnly, "distribute-cpus-across-numa": s.DistributeAcrossNUMA, "prefer-align-cpus-by-uncorecache": s.AlignByUncoreCache,
	} {
		if on {
			c.CPUOptions[option] = "true"
		}
	}
	return c
}

// zoneOf returns a zone with its memory, and no cores yet.
func zoneOf(zone numa.Zone) (kubelet.Zone, error) {
	z := kubelet.Zone{ID: zone.ID, Socket: zone.ID, Distances: zone.Distances, HugePages: map[int64]int{}}
	for name, bytes := range zone.Memory {
		z.Memory += bytes
		if name != string(v1.ResourceMemory) {
			size, err := corehelper.HugePageSizeFromResourceName(v1.ResourceName(name))
			if err != nil {
				return z, err
			}
			z.HugePages[size.Value()] = int(bytes / max(size.Value(), 1))
		}
	}
	return z, nil
}

func devicesOf(spec numa.Spec) []kubelet.Device {
	var all []kubelet.Device
	for _, pool := range spec.Devices {
		devices := kubelet.Devices(pool.Resource, pool.Capacity, zoneIDs(spec.Zones, pool.Zones)...)
		for i := range devices {
			devices[i].Unhealthy = i >= pool.Healthy
			devices[i].EmptyTopology = pool.Zones == 0 && pool.Topology != numa.NoTopology
		}
		all = append(all, devices...)
	}
	return all
}

func zoneIDs(zones []numa.Zone, mask numa.Mask) []int {
	var ids []int
	for i := range mask.All() {
		ids = append(ids, zones[i].ID)
	}
	return ids
}

// countCPUs gives each zone a core for each of its CPUs, and returns the reserved ones.
func countCPUs(m *kubelet.Machine, zones []numa.Zone) cpuset.CPUSet {
	var reserved []int
	first := 0
	for i, zone := range zones {
		// With the CPU manager off, a publisher may list no CPUs at all.
		m.Zones[i].Cores = zone.CPUCapacity
		if i == 0 {
			m.Zones[i].Cores = max(zone.CPUCapacity, 1)
		}
		for cpu := range zone.CPUCapacity - zone.CPUAllocatable {
			reserved = append(reserved, first+cpu)
		}
		first += m.Zones[i].Cores
	}
	return cpuset.New(reserved...)
}

// layOutCPUs gives the machine the same cores, sockets and caches, and returns the reserved CPUs.
// The CPUs keep their IDs if they are numbered in one of the usual ways.
func (n *Node) layOutCPUs(m *kubelet.Machine, cpus []numa.CPU) cpuset.CPUSet {
	cpus = slices.SortedFunc(slices.Values(cpus), func(a, b numa.CPU) int {
		return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Core, b.Core), cmp.Compare(a.ID, b.ID))
	})
	threads, cachesInFirstZone := map[int]int{}, sets.New[int]()
	for _, cpu := range cpus {
		threads[cpu.Core]++
		if cpu.Zone == cpus[0].Zone {
			cachesInFirstZone.Insert(cpu.Uncore)
		}
	}
	m.ThreadsPerCore = threads[cpus[0].Core]
	if slices.ContainsFunc(cpus, func(cpu numa.CPU) bool { return threads[cpu.Core] != m.ThreadsPerCore }) {
		n.note("its cores differ in their number of threads, so here each CPU is a core")
		m.ThreadsPerCore = 1
	}
	for _, cpu := range cpus {
		m.Zones[cpu.Zone].Socket = cpu.Socket
		m.Zones[cpu.Zone].Cores++
	}
	for i := range m.Zones {
		m.Zones[i].Cores /= m.ThreadsPerCore
	}
	if caches := cachesInFirstZone.Len(); caches > 1 {
		m.CoresPerL3 = m.Zones[cpus[0].Zone].Cores / caches
	}

	// ids are the machine's CPUs in the order of cpus. If no numbering matches, the last one stays.
	var ids []int
	for _, m.Numbering = range []kubelet.Numbering{kubelet.SiblingsAdjacent, kubelet.RoundRobin, kubelet.SiblingsLast} {
		ids = nil
		for _, core := range m.Cores() {
			ids = append(ids, core.Threads...)
		}
		if slices.EqualFunc(ids, cpus, func(id int, cpu numa.CPU) bool { return id == cpu.ID }) {
			break
		}
	}
	var reserved []int
	for i, cpu := range cpus {
		if cpu.Reserved {
			reserved = append(reserved, ids[i])
		}
	}
	return cpuset.New(reserved...)
}
