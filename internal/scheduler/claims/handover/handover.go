// Package handover has the stock DynamicResources plugin allocate the devices that
// package dra picked.
//
// The stock plugin chooses devices in Filter, and offers no way to change them. But it
// keeps its choice in the cycle's state, under a key that all of its instances share.
// So just before its Reserve, a private instance makes the choice again while it is
// shown only the picked devices. The private instance changes nothing but that state.
// The profile's own instance then reserves the devices, once, and writes them in PreBind.
package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"

	"github.com/numafit/numafit/internal/fit/dra"
)

// stateKey is where the stock plugin keeps its choice.
const stateKey fwk.StateKey = dynamicresources.Name

// Handover belongs to one profile. Only the scheduling goroutine may use it.
type Handover struct {
	stock   *dynamicresources.DynamicResources
	manager *narrowManager
}

// New makes the private instance, and checks that it keeps its state where expected.
func New(ctx context.Context, handle fwk.Handle, features feature.Features) (*Handover, error) {
	manager := &narrowManager{SharedDRAManager: handle.SharedDRAManager()}
	plugin, err := dynamicresources.New(ctx, &schedulerconfig.DynamicResourcesArgs{}, narrowHandle{handle, manager}, features)
	if err != nil {
		return nil, fmt.Errorf("making a private %s plugin: %w", dynamicresources.Name, err)
	}
	stock, ok := plugin.(*dynamicresources.DynamicResources)
	if !ok {
		return nil, fmt.Errorf("the %s plugin is a %T", dynamicresources.Name, plugin)
	}
	state := framework.NewCycleState()
	stock.PreFilter(ctx, state, &v1.Pod{}, nil)
	if _, err := state.Read(stateKey); err != nil {
		return nil, fmt.Errorf("the %s plugin does not keep its state under the key %q: %w", dynamicresources.Name, stateKey, err)
	}
	return &Handover{stock, manager}, nil
}

// ErrNotAsPicked means that the pod will get devices, but not all in the zones that were planned.
var ErrNotAsPicked = errors.New("the stock allocator did not give the pod's claims the devices in its NUMA zones")

// Replace swaps the devices that the stock plugin is about to reserve for the picked
// ones. After ErrNotAsPicked the pod can still be bound. After any other error it cannot.
func (h *Handover) Replace(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo, inv *dra.Locator, picks []dra.Pick) error {
	nodeName := node.Node().Name
	original, err := state.Read(stateKey)
	if err != nil {
		return fmt.Errorf("reading the state of %s: %w", dynamicresources.Name, err)
	}
	h.manager.showOnly(inv.Reachable(node.Node()), picks)
	_, status := h.stock.PreFilter(ctx, state, pod, []fwk.NodeInfo{node})
	if status.IsSuccess() {
		status = h.stock.Filter(ctx, state, pod, node)
	}
	var chosen []resourceapi.DeviceRequestAllocationResult
	if status.IsSuccess() {
		chosen, status = h.Straighten(ctx, state, pod, nodeName)
	}
	if !status.IsSuccess() {
		state.Write(stateKey, original)
		return ErrNotAsPicked
	}

	// The allocator may give two requests each other's devices.
	asPlanned := func(pick dra.Pick, got resourceapi.DeviceRequestAllocationResult) bool {
		return pick.Home == 0 || got.Device == pick.Device && got.Pool == pick.Pool || pick.Home.Contains(inv.ZoneOfAllocated(&got))
	}
	if !slices.EqualFunc(picks, chosen, asPlanned) {
		return ErrNotAsPicked
	}
	return nil
}

// Straighten gives each claim its own allocation in the stock plugin's choice. It returns the
// devices that the pod is about to take.
//
// When members of a pod group share a claim, 1.37's Filter lists the allocation that an earlier
// member made after the pod's new ones, and Reserve deals them out in the order of the claims.
// One of the pod's own claims would then be written with the shared claim's devices.
func (h *Handover) Straighten(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) ([]resourceapi.DeviceRequestAllocationResult, *fwk.Status) {
	h.manager.signalled = nil
	if status := h.stock.Reserve(ctx, state, pod, nodeName); !status.IsSuccess() {
		return nil, status
	}
	claims, tracker := h.manager.signalled, h.manager.SharedDRAManager.ResourceClaims()
	var fresh []resourceapi.AllocationResult
	var unserved []*resourceapi.ResourceClaim
	for _, claim := range claims {
		fresh = append(fresh, *claim.Status.Allocation)
	}
	for _, claim := range claims {
		pending := tracker.GetPendingAllocation(claim.UID)
		i := slices.IndexFunc(fresh, func(a resourceapi.AllocationResult) bool { return equality.Semantic.DeepEqual(&a, pending) })
		if i < 0 {
			unserved = append(unserved, claim)
			continue
		}
		// The claim is a copy, but its allocation points into the stock plugin's state.
		*claim.Status.Allocation, fresh = fresh[i], slices.Concat(fresh[:i], fresh[i+1:])
	}
	var devices []resourceapi.DeviceRequestAllocationResult
	for i, claim := range unserved {
		*claim.Status.Allocation, devices = fresh[i], append(devices, fresh[i].Devices.Results...)
	}
	return devices, nil
}

// showOnly labels the picked devices, and puts them in the order of their requests.
// The allocator goes through a pool's slices by name, and gives each request the
// first devices that suit it. So each picked device moves to a slice of its own.
func (m *narrowManager) showOnly(all []*resourceapi.ResourceSlice, picks []dra.Pick) {
	position := func(slice *resourceapi.ResourceSlice, device *resourceapi.Device) (int, bool) {
		i := slices.IndexFunc(picks, func(p dra.Pick) bool {
			return p.Device == device.Name && p.Pool == slice.Spec.Pool.Name && p.Driver == slice.Spec.Driver
		})
		return i, i >= 0
	}
	type pool struct {
		driver, name string
		generation   int64
	}
	poolOf := func(s *resourceapi.ResourceSlice) pool {
		return pool{s.Spec.Driver, s.Spec.Pool.Name, s.Spec.Pool.Generation}
	}

	var singles []*resourceapi.ResourceSlice
	rest, added := dra.Labelled(all, pickedLabel, position), map[pool]int64{}
	for _, slice := range rest {
		slice.Spec.Devices = slices.DeleteFunc(slice.Spec.Devices, func(device resourceapi.Device) bool {
			i, picked := position(slice, &device)
			if picked {
				single := *slice
				single.Name, single.Spec.Devices, single.Spec.SharedCounters = fmt.Sprintf("%06d", i), []resourceapi.Device{device}, nil
				singles = append(singles, &single)
				added[poolOf(slice)]++
			}
			return picked
		})
	}
	slices.SortFunc(singles, func(a, b *resourceapi.ResourceSlice) int { return cmp.Compare(a.Name, b.Name) })
	m.slices = slices.Concat(singles, rest)
	for _, slice := range m.slices {
		slice.Spec.Pool.ResourceSliceCount += added[poolOf(slice)]
	}
}
