package numa

// This file follows the three hint providers in pkg/kubelet/cm:
// generateCPUTopologyHints in cpumanager/policy_static.go, calculateHints in
// memorymanager/policy_static.go, and generateDeviceTopologyHints in
// devicemanager/topology_hints.go.

// Hint is the topology manager's decision for a container.
type Hint struct {
	Zones     Mask // 0 leaves each manager to itself
	Preferred bool
}

// row is a requested amount of one resource, and how much of it each zone has.
type row struct {
	perZone []int64
	amount  int64
}

// hintSet stands for all the masks that hold some request. Adding a zone to such
// a mask gives another, so they need not be listed.
type hintSet struct {
	zones    Mask  // masks are made of these only
	required Mask  // and have all of these
	rows     []row // and cover each of these

	// A row counts a device on several zones in each of them, so it is only an upper
	// bound. For a resource with such devices, these give the exact counts by pool.
	pools            []Mask
	counts, reusable []int64
}

// heldBy reports whether the part of the mask within s.zones holds the request.
func (s *hintSet) heldBy(zones Mask) bool {
	zones &= s.zones
	if zones == 0 || !zones.Contains(s.required) {
		return false
	}
	for _, r := range s.rows {
		if zones.Sum(r.perZone) < r.amount {
			return false
		}
	}
	return s.pools == nil || s.devicesHeldBy(zones)
}

func (s *hintSet) devicesHeldBy(zones Mask) bool {
	for i, count := range s.reusable {
		if count > 0 && s.pools[i] != 0 && s.pools[i]&zones == 0 {
			return false
		}
	}
	return countTouching(s.pools, s.counts, zones)+countTouching(s.pools, s.reusable, zones) >= s.rows[0].amount
}

func (s *hintSet) reset(zones Mask) {
	*s = hintSet{zones: zones, rows: s.rows[:0]}
}

// providerHints is one manager's hints for one request: CPUs, one kind of device, or all types of memory at once.
type providerHints struct {
	requests []MachineRequest
	// The hints are the masks that hold free and, for memory, the groups.
	free   hintSet
	groups []Mask
	// width is that of the preferred hints: the fewest zones that could hold the
	// request if nothing were in use. It is 0 if all of them could not.
	width int
}

func (ph *providerHints) isMemory() bool { return ph.requests[0].Kind == KindMemory }

func (ph *providerHints) hasHints() bool { return len(ph.groups) > 0 || ph.free.heldBy(ph.free.zones) }

// gatherHints sets a.providers to the hints of every manager that has a preference about a.Requested.
func (a *admission) gatherHints(br *branch) {
	a.providers = a.providers[:0]
	a.zoneRows = zeroed(a.zoneRows, (1+len(a.Requested.Devices))*a.NumZones())
	if a.Requested.CPUs.Amount > 0 {
		a.hintCPUs(a.nextProvider(), br, a.zoneRows[:a.NumZones()])
	}
	if len(a.Requested.Memory) > 0 && !a.Requested.Fractional {
		ph := a.nextProvider()
		a.hintMemory(ph, br)
		// With no hint at all the memory manager is taken to have no preference.
		// The merge then passes, and the allocation fails instead.
		if !ph.hasHints() {
			a.providers = a.providers[:len(a.providers)-1]
		}
	}
	for i, req := range a.Requested.Devices {
		if req.HintZones != 0 {
			a.hintDevices(a.nextProvider(), br, req, a.zoneRows[(i+1)*a.NumZones():][:a.NumZones()])
		}
	}
}

// nextProvider adds a provider, reusing the storage of an earlier one.
func (a *admission) nextProvider() *providerHints {
	if len(a.providers) == cap(a.providers) {
		a.providers = append(a.providers, providerHints{})
	} else {
		a.providers = a.providers[:len(a.providers)+1]
	}
	return &a.providers[len(a.providers)-1]
}

func (a *admission) startHints(ph *providerHints, requests ...MachineRequest) {
	ph.requests = append(ph.requests[:0], requests...)
	ph.groups = ph.groups[:0]
	ph.free.reset(requests[0].HintZones)
	ph.width = a.PreferredWidth(requests...)
}

