package numa

import (
	"fmt"
	"slices"
)

// This file lists the machines and pods on which the kubelet panics during admission. A
// pod that is bound there takes the kubelet down, and does so again each time
// that it restarts. The faults are in pkg/kubelet/cm/topologymanager:
// CalculateAverageFor and DefaultAffinityMask in numa_info.go, and
// IterateBitMasks in bitmask/bitmask.go. One more is in calculateHints, in
// pkg/kubelet/cm/memorymanager/policy_static.go.

// crash tells which pods make a machine's kubelet panic, and why.
type crash struct {
	trigger crashTrigger
	cause   string
}

type crashTrigger uint8

const (
	neverCrashes crashTrigger = iota
	crashesOnAnyPod
	crashesOnHints  // when the topology manager has hints to rank
	crashesOnMemory // when the memory manager places a container
)

func (m *Machine) findCrash() crash {
	s, highest := &m.spec.Settings, m.ZoneID(m.NumZones()-1)
	tooHigh := func(trigger crashTrigger, manager string) crash {
		return crash{trigger, fmt.Sprintf("zone ID %d is above 63, the highest that the %s manager can handle", highest, manager)}
	}
	switch {
	case highest >= MaxZones && s.Policy != PolicyNone:
		return tooHigh(crashesOnAnyPod, "topology")
	case highest >= MaxZones && len(m.memory) > 0:
		return tooHigh(crashesOnMemory, "memory")
	case highest >= m.NumZones() && m.NumZones() > 1 && s.PreferClosest && (s.Policy == PolicyBestEffort || s.Policy == PolicyRestricted):
		// The kubelet looks a distance up by zone ID, in a list that goes by position.
		return crash{crashesOnHints, fmt.Sprintf("prefer-closest-numa-nodes needs zone IDs with no gaps, and the highest of %d zones is %d", m.NumZones(), highest)}
	}
	return crash{}
}

// missingPageSize returns the index in d.Resources of a size of hugepages that
// makes the memory manager panic, or -1. The manager looks each size that a
// container names up in every zone, even for an amount of 0, and expects to find it.
func (m *Machine) missingPageSize(d *Demand) int {
	if m.pinsMemoryOf(d) {
		for i := range d.Resources {
			if r := &d.Resources[i]; r.Kind == KindMemory && r.Name != memoryName && !slices.Contains(m.pageSizes, r.Name) {
				return i
			}
		}
	}
	return -1
}

// pageSizesOfEveryZone returns the sizes of hugepages that the memory manager finds in all zones.
func (m *Machine) pageSizesOfEveryZone() []string {
	names := slices.Clone(m.spec.Settings.UnlistedPageSizes)
	for _, r := range m.memory {
		if r.Name != memoryName && m.zoneWithout(r.Name) < 0 {
			names = append(names, r.Name)
		}
	}
	return names
}

// zoneWithout returns the index of the first zone that lacks a type of memory, or -1.
func (m *Machine) zoneWithout(name string) int {
	if name == memoryName || slices.Contains(m.spec.Settings.UnlistedPageSizes, name) {
		return -1
	}
	return slices.IndexFunc(m.spec.Zones, func(zone Zone) bool {
		_, listed := zone.Memory[name]
		return !listed
	})
}

// refusePageSize names the first container that asks for the resource.
func (d *Demand) refusePageSize(resource int) Refusal {
	container := slices.IndexFunc(d.Containers, func(c Container) bool {
		return slices.ContainsFunc(c.Requests, func(r Request) bool { return r.Resource == resource })
	})
	return refuse(RuleKubeletCrash, container).about(resource)
}

// CrashCause says why the machine's kubelet would panic on a pinned pod, or
// returns "" if it would not. Such pods are refused with RuleKubeletCrash.
func (m *Machine) CrashCause() string {
	if m.crash.trigger != neverCrashes {
		return m.crash.cause
	}
	// Some kernels have no pools at all on a zone without memory.
	for _, r := range m.memory {
		if z := m.zoneWithout(r.Name); z >= 0 && total(r.allocatable) > 0 {
			return fmt.Sprintf("the Static memory manager needs %s on every zone, and zone %d has no such pool", r.Name, m.ZoneID(z))
		}
	}
	return ""
}
