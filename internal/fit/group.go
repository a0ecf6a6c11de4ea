package fit

import (
	"slices"

	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/orders"
)

// maxTurnChecks bounds the search for an order of admission on one node.
const maxTurnChecks = 256

// Group is the members of a pod group that have been put on one node. All of them
// fit. It never changes.
//
// A single pod that fits only after another can simply wait. A group cannot, as it
// is placed all at once. So if its members fit in only some orders of admission, Turns
// records one such order.
type Group struct {
	// start is the node without the members, and together is the node with all of them.
	start, together *NodeView
	members         []*Signature
	// Turns is nil if the order of admission does not matter.
	Turns Turns
}

// Turns has a number for each member of a group. A member may be bound once those
// with lower numbers are admitted. Members that get nothing from a zone have 0.
type Turns []int

// NewGroup returns a group with no members on the node.
func NewGroup(v *NodeView) *Group { return &Group{start: v, together: v} }

// Start returns the node without the members.
func (g *Group) Start() *NodeView { return g.start }

// GroupOf returns the group with the given members, or nil if they do not fit. q is
// asked for each of them.
func GroupOf(v *NodeView, q Question, members []*Signature) (*Group, *Verdict) {
	g := NewGroup(v)
	if last := len(members) - 1; len(slices.Compact(slices.Clone(members))) == 1 {
		// Any one of several replicas may be admitted first, so checking the last checks them all.
		for _, member := range members[:last] {
			g.together = g.together.plus(member, turnTick(1))
		}
		g.members, members = members[:last], members[last:]
	}
	var verdict *Verdict
	for _, q.Signature = range members {
		g, verdict = g.With(q)
		if g == nil {
			break
		}
	}
	return g, verdict
}

// With returns the group with one more member, or nil if that does not fit. The
// verdict may be about any of the members.
func (g *Group) With(q Question) (*Group, *Verdict) {
	s := q.Signature
	members := append(slices.Clip(g.members), s)
	if verdict := g.start.precheck(s); verdict != nil {
		if !verdict.Fits() {
			return nil, verdict
		}
		next := &Group{start: g.start, together: g.together, members: members}
		if g.Turns != nil {
			next.Turns = append(slices.Clip(g.Turns), 0)
		}
		return next, verdict
	}

	next := &Group{start: g.start, together: g.together.plus(s, turnTick(1)), members: members}
	verdict := g.together.Check(q)
	if verdict.Fits() && g.Turns == nil {
		return next, verdict
	}
	orderMayHelp := slices.Contains([]Cause{None, Rejected, Misaligned, Spoils, TooManyAssumed, Nominated}, verdict.Cause) && !verdict.Unresolvable
	if !orderMayHelp || !slices.ContainsFunc(members, func(m *Signature) bool { return m != s && g.start.pinsFor(m) }) {
		return nil, verdict
	}
	start, cause := g.start.withNominees(q)
	if cause != None {
		return nil, s.verdict(Finding{Cause: cause})
	}
	search := turnSearch{q: q, members: members, turns: make(Turns, len(members)), checksLeft: maxTurnChecks}
	switch {
	case search.extend(start, nil, 0):
		// Turns take time, so a node that needs none is better.
		found := search.newcomer.Finding
		found.Score = score.AtRisk(found.Score)
		next.Turns = search.turns
		return next, s.verdict(found)
	case search.gaveUp:
		return nil, s.OverBudget()
	case verdict.Fits():
		return nil, s.verdict(Finding{Cause: Spoils})
	}
	return nil, verdict
}

// Check is With for a caller that needs only the verdict.
func (g *Group) Check(q Question) *Verdict {
	_, verdict := g.With(q)
	return verdict
}

// Landing is [NodeView.Landing] for a pod that comes after the members.
func (g *Group) Landing(q Question) (Landing, bool) { return g.together.Landing(q) }

// turnTick is when the members of a turn are bound. They are admitted a tick later.
func turnTick(turn int) orders.Tick { return evictionTick + orders.Tick(2*turn) }

// after returns the view once the members of a turn are admitted.
func (v *NodeView) after(turn int) *NodeView {
	next := v.withHistory(v.history)
	next.history.Admissions = slices.Clone(v.history.Admissions)
	for i := range next.history.Admissions {
		if a := &next.history.Admissions[i]; a.When.From == turnTick(turn) {
			a.When.By, a.Admitted = turnTick(turn)+1, true
		}
	}
	return next
}

// turnSearch looks, depth first, for an order in which every member is admitted.
// Equivalent members that follow each other share a turn.
type turnSearch struct {
	q       Question
	members []*Signature
	// turns has 0 for the members that the order so far leaves out.
	turns      Turns
	checksLeft int
	// gaveUp is set once some order was left untried for a limit on the work.
	gaveUp bool
	// newcomer is the verdict on the member that was added last, at its place in the order.
	newcomer *Verdict
}

// extend completes an order that so far ends with previous, in the given turn.
func (s *turnSearch) extend(v *NodeView, previous *Signature, turn int) bool {
	var tried []*Signature
	for i, member := range s.members {
		if s.turns[i] != 0 || slices.Contains(tried, member) || !v.pinsFor(member) {
			continue
		}
		tried = append(tried, member)
		if s.checksLeft == 0 {
			s.gaveUp = true
			return false
		}
		s.checksLeft--
		view, itsTurn := v, turn
		if member != previous {
			view, itsTurn = v.after(turn), turn+1
		}
		verdict := view.Check(Question{Signature: member, Scorer: s.q.Scorer, Budget: s.q.Budget})
		if !verdict.Fits() {
			s.gaveUp = s.gaveUp || verdict.HitLimit()
			continue
		}
		s.turns[i] = itsTurn
		if i == len(s.members)-1 {
			s.newcomer = verdict
		}
		if s.extend(view.plus(member, turnTick(itsTurn)), member, itsTurn) {
			return true
		}
		s.turns[i] = 0
	}
	return len(tried) == 0
}
