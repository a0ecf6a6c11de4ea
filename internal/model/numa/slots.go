package numa

// A slot is a place in which the kubelet counts a resource: a zone for CPUs and
// memory, and a pool for devices. Unlike zones, slots never share a device, so their
// amounts add up. Package intervals reads states and holdings through this file.

// NumSlots returns how many slots a resource has.
func (m *Machine) NumSlots(resource int) int {
	if r := &m.resources[resource]; r.Kind == KindDevice {
		return len(r.PoolZones)
	}
	return m.NumZones()
}

// FreeInSlot returns how much of a resource is free in one of its slots.
func (m *Machine) FreeInSlot(s *State, resource, slot int) int64 {
	if r := &m.resources[resource]; r.Kind == KindDevice {
		return r.own(m.freeDevices(s))[slot]
	}
	return m.Available(s, resource, slot)
}

// MemoryGroup returns a zone's memory group, and the number of blocks that keep the
// zone in it. The machine's memory manager must be static.
func (m *Machine) MemoryGroup(s *State, zone int) (group Mask, blocks int64) {
	return Mask(m.cells(s)[zone]), m.assignments(s)[zone]
}

// EachPart calls visit for everything in a holding: its CPUs by zone, its memory by
// block, and its devices by pool. Only a block can have several slots, or an amount of 0.
func (m *Machine) EachPart(h *Holding, visit func(resource int, slots Mask, amount int64)) {
	for z := 0; len(h.cpus) > 0 && z < m.NumZones(); z++ {
		if count := m.cpus.zones[z].count(h.cpus); count > 0 {
			visit(0, 1<<z, int64(count))
		}
	}
	for _, b := range h.memory {
		visit(m.memory[b.typ].Index, b.zones, b.size)
	}
	for _, d := range h.devices {
		r := &m.resources[m.pools[d.pool].resource]
		visit(r.Index, 1<<(int(d.pool)-r.first), int64(d.count))
	}
}
