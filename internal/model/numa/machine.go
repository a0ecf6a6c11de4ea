package numa

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// The largest machine that NewMachine accepts.
const (
	MaxZones       = 64 // the kubelet's own limit
	MaxCPUs        = 8192
	MaxMemoryTypes = 16
	MaxDevicePools = 1024

	maxZoneMemory  = 1 << 50
	maxPoolDevices = 1 << 24
	maxDistance    = 1 << 20
)

// Machine is a compiled Spec. It never changes, so goroutines and identical nodes may share one.
type Machine struct {
	spec  Spec
	all   Mask
	crash crash
	// pageSizes has the sizes of hugepages that a pod can name without crashing the kubelet.
	pageSizes []string
	// slowestHints bounds the kubelet's work for one container, in nanoseconds.
	slowestHints float64

	// resources lists what the kubelet hands out by zone: CPUs, then memory
	// types, then devices. A manager that is off contributes nothing.
	resources []MachineResource
	cpus      *cpuLayout        // nil unless the CPU manager is static
	memory    []MachineResource // the memory types, a part of resources
	pools     []pool            // grouped by resource
	distances distances
	idle      State
}

// pool is a compiled DevicePool.
type pool struct {
	resource          int // index in Machine.resources
	zones             Mask
	capacity, healthy int64
}

// NewMachine validates and compiles a spec. It keeps no reference to it.
func NewMachine(spec Spec) (*Machine, error) {
	if err := validateSpec(&spec); err != nil {
		return nil, err
	}
	m := &Machine{spec: cloneSpec(spec), all: ^Mask(0) >> (MaxZones - len(spec.Zones))}
	settings := &m.spec.Settings
	settings.Policy = cmp.Or(settings.Policy, PolicyNone)
	settings.Scope = cmp.Or(settings.Scope, ScopeContainer)
	settings.Version = settings.Version.orDefault()
	if len(settings.Unmodelled) > 0 && settings.Caution == 0 {
		settings.Caution = CautionUnknown
	}
	m.distrustSockets()
	m.distances = newDistances(m.spec.Zones)

	if err := m.addCPUs(); err != nil {
		return nil, err
	}
	firstMemory := len(m.resources)
	if err := m.addMemory(); err != nil {
		return nil, err
	}
	endMemory := len(m.resources)
	if err := m.addDevices(); err != nil {
		return nil, err
	}
	m.memory = m.resources[firstMemory:endMemory]
	m.crash, m.pageSizes, m.idle = m.findCrash(), m.pageSizesOfEveryZone(), m.newIdle()
	slowest, _ := m.littleOfEach(0)
	m.slowestHints = slowest.total()
	return m, nil
}

// Spec returns a copy of the machine's spec, with defaults and derived fields filled in.
func (m *Machine) Spec() Spec { return cloneSpec(m.spec) }

// Settings returns the kubelet settings without copying. Its slices and maps must not be changed.
func (m *Machine) Settings() Settings { return m.spec.Settings }

// CountsOnly reports whether the machine's CPU layout is unknown.
func (m *Machine) CountsOnly() bool { return len(m.spec.CPUs) == 0 }

func validateSpec(spec *Spec) error {
	switch spec.Settings.Policy {
	case "", PolicyNone, PolicyBestEffort, PolicyRestricted, PolicySingleNUMANode:
	default:
		return fmt.Errorf("unknown topology manager policy %q", spec.Settings.Policy)
	}
	switch spec.Settings.Scope {
	case "", ScopeContainer, ScopePod:
	default:
		return fmt.Errorf("unknown topology manager scope %q", spec.Settings.Scope)
	}
	switch {
	case len(spec.Zones) == 0:
		return errors.New("no NUMA zones")
	case len(spec.Zones) > MaxZones:
		return fmt.Errorf("%d NUMA zones, more than the limit of %d", len(spec.Zones), MaxZones)
	case len(spec.CPUs) > MaxCPUs:
		return fmt.Errorf("%d CPUs, more than the limit of %d", len(spec.CPUs), MaxCPUs)
	case len(spec.Devices) > MaxDevicePools:
		return fmt.Errorf("%d device pools, more than the limit of %d", len(spec.Devices), MaxDevicePools)
	}
	previous := -1
	for _, zone := range spec.Zones {
		if zone.ID <= previous {
			return fmt.Errorf("zone %d: IDs must ascend from 0 or more, without repeats", zone.ID)
		}
		previous = zone.ID
		if n := len(zone.Distances); n != 0 && n != len(spec.Zones) {
			return fmt.Errorf("zone %d: %d distances for %d zones", zone.ID, n, len(spec.Zones))
		}
		for _, distance := range zone.Distances {
			if distance < 0 || distance > maxDistance {
				return fmt.Errorf("zone %d: distance %d is outside 0 to %d", zone.ID, distance, maxDistance)
			}
		}
	}
	return nil
}

func cloneSpec(spec Spec) Spec {
	spec.Settings.Unmodelled = slices.Clone(spec.Settings.Unmodelled)
	spec.Settings.ServedByDRA = slices.Clone(spec.Settings.ServedByDRA)
	spec.Settings.UnlistedPageSizes = slices.Clone(spec.Settings.UnlistedPageSizes)
	spec.Settings.ScoreWeights = maps.Clone(spec.Settings.ScoreWeights)
	spec.CPUs = slices.Clone(spec.CPUs)
	spec.Devices = slices.Clone(spec.Devices)
	spec.Zones = slices.Clone(spec.Zones)
	for i := range spec.Zones {
		zone := &spec.Zones[i]
		zone.Distances = slices.Clone(zone.Distances)
		zone.Memory = maps.Clone(zone.Memory)
	}
	return spec
}

