package numa

import "slices"

// Headroom shows, by counting alone, that a group of pods is admitted in every
// order. Trying the orders takes time that doubles with each pod; this takes
// time that grows in step with them, and succeeds until a machine is rather full.
//
// The argument: a container is admitted, in a single zone, as long as some zone
// has room for it. To take that room from a zone, the other containers must use
// up what it has to spare of some resource. If together they ask for too little
// to do that to every zone, no order can.
//
// The zero value is ready for use, and allocates nothing once it is warm.
type Headroom struct {
	*Machine
	state *State
	// zoned marks the resources that must be found within one zone.
	zoned []bool
	// free goes by resource and then zone. total and need go by resource.
	free, total, need []int64
	ungrouped         Mask
	costs             []int64
}

// PendingPods are the pods that a machine is yet to admit.
type PendingPods struct {
	Demands []*Demand
	// Aligned asks that each be placed as under PolicySingleNUMANode.
	Aligned bool
	// Releases is set if more may become free meanwhile.
	Releases bool
}

// Steps returns the most that Suffices takes for the pods.
func (p PendingPods) Steps(m *Machine) int {
	steps := 32 + 4*len(m.resources)*m.NumZones()
	for i, d := range p.Demands {
		steps += m.Size(d)
		if i == 0 || d != p.Demands[i-1] {
			steps += 2*m.Size(d) + len(d.Containers)*len(m.resources)*(4+m.NumZones())
		}
	}
	return steps
}

// Suffices reports whether every pending pod is sure to be admitted,
// starting from s. False means only that counting cannot tell.
func (h *Headroom) Suffices(m *Machine, s *State, pending PendingPods) bool {
	settings := &m.spec.Settings
	if len(settings.Unmodelled) > 0 || settings.DistributeAcrossNUMA || settings.AlignBySocket ||
		pending.Aligned && settings.Policy == PolicyNone {
		return false
	}
	h.start(m, s, pending.Aligned)
	for _, d := range pending.Demands {
		if m.defiesShortcuts(d) || pending.Aligned && m.mayGetZonelessDevice(d) || !h.add(h.total, d, d.Containers) {
			return false
		}
	}
	if !h.totalsSuffice() {
		return false
	}
	for i, d := range pending.Demands {
		if (i == 0 || d != pending.Demands[i-1]) && !h.podSuffices(d, pending.Releases) {
			return false
		}
	}
	return true
}

func (h *Headroom) start(m *Machine, s *State, aligned bool) {
	h.Machine, h.state = m, s
	settings := &m.spec.Settings
	// Without memory groups, best-effort admits whatever the totals allow.
	merges := settings.Policy != PolicyNone && (settings.Policy != PolicyBestEffort || aligned || len(m.memory) > 0)
	h.zoned, h.free = h.zoned[:0], h.free[:0]
	for i := range m.resources {
		r := &m.resources[i]
		h.zoned = append(h.zoned, r.Kind == KindMemory || merges && r.HintZones != 0)
		for z := range m.NumZones() {
			h.free = append(h.free, m.Available(s, i, z))
		}
	}
	h.total = append(h.total[:0], make([]int64, len(m.resources))...)
	h.need = append(h.need[:0], h.total...)
	h.ungrouped = m.all
	for z := 0; len(m.memory) > 0 && z < m.NumZones(); z++ {
		if Mask(m.cells(s)[z]).Count() > 1 {
			h.ungrouped &^= MaskOf(z)
		}
	}
}

// add sums up what the containers ask for, as if none reused anything. It fails
// on a request that counting cannot decide.
func (h *Headroom) add(sums []int64, d *Demand, containers []Container) bool {
	for i := range containers {
		for _, request := range containers[i].Requests {
			index := h.ResourceFor(d, request.Resource)
			if index < 0 {
				continue
			}
			r := &h.resources[index]
			partialCore := r.Kind == KindCPU && h.spec.Settings.FullPCPUsOnly && request.Amount%int64(h.cpus.perCore) != 0
			if request.Amount <= 0 || request.Amount > maxZoneMemory || sums[index] > maxZoneMemory*MaxZones ||
				request.fractional || partialCore || r.SpansZones {
				return false
			}
			sums[index] += request.Amount
		}
	}
	return true
}

