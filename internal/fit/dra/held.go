package dra

import (
	"context"
	"fmt"
	"iter"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// device is one that a claim has or would get.
type device struct {
	part
	result *resourceapi.DeviceRequestAllocationResult
	users  numa.ContainerSet
	// exempt is set if its zone does not matter. zone is then empty, as it is if unknown.
	exempt bool
	zone   numa.Mask
}

func (s *search) devices(found allocations) iter.Seq[device] {
	return func(yield func(device) bool) {
		for i := range found {
			for k := range found[i].Devices.Results {
				d := device{part: part{claim: i}, result: &found[i].Devices.Results[k]}
				if d.request, d.exempt = s.claims[i].requestOf(d.result); !d.exempt {
					d.users, d.zone = s.claims[i].users[d.request], s.ZoneOfAllocated(d.result)
				}
				if !yield(d) {
					return
				}
			}
		}
	}
}

// located yields the devices whose zones are known, and matter.
func (s *search) located(found allocations) iter.Seq[device] {
	return func(yield func(device) bool) {
		for d := range s.devices(found) {
			if d.zone != 0 && !yield(d) {
				return
			}
		}
	}
}

// allocatedAlready has no devices for a claim that is not allocated yet.
func (s *search) allocatedAlready() allocations {
	found := make(allocations, len(s.claims))
	for i, c := range s.claims {
		if c.Status.Allocation != nil {
			found[i] = *c.Status.Allocation
		}
	}
	return found
}

// Anchors returns the zones of the devices that a bound pod has been allocated, by
// the containers that use them.
func (l *Locator) Anchors(r *Request) []orders.Anchor {
	var answer Answer
	s := search{Locator: l, claims: r.claims}
	for d := range s.located(s.allocatedAlready()) {
		answer.anchor(d.users, d.zone)
	}
	return answer.Anchors
}

// Audit compares the devices of a bound pod with what its node's NRT says that it holds or, if
// that is nothing, with each other. It explains an Apart result. An NRT lists a pod as a whole,
// so a device counts as aligned beside the CPUs of any of its containers.
func (l *Locator) Audit(r *Request, holding *numa.Holding) (result Result, message string) {
	if l.snapshot == nil {
		return Unknown, ""
	}
	s := search{Locator: l, node: &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: l.nodeName}}, claims: r.claims}
	machine, found := l.snapshot.Machine, s.allocatedAlready()
	if home := machine.HomeOf(holding); home != 0 {
		a := s.checkBeside(found, func(numa.ContainerSet) numa.Mask { return home })
		if a.Result != Apart {
			return a.Result, ""
		}
		pinned := "CPUs"
		if held := machine.Allocation(holding); held.CPUs.IsEmpty() && len(held.Memory) == 0 {
			pinned = "other devices"
		}
		return Apart, fmt.Sprintf("%s has a device in NUMA %s, and the pod's %s are in %s",
			r.claims[a.witness.claim].label, nameZones(machine, a.witness.devices), pinned, nameZones(machine, home))
	}

	ctx, cancel := withMeter(context.Background(), orders.NewBudget().MeterWith(freeSteps))
	defer cancel(nil)
	switch a, err := s.checkTogether(ctx, s.units(r.lasting), found, r.oneZone); {
	case err != nil:
		return Unknown, ""
	case a.Result == Apart:
		return Apart, a.witness.spread(machine, "are")
	default:
		return a.Result, ""
	}
}

// Unlocated names a device of a bound pod that is in some zone, and nothing says which. It
// returns "" if there is none.
func (l *Locator) Unlocated(r *Request) (message string) {
	s := search{Locator: l, claims: r.claims}
	for d := range s.devices(s.allocatedAlready()) {
		if d.exempt || d.zone != 0 || !l.shouldHaveZone(d.result) {
			continue
		}
		why := "its driver publishes neither a zone nor a PCI address"
		_, published := l.find(d.result)
		switch _, named := l.IDOfAllocated(d.result); {
		case l.snapshot == nil:
			why = "the node has no NodeResourceTopology"
		case published == nil:
			why = "no ResourceSlice lists it"
		case named:
			why = "its driver names a zone that is near none of the node's CPUs"
		case isOnPCI(d.result.Driver, published):
			why = "the node's NodeResourceTopology has no zone for its PCI address"
		}
		return fmt.Sprintf("the NUMA zone of the device %s of %s is not known, as %s", d.result.Device, r.claims[d.claim].label, why)
	}
	return ""
}
