package saved

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// zonesOf returns the IDs of the zones that each of a pod's containers had, and under the empty name
// those of the whole pod. It is nil if the NRT does not say.
//
// An NRT tells only what the pod holds in each zone. So the containers are dealt to the zones, largest
// first, each to the first one in which the pod holds enough. One that fits none may be in any of them.
func (n *Node) zonesOf(pod *v1.Pod) map[string][]int {
	if n.snapshot == nil {
		return nil
	}
	uid, _ := podinfo.KubeletUID(pod)
	reported := n.snapshot.Pod(uid)
	if reported == nil {
		return nil
	}
	machine := n.snapshot.Machine
	spec, mask := machine.Spec(), machine.ZonesOf(&reported.Holding)
	held := holdingsOf(spec, machine.Allocation(&reported.Holding))
	zones := map[string][]int{"": zoneIDs(spec.Zones, mask)}

	containers := podinfo.Containers(pod)
	slices.SortStableFunc(containers, func(a, b podinfo.Container) int {
		return slices.CompareFunc(b.Requests, a.Requests, func(x, y podinfo.Request) int {
			return cmp.Or(podinfo.CompareResourceNames(y.Name, x.Name), cmp.Compare(x.Amount, y.Amount))
		})
	})
	var largest []int
	for _, c := range containers {
		if c.Kind == podinfo.InitContainer {
			continue
		}
		zones[c.Name] = zones[""]
		for zone := range mask.All() {
			if held.take(numa.MaskOf(zone), c.Requests) {
				zones[c.Name] = []int{spec.Zones[zone].ID}
				break
			}
		}
		if largest == nil {
			largest = zones[c.Name]
		}
	}
	// What an init container took is reused by the others, which then have to be in its zone.
	for _, c := range containers {
		if c.Kind == podinfo.InitContainer {
			zones[c.Name] = largest
		}
	}
	return zones
}

// holdings are a pod's amounts by resource and by the zones that they come from.
type holdings map[string]map[numa.Mask]int64

func holdingsOf(spec numa.Spec, a numa.Allocation) holdings {
	h := holdings{}
	add := func(resource string, zones numa.Mask, amount int64) {
		if zones == 0 {
			return
		}
		if h[resource] == nil {
			h[resource] = map[numa.Mask]int64{}
		}
		h[resource][zones] += amount
	}
	for _, cpu := range spec.CPUs {
		if a.CPUs.Contains(cpu.ID) {
			add(string(v1.ResourceCPU), numa.MaskOf(cpu.Zone), 1)
		}
	}
	for _, block := range a.Memory {
		add(block.Resource, block.Zones, block.Size)
	}
	for _, devices := range a.Devices {
		add(devices.Resource, devices.Zones, int64(devices.Count))
	}
	return h
}

// take subtracts the requests from one zone, if it has enough. Resources that no zone gave do not count.
func (h holdings) take(zone numa.Mask, requests []podinfo.Request) bool {
	if slices.ContainsFunc(requests, func(r podinfo.Request) bool { return h[r.Name] != nil && h[r.Name][zone] < r.Amount }) {
		return false
	}
	for _, r := range requests {
		if h[r.Name] != nil {
			h[r.Name][zone] -= r.Amount
		}
	}
	return true
}
