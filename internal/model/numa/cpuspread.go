package numa

import (
	"math"
	"math/bits"
)

// This file follows takeByTopologyNUMADistributed, rangeNUMANodesNeededToSatisfy
// and iterateCombinations, in pkg/kubelet/cm/cpumanager/cpu_assignment.go.

// cpuSpreader is distribute-cpus-across-numa. It splits a request evenly over
// the fewest zones that allow it, and among those takes the ones that leave the
// zones' free CPUs closest to equal. CPUs go in units: cores with
// full-pcpus-only, and otherwise threads.
type cpuSpreader struct {
	work       *Work
	need, unit int
	zones      []int // those with free CPUs, in the order of packing
	withFree   Mask
	// Each zone's free CPUs: now, after the equal shares, and after the remainder.
	free, left, dealt [MaxZones]int64
	mean              float64 // of the free CPUs afterwards, which is the same for every split

	sets, subsets      combination
	set, roomy, subset []int
	// The zones that get an equal share, and those among them that share what is left over.
	best, bestExtra, extra []int
	neverEnds, repaired    bool
	// bySocket is the layout, if a set of zones within one socket beats any other.
	bySocket *cpuLayout
	zoneCPUs cpuSet
}

// spread takes p.need CPUs with the help of a second picker, and reports whether the kubelet can.
func (s *cpuSpreader) spread(p, inZone *cpuPicker, unit, hintWidth int, bySocket bool) bool {
	if p.need == 0 || p.need%unit != 0 {
		p.pack(false)
		return true
	}
	s.start(p, unit)
	s.bySocket = nil
	if bySocket && !p.features.SpreadIgnoresSockets {
		s.bySocket = p.cpuLayout
	}
	units := p.need / unit
	unitsPerZone := ceilDiv(ceilDiv(len(p.ids), unit), p.zonesWithCPUs)
	narrowest, widest := ceilDiv(units, unitsPerZone), min(units, s.withFree.Count())
	if p.features.SpreadCoversHint && hintWidth <= widest {
		narrowest = max(narrowest, hintWidth)
	}
	for width := narrowest; width <= widest; width++ {
		found := s.chooseZones(width)
		if s.neverEnds {
			return false
		}
		if found {
			return s.take(p, inZone)
		}
	}
	p.pack(false)
	return true
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (s *cpuSpreader) start(p *cpuPicker, unit int) {
	s.work, s.need, s.unit, s.neverEnds = p.work, p.need, unit, false
	s.repaired = p.features.SpreadRepaired
	s.zones = append(s.zones[:0], p.zoneOrder()...)
	s.withFree = MaskOf(s.zones...)
	for _, z := range s.zones {
		s.free[z] = int64(p.zones[z].count(p.free))
	}
	s.mean = thousandths(float64(p.free.count()-p.need) / float64(s.withFree.Count()))
}

// share is what each zone of a set gets before the remainder. With lower set, it is no more than any of them has.
func (s *cpuSpreader) share(set []int, lower bool) int {
	units := s.need / len(set) / s.unit
	for i := 0; lower && i < len(set); i++ {
		units = min(units, int(s.free[set[i]])/s.unit)
	}
	return units * s.unit
}

// isFavoured reports whether a set is of the kind that beats all others. Without align-by-socket every set is.
func (s *cpuSpreader) isFavoured(set []int) bool {
	if s.bySocket == nil {
		return true
	}
	sockets, _ := s.bySocket.socketsOf(MaskOf(set...))
	return sockets <= 1
}

// chooseZones sets s.best and s.bestExtra for a width, if any set of it will do.
func (s *cpuSpreader) chooseZones(width int) bool {
	best := math.Inf(1)
	s.best = s.best[:0]
	ownsBest, bestIsFavoured := false, false
	for ok := s.sets.start(len(s.zones), width); ok && !s.neverEnds && !s.work.Exhausted(); ok = s.sets.next() {
		s.work.Spend(4 * width)
		s.set = s.sets.pick(s.set[:0], s.zones)
		ownsBest = ownsBest && !s.repaired && s.sets.overwritesPrevious()
		if ownsBest {
			s.best = append(s.best[:0], s.set...)
		}
		if best == 0 && bestIsFavoured {
			break
		}
		if !s.canSplit(s.set) {
			continue
		}
		favoured, toBeat := s.isFavoured(s.set), best
		if favoured && !bestIsFavoured {
			toBeat = math.Inf(1)
		}
		if imbalance := s.leastImbalance(s.set, toBeat); imbalance < toBeat && (favoured || !bestIsFavoured) {
			best, ownsBest, bestIsFavoured = imbalance, true, favoured
			s.best = append(s.best[:0], s.set...)
			s.bestExtra = append(s.bestExtra[:0], s.extra...)
		}
	}
	return len(s.best) > 0
}

func (s *cpuSpreader) canSplit(set []int) bool {
	share, unit := int64(s.share(set, s.bySocket != nil)), int64(s.unit)
	var inUnits int64
	for _, z := range set {
		if s.free[z] < share {
			return false
		}
		inUnits += s.free[z] / unit * unit
	}
	return inUnits >= int64(s.need) && MaskOf(set...).Sum(s.free[:]) >= int64(s.need)
}

// leastImbalance tries every subset of the set for the remainder, and leaves the
// best in s.extra. It gives up on a set that cannot do better than toBeat.
func (s *cpuSpreader) leastImbalance(set []int, toBeat float64) float64 {
	s.work.Spend(4 * s.withFree.Count())
	share := s.share(set, s.bySocket != nil)
	copy(s.left[:], s.free[:bits.Len64(uint64(s.withFree))])
	for _, z := range set {
		s.left[z] -= int64(share)
	}
	var squares float64
	for z := range s.withFree.All() {
		squares += s.square(s.left[z])
	}
	s.extra = s.extra[:0]
	remainder := s.need - share*len(set)
	if remainder == 0 {
		return s.imbalance(squares)
	}
	// With larger units, or a zone that is listed under two sockets, the kubelet
	// may get stuck on any subset, so all have to be tried.
	mayStick := s.unit > 1 || len(s.zones) > s.withFree.Count()
	if !mayStick && s.imbalance(squares+s.dealIdeally(set, remainder)) >= toBeat {
		return math.Inf(1)
	}
	s.roomy = s.roomy[:0]
	for _, z := range set {
		if s.left[z] >= int64(s.unit) {
			s.roomy = append(s.roomy, z)
		}
	}
	best, bestSquares := math.Inf(1), math.Inf(1)
	for size := len(s.roomy); size > 0; size-- {
		ownsBest := false
		for ok := s.subsets.start(len(s.roomy), size); ok && !s.work.Exhausted(); ok = s.subsets.next() {
			s.subset = s.subsets.pick(s.subset[:0], s.roomy)
			ownsBest = ownsBest && !s.repaired && s.subsets.overwritesPrevious()
			if after := squares + s.deal(s.subset, remainder); after < bestSquares && s.imbalance(after) < best {
				best, bestSquares, ownsBest = s.imbalance(after), after, true
			}
			if ownsBest {
				s.extra = append(s.extra[:0], s.subset...)
			}
		}
	}
	return best
}

// deal hands the remainder round the subset, a unit at a time, and returns what
// that does to the sum of squares: infinity if the subset has too little.
func (s *cpuSpreader) deal(subset []int, remainder int) (change float64) {
	s.work.Spend(16 + 4*len(subset) + remainder)
	var total int64
	for _, z := range subset {
		s.dealt[z] = s.left[z]
		total += s.left[z]
		if s.repaired {
			total -= s.left[z] % int64(s.unit)
		}
	}
	if total < int64(remainder) {
		return math.Inf(1)
	}
	for unit := int64(s.unit); remainder > 0; {
		before := remainder
		for _, z := range subset {
			if left := s.dealt[z]; remainder > 0 && left >= unit {
				change += s.square(left-unit) - s.square(left)
				s.dealt[z] -= unit
				remainder -= s.unit
			}
		}
		if remainder == before {
			s.neverEnds = true // the kubelet goes round for ever
			return math.Inf(1)
		}
	}
	return change
}

// dealIdeally returns a lower bound on the result of deal, by taking each CPU from the zone that has most left.
func (s *cpuSpreader) dealIdeally(set []int, remainder int) (change float64) {
	s.work.Spend(remainder * len(set))
	for _, z := range set {
		s.dealt[z] = s.left[z]
	}
	for range remainder {
		fullest := set[0]
		for _, z := range set {
			if s.dealt[z] > s.dealt[fullest] {
				fullest = z
			}
		}
		change += s.square(s.dealt[fullest]-1) - s.square(s.dealt[fullest])
		s.dealt[fullest]--
	}
	return change
}

func (s *cpuSpreader) square(free int64) float64 {
	deviation := float64(free) - s.mean
	return deviation * deviation
}

// imbalance is the standard deviation of the zones' free CPUs, rounded as the kubelet rounds it.
func (s *cpuSpreader) imbalance(squares float64) float64 {
	return thousandths(math.Sqrt(max(squares, 0) / float64(s.withFree.Count())))
}

func thousandths(x float64) float64 { return math.Round(x*1000) / 1000 }

// take packs the chosen amounts within each zone.
func (s *cpuSpreader) take(p, inZone *cpuPicker) bool {
	takeFrom := func(zone, n int) bool {
		s.zoneCPUs = zeroed(s.zoneCPUs, len(p.free))
		p.zones[zone].copyPart(s.zoneCPUs, p.free)
		if s.zoneCPUs.count() < n {
			return false
		}
		inZone.start(p.cpuLayout, p.work, s.zoneCPUs, n)
		inZone.pack(false)
		p.takeSet(inZone.taken)
		return true
	}
	share := s.share(s.best, !p.features.SpreadKeepsShare)
	for _, z := range s.best {
		takeFrom(z, share)
	}
	for remainder := s.need - share*len(s.best); remainder > 0; {
		before := remainder
		for _, z := range s.bestExtra {
			if remainder > 0 && takeFrom(z, s.unit) {
				remainder -= s.unit
			}
		}
		if remainder == before || p.work.Exhausted() {
			return false // the kubelet goes round for ever
		}
	}
	return p.need == 0
}

// combination steps through the ways to choose k of n things, in lexical order.
type combination struct {
	n       int
	indexes []int
	changed int // the first position that the last step changed
}

func (c *combination) start(n, k int) bool {
	c.n, c.indexes, c.changed = n, c.indexes[:0], 0
	for i := range k {
		c.indexes = append(c.indexes, i)
	}
	return k <= n
}

func (c *combination) next() bool {
	k := len(c.indexes)
	for c.changed = k - 1; c.changed >= 0; c.changed-- {
		if first := c.indexes[c.changed] + 1; first+k-c.changed <= c.n {
			for i := c.changed; i < k; i++ {
				c.indexes[i] = first + i - c.changed
			}
			return true
		}
	}
	return false
}

func (c *combination) pick(dst, from []int) []int {
	for _, i := range c.indexes {
		dst = append(dst, from[i])
	}
	return dst
}

// overwritesPrevious reports whether, in the kubelet, this combination lands in
// the array of the one before. The kubelet builds combinations with append and
// keeps the best without copying it, so later ones overwrite its end until the
// array is replaced, which happens at lengths 1, 2, 3, 5, 9 and so on.
func (c *combination) overwritesPrevious() bool {
	k := len(c.indexes)
	return k > 3 && c.changed > 1<<(bits.Len(uint(k-1))-1)
}
