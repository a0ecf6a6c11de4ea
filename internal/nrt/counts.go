package nrt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/numafit/numafit/internal/numa"
)

// This file reads the standard part of the object: the zones and their counts.

const (
	zoneType   = "Node"
	zonePrefix = "node-"

	resourceCPU = string(v1.ResourceCPU)

	// maxZoneResources bounds the resources that one zone lists.
	maxZoneResources = 256
	// The largest amounts leave room to add up every zone without overflow.
	maxCount = 1 << 24
	maxBytes = 1 << 50

	// The distances that ACPI gives a zone's own memory and an unreachable one.
	localDistance   = 10
	unknownDistance = 255
)

// zone is one NUMA zone of the object. It points into the object.
type zone struct {
	id     int
	raw    *v1alpha2.Zone
	counts []count // by name
}

// count is one resource of a zone, in CPUs, bytes or devices.
type count struct {
	name                             string
	capacity, allocatable, available int64
}

// zones are in ascending order of ID, so that a position is a zone index.
type zones []zone

func isMemory(name string) bool {
	return name == string(v1.ResourceMemory) || strings.HasPrefix(name, v1.ResourceHugePagesPrefix)
}

// isDevice reports whether name is one that a device plugin can register.
func isDevice(name string) bool {
	return strings.Contains(name, "/") && !strings.Contains(name, v1.ResourceDefaultNamespacePrefix) && !isMemory(name)
}

// checkName refuses a resource name that could not be written as a field, or
// printed safely. Every name that Kubernetes allows passes.
func checkName(name string) error {
	const longestQualifiedName = 253 + 1 + 63
	odd := func(r rune) bool { return r <= ' ' || r > '~' || r == '=' || r == '@' }
	if len(name) > longestQualifiedName || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("%s is not a resource name", quote(name))
	}
	return nil
}

func readZones(list v1alpha2.ZoneList) (zones, error) {
	zs := make(zones, 0, min(len(list), numa.MaxZones))
	for i := range list {
		raw := &list[i]
		if !strings.EqualFold(raw.Type, zoneType) {
			continue
		}
		id, ok := zoneID(raw.Name)
		if !ok {
			return nil, fmt.Errorf("zone %s is not named %s<number>", quote(raw.Name), zonePrefix)
		}
		if len(zs) == numa.MaxZones {
			return nil, fmt.Errorf("more than %d NUMA zones", numa.MaxZones)
		}
		counts, err := readCounts(raw.Resources)
		if err != nil {
			return nil, fmt.Errorf("zone %s: %w", zoneName(id), err)
		}
		zs = append(zs, zone{id: id, raw: raw, counts: counts})
	}
	if len(zs) == 0 {
		return nil, fmt.Errorf("no zone of type %s", zoneType)
	}
	slices.SortFunc(zs, func(a, b zone) int { return cmp.Compare(a.id, b.id) })
	for i := 1; i < len(zs); i++ {
		if zs[i].id == zs[i-1].id {
			return nil, fmt.Errorf("zone %s is listed twice", zoneName(zs[i].id))
		}
	}
	return zs, nil
}

func zoneName(id int) string { return fmt.Sprint(zonePrefix, id) }

func zoneID(name string) (int, bool) {
	digits, ok := strings.CutPrefix(name, zonePrefix)
	id, err := parseID(digits)
	return id, ok && err == nil
}

// readCounts keeps the resources that the kubelet can align.
func readCounts(list v1alpha2.ResourceInfoList) ([]count, error) {
	if len(list) > maxZoneResources {
		return nil, fmt.Errorf("more than %d resources", maxZoneResources)
	}
	counts := make([]count, 0, len(list))
	for i := range list {
		name := list[i].Name
		if name != resourceCPU && !isMemory(name) && !isDevice(name) {
			// Skipping a misspelt "cpu" would pass every pod.
			if len(content.IsLabelKey(name)) > 0 || strings.EqualFold(name, resourceCPU) || isMemory(strings.ToLower(name)) {
				return nil, fmt.Errorf("%s is not a resource name", quote(name))
			}
			continue
		}
		if err := checkName(name); err != nil {
			return nil, err
		}
		c, err := readCount(&list[i])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		counts = append(counts, c)
	}
	slices.SortFunc(counts, func(a, b count) int { return cmp.Compare(a.name, b.name) })
	for i := 1; i < len(counts); i++ {
		if counts[i].name == counts[i-1].name {
			return nil, fmt.Errorf("%s is listed twice", counts[i].name)
		}
	}
	return counts, nil
}

func readCount(info *v1alpha2.ResourceInfo) (c count, err error) {
	c.name = info.Name
	limit := int64(maxCount)
	if isMemory(c.name) {
		limit = maxBytes
	}
	if c.capacity, err = wholeUnits(info.Capacity, limit); err != nil {
		return c, fmt.Errorf("capacity %w", err)
	}
	if c.allocatable, err = wholeUnits(info.Allocatable, limit); err != nil {
		return c, fmt.Errorf("allocatable %w", err)
	}
	if c.available, err = wholeUnits(info.Available, limit); err != nil {
		return c, fmt.Errorf("available %w", err)
	}

	// A client that leaves a field unset sends zero.
	if c.allocatable == 0 && c.available > 0 {
		c.allocatable = cmp.Or(c.capacity, c.available)
	}
	c.capacity = cmp.Or(c.capacity, c.allocatable)

	switch {
	case c.available > c.allocatable:
		return c, fmt.Errorf("available %d exceeds allocatable %d", c.available, c.allocatable)
	case c.allocatable > c.capacity && !isMemory(c.name):
		// Memory is exempt. Its capacity decides nothing, and can shrink under
		// a kubelet that goes on using the sizes it saw at start.
		return c, fmt.Errorf("allocatable %d exceeds capacity %d", c.allocatable, c.capacity)
	}
	return c, nil
}

