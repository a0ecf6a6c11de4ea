package dra

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/numafit/numafit/internal/model/numa"
)

// maskOf returns the machine's zone with an ID, or none if it has no such zone.
func maskOf(m *numa.Machine, id int) numa.Mask {
	for zone := range m.NumZones() {
		if m.ZoneID(zone) == id {
			return numa.MaskOf(zone)
		}
	}
	return 0
}

// gap is the least distance from a zone of one set to a zone of another.
func gap(m *numa.Machine, from, to numa.Mask) int64 {
	least := int64(math.MaxInt64)
	for a := range from.All() {
		for b := range to.All() {
			least = min(least, m.Distance(a, b))
		}
	}
	return least
}

// diameter is the greatest distance between two of the zones.
func diameter(m *numa.Machine, zones numa.Mask) (greatest int64) {
	for a := range zones.All() {
		for b := range zones.All() {
			greatest = max(greatest, m.Distance(a, b))
		}
	}
	return greatest
}

// within returns some zones, and all that are at most a distance from one of them.
func within(m *numa.Machine, centre numa.Mask, distance int64) numa.Mask {
	zones := centre
	for zone := range m.NumZones() {
		if gap(m, centre, numa.MaskOf(zone)) <= distance {
			zones |= numa.MaskOf(zone)
		}
	}
	return zones
}

// rings returns ever wider sets of zones around a centre. It leaves out the
// centre itself, and the set that has all of the candidates.
func rings(m *numa.Machine, centre, candidates numa.Mask) (sets []numa.Mask) {
	for zone := range (candidates &^ centre).All() {
		if ring := within(m, centre, gap(m, centre, numa.MaskOf(zone))); centre != 0 && !ring.Contains(candidates) {
			sets = append(sets, ring)
		}
	}
	slices.Sort(sets) // Each contains the one before it.
	return slices.Compact(sets)
}

func nameZones(m *numa.Machine, zones numa.Mask) string {
	if zones.Count() == 1 {
		return "zone " + join(zones, m.ZoneID)
	}
	return "zones " + join(zones, m.ZoneID)
}

func join(zones numa.Mask, number func(zone int) int) string {
	var texts []string
	for zone := range zones.All() {
		texts = append(texts, strconv.Itoa(number(zone)))
	}
	return strings.Join(texts, ", ")
}
