package numa

import (
	"iter"
	"math/bits"
)

// Mask is a set of zones. Bit i stands for Spec.Zones[i]: an index, never an ID.
// Zones are sorted by ID, so masks compare as the kubelet's own do.
type Mask uint64

// MaskOf returns the mask of the zones with the given indexes.
func MaskOf(zones ...int) Mask {
	var m Mask
	for _, z := range zones {
		m |= 1 << z
	}
	return m
}

// Count returns the number of zones in the mask, its width.
func (m Mask) Count() int { return bits.OnesCount64(uint64(m)) }

// Has reports whether the zone with the given index is in the mask.
func (m Mask) Has(zone int) bool { return m>>zone&1 != 0 }

// All yields the indexes of the zones in ascending order.
func (m Mask) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := m; rest != 0; rest &= rest - 1 {
			if !yield(rest.First()) {
				return
			}
		}
	}
}

// First returns the index of the first zone.
func (m Mask) First() int { return bits.TrailingZeros64(uint64(m)) }

// Lowest keeps only the first zone.
func (m Mask) Lowest() Mask { return m & -m }

// Contains reports whether the mask has every zone of other.
func (m Mask) Contains(other Mask) bool { return other&^m == 0 }

// Sum adds up the entries of perZone that are in the mask.
func (m Mask) Sum(perZone []int64) int64 {
	var total int64
	for ; m != 0; m &= m - 1 {
		total += perZone[m.First()]
	}
	return total
}
