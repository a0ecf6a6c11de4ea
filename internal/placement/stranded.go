package placement

import (
	"cmp"
	"maps"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// This file defines "free" and "stranded", for kubectl numa and the scheduler's metrics alike.

// Free returns what the node's totals have left, in whole CPUs, bytes and devices. Where the
// totals are not known, it adds up the zones. The node must have a valid NRT.
func (n *Node) Free() map[string]int64 {
	free, m := map[string]int64{}, n.View.Snapshot.Machine
	for i := range m.NumResources() {
		for z := range m.NumZones() {
			if m.Capacity(i, z) > 0 {
				free[m.Resource(i).Name] += m.Available(n.View.State(), i, z)
			}
		}
	}
	for name, left := range n.Left {
		if _, inZones := free[string(name)]; name == v1.ResourceCPU {
			free[string(name)] = max(left, 0) / 1000
		} else if inZones || name == v1.ResourceMemory {
			free[string(name)] = max(left, 0)
		}
	}
	return free
}

// Slots is how many more of one kind of pod fit, if no others come.
type Slots struct {
	InZones int
	// ByTotals is how many the stock scheduler would bind.
	ByTotals int
	// Claimed counts, by driver, the DRA devices that the pods between the two would get.
	Claimed map[string]int64
}

// Plus adds up the slots of two sets of nodes.
func (s Slots) Plus(other Slots) Slots {
	sum := Slots{s.InZones + other.InZones, s.ByTotals + other.ByTotals, s.Claimed}
	if len(other.Claimed) > 0 {
		sum.Claimed = maps.Clone(other.Claimed)
		for driver, count := range s.Claimed {
			sum.Claimed[driver] += count
		}
	}
	return sum
}

// Slots counts a node's slots for the pod, and returns the node with those in its zones filled.
func (p *Pod) Slots(n *Node) (slots Slots, full *Node) {
	if p.Barred(n).Reason != "" {
		return Slots{}, n
	}
	full, slots.InZones = n.Fill(p)
	slots.ByTotals, _ = p.RoomInTotals(n)
	if slots.ByTotals == Unlimited {
		slots.ByTotals = slots.InZones
	}
	if p.sim.Plugins == nil && hasHostPorts(p.Pod) {
		return Slots{InZones: min(slots.InZones, 1), ByTotals: min(slots.ByTotals, 1)}, full
	}
	if slots.InZones == slots.ByTotals {
		return slots, full
	}
	// Room that the stock scheduler's other filters would refuse too is not stranded.
	if next := p.Check(full); next.Verdict == nil && next.Reason != ReasonDevicesApart {
		slots.ByTotals = slots.InZones
	} else if p.crowdsItself() {
		blind := *full
		blind.View = fit.NewView(fit.Node{Name: n.Name})
		fuller, more := blind.Fill(p.lenient())
		slots.ByTotals, slots.Claimed = slots.InZones+more, claimedBy(fuller.Added[len(full.Added):])
	} else if p.checkAmongOthers(n).Reason != "" {
		slots.ByTotals = slots.InZones
	}
	return slots, full
}

func claimedBy(pods []Added) map[string]int64 {
	byDriver := map[string]int64{}
	for _, pod := range pods {
		for _, claim := range pod.Claims {
			for i := 0; claim.Fresh && i < len(claim.Devices); i++ {
				byDriver[claim.Devices[i].Driver]++
			}
		}
	}
	return byDriver
}

// lenient returns the pod as the stock scheduler sees it, with no alignment annotation.
func (p *Pod) lenient() *Pod {
	if _, strict := p.Annotations[fit.AlignmentAnnotation]; strict && p.unaligned == nil {
		p.unaligned = p.Edit(func(pod *v1.Pod) { delete(pod.Annotations, fit.AlignmentAnnotation) })
	}
	return cmp.Or(p.unaligned, p)
}

// Stranded returns the whole CPUs and the devices of the slots that exist by the
// totals, but in no zone. DRA devices go by the name of their driver.
func (p *Pod) Stranded(slots Slots) map[string]int64 {
	stranded := map[string]int64{}
	maps.Copy(stranded, slots.Claimed)
	for name, request := range p.Requests {
		amount := request * int64(slots.ByTotals-slots.InZones)
		if name == v1.ResourceCPU {
			amount /= 1000
		}
		if amount > 0 && (name == v1.ResourceCPU || podinfo.IsDevice(string(name))) {
			stranded[string(name)] = amount
		}
	}
	return stranded
}

// Anywhere returns the pod without its node selector, affinity and topology spread, to stand
// for all pods of its kind. One replica's selector may name its own node.
func (p *Pod) Anywhere() *Pod {
	return p.Edit(func(pod *v1.Pod) {
		pod.Spec.NodeSelector, pod.Spec.Affinity, pod.Spec.TopologySpreadConstraints = nil, nil, nil
	})
}
