package dra

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
)

// Locator tells which zones one node's devices are in. It is not safe for concurrent use.
type Locator struct {
	*Inventory
	nodeName string
	// snapshot is nil if the node has no NRT.
	snapshot *nrt.Snapshot
	// rootZones is made on first use. It has -1 for a root whose devices name several zones.
	rootZones map[nrt.PCIAddress]int
}

// Locator returns one for a node. snapshot may be nil.
func (inv *Inventory) Locator(nodeName string, snapshot *nrt.Snapshot) *Locator {
	return &Locator{Inventory: inv, nodeName: nodeName, snapshot: snapshot}
}

// IDOf returns the kernel's ID of a device's zone.
func (l *Locator) IDOf(driver string, device *resourceapi.Device) (id int, known bool) {
	if id, known = l.attributes.ZoneOf(driver, device); known {
		return id, true
	}
	root, hasRoot := rootOf(driver, device)
	if l.snapshot == nil || l.snapshot.PCI.Key == "" {
		if !hasRoot {
			return 0, false
		}
		return l.borrowedID(root)
	}
	if address, hasAddress := addressOf(driver, device); hasAddress {
		if id, known = l.snapshot.PCI.OfAddress(address); known {
			return id, true
		}
	}
	id, known = l.snapshot.PCI.OfRoot(root)
	return id, known && hasRoot
}

// borrowedID is for an NRT that says nothing of PCI. It returns the zone that the
// node's other devices under a root agree on.
func (l *Locator) borrowedID(root nrt.PCIAddress) (id int, known bool) {
	if l.rootZones == nil {
		l.rootZones = map[nrt.PCIAddress]int{}
		for _, slice := range l.byNode[l.nodeName] {
			for i := range slice.Spec.Devices {
				id, known := l.attributes.ZoneOf(slice.Spec.Driver, &slice.Spec.Devices[i])
				root, hasRoot := rootOf(slice.Spec.Driver, &slice.Spec.Devices[i])
				if other, seen := l.rootZones[root]; seen && other != id {
					id = -1
				}
				if known && hasRoot {
					l.rootZones[root] = id
				}
			}
		}
	}
	id, known = l.rootZones[root]
	return id, known && id >= 0
}

// IDOfAllocated is IDOf for a device that a claim has.
func (l *Locator) IDOfAllocated(result *resourceapi.DeviceRequestAllocationResult) (id int, known bool) {
	if _, device := l.find(result); device != nil {
		return l.IDOf(result.Driver, device)
	}
	return 0, false
}

// ZoneOfAllocated returns the zone that a claim's device counts as in, or none if that is unknown.
func (l *Locator) ZoneOfAllocated(result *resourceapi.DeviceRequestAllocationResult) numa.Mask {
	return l.zoneFor(l.IDOfAllocated(result))
}

// zoneFor returns the zone that stands for the one with an ID. For a zone with no CPUs, such as
// a GPU's own memory, that is the nearest with some, unless they are all equally far.
func (l *Locator) zoneFor(id int, known bool) numa.Mask {
	if !known || l.snapshot == nil {
		return 0
	}
	machine, withCPUs := l.snapshot.Machine, l.snapshot.CPUZones
	zone := maskOf(machine, id)
	if zone == 0 || withCPUs == 0 || withCPUs.Contains(zone) {
		return zone
	}
	nearest := within(machine, zone, gap(machine, zone, withCPUs)) & withCPUs
	if nearest == withCPUs && nearest.Count() > 1 {
		return 0
	}
	return nearest.Lowest()
}

// shouldHaveZone tells whether a claim's device sits somewhere in a node that has several places for it.
func (l *Locator) shouldHaveZone(result *resourceapi.DeviceRequestAllocationResult) bool {
	slice, _ := l.find(result)
	isRemote := slice != nil && slice.Spec.AllNodes != nil
	isUniform := l.snapshot != nil && (l.snapshot.Machine.NumZones() == 1 || l.snapshot.CPUZones.Count() == 1)
	return !isRemote && !isUniform && !slices.Contains(placelessDrivers, result.Driver)
}

// find returns a device as the latest generation of its pool has it, or nil.
func (l *Locator) find(result *resourceapi.DeviceRequestAllocationResult) (slice *resourceapi.ResourceSlice, device *resourceapi.Device) {
	pool, candidates := poolID{result.Driver, result.Pool}, l.ownSlices(l.nodeName)
	if shared := l.sharedPools()[pool]; shared != nil {
		candidates = slices.Concat(candidates, shared.slices)
	}
	for _, s := range candidates {
		if pool.has(s) && (slice == nil || s.Spec.Pool.Generation > slice.Spec.Pool.Generation) {
			if i := slices.IndexFunc(s.Spec.Devices, func(d resourceapi.Device) bool { return d.Name == result.Device }); i >= 0 {
				slice, device = s, &s.Spec.Devices[i]
			}
		}
	}
	return slice, device
}
