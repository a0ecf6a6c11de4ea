package numa

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"
)

// This file follows CPUTopology and CPUDetails, in pkg/kubelet/cm/cpumanager/topology/topology.go.

// cpuLayout is a machine's CPUs, grouped in the ways that the CPU manager looks at them.
type cpuLayout struct {
	// ids gives the CPU ID at each position of a cpuSet. Positions go by zone,
	// core and ID, which keeps a zone or a core within a few words.
	ids       []int
	positions map[int]int

	allocatable cpuSet // not reserved
	unreserved  cpuSet // on a core with no reserved thread
	// besideReserved counts the allocatable CPUs that share a core with a reserved one.
	besideReserved int

	// Groups go by ascending ID, the CPU manager's tie-break.
	zones, sockets, caches, cores []cpuGroup
	// Which groups share CPUs with which, as ascending indexes.
	socketsOfZone, zonesOfSocket, cachesOfZone [][]int
	coresOfZone, coresOfSocket, coresOfCache   [][]int
	socketZones                                []Mask // zonesOfSocket as masks

	features Features // of the kubelet that picks from these CPUs

	zonesWithCPUs int
	// The CPU manager takes these for every core, socket and cache, though they
	// are averages rounded down.
	perCore, perSocket, perCache int
	smallestCore, largestCore    int
	smallestZoneOrSocket         int
}

func newCPULayout(cpus []CPU, numZones int) (*cpuLayout, error) {
	cpus = slices.SortedFunc(slices.Values(cpus), func(a, b CPU) int {
		return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Core, b.Core), cmp.Compare(a.ID, b.ID))
	})
	if err := validateCPUs(cpus, numZones); err != nil {
		return nil, err
	}
	l := &cpuLayout{positions: make(map[int]int, len(cpus)), zones: make([]cpuGroup, numZones)}
	zone := make([]int, len(cpus))
	for i, cpu := range cpus {
		l.ids = append(l.ids, cpu.ID)
		l.positions[cpu.ID] = i
		zone[i] = cpu.Zone
		l.zones[cpu.Zone].grow(i)
	}
	var socket, cache, core []int
	l.sockets, socket = groupCPUs(cpus, func(c CPU) int { return c.Socket })
	l.caches, cache = groupCPUs(cpus, func(c CPU) int { return c.Uncore })
	l.cores, core = groupCPUs(cpus, func(c CPU) int { return c.Core })

	l.socketsOfZone = relate(numZones, zone, socket)
	l.cachesOfZone = relate(numZones, zone, cache)
	l.coresOfZone = relate(numZones, zone, core)
	l.zonesOfSocket = relate(len(l.sockets), socket, zone)
	for _, zones := range l.zonesOfSocket {
		l.socketZones = append(l.socketZones, MaskOf(zones...))
	}
	l.coresOfSocket = relate(len(l.sockets), socket, core)
	l.coresOfCache = relate(len(l.caches), cache, core)

	l.allocatable, l.unreserved = l.newSet(), l.newSet()
	for i, cpu := range cpus {
		if !cpu.Reserved {
			l.allocatable.add(i)
		}
	}
	l.measure()
	return l, nil
}

func validateCPUs(cpus []CPU, numZones int) error {
	seen := make(map[int]bool, len(cpus))
	cores := make(map[int]CPU, len(cpus))
	for _, cpu := range cpus {
		sibling, known := cores[cpu.Core]
		switch {
		case cpu.ID < 0:
			return fmt.Errorf("CPU %d: negative ID", cpu.ID)
		case seen[cpu.ID]:
			return fmt.Errorf("CPU %d is listed twice", cpu.ID)
		case cpu.Zone < 0 || cpu.Zone >= numZones:
			return fmt.Errorf("CPU %d is on a zone that the machine lacks", cpu.ID)
		case known && (sibling.Zone != cpu.Zone || sibling.Socket != cpu.Socket || sibling.Uncore != cpu.Uncore):
			return fmt.Errorf("CPUs %d and %d share a core but not its zone, socket and cache", sibling.ID, cpu.ID)
		}
		seen[cpu.ID], cores[cpu.Core] = true, cpu
	}
	return nil
}

