package dra

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// Question asks whether a pod can have its devices beside its CPUs on a node.
type Question struct {
	Request *Request
	Node    *v1.Node
	Landing fit.Landing
	// Strict allows a later entry of a prioritized list, if only that one can be aligned.
	Strict bool
	// Budget pays for the search. If it is nil, only the context bounds that.
	Budget *orders.Budget
}

// Result sums up an Answer.
type Result uint8

// The results.
const (
	// Unknown means that the node pins nothing for the pod, or that no device has a known zone.
	Unknown Result = iota
	// Aligned means that every device with a known zone is beside its containers.
	Aligned
	// Apart means that some device is not.
	Apart
	// Unallocatable means that the claims cannot be allocated on the node at all.
	Unallocatable
)

// Answer is the closest that a pod's devices can get to its CPUs. It must not be changed.
type Answer struct {
	Result Result
	// Anchors has the zones of the devices, by the containers that use them.
	Anchors []orders.Anchor

	// witness is the first request that is apart or, if none is, the first that is aligned.
	witness struct {
		claim         int
		devices, home numa.Mask
	}
}

// Pick is a device that was chosen for a claim.
type Pick struct {
	resourceapi.DeviceRequestAllocationResult
	// Claim is the claim's place among the pod's. The one for extended resources is last.
	Claim    int
	ClaimUID types.UID
	// Home has the IDs of the zones that are near the device's users. It is nil if
	// the device's zone is unknown or does not matter.
	Home []int
}

// PickDevices answers a question, and returns the devices for the claims that are not
// allocated yet, in the allocator's order.
func (inv *Inventory) PickDevices(ctx context.Context, q Question) (*Answer, []Pick, error) {
	if q.Budget != nil {
		var cancel context.CancelCauseFunc
		ctx, cancel = withMeter(ctx, q.Budget.MeterWith(freeSteps))
		defer cancel(nil)
	}
	claims := q.Request.claimsOn(q.Node)
	s := search{Inventory: inv, node: q.Node, landing: &q.Landing}
	s.open = slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return c.Status.Allocation != nil })
	var found allocations
	if len(s.open) > 0 {
		var err error
		found, err = s.closest(ctx, q.Strict)
		if found == nil {
			return &Answer{Result: Unallocatable}, nil, err
		}
	}

	answer := &Answer{}
	var picks []Pick
	for i, c := range claims {
		if c.Status.Allocation != nil {
			inv.addClaim(answer, &q, i, &c, c.Status.Allocation)
		} else {
			picks, found = append(picks, inv.addClaim(answer, &q, i, &c, &found[0])...), found[1:]
		}
	}
	return answer, picks, nil
}

// addClaim adds one claim's devices to an answer.
func (inv *Inventory) addClaim(a *Answer, q *Question, index int, c *claim, allocation *resourceapi.AllocationResult) (picks []Pick) {
	for _, result := range allocation.Devices.Results {
		picks = append(picks, Pick{DeviceRequestAllocationResult: result, Claim: index, ClaimUID: c.UID})
		users, zone := inv.locate(c, &result, q.Node.Name, q.Landing.Machine)
		home, pinned := q.Landing.Home(users)
		if zone == 0 || !pinned {
			continue
		}
		picks[len(picks)-1].Home = idsOf(q.Landing.Machine, home)
		a.anchor(users, zone)
		outcome := Aligned
		if zone&home == 0 {
			outcome = Apart
		}
		if outcome > a.Result {
			a.Result, a.witness.claim, a.witness.devices, a.witness.home = outcome, index, zone, home
		}
	}
	return picks
}

func (a *Answer) anchor(users numa.ContainerSet, zone numa.Mask) {
	if i := slices.IndexFunc(a.Anchors, func(a orders.Anchor) bool { return a.Users == users }); i >= 0 {
		a.Anchors[i].Zones |= zone
	} else {
		a.Anchors = append(a.Anchors, orders.Anchor{Users: users, Zones: zone})
	}
}

// Message says, for the answer to a question, why the pod's devices and CPUs would be
// apart. For an Aligned answer, it says that they may yet be.
func (a *Answer) Message(q Question) string {
	if a.Result == Unallocatable || a.Result == Unknown {
		return "the pod's claims cannot be allocated in the NUMA zones of its CPUs"
	}
	w, machine := a.witness, q.Landing.Machine
	devices := fmt.Sprintf("%s would have a device in NUMA %s", q.Request.claimsOn(q.Node)[w.claim].label, nameZones(machine, w.devices))
	switch {
	case a.Result == Aligned:
		return devices + ", and pods that are arriving or leaving could put the pod's CPUs elsewhere"
	case w.home == 0:
		return devices + ", and the containers that share it would be in different zones"
	}
	return fmt.Sprintf("%s, and the pod's CPUs would be in %s", devices, nameZones(machine, w.home))
}

func nameZones(m *numa.Machine, zones numa.Mask) string {
	if zones.Count() == 1 {
		return "zone " + join(idsOf(m, zones), "")
	}
	return "zones " + join(idsOf(m, zones), ", ")
}
