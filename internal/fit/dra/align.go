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

// Question asks whether a pod's devices can be aligned on a node.
type Question struct {
	Request *Request
	Node    *v1.Node
	Landing fit.Landing
	// Strict allows a later entry of a prioritized list, if only that one can be aligned.
	Strict bool
	// Budget pays for the search. If it is nil, only the context bounds that.
	Budget *orders.Budget
}

// Moot tells whether the node gives no choice of zones.
func (q *Question) Moot() bool {
	return q.Landing.Snapshot == nil || len(q.Landing.Containers) == 0 && q.Landing.Snapshot.Machine.NumZones() == 1
}

// Result sums up an Answer.
type Result uint8

// The results.
const (
	// Unknown means that the node has no NRT, or that no device has a known zone.
	Unknown Result = iota
	// Aligned means that every device with a known zone is beside its containers or,
	// if the pod is pinned nowhere, beside the other devices.
	Aligned
	// Apart means that some device is not.
	Apart
	// Unallocatable means that the claims cannot be allocated on the node at all.
	Unallocatable
)

// Answer is the best alignment that a pod's devices can get. It must not be changed.
type Answer struct {
	Result Result
	// Far is set if a device is as far from where it belongs as the node allows, as on another socket.
	Far bool
	// Anchors has the zones of a pinned pod's devices, by the containers that use them.
	Anchors []orders.Anchor

	witness witness
}

// witness is the first request that is apart or, if none is, the first that is aligned.
type witness struct {
	claim         int
	devices, home numa.Mask
	// width is set for a pod that is pinned nowhere. It is how many zones its devices should take.
	width int
}

// Pick is a device that was chosen for a claim.
type Pick struct {
	resourceapi.DeviceRequestAllocationResult
	// Claim is the claim's place among the pod's. The one for extended resources is last.
	Claim    int
	ClaimUID types.UID
	// Home has the zones in which another device would do as well. It is empty if
	// the device's zone is unknown or does not matter.
	Home numa.Mask
}

// PickDevices answers a question, and returns the devices for the claims that are not
// allocated yet, in the allocator's order.
func (inv *Inventory) PickDevices(ctx context.Context, q Question) (*Answer, []Pick, error) {
	if q.Budget != nil {
		var cancel context.CancelCauseFunc
		ctx, cancel = withMeter(ctx, q.Budget.MeterWith(freeSteps))
		defer cancel(nil)
	}
	s := &search{Locator: inv.Locator(q.Node.Name, q.Landing.Snapshot), node: q.Node, claims: q.Request.claimsOn(q.Node), taken: inv.allocated}
	err := s.prepare(ctx)
	if err == nil && !q.Strict && !q.Moot() {
		err = s.keepStockChoices(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	answer, found, homeOf, err := s.answer(ctx, &q)
	if found == nil || err != nil {
		return &Answer{Result: Unallocatable}, nil, err
	}

	var picks []Pick
	for d := range s.devices(found) {
		if c := &s.claims[d.claim]; c.Status.Allocation == nil {
			picks = append(picks, Pick{DeviceRequestAllocationResult: *d.result, Claim: d.claim, ClaimUID: c.UID})
			if d.zone != 0 {
				picks[len(picks)-1].Home = homeOf(d)
			}
		}
	}
	return answer, picks, nil
}

// answer makes the search that suits the pod. homeOf gives a device's Pick.Home.
func (s *search) answer(ctx context.Context, q *Question) (answer *Answer, found allocations, homeOf func(device) numa.Mask, err error) {
	if q.Moot() {
		found, err = s.allocate(ctx, nil)
		return &Answer{}, found, func(device) numa.Mask { return 0 }, err
	}
	if _, pinned := q.Landing.Home(0); pinned {
		home := func(users numa.ContainerSet) numa.Mask {
			zones, _ := q.Landing.Home(users)
			return zones
		}
		found, err = s.beside(ctx, &q.Landing)
		return s.checkBeside(found, home), found, func(d device) numa.Mask { return home(d.users) }, err
	}
	units := s.units(q.Request.lasting)
	if found, err = s.together(ctx, units); found != nil {
		answer, err = s.checkTogether(ctx, units, found, q.Request.oneZone)
	}
	return answer, found, func(d device) numa.Mask {
		return s.zonesOf(&units[slices.IndexFunc(units, func(u unit) bool { return slices.Contains(u.parts, d.part) })], found)
	}, err
}

func (a *Answer) anchor(users numa.ContainerSet, zone numa.Mask) {
	if i := slices.IndexFunc(a.Anchors, func(a orders.Anchor) bool { return a.Users == users }); i >= 0 {
		a.Anchors[i].Zones |= zone
	} else {
		a.Anchors = append(a.Anchors, orders.Anchor{Users: users, Zones: zone})
	}
}

// Message says, for the answer to a question, why the pod would not be aligned. For an
// Aligned answer, it says that it may yet come apart.
func (a *Answer) Message(q Question) string {
	w := a.witness
	if w.devices == 0 {
		return "the pod's claims cannot be allocated in the NUMA zones of its CPUs"
	}
	machine := q.Landing.Snapshot.Machine
	if w.width > 0 {
		return w.spread(machine, "would be")
	}
	devices := fmt.Sprintf("%s would have a device in NUMA %s", q.Request.claimsOn(q.Node)[w.claim].label, nameZones(machine, w.devices))
	pinned := "CPUs"
	if !slices.ContainsFunc(q.Landing.Containers, func(p numa.Placement) bool { return p.CPUs|p.Memory != 0 }) {
		pinned = "other devices"
	}
	switch {
	case a.Result == Aligned:
		return fmt.Sprintf("%s, and pods that are arriving or leaving could put the pod's %s elsewhere", devices, pinned)
	case w.home == 0:
		return devices + ", and the containers that share it would be in different zones"
	}
	return fmt.Sprintf("%s, and the pod's %s would be in %s", devices, pinned, nameZones(machine, w.home))
}

func (w witness) spread(m *numa.Machine, verb string) string {
	better := fmt.Sprint(w.width, " zones")
	switch w.width {
	case 1:
		better = "one zone"
	case w.devices.Count():
		better = "zones that are closer together"
	}
	return fmt.Sprintf("the pod's claimed devices %s in NUMA %s, and not in %s", verb, nameZones(m, w.devices), better)
}
