package caveat

import "github.com/numafit/numafit/internal/placement"

// OfRoom returns a caveat if the room for a pod on each node does not add up to the room on all.
func OfRoom(p *placement.Pod) []string {
	if !p.DependsOnOtherNodes() {
		return nil
	}
	return []string{"The room is counted on each node alone. Pod affinity, topology spread or a shared claim may allow fewer in all; plan counts them together."}
}