// groupCPUs returns a group for each distinct ID, and the index of each CPU's group.
func groupCPUs(cpus []CPU, id func(CPU) int) (groups []cpuGroup, index []int) {
	ids := make([]int, len(cpus))
	for i, cpu := range cpus {
		ids[i] = id(cpu)
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	groups, index = make([]cpuGroup, len(ids)), make([]int, len(cpus))
	for i, cpu := range cpus {
		index[i], _ = slices.BinarySearch(ids, id(cpu))
		groups[index[i]].grow(i)
	}
	return groups, index
}

// relate lists the parts of each of n wholes, given each CPU's whole and part.
func relate(n int, whole, part []int) [][]int {
	parts := make([][]int, n)
	for cpu, w := range whole {
		parts[w] = append(parts[w], part[cpu])
	}
	for w := range parts {
		slices.Sort(parts[w])
		parts[w] = slices.Clone(slices.Compact(parts[w]))
	}
	return parts
}

func (l *cpuLayout) measure() {
	total := len(l.ids)
	l.perCore, l.perSocket, l.perCache = total/len(l.cores), total/len(l.sockets), total/len(l.caches)
	l.smallestCore, l.smallestZoneOrSocket = total, total
	for i := range l.cores {
		core := &l.cores[i]
		l.smallestCore, l.largestCore = min(l.smallestCore, core.size), max(l.largestCore, core.size)
		if core.count(l.allocatable) == core.size {
			core.copyPart(l.unreserved, l.allocatable)
		}
	}
	l.besideReserved = l.allocatable.count() - l.unreserved.count()
	for _, socket := range l.sockets {
		l.smallestZoneOrSocket = min(l.smallestZoneOrSocket, socket.size)
	}
	for _, zone := range l.zones {
		if zone.size > 0 {
			l.zonesWithCPUs++
			l.smallestZoneOrSocket = min(l.smallestZoneOrSocket, zone.size)
		}
	}
}

// CPUSizes are the figures that the CPU manager counts with.
type CPUSizes struct {
	PerCore, PerZone int64 // averages, rounded down
	// BesideReserved counts the allocatable CPUs that share a core with a reserved one.
	BesideReserved int64
}

// CPUSizes returns those of the machine, whose CPU manager must be static.
func (o *Outline) CPUSizes() CPUSizes {
	l := o.cpus
	return CPUSizes{int64(l.perCore), int64(len(l.ids) / l.zonesWithCPUs), int64(l.besideReserved)}
}

// looksFree reports whether the CPU manager takes a core or a socket for wholly
// free, given the average size of its kind.
func (l *cpuLayout) looksFree(g *cpuGroup, free cpuSet, averageSize int) bool {
	if l.features.FreeByOwnSize {
		return g.count(free) == g.size
	}
	return g.count(free) == averageSize
}

// isUneven reports whether sockets or cores differ in size. The CPU manager can
// then mistake a partly used one for a free one, and take all of it.
func (l *cpuLayout) isUneven() bool {
	return l.smallestCore != l.largestCore || slices.ContainsFunc(l.sockets, func(g cpuGroup) bool { return g.size != l.perSocket })
}

// inventCPUs makes up the plainest layout that has the zones' counts: one
// socket, no SMT, and each zone's reserved CPUs first. The CPU manager takes
// such CPUs from the low end, so a zone's free ones are always its last.
func inventCPUs(zones []Zone) ([]CPU, error) {
	var cpus []CPU
	for z, zone := range zones {
		if zone.CPUAllocatable < 0 || zone.CPUAllocatable > zone.CPUCapacity {
			return nil, fmt.Errorf("zone %d: %d allocatable CPUs out of %d", zone.ID, zone.CPUAllocatable, zone.CPUCapacity)
		}
		if zone.CPUCapacity > MaxCPUs-len(cpus) {
			return nil, fmt.Errorf("zone %d: %d CPUs take the machine past the limit of %d", zone.ID, zone.CPUCapacity, MaxCPUs)
		}
		for i := range zone.CPUCapacity {
			cpus = append(cpus, CPU{ID: len(cpus), Core: len(cpus), Zone: z, Reserved: i < zone.CPUCapacity-zone.CPUAllocatable})
		}
	}
	return cpus, nil
}

// setCount makes s hold the last n allocatable CPUs of a zone, and no others
// there. On an invented layout, equal counts must be written as equal sets.
func (l *cpuLayout) setCount(s cpuSet, zone, n int) {
	skip := l.zones[zone].count(l.allocatable) - n
	for cpu := range l.zones[zone].among(l.allocatable) {
		skip--
		if skip >= 0 {
			s.remove(cpu)
		} else {
			s.add(cpu)
		}
	}
}

func (l *cpuLayout) newSet() cpuSet { return make(cpuSet, (len(l.ids)+63)/64) }

// compile converts CPU IDs to a set of allocatable CPUs.
func (l *cpuLayout) compile(ids []int) (cpuSet, error) {
	s := l.newSet()
	for _, id := range ids {
		position, ok := l.positions[id]
		if !ok {
			return nil, fmt.Errorf("the machine has no CPU %d", id)
		}
		s.add(position)
	}
	s.keepOnly(l.allocatable)
	return s, nil
}

func (l *cpuLayout) plain(s cpuSet) cpuset.CPUSet {
	var ids []int
	for position, id := range l.ids {
		if position/64 < len(s) && s.has(position) {
			ids = append(ids, id)
		}
	}
	return cpuset.New(ids...)
}

func (l *cpuLayout) zonesOf(s cpuSet) Mask {
	var zones Mask
	for z := range l.zones {
		if l.zones[z].count(s) > 0 {
			zones |= 1 << z
		}
	}
	return zones
}
