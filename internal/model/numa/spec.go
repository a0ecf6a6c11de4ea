package numa

import "k8s.io/utils/cpuset"

// This file holds the plain forms, which are made for encoding, tests and
// display. The model runs on their compiled forms: Machine, State and Holding.

// Policy is a topology manager policy, in the kubelet's spelling.
type Policy string

// The topology manager's policies.
const (
	PolicyNone           Policy = "none"
	PolicyBestEffort     Policy = "best-effort"
	PolicyRestricted     Policy = "restricted"
	PolicySingleNUMANode Policy = "single-numa-node"
)

// Strict tells whether the kubelet rejects a pod that it cannot align.
func (p Policy) Strict() bool { return p == PolicyRestricted || p == PolicySingleNUMANode }

// Scope is the unit that the topology manager aligns, in the kubelet's spelling.
type Scope string

// The topology manager's scopes.
const (
	ScopeContainer Scope = "container"
	ScopePod       Scope = "pod"
)

// Settings are the parts of the kubelet's configuration that decide admission.
type Settings struct {
	Policy Policy // empty means PolicyNone
	Scope  Scope  // empty means ScopeContainer

	PreferClosest        bool // prefer-closest-numa-nodes
	StaticCPU            bool // cpuManagerPolicy: static
	StaticMemory         bool // memoryManagerPolicy: Static
	FullPCPUsOnly        bool // full-pcpus-only
	DistributeAcrossNUMA bool // distribute-cpus-across-numa
	AlignByUncoreCache   bool // prefer-align-cpus-by-uncorecache
	AlignBySocket        bool // align-by-socket

	Strategy     Strategy       // numa-allocation-strategy
	ScoreWeights map[string]int // numa-score-weights, by resource; none means 1 for CPUs and memory

	// Version is for display. Features, which follow from it and from the kubelet's gates, decide.
	Version  Version
	Features Features
	// ServedByDRA names the device resources whose plugin is gone although the
	// kubelet still lists them. A pod that asks for one gets it from a DRA driver.
	ServedByDRA []string
	// UnlistedPageSizes names the sizes of hugepages that the machine has although
	// no zone lists them, such as "hugepages-1Gi". They are not aligned.
	UnlistedPageSizes []string

	// Unmodelled names, for people to read, the settings that the model does not
	// follow. Caution says what they may affect, and defaults to CautionUnknown.
	Unmodelled []string
	Caution    Caution
}

// Spec describes a machine.
type Spec struct {
	Settings Settings
	Zones    []Zone // by ascending ID
	CPUs     []CPU  // nil if only the counts in Zones are known
	Devices  []DevicePool
}

// Zone is one NUMA node.
type Zone struct {
	ID        int
	Distances []int // by zone index, or nil
	// CPUCapacity includes reserved CPUs and CPUAllocatable does not. Both are
	// derived when Spec.CPUs is set.
	CPUCapacity, CPUAllocatable int
	// Memory is the allocatable bytes of "memory" and of each "hugepages-*".
	// An empty pool is listed with 0. A size that is left out is one that the
	// zone lacks, unless it is in Settings.UnlistedPageSizes.
	Memory map[string]int64
}

// CPU is one hardware thread, as the kubelet's CPU manager discovers it.
type CPU struct {
	ID       int
	Core     int // unique on the machine: the lowest ID among the core's threads
	Socket   int
	Zone     int // index in Spec.Zones
	Uncore   int
	Reserved bool
}

// DevicePool is the devices of one resource that sit on the same set of zones.
type DevicePool struct {
	Resource string
	Zones    Mask // 0 for devices on no zone
	Capacity int  // unhealthy devices included
	Healthy  int
	Topology ZonelessTopology // only if Zones is 0
}

// ZonelessTopology is what a plugin says about a device that is on none of the
// machine's zones. Such a device counts towards no hint in any case.
type ZonelessTopology uint8

// The forms that a plugin can send, from the least to the most restrictive.
const (
	// NoTopology is a device with no TopologyInfo.
	NoTopology ZonelessTopology = iota
	// EmptyTopology is a TopologyInfo with no zone in it. If an init container gets
	// such a device, and other devices have zones, the next container has no hint.
	EmptyTopology
	// UnknownZone is a zone that the machine lacks, such as -1. It has the effect of
	// EmptyTopology, and makes the kubelet align the resource even if no device has a real zone.
	UnknownZone
)

// DeviceCount is a number of devices from the pool with this resource and mask.
type DeviceCount struct {
	Resource string
	Zones    Mask
	Count    int
}

// MemoryBlock is one of the memory manager's blocks. Even when empty it counts
// as one assignment in each of its zones.
type MemoryBlock struct {
	Resource string
	Zones    Mask
	Size     int64
}

// Allocation is what a pod holds.
type Allocation struct {
	CPUs    cpuset.CPUSet // on a counts-only machine the IDs are made up
	Memory  []MemoryBlock
	Devices []DeviceCount // only those that return to the free pool
}

// ZoneFree is the state of one zone.
type ZoneFree struct {
	CPUs   int // read only on a counts-only machine
	Memory map[string]int64
	// Cells is the zone's memory group, and Assignments the number of blocks that
	// keep it alive. Cells 0 means the zone alone; on a counts-only machine it
	// also lets memory in use stand for an assignment.
	Cells       Mask
	Assignments int
}

// Free is what is left on a machine.
type Free struct {
	CPUs    cpuset.CPUSet // unused on a counts-only machine
	Zones   []ZoneFree    // by zone index
	Devices []DeviceCount // healthy and unallocated; a pool left out has none
}
