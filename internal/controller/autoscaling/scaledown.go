package autoscaling

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/placement"
)

const (
	// maxChecks ends the search for further nodes to release: so many times a pod has been tried on a node.
	maxChecks = 500_000
	// compared is how many nodes a pod chooses among, if one of them takes it.
	compared = 32
)

// scaleDown finds the nodes that can go together.
type scaleDown struct {
	sim    placement.Simulator
	scorer *score.Scorer
	// stay has the nodes that no autoscaler will remove: the held ones, and those that none manages.
	stay []*node
	// strict has the nodes whose kubelets reject a pod that they cannot align.
	strict []*node
	movers map[body]*mover
	checks int
}

// mover is what the replacements of some equal pods need.
type mover struct {
	*placement.Pod
	// atRisk is set if a node with room in its totals could refuse the pod.
	atRisk bool
	// fits lists the staying nodes that take the pod now. It is nil until it is needed.
	fits []*node
}

// candidate is a node that runs a pod at risk.
type candidate struct {
	*node
	// movers has an entry for each pinned pod that a drain would evict.
	movers []*mover
	// fullness orders the nodes that may go.
	fullness int64
}

// changes has the nodes as a what-if leaves them, with nil for one that is gone.
type changes map[*node]*placement.Node

func (c changes) state(n *node) *placement.Node {
	if state, changed := c[n]; changed {
		return state
	}
	return n.Node
}

// chooseHolds returns the reason for each node that no autoscaler should remove.
func chooseHolds(c cluster) map[string]placement.HoldReason {
	scorer, _ := score.New(score.LeastFragmentation, nil) // The name is valid.
	d := &scaleDown{scorer: scorer, movers: map[body]*mover{}}
	holds := map[string]placement.HoldReason{}
	nodes := c.readNodes(func(*node) bool { return true })
	d.strict = slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !n.View.Snapshot.Machine.Settings().Policy.Strict() })

	// 1. Sort the nodes into those that stay, those that go whatever we find, and those that may.
	var going, undecided []candidate
	for _, n := range nodes {
		own, unchecked, atRisk := d.candidate(n)
		switch others := othersSay(n.Object); {
		case n.Object.Spec.ProviderID == "":
			d.stay = append(d.stay, n)
		case !atRisk || !isReady(n.Object):
		case c.drifted.Has(n.Name) || others == mayGo:
			going = append(going, own)
		case others == mustStay:
			d.stay, holds[n.Name] = append(d.stay, n), placement.HoldByOthers
		case unchecked:
			d.stay, holds[n.Name] = append(d.stay, n), placement.HoldUnchecked
		default:
			d.stay, holds[n.Name], undecided = append(d.stay, n), placement.HoldNeeded, append(undecided, own)
		}
	}
	for _, name := range c.unreadable(nodes) {
		holds[name] = placement.HoldNoTopology
	}

	// 2. The pods of the nodes that go have the first claim on the room. All pods try the fullest nodes first.
	slices.SortStableFunc(d.stay, func(a, b *node) int { return cmp.Compare(a.Left[v1.ResourceCPU], b.Left[v1.ResourceCPU]) })
	reserved := changes{}
	for _, g := range going {
		d.place(reserved, g.movers)
	}

	// 3. Take the emptiest node first, and keep its pods charged while trying the next.
	slices.SortStableFunc(undecided, func(a, b candidate) int { return cmp.Compare(a.fullness, b.fullness) })
	var released []candidate
	drained := maps.Clone(reserved)
	for _, next := range undecided {
		if d.checks > maxChecks {
			holds[next.Name] = placement.HoldWorkLimit
			continue
		}
		if _, tookPods := drained[next.node]; tookPods {
			continue
		}
		trial := maps.Clone(drained)
		trial[next.node] = nil
		if d.place(trial, next.movers) {
			drained, released = trial, append(released, next)
		}
	}

	// 4. The scheduler gets the pods in any order, and a small one may break up the zone that a large one needs.
	for len(released) > 0 && !d.fitInEitherOrder(reserved, released) {
		released = released[:len(released)*3/4]
	}
	for _, r := range released {
		delete(holds, r.Name)
	}
	return holds
}

