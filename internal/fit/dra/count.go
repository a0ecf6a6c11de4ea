package dra

import (
	"context"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
)

// Asked for 24 of 23 devices, the allocator tries every subset of the 23 before it
// fails. Counting them first is quicker, unless only a few devices are asked for.
const fewDevices = 4

// demand is a number of devices, and the free ones that would do.
type demand struct {
	count   int64
	choices sets.Set[structured.DeviceID]
}

// tooFewDevices tells whether counting shows that the claims cannot be allocated.
func (s *search) tooFewDevices(ctx context.Context, claims []*resourceapi.ResourceClaim) bool {
	var requests []*resourceapi.ExactDeviceRequest
	var total int64
	for _, c := range claims {
		for _, request := range c.Spec.Devices.Requests {
			if r := request.Exactly; r != nil && !isExempt(r) {
				requests, total = append(requests, r), total+r.Count
			}
		}
	}
	if total <= fewDevices {
		return false
	}
	var demands []demand
	for _, r := range requests {
		if choices, countable := s.choicesFor(ctx, r); countable {
			demands = append(demands, demand{r.Count, choices})
		}
	}
	// A request's choices must also cover every other request whose choices all lie among them.
	return slices.ContainsFunc(demands, func(d demand) bool {
		left := int64(len(d.choices))
		for _, rival := range demands {
			if d.choices.IsSuperset(rival.choices) {
				left -= rival.count
			}
		}
		return left < 0
	})
}

// choicesFor returns the free devices that a request selects. They are not countable
// if one of them can be shared, or if a selector fails.
func (s *search) choicesFor(ctx context.Context, r *resourceapi.ExactDeviceRequest) (choices sets.Set[structured.DeviceID], countable bool) {
	class, err := s.classes.Get(r.DeviceClassName)
	if err != nil {
		return nil, false
	}
	choices = sets.New[structured.DeviceID]()
	selectors := slices.Concat(class.Spec.Selectors, r.Selectors)
	for _, slice := range s.labelled {
		for i := range slice.Spec.Devices {
			device := &slice.Spec.Devices[i]
			id := structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, device.Name)
			if s.allocated.AllocatedDevices.Has(id) {
				continue
			}
			selected, err := s.selects(ctx, selectors, slice.Spec.Driver, device)
			if err != nil || selected && ptr.Deref(device.AllowMultipleAllocations, false) {
				return nil, false
			}
			if selected {
				choices.Insert(id)
			}
		}
	}
	return choices, true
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
