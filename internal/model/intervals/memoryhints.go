package intervals

import (
	"github.com/numafit/numafit/internal/model/numa"
)

// This file has the memory manager's hints, which also depend on its groups of zones.

func (x *Explorer) mayHaveMemory(zones numa.Mask) bool {
	for _, req := range x.pod.Requested.Memory {
		if !x.mayHave(x.gaugeOf(req, zones), req.Amount-x.reusableMemory(zones, req)) {
			return false
		}
	}
	return true
}

// hasMemory reports whether the zones have every type that is asked for, with or without init containers' memory.
func (x *Explorer) hasMemory(zones numa.Mask, reuse bool) bool {
	for _, req := range x.pod.Requested.Memory {
		amount := req.Amount
		if reuse {
			amount -= x.reusableMemory(zones, req)
		}
		if !x.has(x.gaugeOf(req, zones), amount) {
			return false
		}
	}
	return true
}

// reusableMemory returns how much the pod's init containers hold on exactly these zones.
func (x *Explorer) reusableMemory(zones numa.Mask, req numa.MachineRequest) (size int64) {
	x.pod.Work.Spend(len(x.initMemory))
	for _, b := range x.initMemory {
		if b.gauge == (gauge{req.Index, zones}) {
			size += b.size
		}
	}
	return size
}

// groupOf returns a zone's memory group, or 0 if the zone has no block.
func (x *Explorer) groupOf(zone int) numa.Mask {
	group := x.now.cells[zone]
	if !x.has(gauge{x.blockResource, 1 << zone}, noBlocks) {
		return group
	}
	x.now.cells[zone] = 1 << zone
	if group.Count() > 1 {
		// A block over several zones returns to them in unknown shares. Asking for
		// their sum is the only way for the case to learn that they are all idle.
		for _, req := range x.pod.Requested.Memory {
			g := x.gaugeOf(req, group)
			x.has(g, x.ceiling(g))
		}
	}
	return 0
}

// isMemoryHint is the group rule: the zones are exactly one group, or none of them is in any.
func (x *Explorer) isMemoryHint(zones numa.Mask) bool {
	if !x.mayHaveMemory(zones) {
		return false
	}
	// A zone that is in no wider group is a hint by itself, whether or not it has blocks.
	if zones.Count() == 1 && x.now.cells[zones.First()] == zones {
		return x.hasMemory(zones, true)
	}
	group := x.groupOf(zones.First())
	if group != 0 && group != zones {
		return false
	}
	for z := range (zones &^ zones.Lowest()).All() {
		if x.groupOf(z) != group {
			return false
		}
	}
	return x.hasMemory(zones, group != 0)
}

func (x *Explorer) hasMemoryHints() bool {
	for z := range x.numZones {
		if x.isMemoryHint(1 << z) {
			return true
		}
	}
	var ungrouped numa.Mask
	for z := range x.numZones {
		if group := x.groupOf(z); group == 0 {
			ungrouped |= 1 << z
		} else if group.First() == z && x.isMemoryHint(group) {
			return true
		}
	}
	return ungrouped != 0 && x.hasMemory(ungrouped, false)
}
