package numa

import (
	"iter"
	"math/bits"
)

// cpuSet is a set of CPUs, a bit for each position in cpuLayout.ids. The sets
// of one machine have the same length, except that a Holding's may be shorter.
type cpuSet []uint64

func (s cpuSet) add(cpu int)      { s[cpu/64] |= 1 << (cpu % 64) }
func (s cpuSet) remove(cpu int)   { s[cpu/64] &^= 1 << (cpu % 64) }
func (s cpuSet) has(cpu int) bool { return s[cpu/64]>>(cpu%64)&1 != 0 }

func (s cpuSet) addAll(other cpuSet) {
	for i, word := range other {
		s[i] |= word
	}
}

func (s cpuSet) removeAll(other cpuSet) {
	for i, word := range other {
		s[i] &^= word
	}
}

func (s cpuSet) keepOnly(other cpuSet) {
	for i := range s {
		s[i] &= other[i]
	}
}

func (s cpuSet) count() int {
	n := 0
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// trimmed drops trailing empty words, so that equal sets have equal lengths.
func (s cpuSet) trimmed() cpuSet {
	for len(s) > 0 && s[len(s)-1] == 0 {
		s = s[:len(s)-1]
	}
	return s
}

// cpuGroup is a zone, socket, uncore cache or core. It stores only the words in which it has CPUs.
type cpuGroup struct {
	offset int // of words[0] in a cpuSet
	words  cpuSet
	size   int
}

// grow adds a CPU, which must come after all that the group has.
func (g *cpuGroup) grow(cpu int) {
	if g.size == 0 {
		g.offset = cpu / 64
	}
	for g.offset+len(g.words) <= cpu/64 {
		g.words = append(g.words, 0)
	}
	g.words.add(cpu - 64*g.offset)
	g.size++
}

// word returns the group's part of word i of a cpuSet.
func (g *cpuGroup) word(i int) uint64 {
	i -= g.offset
	if i >= 0 && i < len(g.words) {
		return g.words[i]
	}
	return 0
}

// count returns how many of the group's CPUs are in s.
func (g *cpuGroup) count(s cpuSet) int {
	n := 0
	for i, word := range g.words {
		if g.offset+i < len(s) {
			n += bits.OnesCount64(word & s[g.offset+i])
		}
	}
	return n
}

// meets reports whether some CPU of s is in both groups.
func (g *cpuGroup) meets(other *cpuGroup, s cpuSet) bool {
	for i, word := range g.words {
		if word&s[g.offset+i]&other.word(g.offset+i) != 0 {
			return true
		}
	}
	return false
}

// copyPart adds to dst those of the group's CPUs that are in src.
func (g *cpuGroup) copyPart(dst, src cpuSet) {
	for i, word := range g.words {
		dst[g.offset+i] |= word & src[g.offset+i]
	}
}

// among yields the group's CPUs that are in s, in ascending order.
func (g *cpuGroup) among(s cpuSet) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range g.words {
			for word &= s[g.offset+i]; word != 0; word &= word - 1 {
				if !yield(64*(g.offset+i) + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// zeroed returns n zeros, in the storage of s if it is large enough.
func zeroed[S ~[]E, E any](s S, n int) S {
	if cap(s) < n {
		return make(S, n)
	}
	s = s[:n]
	clear(s)
	return s
}
