package intervals

import (
	"iter"
	"math/bits"
	"math/rand/v2"

	"github.com/numafit/numafit/internal/model/numa"
)

const (
	// maxConditions is how many conditions a search heeds. Ignoring the rest only lets more sets pass.
	maxConditions = 64
	// maxPicks is how many leavers one search may try adding before it gives up.
	maxPicks = 512
)

// subsetSearch looks for a set of leavers that meets the conditions of a case,
// such as "1 to 3 CPUs were released in zone 0". If all the pods there hold 4
// CPUs there is no such set, and the case cannot arise.
//
// This is the subset sum problem, so the search may give up. It seldom has to:
// the amounts are those of one container, and pods come in few sizes.
type subsetSearch struct {
	meter *numa.Meter
	goals []goal
	items []item
	// shares has a row for each item, with what the item adds to each goal.
	shares []interval
	// barred lists the items that the current branch has ruled out.
	barred []int
	picks  int
}

// goals is a set of indexes in subsetSearch.goals.
type goals uint64

func (g goals) all() iter.Seq[int] { return numa.Mask(g).All() }

// goal is what is left of a condition after the items chosen so far.
type goal struct {
	missing int64 // to reach the condition's least
	room    int64 // before passing the condition's most
}

// item is a leaver that may or may not have left.
type item struct {
	release int
	touches goals
	row     int // in subsetSearch.shares
	state   itemState
}

type itemState uint8

const (
	undecided itemState = iota
	chosen
	barred
)

// load sets up a search, with the leavers that are Done already counted.
func (s *subsetSearch) load(x *Explorer, conditions []Condition, timings []Timing) {
	conditions = conditions[:min(len(conditions), maxConditions)]
	s.meter, s.goals, s.items, s.shares, s.barred = x.meter, s.goals[:0], s.items[:0], s.shares[:0], s.barred[:0]
	for i := range conditions {
		s.goals = append(s.goals, goal{missing: conditions[i].least, room: conditions[i].most})
	}
	for _, l := range x.leavers {
		if !s.meter.Spend(4 + 8*len(conditions)) {
			return
		}
		it := item{release: l.release, row: len(s.shares)}
		if timings[it.release] == NotYet {
			continue
		}
		for i := range conditions {
			share := x.shareOf(x.partsOf(l), conditions[i].gauge, conditions[i].overlapping)
			s.shares = append(s.shares, share)
			if share.hi > 0 {
				it.touches |= 1 << i
			}
		}
		if timings[it.release] == Done {
			s.count(&it, 1)
		} else {
			s.items = append(s.items, it)
		}
	}
}

// count adds an item to the goals, or with sign -1 takes it out again.
func (s *subsetSearch) count(it *item, sign int64) {
	for g := range it.touches.all() {
		s.goals[g].missing -= sign * s.shares[it.row+g].hi
		s.goals[g].room -= sign * s.shares[it.row+g].lo
	}
}

// MayMeet is false only if no set of releases meets the conditions.
func (x *Explorer) MayMeet(conditions []Condition, timings []Timing) bool {
	var least int64
	for i := range conditions {
		least = max(least, conditions[i].least)
	}
	if least == 0 {
		return true
	}
	s := &x.subsets
	s.load(x, conditions, timings)
	// A goal that cannot be met even alone is quickest to find alone.
	for g := range s.goals {
		if !s.mayMeetGoals(1 << g) {
			return false
		}
	}
	for group := range s.groups() {
		if bits.OnesCount64(uint64(group)) > 1 && !s.mayMeetGoals(group) {
			return false
		}
	}
	return true
}

func (s *subsetSearch) mayMeetGoals(active goals) bool {
	s.picks = 0
	found := s.solve(active)
	for i := range s.items {
		if s.items[i].state == chosen {
			s.count(&s.items[i], -1)
		}
		s.items[i].state = undecided
	}
	s.barred = s.barred[:0]
	return found || s.gaveUp()
}

func (s *subsetSearch) gaveUp() bool { return s.picks > maxPicks || s.meter.Stopped() }

