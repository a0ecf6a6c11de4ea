package dra

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/numafit/numafit/internal/model/numa"
)

// A pod that the kubelet pins nowhere has no zones for its devices to be beside. They are
// kept together instead, as the topology manager keeps those of device plugins: in as few
// zones as are needed now. They count as aligned unless the idle node would do better.

// maxZoneSets bounds the sets of zones that one search tries. Ten zones have fewer.
const maxZoneSets = 1024

// unit is some requests whose devices belong together.
type unit struct {
	parts []part
	users numa.ContainerSet
}

// units joins the requests that share a container. Init containers soon end, and do not
// count. In pod scope, or if some request has no container, the whole pod is one unit.
func (s *search) units(lasting numa.ContainerSet) (units []unit) {
	wholePod := s.snapshot.Machine.Settings().Scope == numa.ScopePod
	for i, c := range s.claims {
		for k, users := range c.users {
			if exactly := s.request(part{i, k}).Exactly; exactly != nil && isExempt(exactly) {
				continue
			}
			joined := unit{[]part{{i, k}}, users & lasting}
			if wholePod || joined.users == 0 {
				joined.users = ^numa.ContainerSet(0)
			}
			units = slices.DeleteFunc(units, func(u unit) bool {
				shares := u.users&joined.users != 0
				if shares {
					joined = unit{slices.Concat(u.parts, joined.parts), u.users | joined.users}
				}
				return shares
			})
			units = append(units, joined)
		}
	}
	return units
}

func (u *unit) confinedTo(zones numa.Mask) (confined []confinement) {
	for _, p := range u.parts {
		confined = append(confined, confinement{p, zones})
	}
	return confined
}

// zonesOf returns the known zones of a unit's devices.
func (s *search) zonesOf(u *unit, found allocations) (zones numa.Mask) {
	for d := range s.located(found) {
		if slices.Contains(u.parts, d.part) {
			zones |= d.zone
		}
	}
	return zones
}

// together gives each unit in turn the tightest zones that still have room for it.
func (s *search) together(ctx context.Context, units []unit) (best allocations, err error) {
	var confined []confinement
	for _, u := range units {
		for zones := range s.zoneSets(s.zonesOf(&u, s.allocatedAlready())) {
			tried := slices.Concat(confined, u.confinedTo(zones))
			found, err := s.allocate(ctx, tried)
			if found == nil && best == nil && err == nil && zones.Count() > 1 {
				// There may be no solution at all, which is quicker to find out than to try every set.
				if best, err = s.allocate(ctx, nil); best == nil {
					return nil, err
				}
			}
			if err != nil {
				return nil, err
			}
			if found != nil {
				best, confined = found, tried
				break
			}
		}
	}
	if best == nil {
		return s.allocate(ctx, nil)
	}
	return best, nil
}

// compareSpread orders sets of zones by their number, and then by how far apart they are.
func compareSpread(m *numa.Machine, a, b numa.Mask) int {
	return cmp.Or(a.Count()-b.Count(), cmp.Compare(diameter(m, a), diameter(m, b)))
}

// zoneSets yields the sets of zones with devices that include the given ones, tightest first.
// Of equal sets the highest comes first, as the kubelet fills the lowest with pinned pods.
func (s *search) zoneSets(fixed numa.Mask) iter.Seq[numa.Mask] {
	return func(yield func(numa.Mask) bool) {
		others := s.deviceZones &^ fixed
		for sets, count := []numa.Mask{fixed}, 0; len(sets) > 0 && count+len(sets) <= maxZoneSets; {
			slices.SortFunc(sets, func(a, b numa.Mask) int { return cmp.Or(compareSpread(s.snapshot.Machine, a, b), cmp.Compare(b, a)) })
			var wider []numa.Mask
			for _, set := range sets {
				if set != 0 && !yield(set) {
					return
				}
				// Only a zone below those that were added before is added, so that no set comes twice.
				for zone := range (others & ((set & others).Lowest() - 1)).All() {
					wider = append(wider, set|numa.MaskOf(zone))
				}
			}
			sets, count = wider, count+len(sets)
		}
	}
}

// checkTogether finds a unit that is spread wider than it would be on the idle node or, with
// oneZone, over several zones at all.
func (s *search) checkTogether(ctx context.Context, units []unit, found allocations, oneZone bool) (*Answer, error) {
	a, machine := &Answer{}, s.snapshot.Machine
	for _, u := range units {
		zones := s.zonesOf(&u, found)
		if zones == 0 {
			continue
		}
		tightest := zones.Lowest()
		if zones != tightest && !oneZone {
			var err error
			if tightest, err = s.tightestOnIdleNode(ctx, &u, found, zones); err != nil {
				return nil, err
			}
		}
		if tightest != zones {
			far := diameter(machine, zones) >= diameter(machine, s.snapshot.CPUZones)
			return &Answer{Result: Apart, Far: far, witness: witness{devices: zones, width: tightest.Count()}}, nil
		}
		a.Result = Aligned
	}
	return a, nil
}

// tightestOnIdleNode returns the given zones if the unit could have no tighter ones, were every device free.
func (s *search) tightestOnIdleNode(ctx context.Context, u *unit, found allocations, zones numa.Mask) (numa.Mask, error) {
	idle := search{Locator: s.Locator, node: s.node, taken: structured.AllocatedState{}}
	for _, c := range s.claims {
		c.ResourceClaim = new(*c.ResourceClaim)
		c.Status.Allocation = nil
		idle.claims = append(idle.claims, c)
	}
	idle.keepChoices(found)
	if err := idle.prepare(ctx); err != nil {
		return 0, err
	}
	for tighter := range idle.zoneSets(0) {
		if compareSpread(s.snapshot.Machine, tighter, zones) >= 0 {
			break
		}
		if possible, err := idle.allocate(ctx, u.confinedTo(tighter)); possible != nil || err != nil {
			return tighter, err
		}
	}
	return zones, nil
}
