package numa

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/cpuset"
)

const maxAssignments = 1 << 24

// State is what is free on a machine. It has meaning only with the Machine that
// made it. Assignment shares storage: use Clone or CopyFrom for a copy.
type State struct {
	cpus cpuSet
	// counts holds, in order: free devices by pool; and with a static memory
	// manager, by zone, the cells, the assignments and the free bytes of each type.
	counts []int64
	unsure bool
}

func (m *Machine) freeDevices(s *State) []int64 { return s.counts[:len(m.pools)] }

func (m *Machine) zoneRow(s *State, row int) []int64 {
	start := len(m.pools) + row*m.NumZones()
	return s.counts[start : start+m.NumZones()]
}

func (m *Machine) cells(s *State) []int64               { return m.zoneRow(s, 0) }
func (m *Machine) assignments(s *State) []int64         { return m.zoneRow(s, 1) }
func (m *Machine) freeMemory(s *State, typ int) []int64 { return m.zoneRow(s, 2+typ) }

// Unsure reports whether an unmodelled setting may have placed something otherwise than s says.
func (s *State) Unsure() bool { return s.unsure }

// Clone returns a copy that shares nothing with s.
func (s *State) Clone() State {
	return State{cpus: slices.Clone(s.cpus), counts: slices.Clone(s.counts), unsure: s.unsure}
}

// CopyFrom makes s equal to other, reusing the storage of s.
func (s *State) CopyFrom(other *State) {
	s.cpus = append(s.cpus[:0], other.cpus...)
	s.counts = append(s.counts[:0], other.counts...)
	s.unsure = other.unsure
}

// Equal reports whether two states of one machine are the same.
func (s *State) Equal(other *State) bool {
	return s.unsure == other.unsure && slices.Equal(s.cpus, other.cpus) && slices.Equal(s.counts, other.counts)
}

// AppendKey appends bytes that are the same exactly for equal states of one machine.
func (s *State) AppendKey(key []byte) []byte {
	for _, word := range s.cpus {
		key = binary.LittleEndian.AppendUint64(key, word)
	}
	for _, count := range s.counts {
		key = binary.AppendUvarint(key, uint64(count))
	}
	if s.unsure {
		return append(key, 1)
	}
	return append(key, 0)
}

// Idle returns the state of the machine with no pod on it. It is shared, and must not be changed.
func (m *Machine) Idle() *State { return &m.idle }

// Empty returns a copy of Idle that the caller may change.
func (m *Machine) Empty() State { return m.idle.Clone() }

func (m *Machine) newIdle() State {
	size := len(m.pools)
	if len(m.memory) > 0 {
		size += (2 + len(m.memory)) * m.NumZones()
	}
	s := State{counts: make([]int64, size)}
	if m.cpus != nil {
		s.cpus = slices.Clone(m.cpus.allocatable)
	}
	for i, p := range m.pools {
		m.freeDevices(&s)[i] = p.healthy
	}
	for typ := range m.memory {
		copy(m.freeMemory(&s, typ), m.memory[typ].allocatable)
	}
	if len(m.memory) > 0 {
		for z := range m.NumZones() {
			m.cells(&s)[z] = 1 << z
		}
	}
	return s
}

// NewState validates and compiles what is free. It ignores what belongs to a manager that is off.
func (m *Machine) NewState(free Free) (State, error) {
	needsZones := len(m.memory) > 0 || m.cpus != nil && m.CountsOnly()
	if needsZones && len(free.Zones) != m.NumZones() {
		return State{}, fmt.Errorf("free amounts for %d zones on a machine with %d", len(free.Zones), m.NumZones())
	}
	s := m.Empty()
	if err := m.setFreeCPUs(&s, &free); err != nil {
		return State{}, err
	}
	if len(m.memory) > 0 {
		for z := range free.Zones {
			if err := m.setFreeMemory(&s, z, &free.Zones[z]); err != nil {
				return State{}, fmt.Errorf("zone %d: %w", m.ZoneID(z), err)
			}
		}
	}
	if err := m.countDevices(m.freeDevices(&s), free.Devices); err != nil {
		return State{}, err
	}
	return s, nil
}