// wholeUnits rounds down: part of a CPU or a device cannot be given out.
func wholeUnits(q resource.Quantity, limit int64) (int64, error) {
	if q.Sign() < 0 {
		return 0, errors.New("is negative")
	}
	// Exact arithmetic on a quantity such as 1e999999999 takes minutes.
	switch approximate := q.AsApproximateFloat64(); {
	case approximate > float64(limit):
		return 0, fmt.Errorf("exceeds %d", limit)
	case q.IsZero() || approximate < 1:
		return 0, nil
	}
	n := q.Value()
	if q.CmpInt64(n) < 0 {
		n--
	}
	return n, nil
}

// count returns zero amounts for a resource that the zone does not list.
func (z *zone) count(name string) count {
	for _, c := range z.counts {
		if c.name == name {
			return c
		}
	}
	return count{}
}

func (zs zones) index(id int) (int, bool) {
	return slices.BinarySearchFunc(zs, id, func(z zone, id int) int { return cmp.Compare(z.id, id) })
}

// parseMask turns a list of zone IDs into a mask of indexes.
func (zs zones) parseMask(list string) (numa.Mask, error) {
	var buf [numa.MaxZones]int
	ids, err := appendIDs(buf[:0], list)
	if err != nil {
		return 0, err
	}
	var mask numa.Mask
	for _, id := range ids {
		i, found := zs.index(id)
		if !found {
			return 0, fmt.Errorf("there is no zone %s", zoneName(id))
		}
		mask |= 1 << i
	}
	return mask, nil
}

// distances returns the matrix of costs, or nil if no zone has any.
func (zs zones) distances() ([][]int, error) {
	if !slices.ContainsFunc(zs, func(z zone) bool { return len(z.raw.Costs) > 0 }) {
		return nil, nil
	}
	matrix := slices.Collect(slices.Chunk(slices.Repeat([]int{unknownDistance}, len(zs)*len(zs)), len(zs)))
	for from, z := range zs {
		matrix[from][from] = localDistance
		for _, cost := range z.raw.Costs {
			id, named := zoneID(cost.Name)
			to, found := zs.index(id)
			if !named || !found {
				continue
			}
			if cost.Value < 0 || cost.Value > maxID {
				return nil, fmt.Errorf("zone %s: the cost to %s is %d, not from 0 to %d", zoneName(z.id), zoneName(id), cost.Value, maxID)
			}
			matrix[from][to] = int(cost.Value)
		}
	}
	return matrix, nil
}

// allocates reports whether some zone gives out a resource that matches. With
// a manager off, publishers list its resources as zero or not at all.
func (zs zones) allocates(matches func(name string) bool) bool {
	return slices.ContainsFunc(zs, func(z zone) bool {
		return slices.ContainsFunc(z.counts, func(c count) bool { return c.allocatable > 0 && matches(c.name) })
	})
}

// describe gives the zones' distances, CPU counts and memory to the model. A
// manager whose resources no zone gives out is taken to be off.
func (zs zones) describe(settings numa.Settings) (numa.Spec, numa.Free, error) {
	settings.StaticCPU = settings.StaticCPU && zs.allocates(func(name string) bool { return name == resourceCPU })
	settings.StaticMemory = settings.StaticMemory && zs.allocates(isMemory)
	spec := numa.Spec{Settings: settings, Zones: make([]numa.Zone, len(zs))}
	free := numa.Free{Zones: make([]numa.ZoneFree, len(zs))}

	distances, err := zs.distances()
	if err != nil {
		return spec, free, err
	}
	for i, z := range zs {
		spec.Zones[i].ID = z.id
		if distances != nil {
			spec.Zones[i].Distances = distances[i]
		}
		if cpu := z.count(resourceCPU); settings.StaticCPU {
			spec.Zones[i].CPUCapacity, spec.Zones[i].CPUAllocatable = int(cpu.capacity), int(cpu.allocatable)
			free.Zones[i].CPUs = int(cpu.available)
		}
		if settings.StaticMemory {
			spec.Zones[i].Memory, free.Zones[i].Memory = z.memory()
		}
	}
	return spec, free, nil
}

func (z *zone) memory() (allocatable, available map[string]int64) {
	allocatable, available = map[string]int64{}, map[string]int64{}
	for _, c := range z.counts {
		if isMemory(c.name) {
			allocatable[c.name], available[c.name] = c.allocatable, c.available
		}
	}
	return allocatable, available
}

// describeCounts is the node as far as its counts show it.
func (zs zones) describeCounts(k Kubelet) (numa.Spec, numa.Free, error) {
	k.CPUPolicy, k.MemoryPolicy = cpuPolicyStatic, memoryPolicyStatic
	spec, free, err := zs.describe(k.Settings())
	if err != nil {
		return spec, free, err
	}
	for i, z := range zs {
		for _, c := range z.counts {
			if isDevice(c.name) {
				spec.Devices = append(spec.Devices, numa.DevicePool{Resource: c.name, Zones: 1 << i, Capacity: int(c.capacity), Healthy: int(c.allocatable)})
				free.Devices = append(free.Devices, numa.DeviceCount{Resource: c.name, Zones: 1 << i, Count: int(c.available)})
			}
		}
	}
	return spec, free, nil
}
