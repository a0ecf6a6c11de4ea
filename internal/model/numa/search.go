package numa

import (
	"cmp"
	"math"
	"slices"
)

// The ranking here follows HintMerger.compare in
// pkg/kubelet/cm/topologymanager/policy.go, and Narrowest and Closest in numa_info.go.

// Ranking keeps, of the masks that it is shown, the one that the kubelet would choose.
type Ranking struct {
	// Best is 0 until a mask is shown.
	Best Mask

	bestDistance int64
	distances    *distances
	closest      bool // at equal width, by distance before number
	target       int  // the best width, or 0 if all masks have the same
}

// NewRanking returns the kubelet's ranking of masks when it aims for a width.
func (o *Outline) NewRanking(target int) Ranking {
	return Ranking{distances: &o.distances, closest: o.PrefersClosest(), target: target}
}

// Consider ranks a mask against the best so far. The result is below 0 if the mask is better by its
// width or distance, and 0 if only its number tells it apart.
func (r *Ranking) Consider(zones Mask) (order int) {
	var distance int64
	if r.closest {
		distance = r.distances.total(zones)
	}
	order = -1
	if r.Best != 0 {
		order = cmp.Or(r.rank(zones.Count())-r.rank(r.Best.Count()), cmp.Compare(distance, r.bestDistance))
	}
	if order < 0 || order == 0 && zones < r.Best {
		r.Best, r.bestDistance = zones, distance
	}
	return order
}

// rank orders widths: the target, then the narrower ones downwards, then the wider ones upwards.
func (r *Ranking) rank(width int) int {
	if width <= r.target {
		return r.target - width
	}
	return width
}

// search finds the mask that the kubelet would rank first, without listing the
// others. It builds masks of one width in ascending order, and leaves a branch
// as soon as no way to complete it can hold the request or beat the best so far.
type search struct {
	Ranking
	work *Work
	// collect keeps every mask in found, and ranks none.
	// keepTies keeps there those that lose to the best only on their number, and the best itself.
	collect, keepTies bool
	found             []Mask
	sockets           SocketRule

	// The mask that is sought is a part of within. Together with outside, it must hold
	// every hint set. If divide is set, it must instead be the intersection of one hint from each.
	hintSets []*hintSet
	within   Mask
	outside  Mask
	divide   bool
	width    int
	cost     int // in steps, of looking at one mask

	richest []uint8 // for each row of each hint set, the zones in descending order of amount
	hardest []uint8 // the zones, by how hard they are to leave out
	kept    []Mask  // for each hint set, the zones that its hint still has
}

func (s *search) start(closest bool) {
	s.closest, s.target, s.collect, s.keepTies, s.sockets = closest, 0, false, false, SocketRule{}
	s.Best, s.found, s.hintSets = 0, s.found[:0], s.hintSets[:0]
}

// offer takes a mask that does what is asked.
func (s *search) offer(zones Mask) {
	if s.collect {
		s.found = append(s.found, zones)
		if len(s.found) > maxBranches {
			s.work.Spend(MaxSteps + 1)
		}
		return
	}
	order := s.Consider(zones)
	if s.keepTies && order < 0 {
		s.found = s.found[:0]
	}
	if s.keepTies && order <= 0 {
		s.found = append(s.found, zones)
	}
}

// narrowest returns the lowest of the narrowest masks that hold one hint set and
// have the given zones, or 0. No mask narrower than atLeast is tried.
func (s *search) narrowest(one *hintSet, including Mask, atLeast int) Mask {
	if atLeast <= 1 && including == 0 {
		// Most requests fit one zone.
		for rest := one.zones; rest != 0; rest &= rest - 1 {
			if one.heldBy(rest.Lowest()) {
				return rest.Lowest()
			}
		}
		atLeast = 2
	}
	if !one.zones.Contains(including) || !one.heldBy(one.zones) {
		return 0
	}
	s.start(false)
	s.hintSets = append(s.hintSets, one)
	s.prepare(one.zones, 0, false)
	for width := max(atLeast, 1); width <= one.zones.Count() && s.Best == 0; width++ {
		s.ofWidth(including, width)
	}
	return s.Best
}

// common considers the masks of one width that hold all the hint sets.
func (s *search) common(within, including Mask, width int) {
	if within.Count() >= width {
		s.prepare(within, 0, false)
		s.ofWidth(including, width)
	}
}

// intersections considers what is left of within after intersecting it with one hint from each hint set.
func (s *search) intersections(within Mask) {
	if within == 0 {
		return
	}
	// Every hint set may offer all its zones, so within itself is a result. So is
	// anything between it and a smaller result: widths have no gaps.
	s.offer(within)
	if within.Count() <= s.target || len(s.hintSets) == 0 {
		return
	}
	s.prepare(within, ^within, len(s.hintSets) > 1)
	for width := s.target; width < within.Count() && s.rank(width) <= s.rank(s.Best.Count()); width++ {
		s.ofWidth(0, width)
	}
}

func (s *search) prepare(within, outside Mask, divide bool) {
	s.within, s.outside, s.divide = within, outside, divide
	s.richest, s.cost = s.richest[:0], 8
	for _, one := range s.hintSets {
		s.cost += len(one.rows)*one.zones.Count() + len(one.pools)
	}
	if divide {
		s.sortByHardness()
	}
}

