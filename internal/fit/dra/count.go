package dra

import (
	"context"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/model/numa"
)

// Asked for 24 of 23 devices, the allocator tries every subset of the 23 before it fails.
// Counting them first is quicker, unless only a few devices are asked for, in a few tries.
const (
	fewDevices = 4
	fewTries   = 2
)

// counter is what a search keeps for counting.
type counter struct {
	tries int
	// demands is nil until the first count.
	demands []demand
}

// demand is a number of devices, and the free ones that would do, each with its zone if that is known.
type demand struct {
	part
	count   int64
	choices map[structured.DeviceID]numa.Mask
}

// tooFewDevices tells whether counting shows that the claims cannot be allocated.
func (s *search) tooFewDevices(ctx context.Context, confined []confinement) bool {
	if s.tries++; s.demands == nil {
		s.demands = s.countableDemands(ctx)
	}
	choices := make([]sets.Set[structured.DeviceID], len(s.demands))
	for i, d := range s.demands {
		zones := ^numa.Mask(0)
		if k := slices.IndexFunc(confined, func(c confinement) bool { return c.part == d.part }); k >= 0 {
			zones = confined[k].zones
		}
		choices[i] = sets.New[structured.DeviceID]()
		for id, zone := range d.choices {
			if zones.Contains(zone) {
				choices[i].Insert(id)
			}
		}
	}
	// A request's choices must also cover every other request whose choices all lie among them.
	return slices.ContainsFunc(choices, func(own sets.Set[structured.DeviceID]) bool {
		left := int64(len(own))
		for i, rival := range s.demands {
			if own.IsSuperset(choices[i]) {
				left -= rival.count
			}
		}
		return left < 0
	})
}

// countableDemands returns nil for as long as counting would not pay.
func (s *search) countableDemands(ctx context.Context) []demand {
	demands, total := []demand{}, int64(0)
	for _, p := range s.openParts() {
		if r := s.request(p).Exactly; r != nil && !isExempt(r) {
			demands, total = append(demands, demand{part: p, count: r.Count}), total+r.Count
		}
	}
	if total <= fewDevices && s.tries <= fewTries {
		return nil
	}
	for i, d := range demands {
		demands[i].choices = s.choicesFor(ctx, s.request(d.part).Exactly)
	}
	return slices.DeleteFunc(demands, func(d demand) bool { return d.choices == nil })
}

// choicesFor returns the free devices that a request selects. It returns nil if they
// cannot be counted, because one of them can be shared or a selector fails.
func (s *search) choicesFor(ctx context.Context, r *resourceapi.ExactDeviceRequest) map[structured.DeviceID]numa.Mask {
	class, err := s.classes.Get(r.DeviceClassName)
	if err != nil {
		return nil
	}
	choices := map[structured.DeviceID]numa.Mask{}
	selectors := slices.Concat(class.Spec.Selectors, r.Selectors)
	for _, slice := range s.labelled {
		for i := range slice.Spec.Devices {
			device := &slice.Spec.Devices[i]
			id := structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, device.Name)
			if s.taken.AllocatedDevices.Has(id) {
				continue
			}
			selected, err := s.selects(ctx, selectors, slice.Spec.Driver, device)
			if err != nil || selected && ptr.Deref(device.AllowMultipleAllocations, false) {
				return nil
			}
			if selected {
				choices[id] = s.zoneFor(s.IDOf(slice.Spec.Driver, device))
			}
		}
	}
	return choices
}

func (s *search) selects(ctx context.Context, selectors []resourceapi.DeviceSelector, driver string, device *resourceapi.Device) (bool, error) {
	input := cel.Device{Driver: driver, AllowMultipleAllocations: device.AllowMultipleAllocations, Attributes: device.Attributes, Capacity: device.Capacity}
	for _, selector := range selectors {
		expression := s.expressions.GetOrCompile(selector.CEL.Expression)
		if expression.Error != nil {
			return false, expression.Error
		}
		if matches, _, err := expression.DeviceMatches(ctx, input); !matches {
			return false, err
		}
	}
	return true, nil
}
