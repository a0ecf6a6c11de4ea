package numa

import "slices"

// noUnit is neither a container nor wholePod.
const noUnit = -2

// placeDevice notes that the container has a device from a pool on these zones.
func (br *branch) placeDevice(container int, req MachineRequest, zones Mask) {
	p := &br.Containers[container]
	if zones == 0 && req.HintZones != 0 {
		// Other devices of this resource have a zone, and this one could be anywhere.
		br.Alignment = Split
	}
	for _, near := range [...]Mask{br.hint.Zones, p.CPUs | p.Memory | p.Devices, br.Zones} {
		if zones&near != 0 {
			zones &= near
		}
	}
	p.Devices |= zones.Lowest()
}

// updateAlignment lowers each branch's alignment to what the container's placement allows.
func (a *admission) updateAlignment(container int) {
	for _, br := range a.branches {
		p := &br.Containers[container]
		p.Zones = p.CPUs | p.Memory | p.Devices
		br.Zones |= p.Zones

		unit, used := container, p.Zones.Count()
		if a.settings.Scope == ScopePod {
			unit, used = WholePod, br.Zones.Count()
		}
		if used <= 1 || br.Alignment == Split {
			continue
		}
		br.Alignment = Restricted
		if used > a.CommonWidth(unit) {
			br.Alignment = Split
		}
	}
}

// CommonWidth returns the width that all the unit's resources prefer, or 0 if they disagree.
func (o *Outline) CommonWidth(unit int) int {
	if o.widthUnit == unit {
		return o.unitWidth
	}
	o.Load(unit)
	common := -1
	agree := func(requests ...MachineRequest) {
		if width := o.PreferredWidth(requests...); common < 0 || common == width {
			common = width
		} else {
			common = 0
		}
	}
	if o.Requested.CPUs.Amount > 0 {
		agree(o.Requested.CPUs)
	}
	if len(o.Requested.Memory) > 0 {
		agree(o.Requested.Memory...)
	}
	for _, req := range o.Requested.Devices {
		if req.HintZones != 0 && req.Amount > 0 && !req.DRA {
			agree(req)
		}
	}
	o.widthUnit, o.unitWidth = unit, max(common, 0)
	return o.unitWidth
}

// mayGetZonelessDevice reports whether the pod asks for a resource of which only
// some devices have a zone. Whether it is aligned can then depend on the kubelet's
// pick, however much room there is.
func (m *Machine) mayGetZonelessDevice(d *Demand) bool {
	for i := range d.Resources {
		if index := m.ResourceFor(d, i); index >= 0 && m.resources[index].HintZones != 0 && slices.Contains(m.resources[index].PoolZones, 0) {
			return true
		}
	}
	return false
}
