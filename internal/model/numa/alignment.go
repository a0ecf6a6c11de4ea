package numa

import "slices"

// noUnit is neither a container nor wholePod.
const noUnit = -2

// placeDevice notes that the container has a device from a pool on these zones.
func (br *branch) placeDevice(container int, req request, zones Mask) {
	p := &br.Containers[container]
	if zones == 0 && req.zones != 0 {
		// Other devices of this resource have a zone, and this one could be anywhere.
		br.Alignment = Split
	}
	for _, near := range [...]Mask{br.hint.zones, p.CPUs | p.Memory | p.Devices, br.Zones} {
		if zones&near != 0 {
			zones &= near
		}
	}
	p.Devices |= zones.lowest()
}

// updateAlignment lowers each branch's alignment to what the container's placement allows.
func (a *admission) updateAlignment(container int) {
	for _, br := range a.branches {
		p := &br.Containers[container]
		p.Zones = p.CPUs | p.Memory | p.Devices
		br.Zones |= p.Zones

		unit, used := container, p.Zones.Count()
		if a.settings.Scope == ScopePod {
			unit, used = wholePod, br.Zones.Count()
		}
		if used <= 1 || br.Alignment == Split {
			continue
		}
		br.Alignment = Restricted
		if used > a.commonWidth(unit) {
			br.Alignment = Split
		}
	}
}

// commonWidth returns the width that all the unit's resources prefer, or 0 if they disagree.
func (a *admission) commonWidth(unit int) int {
	if a.widthUnit == unit {
		return a.unitWidth
	}
	a.loadRequests(unit)
	common := -1
	agree := func(requests ...request) {
		if width := a.preferredWidth(requests...); common < 0 || common == width {
			common = width
		} else {
			common = 0
		}
	}
	if a.requested.cpus.amount > 0 {
		agree(a.requested.cpus)
	}
	if len(a.requested.memory) > 0 {
		agree(a.requested.memory...)
	}
	for _, req := range a.requested.devices {
		if req.zones != 0 && req.amount > 0 && !req.dra {
			agree(req)
		}
	}
	a.widthUnit, a.unitWidth = unit, max(common, 0)
	return a.unitWidth
}

// mayGetZonelessDevice reports whether the pod asks for a resource of which only
// some devices have a zone. Whether it is aligned can then depend on the kubelet's
// pick, however much room there is.
func (m *Machine) mayGetZonelessDevice(d *Demand) bool {
	for i := range d.Resources {
		if index := m.ResourceFor(d, i); index >= 0 && m.resources[index].zones != 0 && slices.Contains(m.resources[index].poolZones, 0) {
			return true
		}
	}
	return false
}