// totalsSuffice makes the checks that the kubelet makes on the whole machine.
func (h *Headroom) totalsSuffice() bool {
	for i := range h.resources {
		var free int64
		switch r := &h.resources[i]; {
		case r.Kind == KindMemory:
			continue
		case r.Kind == KindDevice:
			for _, count := range r.own(h.freeDevices(h.state)) {
				free += count
			}
		case h.spec.Settings.FullPCPUsOnly:
			free = int64(h.state.cpus.count() - h.cpus.besideReserved)
		default:
			free = int64(h.state.cpus.count())
		}
		if h.total[i] > 0 && h.total[i] > free {
			return false
		}
	}
	return true
}

func (h *Headroom) podSuffices(d *Demand, releases bool) bool {
	if settings := &h.spec.Settings; settings.Scope == ScopePod && settings.Policy != PolicyNone {
		return !h.traitsOf(d).memoryOutsidePod && h.someZoneRemains(h.zonesFor(d, d.Containers))
	}
	if h.tiesToInitZone(d) {
		return h.firstZoneTakesAll(d, releases)
	}
	for i := range d.Containers {
		if !h.someZoneRemains(h.zonesFor(d, d.Containers[i:i+1])) {
			return false
		}
	}
	return true
}

// zonesFor sets h.need to what the containers must find in one zone, and
// returns the zones that have that much free now.
func (h *Headroom) zonesFor(d *Demand, containers []Container) Mask {
	clear(h.need)
	h.add(h.need, d, containers)
	zones := h.all
	for r, need := range h.need {
		if !h.zoned[r] {
			h.need[r] = 0
		} else if need > 0 {
			if h.resources[r].Kind == KindMemory {
				zones &= h.ungrouped
			}
			zones &^= h.below(r, need)
		}
	}
	return zones
}

// below returns the zones that have less than an amount of a resource free.
func (h *Headroom) below(resource int, amount int64) (zones Mask) {
	for z, free := range h.free[resource*h.NumZones():][:h.NumZones()] {
		if free < amount {
			zones |= 1 << z
		}
	}
	return zones
}

// someZoneRemains reports whether one of the zones keeps room for h.need,
// however the other pending pods are spread.
func (h *Headroom) someZoneRemains(zones Mask) bool {
	// exposed is the zones that the other pods could leave too full. spoilt is how
	// many of those they can fill at the same time, at most.
	var exposed Mask
	spoilt := 0
	for r, need := range h.need {
		if need == 0 {
			continue
		}
		h.costs = h.costs[:0]
		for z := range (zones & h.below(r, h.total[r])).All() {
			exposed |= 1 << z
			h.costs = append(h.costs, h.free[r*h.NumZones()+z]-need+1)
		}
		slices.Sort(h.costs)
		others := h.total[r] - need
		for _, cost := range h.costs {
			others -= cost
			if others >= 0 {
				spoilt++
			}
		}
	}
	return exposed != zones || spoilt < zones.Count()
}

// tiesToInitZone reports whether an init container ties the later containers to its zone.
func (h *Headroom) tiesToInitZone(d *Demand) bool {
	for i, c := range d.Containers {
		if c.Kind != InitContainer {
			continue
		}
		h.zonesFor(d, d.Containers[i:i+1])
		for r, need := range h.need {
			if need > 0 && h.resources[r].Kind != KindMemory {
				return true
			}
		}
	}
	return false
}

// firstZoneTakesAll reports whether the first zone that any of the pod's
// containers fits, which the kubelet then chooses, has room for all the pending pods.
func (h *Headroom) firstZoneTakesAll(d *Demand, releases bool) bool {
	var reachable Mask
	for i := range d.Containers {
		if zones := h.zonesFor(d, d.Containers[i:i+1]); slices.Max(h.need) > 0 {
			reachable |= zones
		}
	}
	if settings := &h.spec.Settings; reachable == 0 || settings.Strategy != StrategyNone ||
		settings.PreferClosest && settings.Policy != PolicySingleNUMANode {
		return false
	}
	first := reachable.First()
	if releases && first != 0 || !h.zonesFor(d, d.Containers).Has(first) {
		return false
	}
	for r, need := range h.need {
		if need > 0 && h.below(r, h.total[r]).Has(first) {
			return false
		}
	}
	return true
}
