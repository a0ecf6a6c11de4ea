package numa

import "github.com/numafit/numafit/internal/model/podinfo"

const (
	cpuName    = "cpu"
	memoryName = "memory"
)

// Kind tells which of the kubelet's managers hands a resource out.
type Kind = podinfo.ResourceKind

// The kinds of resource.
const (
	KindCPU    = podinfo.CPU
	KindMemory = podinfo.Memory // memory and hugepages, in bytes
	KindDevice = podinfo.Device
)

// Resource is something that the kubelet hands out by zone.
type Resource struct {
	Name string
	Kind Kind
}

// MachineResource is a Resource on one machine. It must not be changed.
type MachineResource struct {
	Resource
	Index     int  // as in Machine.Resource
	HintZones Mask // the zones that its hints range over
	// Per zone. Capacity sets the preferred width, and includes reserved CPUs and
	// unhealthy devices. A device on several zones counts in each.
	capacity, allocatable []int64
	weight                int64 // in the score of a hint

	// For memory, first is the index in Machine.memory. For devices, the
	// resource's pools are Machine.pools[first:first+len(poolZones)].
	first        int
	PoolZones    []Mask // of each of those pools
	poolCapacity []int64
	Healthy      int64
	SpansZones   bool // some device sits on several zones
	// ZonelessBlocksHints is set if the devices on no zone still have a TopologyInfo. Once
	// an init container holds such a device, the next container gets no hint.
	ZonelessBlocksHints bool
	servedByDRA         bool // see Settings.ServedByDRA
}

func (r *MachineResource) addPool(p pool) {
	r.PoolZones = append(r.PoolZones, p.zones)
	r.poolCapacity = append(r.poolCapacity, p.capacity)
	r.Healthy += p.healthy
	if p.capacity == 0 {
		return
	}
	r.HintZones |= p.zones
	r.SpansZones = r.SpansZones || p.zones.Count() > 1
	for z := range p.zones.All() {
		r.capacity[z] += p.capacity
		r.allocatable[z] += p.healthy
	}
}

// own returns the resource's part of a slice that has an entry for each pool of the machine.
func (r *MachineResource) own(perPool []int64) []int64 {
	return perPool[r.first : r.first+len(r.PoolZones)]
}

// The accessors below serve scores and displays. Only Listed allocates.

// NumZones returns the number of zones.
func (m *Machine) NumZones() int { return len(m.spec.Zones) }

// ZoneID returns the NUMA node ID of the zone with the given index.
func (m *Machine) ZoneID(zone int) int { return m.spec.Zones[zone].ID }

// NumResources returns the number of resources that the machine hands out:
// CPUs, memory types and devices, in that order. Those of a manager that is off
// are left out. Devices with no topology are in, though no zone has any.
func (m *Machine) NumResources() int { return len(m.resources) }

// Resource returns the resource with the given index.
func (m *Machine) Resource(index int) Resource { return m.resources[index].Resource }

// ResourceIndex returns the index of the named resource, or -1 if the machine does not hand it out.
func (m *Machine) ResourceIndex(name string) int {
	for i := range m.resources {
		if m.resources[i].Name == name {
			return i
		}
	}
	return -1
}

// ResourceFor returns the machine's index for one of a demand's resources, or -1
// if this kubelet does not hand the resource out to this pod.
func (m *Machine) ResourceFor(d *Demand, resource int) int {
	r := d.Resources[resource]
	if r.Kind != KindDevice && d.podLevel && !m.spec.Settings.Features.PinsPodLevel {
		return -1
	}
	return m.ResourceIndex(r.Name)
}

// leavesToDRA reports whether the device manager skips a request when it allocates.
// It gives hints for the request all the same.
func (m *Machine) leavesToDRA(r *MachineResource, request Request) bool {
	return !m.spec.Settings.Features.NoDRAExtendedResources && (request.dra || r.servedByDRA && request.Amount > 0)
}

// Capacity returns a zone's amount of a resource, reserved CPUs and unhealthy devices included.
func (m *Machine) Capacity(resource, zone int) int64 { return m.resources[resource].capacity[zone] }

// Allocatable returns how much of a resource is free in an idle zone. Here and
// in the other accessors a device on several zones counts in each of them.
func (m *Machine) Allocatable(resource, zone int) int64 {
	return m.resources[resource].allocatable[zone]
}

// Available returns how much of a resource is free in a zone.
func (m *Machine) Available(s *State, resource, zone int) int64 {
	r := &m.resources[resource]
	switch r.Kind {
	case KindCPU:
		return int64(m.cpus.zones[zone].count(s.cpus))
	case KindMemory:
		return m.freeMemory(s, r.first)[zone]
	default:
		return countTouching(r.PoolZones, r.own(m.freeDevices(s)), 1<<zone)
	}
}

// Width returns the number of zones that the kubelet prefers for an amount of
// one resource: the fewest whose capacity covers it, or 0 if the machine's does
// not. Devices on several zones can make the kubelet's figure larger.
func (m *Machine) Width(resource int, amount int64) int {
	r := &m.resources[resource]
	for rest, width := r.HintZones, 1; rest != 0; width++ {
		largest := rest.First()
		for z := range rest.All() {
			if r.capacity[z] > r.capacity[largest] {
				largest = z
			}
		}
		amount -= r.capacity[largest]
		if amount <= 0 {
			return width
		}
		rest &^= 1 << largest
	}
	return 0
}

// MeanDistance returns the mean distance over all ordered pairs of the zones,
// each with itself included, or 0 for no zones. Unknown distances count as
// Linux's defaults: 10 within a zone and 20 between two.
func (m *Machine) MeanDistance(zones Mask) float64 {
	width := zones.Count()
	if width == 0 {
		return 0
	}
	return float64(m.distances.total(zones)) / float64(width*width)
}

// countTouching counts the devices that sit on any of the zones.
func countTouching(pools []Mask, counts []int64, zones Mask) int64 {
	var total int64
	for i, count := range counts {
		if pools[i]&zones != 0 {
			total += count
		}
	}
	return total
}

// Listed returns, by the machine's resource index, how much the kubelet's
// podresources API shows for the pod. That leaves out plain init containers.
func (m *Machine) Listed(d *Demand) []int64 {
	amounts := make([]int64, len(m.resources))
	if d == nil {
		return amounts
	}
	for _, c := range d.Containers {
		for _, r := range c.Requests {
			if i := m.ResourceFor(d, r.Resource); i >= 0 && c.Kind != InitContainer && !m.leavesToDRA(&m.resources[i], r) {
				amounts[i] = min(amounts[i]+r.Amount, maxAmount)
			}
		}
	}
	return amounts
}

// HealthyDevices returns how many devices of a resource are healthy, on any zone or on none.
func (m *Machine) HealthyDevices(resource int) int64 { return m.resources[resource].Healthy }

// LacksHealthyDevices reports whether the pod asks for a kind of device that the
// machine has, and of which none is healthy. That is how a device plugin looks
// while it, or its kubelet, restarts.
func (m *Machine) LacksHealthyDevices(d *Demand) bool {
	for _, r := range d.Resources {
		pools, healthy := 0, 0
		for _, pool := range m.spec.Devices {
			if pool.Resource == r.Name {
				pools, healthy = pools+1, healthy+pool.Healthy
			}
		}
		if pools > 0 && healthy == 0 {
			return true
		}
	}
	return false
}
