package numa

import "slices"

// AlignmentOf returns the alignment of a running pod, given what it holds. A holding does not say which container
// has what, so this is the best alignment of any way to share it out. known is false if that is too much work.
func (m *Machine) AlignmentOf(d *Demand, h *Holding) (_ Alignment, known bool) {
	var s sharing
	s.Start(m, d)
	if !s.read(h) {
		return Split, true
	}
	if s.zones.Count() <= 1 {
		return SingleZone, true
	}
	s.listUnits()
	for _, alignment := range [...]Alignment{SingleZone, Restricted} {
		if s.assign(0, alignment) {
			return alignment, true
		}
	}
	return Split, !s.Work.Exhausted() && !s.Demand.Oversized
}

// sharing is the search for a set of zones for each unit of a running pod, in which the pod holds what the unit asks for.
type sharing struct {
	Outline
	parts []heldPart
	zones Mask
	units []heldUnit
}

type heldPart struct {
	*MachineResource
	zones  Mask
	amount int64
}

// within reports whether the part is of use to a container in these zones. Memory may come from any zone of its block.
func (p *heldPart) within(zones Mask) bool {
	if p.Kind == KindDevice {
		return p.zones&zones != 0
	}
	return zones.Contains(p.zones)
}

// heldUnit is a container that still runs or, in pod scope, all of them.
type heldUnit struct {
	amounts []int64 // by the machine's resource index
	width   int     // as in CommonWidth
	zones   Mask
}

// read takes in the holding. It fails on a device that has no zone although others of its kind do.
func (s *sharing) read(h *Holding) (located bool) {
	located = true
	s.EachPart(h, func(resource int, slots Mask, amount int64) {
		p := heldPart{&s.resources[resource], slots, amount}
		if p.Kind == KindDevice {
			p.zones = p.PoolZones[slots.First()]
		}
		if p.HintZones != 0 {
			s.parts, s.zones, located = append(s.parts, p), s.zones|p.zones, located && p.zones != 0
		}
	})
	return located
}

func (s *sharing) listUnits() {
	podScope := s.settings.Scope == ScopePod
	for i, c := range s.Demand.Containers {
		if c.Kind == InitContainer {
			continue
		}
		if !podScope {
			s.units = append(s.units, heldUnit{amounts: make([]int64, len(s.resources)), width: s.CommonWidth(i)})
		} else if len(s.units) == 0 {
			s.units = append(s.units, heldUnit{amounts: make([]int64, len(s.resources)), width: s.CommonWidth(WholePod)})
		}
		for _, request := range c.Requests {
			if index := s.resourceIndex[request.Resource]; index >= 0 {
				s.units[len(s.units)-1].amounts[index] += min(request.Amount, maxZoneMemory)
			}
		}
	}
	// The hardest go first, and those that ask for nothing can be anywhere.
	s.units = slices.DeleteFunc(s.units, func(u heldUnit) bool { return total(u.amounts) == 0 })
	slices.SortFunc(s.units, func(a, b heldUnit) int { return slices.Compare(b.amounts, a.amounts) })
}

// assign gives zones to the units from one on: a single zone each, or as many as the unit's size calls for.
func (s *sharing) assign(unit int, alignment Alignment) bool {
	if unit == len(s.units) {
		return true
	}
	u, width := &s.units[unit], 1
	if alignment == Restricted {
		width = min(max(u.width, 1), s.zones.Count())
	}
	var sets combination
	var zones []int
	all := slices.Collect(s.zones.All())
	for ok := sets.start(len(all), width); ok && !s.Work.Exhausted(); ok = sets.next() {
		zones = sets.pick(zones[:0], all)
		if u.zones = MaskOf(zones...); s.suffices(u.zones, unit+1) && s.assign(unit+1, alignment) {
			return true
		}
	}
	return false
}

// suffices reports whether the pod holds enough in some zones for those of the first units that are confined to them.
func (s *sharing) suffices(zones Mask, assigned int) bool {
	s.Work.Spend(len(s.resources) * (len(s.units) + len(s.parts)))
	for resource := range s.resources {
		var asked, confined, held, inside int64
		for i, u := range s.units {
			if asked += u.amounts[resource]; i < assigned && zones.Contains(u.zones) {
				confined += u.amounts[resource]
			}
		}
		for _, p := range s.parts {
			if p.Index != resource {
				continue
			}
			if held += p.amount; p.within(zones) {
				inside += p.amount
			}
		}
		// What the holding lacks, such as a device that has failed, may be anywhere.
		if confined > inside+max(asked-held, 0) {
			return false
		}
	}
	return true
}
