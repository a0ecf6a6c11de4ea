package fit

import (
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// A pod that fits in every order of events also fits in the likeliest one. So the
// room that this order leaves rules out most waiting pods, without a Check for each.

// Need returns what a Room must hold for a pod with the signature to fit.
func (s *Signature) Need() numa.Need { return s.Demand.Need(s.MinAlignment) }

// Room is an upper bound: it never excludes a pod that fits the node.
func (v *NodeView) Room(budget *orders.Budget) numa.Room {
	if v.Snapshot == nil {
		return numa.Room{}
	}
	state, _ := v.likelyState(budget)
	if state == nil {
		return numa.Room{}
	}
	return v.Snapshot.Machine.Room(state)
}

// RoomByPreempting is Room once every pod below a priority is gone. The node must
// have such pods.
func (v *NodeView) RoomByPreempting(priority int32, budget *orders.Budget) numa.Room {
	// Evictions free more for a pod that does not care about zones. But no Room rules such
	// a pod out, so it is enough to count what they free for an aligned one.
	return v.without(func(p *Pod) bool { return p.isVictimOf(priority) }, true).Room(budget)
}
