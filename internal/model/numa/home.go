package numa

import "cmp"

// ContainerSet is some of a pod's containers. Bit i stands for Demand.Containers[i].
type ContainerSet uint64

// With returns the set with one more container. It has room for the first 64.
func (s ContainerSet) With(container int) ContainerSet { return s | 1<<container }

// Home returns the zones in which a device is close to the containers that use
// it. Those are the zones of their pinned CPUs or, if they have none, of their
// pinned memory. If they have neither, the whole pod's CPUs or memory count
// instead, and after those what it has from device plugins. Init containers never count,
// as they soon end.
//
// pinned is false if the pod has none of these. Containers that have no zone in
// common give no zones, with pinned true.
func (d *Demand) Home(placements []Placement, users ContainerSet) (zones Mask, pinned bool) {
	var cpus, memory, devices home
	for i, p := range placements {
		if d.Containers[i].Kind != InitContainer {
			uses := users>>i&1 != 0
			cpus.add(p.CPUs, uses)
			memory.add(p.Memory, uses)
			devices.add(p.Devices, uses)
		}
	}
	switch {
	case cpus.hasUsers:
		return cpus.ofUsers, true
	case memory.hasUsers:
		return memory.ofUsers, true
	case cpus.ofPod != 0:
		return cpus.ofPod, true
	case memory.ofPod != 0:
		return memory.ofPod, true
	case devices.hasUsers:
		return devices.ofUsers, true
	}
	return devices.ofPod, devices.ofPod != 0
}

// home collects the zones of one resource over a pod's containers.
type home struct {
	// ofPod has the zones of any container, and ofUsers those common to the device's users.
	ofPod, ofUsers Mask
	hasUsers       bool
}

func (h *home) add(zones Mask, uses bool) {
	h.ofPod |= zones
	switch {
	case zones == 0 || !uses:
	case h.hasUsers:
		h.ofUsers &= zones
	default:
		h.ofUsers, h.hasUsers = zones, true
	}
}

// HomeOf is Home for a pod that is known only by what it holds.
func (m *Machine) HomeOf(h *Holding) Mask {
	if len(h.cpus) > 0 {
		return m.cpus.zonesOf(h.cpus)
	}
	return cmp.Or(m.ZonesOf(&Holding{memory: h.memory}), m.ZonesOf(h))
}

// Distance returns the kernel's distance between two zones, by index.
func (m *Machine) Distance(from, to int) int64 { return m.distances.rows[from][to] }