func (d *scaleDown) candidate(n *node) (c candidate, unchecked, atRisk bool) {
	c.node = n
	for _, pod := range n.bound {
		if !pod.pinned || pod.daemon {
			continue
		}
		m := d.movers[pod.body]
		if m == nil {
			m = &mover{Pod: d.sim.NewPod(pod.restore(pod.body.decode()))}
			m.atRisk = m.Signature != nil && m.Signature.MinAlignment > numa.Split ||
				slices.ContainsFunc(d.strict, func(n *node) bool { return m.PinnedOn(n.Node) && m.Barred(n.Node).Reason == "" })
			d.movers[pod.body] = m
		}
		c.movers, unchecked, atRisk = append(c.movers, m), unchecked || m.atRisk && pod.constrained, atRisk || m.atRisk
	}
	slices.SortStableFunc(c.movers, largestFirst)
	c.fullness = c.measure()
	return c, unchecked, atRisk
}

func largestFirst(a, b *mover) int {
	return cmp.Compare(b.Requests[v1.ResourceCPU], a.Requests[v1.ResourceCPU])
}

// measure returns the fullness. It favours a node that is not held, so that two nodes do not take turns at being released.
func (c candidate) measure() (milliCPU int64) {
	for _, m := range c.movers {
		milliCPU += m.Requests[v1.ResourceCPU]
	}
	switch {
	case c.Object.Spec.Unschedulable || slices.ContainsFunc(c.Object.Spec.Taints, isDrainTaint):
		return 0
	case placement.HoldOf(c.Object) == nil:
		return milliCPU / 2
	}
	return milliCPU
}

func isDrainTaint(t v1.Taint) bool {
	return t.Key == "ToBeDeletedByClusterAutoscaler" || t.Key == "karpenter.sh/disrupted"
}

func (d *scaleDown) fitInEitherOrder(reserved changes, released []candidate) bool {
	gone := maps.Clone(reserved)
	var movers []*mover
	for _, r := range released {
		gone[r.node], movers = nil, append(movers, r.movers...)
	}
	slices.SortStableFunc(movers, largestFirst)
	if !d.place(maps.Clone(gone), movers) {
		return false
	}
	slices.Reverse(movers)
	return d.place(gone, movers)
}

// place puts pods on the nodes that stay. It tells whether all those at risk found room.
func (d *scaleDown) place(c changes, movers []*mover) bool {
	for _, m := range movers {
		if !d.placeOne(c, m) && m.atRisk {
			return false
		}
	}
	return true
}

// placeOne packs, as the scheduler does.
func (d *scaleDown) placeOne(c changes, m *mover) bool {
	if m.fits == nil {
		m.fits = slices.DeleteFunc(append([]*node{}, d.stay...), func(n *node) bool { return !n.counts || !m.Fits(n.Node) })
		d.checks += len(d.stay)
	}
	for some := range slices.Chunk(m.fits, compared) {
		some = slices.DeleteFunc(slices.Clone(some), func(n *node) bool { return c.state(n) == nil })
		placer := placement.Placer{Scorer: d.scorer, Pack: true}
		for _, n := range some {
			placer.Nodes = append(placer.Nodes, c.state(n))
		}
		d.checks += len(some)
		if spots := placer.Place(m.Pod, 1); len(spots) > 0 {
			c[some[spots[0].Node]] = placer.Nodes[spots[0].Node]
			return true
		}
	}
	return false
}

// unreadable names the nodes whose zones are unknown, though the scheduler has put a pinned pod there.
func (c cluster) unreadable(read []*node) (names []string) {
	unread := map[string]bool{}
	for _, object := range c.nodes {
		unread[object.Name] = object.Spec.ProviderID != "" && isReady(object) && !c.drifted.Has(object.Name) && othersSay(object) != mayGo
	}
	for _, n := range read {
		delete(unread, n.Name)
	}
	for _, pod := range c.pods {
		if unread[pod.node] && pod.pinned && pod.ours && !pod.daemon && !pod.nominated {
			names, unread[pod.node] = append(names, pod.node), false
		}
	}
	return names
}
