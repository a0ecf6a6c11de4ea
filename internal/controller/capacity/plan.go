package capacity

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/placement"
)

// outcome is what the controller does about a shape. It is a metric's label.
type outcome string

const (
	helped          outcome = "helped"    // placeholders fill its phantom slots
	noSlots         outcome = "no_slots"  // it has no phantom slot, so an autoscaler needs no help
	hasRoom         outcome = "has_room"  // the zones have room for all its pods
	tooLarge        outcome = "too_large" // no empty node would take it
	hasClaims       outcome = "has_claims"
	capPlaceholders outcome = "max_placeholders"
	capRounds       outcome = "max_rounds"
	capShapes       outcome = "max_shapes"
)

var outcomes = []outcome{helped, noSlots, hasRoom, tooLarge, hasClaims, capPlaceholders, capRounds, capShapes}

// plan returns the shapes that are due, each with its outcome and its number of
// placeholders. It brings the ledger up to date.
func plan(c cluster, book *ledger, limits *config.CapacitySettings, now time.Time) []*shape {
	all := shapesOf(c.pods, now)
	book.forgetIdle(all, now)

	// 1. Choose the shapes to count. The largest goes first, as in Karpenter.
	var shapes []*shape
	for _, s := range all {
		switch {
		case s.pods[0].waiting.hasClaims:
			s.outcome = hasClaims // A claim cannot be copied to another namespace.
		case len(shapes) == maxShapes || book.isFullFor(s):
			s.outcome = capShapes
		default:
			shapes = append(shapes, s)
		}
	}
	survey(c, shapes)
	slices.SortStableFunc(shapes, func(a, b *shape) int {
		larger := func(name v1.ResourceName) int { return cmp.Compare(b.pod.Requests[name], a.pod.Requests[name]) }
		return cmp.Or(larger(v1.ResourceCPU), larger(v1.ResourceMemory))
	})

	// 2. Give the waiting pods the room that the zones really have. A gang leaves
	// such room empty until all of its members fit. A pod that may be waiting for
	// something else, such as a volume, comes last and takes nothing from other shapes.
	unplaced := make([]int, len(shapes))
	for i, s := range shapes {
		unplaced[i] = s.placeInZones(len(s.pods) - s.maybeStuck())
	}
	for i, s := range shapes {
		unplaced[i] += s.supposeInZones(s.maybeStuck())
	}

	// 3. Whatever a shape with pods left over still has in the totals is phantom.
	spare := limits.MaxPlaceholders
	for i, s := range shapes {
		if !s.due {
			continue
		}
		rounds := book.countRounds(s, unplaced[i] == 0, now)
		switch {
		case unplaced[i] == 0:
			s.outcome = hasRoom
		case len(s.nodes) > 0 && !s.fitsANewNode():
			s.outcome = tooLarge
		case !slices.ContainsFunc(s.nodes, func(n *node) bool { return s.phantomSlots(n, n.withWaiting) > 0 }):
			s.outcome = noSlots
		case rounds >= limits.MaxRounds:
			s.outcome = capRounds
		default:
			s.fillPhantomSlots(unplaced[i], spare)
			spare -= s.placeholders
			if s.outcome == helped || s.placeholders > 0 {
				book.asks(s, now)
			}
		}
	}
	return slices.DeleteFunc(all, func(s *shape) bool { return !s.due })
}

// maybeStuck counts the pods that an autoscaler may not put where the zones have room,
// since it checks their volumes and rules. That such a pod still waits suggests as
// much, unless it is in a gang that waits for zones.
func (s *shape) maybeStuck() (count int) {
	for _, pod := range s.pods {
		if pod.waiting.constrained && (!pod.waiting.inGroup || !s.due) {
			count++
		}
	}
	return count
}

// supposeInZones is placeInZones for pods that only their own shape counts.
func (s *shape) supposeInZones(pods int) (unplaced int) {
	unplaced, s.supposed = pods, map[*node]int{}
	for _, n := range s.nodes {
		if n.counts && unplaced > 0 {
			_, s.supposed[n] = n.withWaiting.FillUpTo(s.pod, unplaced)
			unplaced -= s.supposed[n]
		}
	}
	return unplaced
}

// placeInZones puts so many of the pods on the nodes, and returns how many find no room.
func (s *shape) placeInZones(pods int) (unplaced int) {
	unplaced = pods
	for _, n := range s.nodes {
		if n.counts {
			var placed int
			n.withWaiting, placed = n.withWaiting.FillUpTo(s.pod, unplaced)
			n.planned, unplaced = n.withWaiting, unplaced-placed
		}
	}
	return unplaced
}

// fitsANewNode tells whether an empty copy of one of its nodes would take the pod.
func (s *shape) fitsANewNode() bool {
	return slices.ContainsFunc(s.nodes, func(n *node) bool {
		// The view remembers this verdict, and it spares most nodes the copy.
		if s.pod.Signature != nil && n.View.Check(fit.Question{Signature: s.pod.Signature}).Unresolvable {
			return false
		}
		return s.pod.Fits(n.likeNew())
	})
}

// phantomSlots returns how many of the pods one state of a node holds by its
// totals, if its zones take none. A refusal that passes by itself, or that is
// for a limit on numafit's own work, is no ground for a new node.
func (s *shape) phantomSlots(n *node, state *placement.Node) int {
	state, _ = state.FillUpTo(s.pod, s.supposed[n])
	room, _ := s.pod.RoomInTotals(state)
	if !n.counts || room == 0 {
		return 0
	}
	verdict := s.pod.Check(state).Verdict
	if verdict == nil || verdict.HitLimit() || verdict.Cause != fit.Rejected && verdict.Cause != fit.Misaligned {
		return 0
	}
	return min(room, placement.MaxRoom)
}

// fillPhantomSlots gives the shape a placeholder for each slot that the
// placeholders of larger shapes have left, or as many as are spare.
func (s *shape) fillPhantomSlots(unplaced, spare int) {
	slots, total := make([]int, len(s.nodes)), 0
	for i, n := range s.nodes {
		slots[i] = s.phantomSlots(n, n.planned)
		total += slots[i]
		if total >= unplaced+spare {
			break // It is over the cap already.
		}
	}
	switch {
	case total <= spare:
		s.outcome, s.placeholders = helped, total
	case unplaced+spare > total:
		s.outcome, s.placeholders = capPlaceholders, spare
	default:
		// The slots that stayed open would swallow every pod.
		s.outcome = capPlaceholders
	}
	left := s.placeholders
	for i, n := range s.nodes {
		if filled := min(slots[i], left); filled > 0 {
			n.planned, left = n.planned.Less(s.pod.Requests, filled), left-filled
		}
	}
}