// PreferredWidth returns the fewest zones whose capacity covers all the requests, or 0.
func (o *Outline) PreferredWidth(requests ...MachineRequest) int {
	s := &o.capacity
	s.reset(requests[0].HintZones)
	for _, req := range requests {
		s.rows = append(s.rows, row{perZone: req.capacity, amount: req.Amount})
	}
	if req := requests[0]; req.SpansZones {
		s.pools, s.counts = req.PoolZones, req.poolCapacity
	}
	return o.search.narrowest(s, 0, 1).Count()
}

// hintCPUs counts an init container's CPUs as free, but only in masks that
// have all of them. A small init container thus pins later ones to its zone.
func (a *admission) hintCPUs(ph *providerHints, br *branch, perZone []int64) {
	a.startHints(ph, a.Requested.CPUs)
	for z := range ph.free.zones.All() {
		zone := &a.cpus.zones[z]
		reusable := zone.count(br.reusableCPUs)
		if reusable > 0 {
			ph.free.required |= 1 << z
		}
		perZone[z] = int64(zone.count(br.State.cpus) + reusable)
	}
	ph.free.rows = append(ph.free.rows, row{perZone: perZone, amount: a.Requested.CPUs.Amount})
}

// hintDevices treats an init container's devices as hintCPUs treats its CPUs.
// Devices with no topology count towards no mask.
func (a *admission) hintDevices(ph *providerHints, br *branch, req MachineRequest, perZone []int64) {
	a.startHints(ph, req)
	free, reusable := req.own(a.freeDevices(&br.State)), req.own(br.reusableDevices)
	for i, zones := range req.PoolZones {
		for z := range zones.All() {
			perZone[z] += free[i] + reusable[i]
		}
		if reusable[i] > 0 && zones.Count() == 1 {
			ph.free.required |= zones
		}
		// Every hint must touch each reusable device that has a topology, and none can touch this one.
		if reusable[i] > 0 && zones == 0 && req.ZonelessBlocksHints {
			ph.free.zones = 0
		}
	}
	ph.free.rows = append(ph.free.rows, row{perZone: perZone, amount: req.Amount})
	if req.SpansZones {
		ph.free.pools, ph.free.counts, ph.free.reusable = req.PoolZones, free, reusable
	}
}

// hintMemory follows the group rule. The first block in a set of zones makes
// them a group, a single zone included, and until the last block is gone they
// are offered only as that exact set. Zones in no group combine freely.
func (a *admission) hintMemory(ph *providerHints, br *branch) {
	a.startHints(ph, a.Requested.Memory...)
	for _, req := range ph.requests {
		ph.free.rows = append(ph.free.rows, row{perZone: a.freeMemory(&br.State, req.first), amount: req.Amount})
	}
	cells := a.cells(&br.State)
	for z, assignments := range a.assignments(&br.State) {
		if assignments == 0 {
			continue
		}
		ph.free.zones &^= 1 << z
		if group := Mask(cells[z]); group.First() == z && a.isIntact(&br.State, group) && a.groupHolds(br, group) {
			ph.groups = append(ph.groups, group)
		}
	}
	a.Work.Spend(a.NumZones() * len(br.Temporary.memory))
}

// isIntact reports whether every zone of a memory group is still recorded as being in it.
func (m *Machine) isIntact(s *State, group Mask) bool {
	cells := m.cells(s)
	for z := range group.All() {
		if Mask(cells[z]) != group {
			return false
		}
	}
	return true
}

// groupHolds reports whether a group has the memory that is asked for. Init
// containers' memory counts as free if it is on exactly these zones.
func (a *admission) groupHolds(br *branch, group Mask) bool {
	for _, req := range a.Requested.Memory {
		if group.Sum(a.freeMemory(&br.State, req.first))+br.reusableMemory(group, req.first) < req.Amount {
			return false
		}
	}
	return true
}

// narrowestHint returns the provider's narrowest hint that has all the given
// zones, the lowest of them if there are several, or 0.
func (a *admission) narrowestHint(ph *providerHints, including Mask) Mask {
	best := a.search.narrowest(&ph.free, including, ph.width)
	for _, group := range ph.groups {
		if group.Contains(including) && (best == 0 || isNarrower(group, best)) {
			best = group
		}
	}
	return best
}

func isNarrower(a, b Mask) bool {
	return a.Count() < b.Count() || a.Count() == b.Count() && a < b
}
