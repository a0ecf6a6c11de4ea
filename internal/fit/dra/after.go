package dra

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
)

// After returns one node's devices as they would be with some more of them allocated.
func (inv *Inventory) After(node *v1.Node, picks []Pick) *Inventory {
	if len(picks) == 0 {
		return inv
	}
	reachable := inv.Reachable(node)
	allocated := structured.AllocatedState{
		AllocatedDevices:         sets.New[structured.DeviceID](),
		AllocatedSharedDeviceIDs: inv.allocated.AllocatedSharedDeviceIDs.Clone(),
		AggregatedCapacity:       inv.allocated.AggregatedCapacity.Clone(),
	}
	for _, slice := range reachable {
		id := structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, "")
		for i := range slice.Spec.Devices {
			id.Device = draapi.MakeUniqueString(slice.Spec.Devices[i].Name)
			if inv.allocated.AllocatedDevices.Has(id) {
				allocated.AllocatedDevices.Insert(id)
			}
		}
	}
	for i := range picks {
		Take(&allocated, &picks[i].DeviceRequestAllocationResult)
	}
	return inv.Inventory(reachable, inv.classes, allocated)
}

// Take adds a device to those that are allocated, as foreachAllocatedDevice does in the stock plugin.
func Take(state *structured.AllocatedState, result *resourceapi.DeviceRequestAllocationResult) {
	switch id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device); {
	case ptr.Deref(result.AdminAccess, false):
	case result.ShareID == nil:
		state.AllocatedDevices.Insert(id)
	default:
		state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
		if result.ConsumedCapacity != nil {
			state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
		}
	}
}

// After returns the request once other pods have picked devices, perhaps for claims that it shares.
func (r *Request) After(picks []Pick) *Request {
	after := new(*r)
	after.claims = slices.Clone(r.claims)
	for i, c := range after.claims {
		var allocation resourceapi.AllocationResult
		for _, pick := range picks {
			if pick.ClaimUID == c.UID {
				allocation.Devices.Results = append(allocation.Devices.Results, pick.DeviceRequestAllocationResult)
			}
		}
		if len(allocation.Devices.Results) > 0 {
			after.claims[i].ResourceClaim = new(*c.ResourceClaim)
			after.claims[i].Status.Allocation = &allocation
		}
	}
	after.key = after.hash()
	return after
}