// groups divides the goals into sets that share no item, and so can be met one by one.
func (s *subsetSearch) groups() iter.Seq[goals] {
	return func(yield func(goals) bool) {
		for rest := goals(1)<<len(s.goals) - 1; rest != 0; {
			group := rest & -rest
			for before := goals(0); before != group; {
				before = group
				s.meter.Spend(len(s.items))
				for i := range s.items {
					if touches := s.items[i].touches; touches&group != 0 {
						group |= touches
					}
				}
			}
			rest &^= group
			if !yield(group) {
				return
			}
		}
	}
}

// solve chooses items until the active goals are met. If it fails it leaves the items as they were.
func (s *subsetSearch) solve(active goals) bool {
	short := -1
	for g := range active.all() {
		if s.goals[g].room < 0 {
			return false
		}
		if s.goals[g].missing > 0 {
			if !s.canReach(g, active) {
				return false
			}
			short = g
		}
	}
	if short < 0 {
		return true
	}
	mark := len(s.barred)
	for i := 0; i < len(s.items) && !s.gaveUp(); i++ {
		it := &s.items[i]
		if it.state != undecided || it.touches&(1<<short) == 0 || !s.hasRoomFor(it, active) {
			continue
		}
		s.picks++
		it.state = chosen
		s.count(it, 1)
		if s.solve(active) {
			return true
		}
		s.count(it, -1)
		it.state = undecided
		s.barNoBetterThan(it, active)
	}
	for _, i := range s.barred[mark:] {
		s.items[i].state = undecided
	}
	s.barred = s.barred[:mark]
	return false
}

// canReach tells whether the items that are left add up to what a goal is missing.
func (s *subsetSearch) canReach(g int, active goals) bool {
	s.meter.Spend(4 * len(s.items))
	missing := s.goals[g].missing
	for i := 0; i < len(s.items) && missing > 0; i++ {
		if it := &s.items[i]; it.state == undecided && it.touches&(1<<g) != 0 && s.hasRoomFor(it, active) {
			missing -= s.shares[it.row+g].hi
		}
	}
	return missing <= 0
}

func (s *subsetSearch) hasRoomFor(it *item, active goals) bool {
	for g := range (it.touches & active).all() {
		if s.shares[it.row+g].lo > s.goals[g].room {
			return false
		}
	}
	return true
}

// barNoBetterThan rules out an item that has led nowhere, and every item that
// it could replace in a solution: one that adds no more, and takes no less room.
func (s *subsetSearch) barNoBetterThan(failed *item, active goals) {
	s.meter.Spend(len(s.items) * (2 + bits.OnesCount64(uint64(active))))
items:
	for i := range s.items {
		it := &s.items[i]
		if it.state != undecided {
			continue
		}
		for g := range active.all() {
			mine, its := s.shares[it.row+g], s.shares[failed.row+g]
			if s.goals[g].missing > 0 && mine.hi > its.hi || s.goals[g].room < unlimited && mine.lo < its.lo {
				continue items
			}
		}
		it.state, s.barred = barred, append(s.barred, i)
	}
}

// unlimited is more than any machine has of anything. A goal with that much room has no upper limit.
const unlimited = 1 << 62

// ChooseReleases yields a set of releases that meets as many of the conditions as it can.
// Variant 0 has no more releases than it needs. Any other variant seeds a random choice,
// to which pad adds further releases that the conditions allow.
func (x *Explorer) ChooseReleases(conditions []Condition, timings []Timing, variant int, pad bool) iter.Seq[int] {
	s := &x.subsets
	s.load(x, conditions, timings)
	random := rand.New(rand.NewPCG(uint64(variant), 0))
	if variant > 0 {
		random.Shuffle(len(s.items), func(i, j int) { s.items[i], s.items[j] = s.items[j], s.items[i] })
	}
	for group := range s.groups() {
		s.picks = 0
		s.solve(group)
	}
	s.meter.Spend(16 * len(s.items))
	// Of the other items, the variants take none, few, half and all that the conditions allow.
	odds := [...]float64{0, 0.1, 0.5, 1}[variant%4]
	return func(yield func(int) bool) {
		for i := range s.items {
			it := &s.items[i]
			if it.state != chosen && pad && random.Float64() < odds && s.hasRoomFor(it, it.touches) {
				it.state = chosen
				s.count(it, 1)
			}
			if it.state == chosen && !yield(it.release) {
				return
			}
		}
	}
}
