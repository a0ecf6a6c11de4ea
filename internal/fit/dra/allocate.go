package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/numafit/numafit/internal/fit"
)

// A request is confined to some zones by a selector, on a copy of its claim. That way
// the allocator still sees every device, and counters, taints and constraints keep their
// meaning. A taint of our own would not do: a request may tolerate every taint.
const (
	zoneLabel = "numafit.io/zone"
	// notInZones takes a list of IDs. A device with no known zone passes.
	notInZones = `!("zone" in device.attributes["numafit.io"]) || !(device.attributes["numafit.io"].zone in [%s])`
)

// search looks for the devices of one pod on one node.
type search struct {
	*Inventory
	node    *v1.Node
	landing *fit.Landing
	// open has the claims that are not allocated yet.
	open []claim
	// labelled has the node's slices, with each device's zone.
	labelled  []*resourceapi.ResourceSlice
	allocator structured.Allocator
}

// part is one request of one of the open claims.
type part struct{ claim, request int }

// allocations has a result for each open claim, or is nil if there is no solution.
type allocations []resourceapi.AllocationResult

// closest returns an allocation with as many requests beside their containers as
// it can find. Unless strict is set, it never takes a later entry of a
// prioritized list to achieve that.
func (s *search) closest(ctx context.Context, strict bool) (allocations, error) {
	var err error
	s.labelled = Labelled(s.Reachable(s.node), zoneLabel, func(slice *resourceapi.ResourceSlice, device *resourceapi.Device) (int, bool) {
		return s.Attributes.ZoneOf(slice.Spec.Driver, device)
	})
	s.allocator, err = structured.NewAllocator(ctx, s.features, s.allocated, s.classes, s.labelled, s.expressions)
	if err != nil {
		return nil, err
	}
	parts, hasLists := s.parts()
	keepsChoices := hasLists && !strict

	near, err := s.allocate(ctx, parts)
	if err != nil || near != nil && !keepsChoices {
		return near, err
	}
	best, err := s.allocate(ctx, nil)
	acceptable := func(a allocations) bool { return a != nil && (!keepsChoices || sameChoices(a, best)) }
	switch {
	case best == nil:
		return nil, err
	case acceptable(near):
		return near, nil
	case len(parts) == 1:
		return best, nil
	}
	var confined []part
	for _, p := range parts {
		closer, err := s.allocate(ctx, append(confined, p))
		if err != nil {
			return nil, err
		}
		if acceptable(closer) {
			best, confined = closer, append(confined, p)
		}
	}
	return best, nil
}

func (s *search) parts() (parts []part, hasLists bool) {
	for i, c := range s.open {
		for k, request := range c.Spec.Devices.Requests {
			parts = append(parts, part{i, k})
			hasLists = hasLists || len(request.FirstAvailable) > 1
		}
	}
	return parts, hasLists
}

// allocate runs the stock allocator with some requests confined to their containers' zones.
func (s *search) allocate(ctx context.Context, confined []part) (allocations, error) {
	claims := make([]*resourceapi.ResourceClaim, len(s.open))
	for i, c := range s.open {
		claims[i] = &resourceapi.ResourceClaim{ObjectMeta: c.ObjectMeta, Spec: *c.Spec.DeepCopy()}
	}
	for _, p := range confined {
		if home, pinned := s.landing.Home(s.open[p.claim].users[p.request]); pinned {
			keepOutOf(&claims[p.claim].Spec.Devices.Requests[p.request], idsOf(s.landing.Machine, ^home))
		}
	}
	if s.tooFewDevices(ctx, claims) {
		return nil, nil
	}
	results, err := s.allocator.Allocate(ctx, s.node, claims)
	if errors.Is(err, structured.ErrFailedAllocationOnNode) {
		return nil, nil
	}
	return results, err
}

func keepOutOf(request *resourceapi.DeviceRequest, zoneIDs []int) {
	selector := resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: fmt.Sprintf(notInZones, join(zoneIDs, ", "))}}
	if exactly := request.Exactly; exactly != nil && !isExempt(exactly) {
		exactly.Selectors = append(exactly.Selectors, selector)
	}
	for i := range request.FirstAvailable {
		if sub := &request.FirstAvailable[i]; sub.AllocationMode != resourceapi.DeviceAllocationModeAll {
			sub.Selectors = append(sub.Selectors, selector)
		}
	}
}

// sameChoices tells whether two allocations take the same entry of every prioritized list.
func sameChoices(a, b allocations) bool {
	return slices.EqualFunc(a, b, func(a, b resourceapi.AllocationResult) bool {
		return slices.EqualFunc(a.Devices.Results, b.Devices.Results, func(a, b resourceapi.DeviceRequestAllocationResult) bool {
			return a.Request == b.Request
		})
	})
}

func join(ids []int, separator string) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.Itoa(id)
	}
	return strings.Join(texts, separator)
}
