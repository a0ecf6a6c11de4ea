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

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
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
	// oddity describes the first amount or cost that made no sense, and was replaced by a cautious one.
	oddity error
}

// count is one resource of a zone, in CPUs, bytes or devices.
type count struct {
	name                             string
	capacity, allocatable, available int64
}

// zones are in ascending order of ID, so that a position is a zone index.
type zones []zone

func isCPU(name string) bool { return name == resourceCPU }

// isDevice reports whether name is one that a device plugin can register.
func isDevice(name string) bool {
	return podinfo.IsDevice(name) && !podinfo.IsMemory(name)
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

// readZones returns the zones of type Node, of which there may be none.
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
		z := zone{id: id, raw: raw}
		if err := z.readCounts(); err != nil {
			return nil, fmt.Errorf("zone %s: %w", zoneName(id), err)
		}
		z.checkCosts()
		zs = append(zs, z)
	}
	slices.SortFunc(zs, func(a, b zone) int { return cmp.Compare(a.id, b.id) })
	for i := 1; i < len(zs); i++ {
		if zs[i].id == zs[i-1].id {
			return nil, fmt.Errorf("zone %s is listed twice", zoneName(zs[i].id))
		}
	}
	return zs, nil
}

// oddity returns the first of the zones' oddities, or nil.
func (zs zones) oddity() error {
	for _, z := range zs {
		if z.oddity != nil {
			return fmt.Errorf("zone %s: %w", zoneName(z.id), z.oddity)
		}
	}
	return nil
}

func (z *zone) note(oddity error) { z.oddity = cmp.Or(z.oddity, oddity) }

func zoneName(id int) string { return fmt.Sprint(zonePrefix, id) }

func zoneID(name string) (int, bool) {
	digits, ok := strings.CutPrefix(name, zonePrefix)
	id, err := parseID(digits)
	return id, ok && err == nil
}

// readCounts keeps the resources that the kubelet can align. If a resource's amounts make no sense,
// the zone has none of it available, which affects only the pods that want that resource.
func (z *zone) readCounts() error {
	list := z.raw.Resources
	if len(list) > maxZoneResources {
		return fmt.Errorf("more than %d resources", maxZoneResources)
	}
	z.counts = make([]count, 0, len(list))
	for i := range list {
		name := list[i].Name
		if !isCPU(name) && !podinfo.IsMemory(name) && !isDevice(name) {
			// Skipping a misspelt "cpu" would pass every pod.
			if lower := strings.ToLower(name); len(content.IsLabelKey(name)) > 0 || isCPU(lower) || podinfo.IsMemory(lower) {
				return fmt.Errorf("%s is not a resource name", quote(name))
			}
			continue
		}
		if err := checkName(name); err != nil {
			return err
		}
		c, err := readCount(&list[i])
		if err != nil {
			z.note(fmt.Errorf("%s: %w", name, err))
			// With nothing allocatable, the resource's manager would be taken to be off.
			c.available, c.allocatable = 0, cmp.Or(c.allocatable, 1)
			c.capacity = max(c.capacity, c.allocatable)
		}
		z.counts = append(z.counts, c)
	}

	slices.SortStableFunc(z.counts, func(a, b count) int { return cmp.Compare(a.name, b.name) })
	for i := 1; i < len(z.counts); i++ {
		if name := z.counts[i].name; name == z.counts[i-1].name {
			z.note(fmt.Errorf("%s is listed twice", name))
			z.counts[i-1].available = 0
		}
	}
	z.counts = slices.CompactFunc(z.counts, func(a, b count) bool { return a.name == b.name })
	return nil
}

// readCount returns, beside an error, the amounts that it could read.
func readCount(info *v1alpha2.ResourceInfo) (count, error) {
	c := count{name: info.Name}
	limit := int64(maxCount)
	switch {
	case isCPU(c.name):
		limit = numa.MaxCPUs
	case podinfo.IsMemory(c.name):
		limit = maxBytes
	}
	var fault error
	read := func(field string, q resource.Quantity) int64 {
		n, err := wholeUnits(q, limit)
		if err != nil && fault == nil {
			fault = fmt.Errorf("%s %w", field, err)
		}
		return n
	}
	// nfd-topology-updater's available goes below zero once a pod holds a device that is on two zones.
	c.capacity, c.allocatable, c.available = read("capacity", info.Capacity), read("allocatable", info.Allocatable), read("available", info.Available)

	// A client that leaves a field unset sends zero.
	if c.allocatable == 0 && c.available > 0 {
		c.allocatable = cmp.Or(c.capacity, c.available)
	}
	c.capacity = cmp.Or(c.capacity, c.allocatable)

	switch {
	case fault != nil:
		return c, fault
	case c.available > c.allocatable:
		return c, fmt.Errorf("available %d exceeds allocatable %d", c.available, c.allocatable)
	case c.allocatable > c.capacity && !podinfo.IsMemory(c.name):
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

func saneCost(cost v1alpha2.CostInfo) bool { return cost.Value >= 0 && cost.Value <= maxID }

func (z *zone) checkCosts() {
	for _, cost := range z.raw.Costs {
		if !saneCost(cost) {
			z.note(fmt.Errorf("the cost to %s is %d, not from 0 to %d", quote(cost.Name), cost.Value, maxID))
			return
		}
	}
}

// distances returns the matrix of costs, or nil if no zone has any. An odd cost counts as a missing one.
func (zs zones) distances() [][]int {
	if !slices.ContainsFunc(zs, func(z zone) bool { return len(z.raw.Costs) > 0 }) {
		return nil
	}
	matrix := slices.Collect(slices.Chunk(slices.Repeat([]int{unknownDistance}, len(zs)*len(zs)), len(zs)))
	for from, z := range zs {
		matrix[from][from] = localDistance
		for _, cost := range z.raw.Costs {
			id, named := zoneID(cost.Name)
			if to, found := zs.index(id); named && found && saneCost(cost) {
				matrix[from][to] = int(cost.Value)
			}
		}
	}
	return matrix
}

func (zs zones) anyCount(holds func(count) bool) bool {
	return slices.ContainsFunc(zs, func(z zone) bool { return slices.ContainsFunc(z.counts, holds) })
}

// allocates reports whether some zone gives out a resource that matches. With
// a manager off, publishers list its resources as zero or not at all.
func (zs zones) allocates(matches func(name string) bool) bool {
	return zs.anyCount(func(c count) bool { return c.allocatable > 0 && matches(c.name) })
}

// describe gives the zones' distances, CPU counts and memory to the model. A
// manager whose resources no zone gives out is taken to be off.
func (zs zones) describe(settings numa.Settings) (numa.Spec, numa.Free) {
	settings.StaticCPU = settings.StaticCPU && zs.allocates(isCPU)
	settings.StaticMemory = settings.StaticMemory && zs.allocates(podinfo.IsMemory)
	spec := numa.Spec{Settings: settings, Zones: make([]numa.Zone, len(zs))}
	free := numa.Free{Zones: make([]numa.ZoneFree, len(zs))}

	distances := zs.distances()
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
	return spec, free
}

func (z *zone) memory() (allocatable, available map[string]int64) {
	allocatable, available = map[string]int64{}, map[string]int64{}
	for _, c := range z.counts {
		if podinfo.IsMemory(c.name) {
			allocatable[c.name], available[c.name] = c.allocatable, c.available
		}
	}
	return allocatable, available
}
