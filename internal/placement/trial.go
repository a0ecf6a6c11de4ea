package placement

import (
	"cmp"
	"slices"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
)

// The scheduler places all members of a gang before it binds any, so it cannot wait
// for one to start before it checks the next. They must fit in every order of
// admission, or in one that it can bring about by binding them in turns. This file
// follows package gang.

// trial is the members that a gang has on one node. It never changes.
type trial struct {
	// before is the node without them.
	before  *Node
	members []*Pod
	group   *fit.Group
	// zones is in the order of members.
	zones []numa.Mask
}

// StartTrial makes the pods that are placed from now on the members of one gang.
func (pl *Placer) StartTrial() { pl.inTrial = true }

// EndTrial takes the members to have started, and corrects the zones in their spots:
// a later member's turn may have come before theirs.
func (pl *Placer) EndTrial(spots ...[]Spot) {
	for _, list := range spots {
		for i, spot := range list {
			if spot.member > 0 {
				list[i].Zones, list[i].member = pl.Nodes[spot.Node].trial.zones[spot.member-1], 0
			}
		}
	}
	for i, n := range pl.Nodes {
		if n.trial != nil {
			pl.Nodes[i] = new(*n)
			pl.Nodes[i].trial = nil
		}
	}
	pl.inTrial = false
}

// checkZones checks a pod beside the members that a trial has on the node, if any.
func (n *Node) checkZones(signature *fit.Signature, scorer *score.Scorer) *fit.Verdict {
	q := fit.Question{Signature: signature, Scorer: scorer}
	if n.trial == nil {
		return n.View.Check(q)
	}
	return n.trial.group.Check(q)
}

// withMember is With for a member of a gang that is pinned on the node.
func (n *Node) withMember(p *Pod) *Node {
	signature := cmp.Or(p.Allocation(n).Anchored, p.Signature)
	after, zones := n.With(p)
	last := cmp.Or(n.trial, &trial{before: n, group: fit.NewGroup(n.View)})
	group, _ := last.group.With(fit.Question{Signature: signature})
	t := &trial{last.before, append(slices.Clip(last.members), p), group, append(slices.Clip(last.zones), zones)}
	if turns := group.Turns; turns != nil {
		var admission numa.Verdict
		m, state := n.View.Snapshot.Machine, t.before.View.State().Clone()
		for turn := range slices.Max(turns) + 1 {
			for i, member := range t.members {
				if turns[i] == turn && member.admit(m, &state, &admission) {
					t.zones[i] = admission.Outcomes[0].Zones
				}
			}
		}
		after = after.withZones(m, state, n.reported())
	}
	after.trial = t
	return after
}
