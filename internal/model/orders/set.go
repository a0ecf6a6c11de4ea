package orders

import "encoding/binary"

const setSize = 128

// set is a set of admissions, by their index in a walk.
type set struct{ low, high uint64 }

func only(i int) set {
	if i < 64 {
		return set{low: 1 << i}
	}
	return set{high: 1 << (i - 64)}
}

func (s set) with(i int) set    { return s.union(only(i)) }
func (s set) has(i int) bool    { return s.covers(only(i)) }
func (s set) union(o set) set   { return set{s.low | o.low, s.high | o.high} }
func (s set) minus(o set) set   { return set{s.low &^ o.low, s.high &^ o.high} }
func (s set) meets(o set) bool  { return s.minus(o) != s }
func (s set) covers(o set) bool { return o.minus(s) == set{} }
func (s set) appendKey(b []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, s.low), s.high)
}
