package score

import (
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
)

// The costs were tuned with test/bench/placement, on seeds below 1000. Results
// are flat around them, so long as stranding far outweighs the other two.
const (
	// harmless is the rating of a pod that fills a zone in use and strands
	// nothing. The rest of the scale is for pods that use stranded devices.
	harmless = 0.8

	// openingCost is paid for starting on a zone that was whole.
	openingCost = 0.1
	// slackCost is paid on the share of the zone that stays free.
	slackCost = 0.2
	// strandingCost is paid on the share of the zone's devices that the pod strands.
	strandingCost = 1.2
)

// leastFragmentation charges a placement for what it costs later pods.
func leastFragmentation(p placement) float64 {
	var cost float64
	for z := range p.zones.All() {
		before, after := p.room(p.before, z), p.room(p.after, z)
		if before.whole {
			cost += openingCost
		}
		cost += slackCost*after.free + strandingCost*(after.stranded-before.stranded)
	}
	return harmless - cost/float64(p.zones.Count())
}

// room is what a zone has left for later pods.
type room struct {
	// whole is set if no CPU or device is taken. Memory does not count: small
	// Guaranteed pods, such as a DaemonSet's, pin some on nearly every node.
	whole bool
	// free is the weighted mean share of all resources that is free.
	free float64
	// stranded is the weighted mean share of devices that is free without an
	// equal share of CPUs and memory to go with it.
	stranded float64
}

func (p *placement) room(s *numa.State, zone int) room {
	r := room{whole: true}
	var weights, deviceWeights float64
	host := 1.0 // the scarcer of CPUs and memory, which come before the devices
	for resource := range p.NumResources() {
		free, present := p.free(s, resource, numa.MaskOf(zone))
		if !present {
			continue
		}
		weight, what := p.weight(resource), p.Resource(resource)
		weights += weight
		r.free += weight * free
		r.whole = r.whole && (free == 1 || what.Kind == numa.KindMemory)

		if what.Kind == numa.KindDevice {
			deviceWeights += weight
			r.stranded += weight * max(free-host, 0)
		} else if what.Kind == numa.KindCPU || what.Name == string(v1.ResourceMemory) {
			host = min(host, free)
		}
	}
	r.free /= max(weights, 1)
	r.stranded /= max(deviceWeights, 1)
	return r
}
