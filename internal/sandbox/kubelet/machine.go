package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	cadvisor "github.com/google/cadvisor/lib/model"
)

// Sizes in bytes.
const (
	MiB int64 = 1 << 20
	GiB int64 = 1 << 30
)

// maxZoneID is where the kubelet's masks end.
const maxZoneID = 63

// Machine is made-up hardware.
type Machine struct {
	// Zones must be in ascending order of ID. IDs may be sparse.
	Zones []Zone
	// ThreadsPerCore is 1 if unset.
	ThreadsPerCore int
	Numbering      Numbering
	// CoresPerL3 divides each zone into L3 groups of that many cores. Unset means one group for each socket.
	CoresPerL3 int
	// Devices are those whose plugins are registered from the start.
	Devices []Device
	// PCI is what sysfs lists. The kubelet does not read it.
	PCI []PCIDevice
}

// PCIDevice is a device such as 0000:18:00.0 under a root such as pci0000:15.
type PCIDevice struct {
	Address, Root string
	// Zone is the zone's ID, or -1.
	Zone int
}

// Zone is one NUMA node.
type Zone struct {
	ID     int
	Socket int
	// Cores may be 0.
	Cores int
	// Memory is the total in bytes, hugepages included.
	Memory int64
	// HugePages is the number of pages by page size in bytes.
	HugePages map[int64]int
	// Distances has an entry for each of the machine's zones. Unset means 10 to itself, 12 within
	// the socket and 32 beyond it.
	Distances []int
}

// Numbering is the way in which the firmware hands out CPU IDs.
type Numbering int

const (
	// SiblingsAdjacent gives a core's threads consecutive IDs, as QEMU does.
	SiblingsAdjacent Numbering = iota
	// SiblingsLast numbers the first thread of every core before any second thread.
	SiblingsLast
	// RoundRobin is SiblingsLast with cores dealt to the zones in turn, so that on two zones one has the even IDs.
	RoundRobin
)

// Core is one physical core.
type Core struct {
	// Zone is the zone's ID.
	Zone, Socket, L3 int
	// ID is unique only within the socket, as in sysfs.
	ID int
	// Threads are CPU IDs, ascending.
	Threads []int
}

// UniformZones returns n like zones, each a socket of its own.
func UniformZones(n, cores int, memory int64) []Zone {
	zones := make([]Zone, n)
	for i := range zones {
		zones[i] = Zone{ID: i, Socket: i, Cores: cores, Memory: memory}
	}
	return zones
}

// Cores lays out the machine's CPUs, zone by zone.
func (m Machine) Cores() []Core {
	var cores []Core
	var placeInZone []int
	inSocket, groups := map[int]int{}, 0
	for _, z := range m.Zones {
		for i := range z.Cores {
			l3 := z.Socket
			if m.CoresPerL3 > 0 {
				if i%m.CoresPerL3 == 0 {
					groups++
				}
				l3 = groups - 1
			}
			cores = append(cores, Core{Zone: z.ID, Socket: z.Socket, L3: l3, ID: inSocket[z.Socket]})
			placeInZone = append(placeInZone, i)
			inSocket[z.Socket]++
		}
	}

	order := make([]int, len(cores))
	for i := range order {
		order[i] = i
	}
	if m.Numbering == RoundRobin {
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(placeInZone[a], placeInZone[b]) })
	}
	threads := max(m.ThreadsPerCore, 1)
	for rank, i := range order {
		for t := range threads {
			id := t*len(cores) + rank
			if m.Numbering == SiblingsAdjacent {
				id = rank*threads + t
			}
			cores[i].Threads = append(cores[i].Threads, id)
		}
	}
	return cores
}

func (m Machine) validate() error {
	cores, previous := 0, -1
	for _, z := range m.Zones {
		switch {
		case z.ID <= previous || z.ID > maxZoneID:
			return fmt.Errorf("zone %d: IDs must ascend, from 0 to %d", z.ID, maxZoneID)
		case z.Distances != nil && len(z.Distances) != len(m.Zones):
			return fmt.Errorf("zone %d: %d distances for %d zones", z.ID, len(z.Distances), len(m.Zones))
		case z.hugePageBytes() > z.Memory:
			return fmt.Errorf("zone %d: its hugepages exceed its memory", z.ID)
		}
		cores, previous = cores+z.Cores, z.ID
	}
	if cores == 0 {
		return errors.New("the machine has no CPUs")
	}
	return nil
}

func (z Zone) hugePageBytes() int64 {
	var sum int64
	for size, pages := range z.HugePages {
		sum += size * int64(pages)
	}
	return sum
}

// pageSizesOf returns the hugepage sizes that the kernel lists under a zone. That is each of the
// machine's, or none if the zone has neither memory nor HugePages.
func (m Machine) pageSizesOf(z Zone) []int64 {
	if z.Memory == 0 && z.HugePages == nil {
		return nil
	}
	return m.pageSizes()
}

// pageSizes returns the hugepage sizes of all zones.
func (m Machine) pageSizes() []int64 {
	sizes := map[int64]int{}
	for _, z := range m.Zones {
		maps.Copy(sizes, z.HugePages)
	}
	return slices.Sorted(maps.Keys(sizes))
}

func (m Machine) distances(from Zone) []int {
	if from.Distances != nil {
		return from.Distances
	}
	row := make([]int, len(m.Zones))
	for i, to := range m.Zones {
		switch {
		case to.ID == from.ID:
			row[i] = 10
		case to.Socket == from.Socket:
			row[i] = 12
		default:
			row[i] = 32
		}
	}
	return row
}

// Info returns the machine as cAdvisor would report it to the kubelet.
func (m Machine) Info() *cadvisor.MachineInfo {
	info := &cadvisor.MachineInfo{}
	coresOf, sockets := map[int][]cadvisor.Core{}, map[int]bool{}
	cores, inZone, inL3 := m.Cores(), map[int]int{}, map[int]int{}
	for _, c := range cores {
		inZone[c.Zone]++
		inL3[c.L3]++
	}
	for _, c := range cores {
		core := cadvisor.Core{Id: c.ID, Threads: c.Threads, SocketID: c.Socket}
		// cAdvisor takes an L3 of a zone's size for the zone's own cache, and not for an uncore cache.
		if inL3[c.L3] != inZone[c.Zone] {
			core.UncoreCaches = []cadvisor.Cache{{Id: c.L3, Level: 3, Type: "Unified"}}
		}
		coresOf[c.Zone] = append(coresOf[c.Zone], core)
		sockets[c.Socket] = true
		info.NumPhysicalCores++
		info.NumCores += len(c.Threads)
	}
	info.NumSockets = len(sockets)

	for _, z := range m.Zones {
		node := cadvisor.Node{Id: z.ID, Memory: uint64(z.Memory), Cores: coresOf[z.ID]}
		for _, size := range m.pageSizesOf(z) {
			node.HugePages = append(node.HugePages,
				cadvisor.HugePagesInfo{PageSize: uint64(size >> 10), NumPages: uint64(z.HugePages[size])})
		}
		for _, d := range m.distances(z) {
			node.Distances = append(node.Distances, uint64(d))
		}
		info.MemoryCapacity += node.Memory
		info.Topology = append(info.Topology, node)
	}
	return info
}
