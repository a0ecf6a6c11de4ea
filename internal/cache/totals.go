package cache

import "slices"

// shown returns the pods that the snapshot is known to count.
func (n *node) shown() []*record {
	return slices.DeleteFunc(slices.Clone(n.pods), func(r *record) bool { return r.coverage != shown })
}

// counted tells whether a pod leaves a trace in another publisher's counts.
func (n *node) counted(r *record) bool {
	return r.shape != nil && slices.ContainsFunc(n.snapshot.Machine.Listed(r.shape.Demand), func(amount int64) bool { return amount > 0 })
}

// surplus returns, for each resource, how much more is in use on the node than
// the given pods and the unexplained use account for.
func (n *node) surplus(pods []*record) []int64 {
	machine := n.snapshot.Machine
	amounts := make([]int64, machine.NumResources())
	for resource := range amounts {
		amounts[resource] = -n.unexplained[machine.Resource(resource).Name]
		for zone := range machine.NumZones() {
			amounts[resource] += machine.Allocatable(resource, zone) - machine.Available(&n.snapshot.State, resource, zone)
		}
	}
	for _, r := range pods {
		if r.shape != nil {
			for resource, amount := range machine.Listed(r.shape.Demand) {
				amounts[resource] -= amount
			}
		}
	}
	return amounts
}

// couldExplain tells whether the unexplained use has room for a pod.
func (n *node) couldExplain(r *record) bool {
	machine := n.snapshot.Machine
	for resource, amount := range machine.Listed(r.shape.Demand) {
		if amount > n.unexplained[machine.Resource(resource).Name] {
			return false
		}
	}
	return true
}

// noteUnexplained remembers the use that no pod accounts for, such as a static
// pod's without a mirror, before the snapshot is replaced. It can be told only
// while no pod is in doubt.
func (n *node) noteUnexplained() {
	if n.snapshot == nil || n.snapshot.Exact {
		n.unexplained = nil
		return
	}
	if slices.ContainsFunc(n.pods, func(r *record) bool { return r.coverage == fading && n.counted(r) }) {
		return
	}
	// A pod in doubt that arrived after the snapshot is taken to be missing from it.
	if slices.ContainsFunc(n.pods, func(r *record) bool { return r.coverage == doubtful && r.from < n.arrived && n.counted(r) }) {
		return
	}
	n.unexplained = nil
	unexplained := map[string]int64{}
	for resource, amount := range n.surplus(n.shown()) {
		if amount > 0 {
			unexplained[n.snapshot.Machine.Resource(resource).Name] = amount
		}
	}
	n.unexplained = unexplained
}