func (s *search) ofWidth(chosen Mask, width int) {
	if !s.divide {
		for _, one := range s.hintSets {
			chosen |= one.required &^ s.outside
		}
	}
	if s.within.Contains(chosen) && chosen.Count() <= width {
		s.width = width
		s.extend(chosen, s.within&^chosen, width-chosen.Count())
	}
}

// extend completes a mask with more of the open zones, and reports whether the
// search is over. It picks the mask's highest zone first, trying low ones before
// high ones, and so visits masks in ascending order.
func (s *search) extend(chosen, open Mask, more int) (done bool) {
	s.work.Spend(s.cost)
	if s.work.Exhausted() {
		return true
	}
	if s.cannotBeCloser(chosen, more) || s.sockets.rulesOut(chosen, s.width) {
		return false
	}
	if more == 0 {
		if !s.accepts(chosen) {
			return false
		}
		s.offer(chosen)
		return !s.closest && !s.collect && !s.keepTies
	}
	if s.width > 1 && !s.mayAccept(chosen, open, more) {
		return false
	}
	var below Mask
	for rest := open; rest != 0; rest &= rest - 1 {
		if below.Count() >= more-1 && s.extend(chosen|rest.Lowest(), below, more-1) {
			return true
		}
		below |= rest.Lowest()
	}
	return false
}

// cannotBeCloser reports whether every completion of chosen loses to the best on distance or on the tie-break.
func (s *search) cannotBeCloser(chosen Mask, more int) bool {
	if !s.closest || s.Best.Count() != s.width {
		return false
	}
	s.work.Spend(chosen.Count() * chosen.Count())
	least := s.distances.atLeast(chosen, more)
	return least > s.bestDistance || least == s.bestDistance && chosen >= s.Best && !s.keepTies
}

func (s *search) accepts(zones Mask) bool {
	if s.divide {
		return s.isIntersection(zones)
	}
	return s.heldByAll(zones|s.outside) && s.sockets.Allows(zones)
}

func (s *search) heldByAll(zones Mask) bool {
	for _, one := range s.hintSets {
		if !one.heldBy(zones) {
			return false
		}
	}
	return true
}

// mayAccept is false only if no choice of more open zones completes the mask.
func (s *search) mayAccept(chosen, open Mask, more int) bool {
	if s.divide {
		return s.isIntersection(chosen | open)
	}
	if len(s.richest) == 0 {
		s.sortByAmount()
	}
	richest, n := s.richest, s.within.Count()
	for _, one := range s.hintSets {
		for _, r := range one.rows {
			missing := r.amount - ((chosen | s.outside) & one.zones).Sum(r.perZone)
			for i, left := 0, more; i < n && left > 0 && missing > 0; i++ {
				if z := int(richest[i]); open.Has(z) {
					missing -= r.perZone[z]
					left--
				}
			}
			if missing > 0 {
				return false
			}
			richest = richest[n:]
		}
	}
	return true
}

func (s *search) sortByAmount() {
	for _, one := range s.hintSets {
		for _, r := range one.rows {
			start := len(s.richest)
			s.richest = appendZones(s.richest, s.within)
			slices.SortFunc(s.richest[start:], func(a, b uint8) int { return cmp.Compare(r.perZone[b], r.perZone[a]) })
		}
	}
}

func appendZones(list []uint8, zones Mask) []uint8 {
	for z := range zones.All() {
		list = append(list, uint8(z))
	}
	return list
}

// isIntersection reports whether one hint from each hint set can have exactly these
// zones in common. That is so if every other zone can be left out of some hint.
func (s *search) isIntersection(zones Mask) bool {
	s.kept = s.kept[:0]
	for _, one := range s.hintSets {
		if one.heldBy(zones | s.outside) {
			return true
		}
		s.kept = append(s.kept, one.zones)
	}
	return s.leaveOut(s.hardest, zones)
}

func (s *search) leaveOut(todo []uint8, except Mask) bool {
	for len(todo) > 0 && except.Has(int(todo[0])) {
		todo = todo[1:]
	}
	if len(todo) == 0 {
		return true
	}
	s.work.Spend(s.cost)
	if s.work.Exhausted() {
		return false
	}
	zone := Mask(1) << todo[0]
	for i, one := range s.hintSets {
		if !one.heldBy(s.kept[i] &^ zone) {
			continue
		}
		s.kept[i] &^= zone
		if s.leaveOut(todo[1:], except) {
			return true
		}
		s.kept[i] |= zone
	}
	return false
}

// sortByHardness puts first the zones that use up most of any hint set's surplus
// when left out, so that a hopeless attempt fails early. Only speed depends on it.
func (s *search) sortByHardness() {
	var hardness [MaxZones]float64
	for z := range s.within.All() {
		hardness[z] = math.Inf(1)
	}
	for _, one := range s.hintSets {
		var share [MaxZones]float64
		for _, r := range one.rows {
			surplus := float64(one.zones.Sum(r.perZone)-r.amount) + 0.5
			for z := range s.within.All() {
				share[z] = max(share[z], float64(r.perZone[z])/surplus)
			}
		}
		for z := range (s.within &^ one.required).All() {
			hardness[z] = min(hardness[z], share[z])
		}
	}
	s.hardest = appendZones(s.hardest[:0], s.within)
	slices.SortFunc(s.hardest, func(a, b uint8) int { return cmp.Compare(hardness[b], hardness[a]) })
}
