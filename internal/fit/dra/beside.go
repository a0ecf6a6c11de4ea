package dra

import (
	"context"
	"slices"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
)

// beside is the search for a pod that the kubelet pins. As many requests as it can find get
// devices in the zones of their containers, and the others get the nearest.
func (s *search) beside(ctx context.Context, landing *fit.Landing) (allocations, error) {
	var homes []confinement
	for _, p := range s.openParts() {
		home, _ := landing.Home(s.claims[p.claim].users[p.request])
		homes = append(homes, confinement{p, home})
	}
	if near, err := s.allocate(ctx, homes); near != nil || err != nil {
		return near, err
	}
	best, err := s.allocate(ctx, nil)
	if best == nil {
		return nil, err
	}

	var confined []confinement
	try := func(p part, zones numa.Mask) bool {
		var closer allocations
		if err == nil {
			closer, err = s.allocate(ctx, append(confined, confinement{p, zones}))
		}
		if closer != nil {
			best, confined = closer, append(confined, confinement{p, zones})
		}
		return closer != nil
	}
	if len(homes) > 1 {
		homes = slices.DeleteFunc(homes, func(home confinement) bool { return try(home.part, home.zones) })
	}
	for _, home := range homes {
		for _, ring := range rings(s.snapshot.Machine, home.zones, s.deviceZones) {
			if try(home.part, ring) {
				break
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return best, nil
}

// checkBeside compares each device's zone with the home of its users.
func (s *search) checkBeside(found allocations, homeOf func(users numa.ContainerSet) numa.Mask) *Answer {
	a, machine := &Answer{}, s.snapshot.Machine
	for d := range s.located(found) {
		home := homeOf(d.users)
		a.anchor(d.users, d.zone)
		outcome := Aligned
		if d.zone&home == 0 {
			outcome = Apart
			a.Far = a.Far || within(machine, home, gap(machine, home, d.zone)).Contains(s.snapshot.CPUZones)
		}
		if outcome > a.Result {
			a.Result, a.witness = outcome, witness{claim: d.claim, devices: d.zone, home: home}
		}
	}
	return a
}
