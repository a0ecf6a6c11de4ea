package numa

// This file follows pkg/kubelet/cm/memorymanager/policy_static.go: Allocate,
// getDefaultHint, extendTopologyManagerHint, isAffinityViolatingNUMAAllocations,
// updateMachineState, updateInitContainersMemoryBlocks and releaseMemory.

// allocateMemory is the static memory manager. It covers every container of a
// Guaranteed pod, and puts all its types of memory on one mask.
func (a *admission) allocateMemory(br *branch, container int) Refusal {
	empty := a.Demand.lacksMemory && a.PlacesEmptyMemory(container)
	switch {
	case len(a.Requested.Memory) == 0 && !empty:
		return Refusal{}
	case a.Requested.Fractional:
		return refuse(RuleFractionalMemory, container)
	case a.crash.trigger == crashesOnMemory:
		return refuse(RuleKubeletCrash, WholePod)
	case empty:
		if refusal := a.checkEmptyMemory(br, container); refusal.Rule != RuleNone || len(a.Requested.Memory) == 0 {
			return refusal
		}
	}
	zones, ok := a.memoryZones(br)
	if !ok || !a.mayGroup(&br.State, zones) {
		return a.outOf(a.diagnoseMemory(br, container), KindMemory)
	}
	a.Work.Spend(len(a.Requested.Memory) * len(br.Temporary.memory))
	for _, req := range a.Requested.Memory {
		b := block{zones: zones, size: req.Amount, typ: req.first}
		a.drainMemory(&br.State, b, b.size-br.reuseMemory(b))
		if a.Demand.Containers[container].Kind == InitContainer {
			br.Temporary.memory = append(br.Temporary.memory, b)
		} else {
			br.Holding.memory = append(br.Holding.memory, b)
		}
	}
	br.Containers[container].Memory = zones
	return Refusal{}
}

// pinsMemoryOf reports whether the memory manager places the pod's containers.
func (m *Machine) pinsMemoryOf(d *Demand) bool {
	return len(m.memory) > 0 && d.Guaranteed && (!d.podLevel || m.spec.Settings.Features.PinsPodLevel)
}

// placesAnyEmptyMemory reports whether the memory manager goes through its
// allocation for a container of the pod that requests no memory.
func (m *Machine) placesAnyEmptyMemory(d *Demand) bool {
	return d.lacksMemory && m.pinsMemoryOf(d)
}

// PlacesEmptyMemory is placesAnyEmptyMemory for one container.
func (o *Outline) PlacesEmptyMemory(container int) bool {
	return o.placesAnyEmptyMemory(o.Demand) && !o.Demand.requestsMemory(container)
}

// checkEmptyMemory handles a container that requests no memory, or only hugepages.
// The memory manager looks its own hints up under the name "memory" and finds
// none, so it can use only the hinted zones as they are.
func (a *admission) checkEmptyMemory(br *branch, container int) Refusal {
	if zones := br.hint.Zones; zones != 0 && a.hasFreeMemory(&br.State, zones) && a.mayGroup(&br.State, zones) {
		return Refusal{}
	}
	if a.settings.Policy == PolicyNone && len(a.Requested.Memory) > 0 {
		// If the hugepages have hints, the kubelet goes on with a nil mask.
		a.hintMemory(&a.memoryHints, br)
		if a.memoryHints.hasHints() {
			return refuse(RuleKubeletCrash, WholePod)
		}
	}
	return refuse(RuleNoMemoryRequest, container)
}

// memoryZones returns the hinted zones if they have the memory free. If not, or if
// there is no hint, the memory manager takes the narrowest of its own hints that includes
// them. It fails if that would replace a preferred hint by one that is not preferred.
func (a *admission) memoryZones(br *branch) (Mask, bool) {
	if br.hint.Zones != 0 && a.hasFreeMemory(&br.State, br.hint.Zones) {
		return br.hint.Zones, true
	}
	ph := &a.memoryHints
	a.hintMemory(ph, br)
	zones := a.narrowestHint(ph, br.hint.Zones)
	return zones, zones != 0 && (zones.Count() == ph.width || !br.hint.Preferred)
}

func (a *admission) hasFreeMemory(s *State, zones Mask) bool {
	for _, req := range a.Requested.Memory {
		if zones.Sum(a.freeMemory(s, req.first)) < req.Amount {
			return false
		}
	}
	return true
}

// mayGroup is the group rule as the allocation checks it. Unlike the hints it
// lets any single zone through, which then drops out of the group it was in.
func (m *Machine) mayGroup(s *State, zones Mask) bool {
	if zones.Count() == 1 {
		return true
	}
	for z := range zones.All() {
		if m.assignments(s)[z] > 0 && Mask(m.cells(s)[z]) != zones {
			return false
		}
	}
	return true
}

func (a *admission) diagnoseMemory(br *branch, container int) Refusal {
	ph := &a.memoryHints
	a.hintMemory(ph, br)
	rule := RuleNoMemory
	mayWiden := a.settings.Policy == PolicyNone || a.settings.Policy == PolicyBestEffort || ph.width > 1
	if mayWiden && a.hasFreeMemory(&br.State, a.all) {
		rule = RuleMemoryConflict
	}
	return a.blame(refuse(rule, container), ph, nil)
}

// reusableMemory returns how much init containers have on exactly these zones.
func (br *branch) reusableMemory(zones Mask, typ int) int64 {
	var total int64
	for _, b := range br.Temporary.memory {
		if b.zones == zones && b.typ == typ {
			total += b.size
		}
	}
	return total
}

// reuseMemory moves what it can from init containers' blocks into a new one, and
// returns how much. An emptied block stays, and goes on counting as an assignment.
func (br *branch) reuseMemory(into block) int64 {
	var reused int64
	for i := range br.Temporary.memory {
		if b := &br.Temporary.memory[i]; b.zones == into.zones && b.typ == into.typ {
			moved := min(b.size, into.size-reused)
			b.size -= moved
			reused += moved
		}
	}
	return reused
}

// drainMemory records a block and takes its new bytes from the lowest zones first.
func (m *Machine) drainMemory(s *State, b block, size int64) {
	free, cells, assignments := m.freeMemory(s, b.typ), m.cells(s), m.assignments(s)
	for z := range b.zones.All() {
		assignments[z]++
		cells[z] = int64(b.zones)
		taken := min(size, free[z])
		free[z] -= taken
		size -= taken
	}
}

// refundMemory gives a block's bytes back to the lowest zones first, since a block does not record where they came from.
func (m *Machine) refundMemory(s *State, b block) {
	free, cells, assignments := m.freeMemory(s, b.typ), m.cells(s), m.assignments(s)
	size := b.size
	for z := range b.zones.All() {
		assignments[z] = max(assignments[z]-1, 0)
		if assignments[z] == 0 {
			cells[z] = 1 << z
		}
		given := min(size, m.memory[b.typ].allocatable[z]-free[z])
		free[z] += given
		size -= given
	}
}
