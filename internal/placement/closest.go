package placement

import (
	"cmp"
	"maps"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// maxClosest bounds the nodes on which a search tries its candidates.
const maxClosest = 64

// Closest returns a sample of some nodes with NRTs. It takes those that come
// closest to holding the pod, from each kind of machine in turn.
func (p *Pod) Closest(nodes []*Node) []*Node {
	names := slices.Sorted(maps.Keys(p.Requests))
	// A share counts up to 2, since a pod may also be advised to grow.
	share := func(free, request int64) float64 { return min(float64(free)/float64(max(request, 1)), 2) }
	type ranked struct {
		node      *Node
		closeness float64
		// turn is how many closer nodes have the same machine.
		turn int
	}
	all := make([]ranked, len(nodes))
	for i, n := range nodes {
		all[i].node = n
		for _, name := range names {
			all[i].closeness += share(n.Left[name], p.Requests[name])
		}
		if d := p.Demand(); d != nil {
			for _, r := range d.Pod {
				if free := p.FreeByZone(n, r.Resource); free != nil {
					all[i].closeness += share(slices.Max(free), r.Amount)
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return cmp.Compare(b.closeness, a.closeness) })
	seen := map[*numa.Machine]int{}
	for i := range all {
		m := all[i].node.View.Snapshot.Machine
		all[i].turn = seen[m]
		seen[m]++
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return a.turn - b.turn })

	sample := make([]*Node, min(len(all), maxClosest))
	for i := range sample {
		sample[i] = all[i].node
	}
	return sample
}

// FreeByZone returns what each zone has free of a resource, given by its index in the pod's
// demand. It returns nil if the node does not align that resource. The node must have an NRT.
func (p *Pod) FreeByZone(n *Node, asked int) []int64 {
	m := n.View.Snapshot.Machine
	resource := m.ResourceFor(p.Demand(), asked)
	if resource < 0 || m.Width(resource, 1) == 0 {
		return nil
	}
	free := make([]int64, m.NumZones())
	for z := range free {
		free[z] = m.Available(n.View.State(), resource, z)
	}
	return free
}
