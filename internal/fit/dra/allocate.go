package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/numafit/numafit/internal/model/numa"
)

// A request is confined to some zones by a selector, on a copy of its claim. That way
// the allocator still sees every device, and counters, taints and constraints keep their
// meaning. A taint of our own would not do: a request may tolerate every taint.
const (
	zoneLabel = "numafit.io/zone"
	// inZones takes a list of indexes. A device with no known zone passes.
	inZones = `!("zone" in device.attributes["numafit.io"]) || device.attributes["numafit.io"].zone in [%s]`
)

// search looks for the devices of one pod on one node.
type search struct {
	*Locator
	node   *v1.Node
	claims []claim
	// taken has the devices that are not free.
	taken structured.AllocatedState

	// The rest is set by prepare. labelled has the node's slices, with each device's zone.
	labelled  []*resourceapi.ResourceSlice
	allocator structured.Allocator
	// deviceZones has the zones with any device.
	deviceZones numa.Mask
	counter
}

// part is one request of one of the claims.
type part struct{ claim, request int }

// confinement keeps a request's devices in some zones.
type confinement struct {
	part
	zones numa.Mask
}

// allocations has a result for each claim, or is nil if there is no solution.
type allocations []resourceapi.AllocationResult

func (s *search) prepare(ctx context.Context) (err error) {
	s.labelled = Labelled(s.Reachable(s.node), zoneLabel, func(slice *resourceapi.ResourceSlice, device *resourceapi.Device) (int, bool) {
		zone := s.zoneFor(s.IDOf(slice.Spec.Driver, device))
		s.deviceZones |= zone
		return zone.First(), zone != 0
	})
	s.allocator, err = structured.NewAllocator(ctx, s.features, s.taken, s.classes, s.labelled, s.expressions)
	return err
}

// openParts returns the requests of the claims that are not allocated yet.
func (s *search) openParts() (parts []part) {
	for i, c := range s.claims {
		for k := range c.Spec.Devices.Requests {
			if c.Status.Allocation == nil {
				parts = append(parts, part{i, k})
			}
		}
	}
	return parts
}

func (s *search) request(p part) *resourceapi.DeviceRequest {
	return &s.claims[p.claim].Spec.Devices.Requests[p.request]
}

// allocate runs the stock allocator for the claims that are not allocated yet.
func (s *search) allocate(ctx context.Context, confined []confinement) (allocations, error) {
	var open []*resourceapi.ResourceClaim
	for i, c := range s.claims {
		if c.Status.Allocation != nil {
			continue
		}
		claim := &resourceapi.ResourceClaim{ObjectMeta: c.ObjectMeta, Spec: *c.Spec.DeepCopy()}
		for _, to := range confined {
			if to.claim == i {
				confine(&claim.Spec.Devices.Requests[to.request], to.zones)
			}
		}
		open = append(open, claim)
	}
	var fresh []resourceapi.AllocationResult
	if len(open) > 0 {
		if s.tooFewDevices(ctx, confined) {
			return nil, nil
		}
		var err error
		if fresh, err = s.allocator.Allocate(ctx, s.node, open); errors.Is(err, structured.ErrFailedAllocationOnNode) {
			return nil, nil
		} else if fresh == nil {
			return nil, err
		}
	}
	all := make(allocations, len(s.claims))
	for i, c := range s.claims {
		if c.Status.Allocation != nil {
			all[i] = *c.Status.Allocation
		} else {
			all[i], fresh = fresh[0], fresh[1:]
		}
	}
	return all, nil
}

func confine(request *resourceapi.DeviceRequest, zones numa.Mask) {
	expression := fmt.Sprintf(inZones, join(zones, func(zone int) int { return zone }))
	selector := resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}
	if exactly := request.Exactly; exactly != nil && !isExempt(exactly) {
		exactly.Selectors = append(exactly.Selectors, selector)
	}
	for i := range request.FirstAvailable {
		if sub := &request.FirstAvailable[i]; sub.AllocationMode != resourceapi.DeviceAllocationModeAll {
			sub.Selectors = append(sub.Selectors, selector)
		}
	}
}

// keepChoices cuts each prioritized list down to the entry that an allocation has taken.
func (s *search) keepChoices(found allocations) {
	s.claims = slices.Clone(s.claims)
	for _, p := range s.openParts() {
		request := s.request(p)
		taken := slices.IndexFunc(request.FirstAvailable, func(sub resourceapi.DeviceSubRequest) bool {
			return slices.ContainsFunc(found[p.claim].Devices.Results, func(result resourceapi.DeviceRequestAllocationResult) bool {
				return result.Request == request.Name+"/"+sub.Name
			})
		})
		if taken >= 0 {
			s.claims[p.claim].ResourceClaim = s.claims[p.claim].DeepCopy()
			s.request(p).FirstAvailable = request.FirstAvailable[taken : taken+1]
		}
	}
}

// keepStockChoices sees to it that no prioritized list falls to a later entry for the sake of its zones.
func (s *search) keepStockChoices(ctx context.Context) error {
	if !slices.ContainsFunc(s.openParts(), func(p part) bool { return len(s.request(p).FirstAvailable) > 1 }) {
		return nil
	}
	found, err := s.allocate(ctx, nil)
	if found != nil {
		s.keepChoices(found)
	}
	return err
}
