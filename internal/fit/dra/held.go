package dra

import (
	"fmt"
	"iter"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// Anchors returns the zones of the devices that a bound pod has been allocated, by
// the containers that use them.
func (inv *Inventory) Anchors(r *Request, nodeName string, machine *numa.Machine) []orders.Anchor {
	var answer Answer
	for _, c := range r.claims {
		for users, zone := range inv.allocatedZones(&c, nodeName, machine) {
			answer.anchor(users, zone)
		}
	}
	return answer.Anchors
}

// Audit compares the devices of a bound pod with what its node's NRT says that it
// holds, and explains an Apart result. An NRT lists a pod as a whole, so a device
// counts as aligned beside the CPUs of any of its containers.
func (inv *Inventory) Audit(r *Request, nodeName string, machine *numa.Machine, holding *numa.Holding) (result Result, message string) {
	home := machine.HomeOf(holding)
	if home == 0 {
		return Unknown, ""
	}
	for _, c := range r.claims {
		for _, zone := range inv.allocatedZones(&c, nodeName, machine) {
			if zone&home == 0 {
				return Apart, fmt.Sprintf("%s has a device in NUMA %s, and the pod's CPUs are in %s", c.label, nameZones(machine, zone), nameZones(machine, home))
			}
			result = Aligned
		}
	}
	return result, ""
}

// allocatedZones yields the users and the zone of each of a claim's devices that should be beside the CPUs.
func (inv *Inventory) allocatedZones(c *claim, nodeName string, machine *numa.Machine) iter.Seq2[numa.ContainerSet, numa.Mask] {
	return func(yield func(numa.ContainerSet, numa.Mask) bool) {
		if c.Status.Allocation == nil {
			return
		}
		for _, result := range c.Status.Allocation.Devices.Results {
			if users, zone := inv.locate(c, &result, nodeName, machine); zone != 0 && !yield(users, zone) {
				return
			}
		}
	}
}

// locate returns a device's users and its zone, or no zone if that is unknown or does not matter.
func (inv *Inventory) locate(c *claim, result *resourceapi.DeviceRequestAllocationResult, nodeName string, machine *numa.Machine) (numa.ContainerSet, numa.Mask) {
	request, exempt := c.requestOf(result)
	id, known := inv.ZoneOf(nodeName, result)
	if exempt || !known || machine == nil {
		return 0, 0
	}
	return c.users[request], maskOf(machine, id)
}
