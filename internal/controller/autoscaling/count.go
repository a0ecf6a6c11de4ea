package autoscaling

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

// countPlaceholders returns the shapes that are due, each with its outcome and its number
// of placeholders. It brings the history up to date.
func countPlaceholders(c cluster, history *roundHistory, limits *config.CapacitySettings, now time.Time) []*shape {
	all := shapesOf(c.pods, now)
	history.forgetIdle(all, now)

	// 1. Choose the shapes to count. The largest goes first, as in Karpenter.
	var shapes []*shape
	for _, s := range all {
		switch {
		case s.pods[0].waiting.hasClaims:
			s.outcome = hasClaims // A claim cannot be copied to another namespace.
		case len(shapes) == maxShapes || history.isFullFor(s):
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

	// 3. If a shape still has unplaced pods, all the room that it has left in the totals is phantom slots.
	spare := limits.MaxPlaceholders
	for i, s := range shapes {
		if !s.due {
			continue
		}
		rounds := history.countRounds(s, unplaced[i] == 0, now)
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
				history.noteRequest(s, now)
			}
		}
	}
	return slices.DeleteFunc(all, func(s *shape) bool { return !s.due })
}

// maybeStuck counts the pods whose volumes or scheduling rules may keep them off the nodes
// that have room. An autoscaler checks those, and this controller does not. Members of a gang
// that waits for zones are not counted, since that explains why they are still pending.
func (s *shape) maybeStuck() (count int) {
	for _, pod := range s.pods {
		if pod.constrained && (!pod.waiting.inGroup || !s.due) {
			count++
		}
	}
	return count
}

// supposeInZones is like placeInZones, but leaves the room free for other shapes.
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

// placeInZones puts that many of the shape's pods on the nodes, and returns how many find no room.
func (s *shape) placeInZones(pods int) (unplaced int) {
	unplaced = pods
	for _, n := range s.nodes {
		if n.counts {
			var placed int
			n.withWaiting, placed = n.withWaiting.FillUpTo(s.pod, unplaced)
			n.withPlaceholders, unplaced = n.withWaiting, unplaced-placed
		}
	}
	return unplaced
}

// fitsANewNode tells whether an empty copy of one of its nodes would take the pod.
func (s *shape) fitsANewNode() bool {
	return slices.ContainsFunc(s.nodes, func(n *node) bool {
		// This verdict is cached, and rules out most nodes without copying them.
		if s.pod.Signature != nil && n.View.Check(fit.Question{Signature: s.pod.Signature}).Unresolvable {
			return false
		}
		return s.pod.Fits(n.likeNew())
	})
}

// phantomSlots returns how many of the pods one state of a node holds by its
// totals, if its zones take none. It returns 0 if the refusal is transient, or comes
// from a limit on numafit's own work: neither justifies a new node.
func (s *shape) phantomSlots(n *node, state *placement.Node) int {
	state, _ = state.FillUpTo(s.pod, s.supposed[n])
	room, _ := s.placeholder.RoomInTotals(state)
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
// placeholders of larger shapes have left, up to spare.
func (s *shape) fillPhantomSlots(unplaced, spare int) {
	slots, total := make([]int, len(s.nodes)), 0
	for i, n := range s.nodes {
		slots[i] = s.phantomSlots(n, n.withPlaceholders)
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
		// Too few placeholders to trigger a scale-up, so create none.
		s.outcome = capPlaceholders
	}
	left := s.placeholders
	for i, n := range s.nodes {
		if filled := min(slots[i], left); filled > 0 {
			n.withPlaceholders, left = n.withPlaceholders.Less(s.placeholder.Requests, filled), left-filled
		}
	}
}
