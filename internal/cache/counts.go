package cache

import (
	"slices"

	"github.com/numafit/numafit/internal/nrt"
)

// counts does the sums that compare another publisher's NRT with a set of pods.
type counts struct {
	*nrt.Snapshot
	// unexplained is the use that no pod accounts for, by resource name.
	unexplained map[string]int64
}

func (n *node) counts() counts { return counts{n.nrt.Snapshot, n.unexplained} }

// traces tells whether a pod holds anything that the counts would show.
func (c counts) traces(p *pod) bool {
	return p.signature != nil && slices.ContainsFunc(c.Machine.Listed(p.signature.Demand), func(amount int64) bool { return amount > 0 })
}

// surplus returns, for each resource, how much more is in use on the node than
// the given pods and the unexplained use account for.
func (c counts) surplus(pods []*pod) []int64 {
	machine := c.Machine
	amounts := make([]int64, machine.NumResources())
	for resource := range amounts {
		amounts[resource] = -c.unexplained[machine.Resource(resource).Name]
		for zone := range machine.NumZones() {
			amounts[resource] += machine.Allocatable(resource, zone) - machine.Available(&c.State, resource, zone)
		}
	}
	for _, p := range pods {
		if p.signature != nil {
			for resource, amount := range machine.Listed(p.signature.Demand) {
				amounts[resource] -= amount
			}
		}
	}
	return amounts
}

// couldBeUnexplained tells whether the unexplained use is large enough to be a pod's.
func (c counts) couldBeUnexplained(p *pod) bool {
	for resource, amount := range c.Machine.Listed(p.signature.Demand) {
		if amount > c.unexplained[c.Machine.Resource(resource).Name] {
			return false
		}
	}
	return true
}

// noteUnexplained remembers the use in the previous NRT that no pod accounts for,
// such as that of a static pod with no mirror. Otherwise no set of pods would
// ever add up to the counts. If some pod was still unresolved, the older figure stands.
func (n *node) noteUnexplained(previous receivedNRT) {
	if previous.Snapshot == nil || previous.Snapshot.Exact {
		n.unexplained = nil
		return
	}
	before := counts{Snapshot: previous.Snapshot}
	if slices.ContainsFunc(n.pods, func(p *pod) bool {
		// A pod that we saw arrive after that NRT is taken to be missing from it.
		return before.traces(p) && (p.report == maybeReleased || p.report == maybeReported && p.notAdmittedBefore < previous.arrived)
	}) {
		return
	}
	n.unexplained = map[string]int64{}
	for resource, amount := range before.surplus(n.reportedPods()) {
		if amount > 0 {
			n.unexplained[before.Machine.Resource(resource).Name] = amount
		}
	}
}
