package nrt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/numafit/numafit/internal/model/numa"
)

// The devices attribute has one record for each resource and set of zones.
// Devices on no zone have no zones field, and may have a topology field.
//
//	resource=example.com/gpu zones=0 capacity=4 healthy=4 free=1

// zonelessTopologies are the values of the topology field. An unknown one is read as none.
var zonelessTopologies = []string{numa.NoTopology: "", numa.EmptyTopology: "empty", numa.UnknownZone: "unknown-zone"}

// pool is a device pool together with what is free in it.
type pool struct {
	numa.DevicePool
	free int
}

// pools returns the report's pools by resource and zones.
func (e *encoder) pools() []pool {
	var pools []pool
	for _, p := range e.Devices {
		if e.excluded(p.Resource) {
			continue
		}
		free := 0
		for _, c := range e.Free.Devices {
			if c.Resource == p.Resource && c.Zones == p.Zones {
				free += c.Count
			}
		}
		pools = append(pools, pool{p, free})
	}
	slices.SortFunc(pools, func(a, b pool) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Zones, b.Zones))
	})
	return pools
}

func (e *encoder) formatPools(pools []pool) string {
	lines := make([]string, len(pools))
	for i, p := range pools {
		zones := ""
		if p.Zones != 0 {
			zones = " zones=" + e.formatMask(p.Zones)
		} else if p.Topology != numa.NoTopology {
			zones = " topology=" + zonelessTopologies[p.Topology]
		}
		counts := "healthy=%d free=%d"
		if e.cannotBeAligned(p, pools) {
			// A reader that does not know the topology field would take these devices for usable.
			counts = "healthy=0 free=0 unalignable-healthy=%d unalignable-free=%d"
		}
		lines[i] = fmt.Sprintf("resource=%s%s capacity=%d "+counts, p.Resource, zones, p.Capacity, p.Healthy, p.free)
	}
	return strings.Join(lines, "\n")
}

// cannotBeAligned reports whether the kubelet rejects every pod that asks for one of
// the pool's devices, because it must align the resource and no device is on a real zone.
func (e *encoder) cannotBeAligned(p pool, all []pool) bool {
	policy := numa.Policy(e.policy())
	return p.Topology == numa.UnknownZone && policy.Strict() &&
		!slices.ContainsFunc(all, func(other pool) bool { return other.Resource == p.Resource && other.Zones != 0 })
}

func (zs zones) parsePools(value string) ([]pool, error) {
	var pools []pool
	for record := range records(value) {
		if len(pools) == numa.MaxDevicePools {
			return nil, fmt.Errorf("more than %d pools", numa.MaxDevicePools)
		}
		p, err := zs.parsePool(record)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", quote(record), err)
		}
		pools = append(pools, p)
	}
	return pools, nil
}

func (zs zones) parsePool(record string) (p pool, err error) {
	p.Capacity, p.Healthy, p.free = -1, -1, -1
	for key, value := range fields(record) {
		switch key {
		case "resource":
			p.Resource, err = value, checkName(value)
		case "zones":
			p.Zones, err = zs.parseMask(value)
		case "topology":
			p.Topology = numa.ZonelessTopology(max(slices.Index(zonelessTopologies, value), 0))
		case "capacity":
			p.Capacity, err = parseCount(value)
		case "healthy", "unalignable-healthy": // The second comes later, and has the true count.
			p.Healthy, err = parseCount(value)
		case "free", "unalignable-free":
			p.free, err = parseCount(value)
		}
		if err != nil {
			return p, err
		}
	}
	if !isDevice(p.Resource) || min(p.Capacity, p.Healthy, p.free) < 0 {
		return p, errors.New("a pool needs an extended resource, capacity, healthy and free")
	}
	return p, nil
}

// deviceCounts is the standard view of pools, which must be sorted by
// resource. A device on several zones counts in each, as in RTE's objects.
func deviceCounts(pools []pool, zone int) []count {
	var counts []count
	for _, p := range pools {
		if p.Zones&(1<<zone) == 0 {
			continue
		}
		if len(counts) == 0 || counts[len(counts)-1].name != p.Resource {
			counts = append(counts, count{name: p.Resource})
		}
		c := &counts[len(counts)-1]
		c.capacity += int64(p.Capacity)
		c.allocatable += int64(p.Healthy)
		c.available += int64(p.free)
	}
	return counts
}

// checkPools makes sure that the zones' counts and the pools agree.
func (zs zones) checkPools(pools []pool) error {
	slices.SortStableFunc(pools, func(a, b pool) int { return cmp.Compare(a.Resource, b.Resource) })
	for i, z := range zs {
		listed := slices.DeleteFunc(slices.Clone(z.counts), func(c count) bool { return !isDevice(c.name) })
		if !slices.Equal(listed, deviceCounts(pools, i)) {
			return fmt.Errorf("does not match the counts of zone %s", zoneName(z.id))
		}
	}
	return nil
}