func (m *Machine) newResource(name string, kind Kind) MachineResource {
	return MachineResource{
		Resource:    Resource{Name: name, Kind: kind},
		Index:       len(m.resources),
		weight:      m.spec.Settings.scoreWeight(name),
		capacity:    make([]int64, m.NumZones()),
		allocatable: make([]int64, m.NumZones()),
	}
}

func (m *Machine) addCPUs() error {
	cpus := m.spec.CPUs
	if m.CountsOnly() {
		invented, err := inventCPUs(m.spec.Zones)
		if err != nil {
			return err
		}
		cpus = invented
	}
	if len(cpus) == 0 {
		return nil
	}
	layout, err := newCPULayout(cpus, m.NumZones())
	if err != nil {
		return err
	}
	layout.features = m.spec.Settings.Features
	r := m.newResource(cpuName, KindCPU)
	for z := range m.spec.Zones {
		zone, group := &m.spec.Zones[z], &layout.zones[z]
		zone.CPUCapacity, zone.CPUAllocatable = group.size, group.count(layout.allocatable)
		r.capacity[z], r.allocatable[z] = int64(zone.CPUCapacity), int64(zone.CPUAllocatable)
		if group.size > 0 {
			r.HintZones |= 1 << z
		}
	}
	// Counts with no allocatable CPU are how other publishers show a CPU manager that is off.
	if m.spec.Settings.StaticCPU && (!m.CountsOnly() || layout.allocatable.count() > 0) {
		m.cpus = layout
		m.resources = append(m.resources, r)
	}
	return nil
}

func (m *Machine) addMemory() error {
	var names []string
	for _, zone := range m.spec.Zones {
		for _, name := range slices.Sorted(maps.Keys(zone.Memory)) {
			if !podinfo.IsMemory(name) {
				return fmt.Errorf("zone %d: %q is neither memory nor hugepages", zone.ID, name)
			}
			if size := zone.Memory[name]; size < 0 || size > maxZoneMemory {
				return fmt.Errorf("zone %d: %d bytes of %s is outside 0 to 1Pi", zone.ID, size, name)
			}
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
			if len(names) > MaxMemoryTypes {
				return fmt.Errorf("more than %d types of memory", MaxMemoryTypes)
			}
		}
	}
	if !m.spec.Settings.StaticMemory {
		return nil
	}
	slices.SortFunc(names, podinfo.CompareResourceNames)
	for i, name := range names {
		r := m.newResource(name, KindMemory)
		r.HintZones, r.first = m.all, i
		for z, zone := range m.spec.Zones {
			r.capacity[z], r.allocatable[z] = zone.Memory[name], zone.Memory[name]
		}
		m.resources = append(m.resources, r)
	}
	return nil
}

func (m *Machine) addDevices() error {
	// Pools on fewer zones come first. A device on several zones is counted in the
	// zone where the container has other resources, so those must be placed before it.
	pools := slices.SortedFunc(slices.Values(m.spec.Devices), func(a, b DevicePool) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), a.Zones.Count()-b.Zones.Count(), cmp.Compare(a.Zones, b.Zones))
	})
	for i, p := range pools {
		sameResource := i > 0 && pools[i-1].Resource == p.Resource
		switch {
		case p.Resource == "" || p.Resource == cpuName || podinfo.IsMemory(p.Resource):
			return fmt.Errorf("%q is not the name of a device resource", p.Resource)
		case !m.all.Contains(p.Zones):
			return fmt.Errorf("%s: devices on a zone that the machine lacks", p.Resource)
		case p.Topology > UnknownZone || p.Topology != NoTopology && p.Zones != 0:
			return fmt.Errorf("%s: a pool on some zone is marked as being on none", p.Resource)
		case p.Healthy < 0 || p.Healthy > p.Capacity:
			return fmt.Errorf("%s: %d healthy devices out of %d", p.Resource, p.Healthy, p.Capacity)
		case p.Capacity > maxPoolDevices:
			return fmt.Errorf("%s: %d devices, more than the limit of %d", p.Resource, p.Capacity, maxPoolDevices)
		case sameResource && pools[i-1].Zones == p.Zones:
			return fmt.Errorf("%s: two pools on the same zones", p.Resource)
		}
		if !sameResource {
			r := m.newResource(p.Resource, KindDevice)
			r.first, r.servedByDRA = i, slices.Contains(m.spec.Settings.ServedByDRA, p.Resource)
			m.resources = append(m.resources, r)
		}
		index := len(m.resources) - 1
		m.pools = append(m.pools, pool{resource: index, zones: p.Zones, capacity: int64(p.Capacity), healthy: int64(p.Healthy)})
		m.resources[index].addPool(m.pools[i])
		m.widenDeviceHints(&m.resources[index], p)
	}
	return nil
}

// widenDeviceHints applies the cases in which a pool gives its resource other
// hints than those over the zones that have a device.
func (m *Machine) widenDeviceHints(r *MachineResource, p DevicePool) {
	if p.Capacity == 0 {
		return
	}
	r.ZonelessBlocksHints = r.ZonelessBlocksHints || p.Topology != NoTopology
	if m.spec.Settings.Features.DeviceHintsOverAllZones && p.Zones != 0 {
		r.HintZones = m.all
	}
	// The kubelet falls back on all zones if no device is on one that it knows.
	onSomeZone := func(other DevicePool) bool {
		return other.Resource == p.Resource && other.Zones != 0 && other.Capacity > 0
	}
	if p.Topology == UnknownZone && !slices.ContainsFunc(m.spec.Devices, onSomeZone) {
		r.HintZones = m.all
	}
}