func (m *Machine) setFreeCPUs(s *State, free *Free) (err error) {
	if m.cpus == nil {
		return nil
	}
	if !m.CountsOnly() {
		s.cpus, err = m.cpus.compile(free.CPUs.List())
		return err
	}
	for z, zone := range m.spec.Zones {
		n := free.Zones[z].CPUs
		if n < 0 || n > zone.CPUAllocatable {
			return fmt.Errorf("zone %d: %d free CPUs out of %d allocatable", zone.ID, n, zone.CPUAllocatable)
		}
		m.cpus.setCount(s.cpus, z, n)
	}
	return nil
}

func (m *Machine) setFreeMemory(s *State, z int, free *ZoneFree) error {
	for typ := range m.memory {
		r := &m.memory[typ]
		size := free.Memory[r.Name]
		if size < 0 || size > r.allocatable[z] {
			return fmt.Errorf("%d bytes of %s free out of %d allocatable", size, r.Name, r.allocatable[z])
		}
		m.freeMemory(s, typ)[z] = size
	}
	for _, name := range slices.Sorted(maps.Keys(free.Memory)) {
		if free.Memory[name] != 0 && m.memoryType(name) < 0 {
			return fmt.Errorf("%s is free but not allocatable", name)
		}
	}
	switch {
	case free.Assignments < 0 || free.Assignments > maxAssignments:
		return fmt.Errorf("%d memory assignments is outside 0 to %d", free.Assignments, maxAssignments)
	case free.Cells != 0 && (!free.Cells.Has(z) || !m.all.Contains(free.Cells)):
		return fmt.Errorf("memory group %#b lacks the zone itself or has one that the machine lacks", free.Cells)
	case free.Assignments > 0:
		m.assignments(s)[z] = int64(free.Assignments)
		m.cells(s)[z] = int64(free.Cells | 1<<z)
	case free.Cells == 0 && m.CountsOnly() && m.memoryInUse(s, z):
		// Counts show no groups, but memory in use belongs to some block.
		m.assignments(s)[z] = 1
	}
	return nil
}

func (m *Machine) memoryInUse(s *State, zone int) bool {
	for typ := range m.memory {
		if m.freeMemory(s, typ)[zone] < m.memory[typ].allocatable[zone] {
			return true
		}
	}
	return false
}

// memoryType returns the index in m.memory of the named type, or -1.
func (m *Machine) memoryType(name string) int {
	return slices.IndexFunc(m.memory, func(r MachineResource) bool { return r.Name == name })
}

// countDevices adds the counts up by pool.
func (m *Machine) countDevices(perPool []int64, counts []DeviceCount) error {
	clear(perPool)
	for _, c := range counts {
		if c.Count == 0 {
			continue
		}
		i := slices.IndexFunc(m.pools, func(p pool) bool {
			return p.zones == c.Zones && m.resources[p.resource].Name == c.Resource
		})
		if i < 0 {
			return fmt.Errorf("%s: the machine has no devices on zone mask %#b", c.Resource, c.Zones)
		}
		if c.Count < 0 || int64(c.Count) > m.pools[i].healthy-perPool[i] {
			return fmt.Errorf("%s: a count of %d in a pool of %d healthy devices", c.Resource, c.Count, m.pools[i].healthy)
		}
		perPool[i] += int64(c.Count)
	}
	return nil
}

func (m *Machine) deviceCount(pool int, count int64) DeviceCount {
	p := m.pools[pool]
	return DeviceCount{Resource: m.resources[p.resource].Name, Zones: p.zones, Count: int(count)}
}

// Free returns the plain form of a state, with an entry for every zone and every device pool.
func (m *Machine) Free(s *State) Free {
	free := Free{CPUs: cpuset.New(), Zones: make([]ZoneFree, m.NumZones())}
	if m.cpus != nil && !m.CountsOnly() {
		free.CPUs = m.cpus.plain(s.cpus)
	}
	for z := range free.Zones {
		zone := &free.Zones[z]
		if m.cpus != nil {
			zone.CPUs = m.cpus.zones[z].count(s.cpus)
		}
		if len(m.memory) == 0 {
			continue
		}
		zone.Cells, zone.Assignments = Mask(m.cells(s)[z]), int(m.assignments(s)[z])
		zone.Memory = make(map[string]int64, len(m.memory))
		for typ := range m.memory {
			zone.Memory[m.memory[typ].Name] = m.freeMemory(s, typ)[z]
		}
	}
	for i, count := range m.freeDevices(s) {
		free.Devices = append(free.Devices, m.deviceCount(i, count))
	}
	return free
}
