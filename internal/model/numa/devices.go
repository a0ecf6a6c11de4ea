package numa

// This file follows pkg/kubelet/cm/devicemanager/manager.go: Allocate,
// allocateContainerResources, devicesToAllocate and filterByAffinity.

// checkDevices reports whether the device manager can serve the container. It
// takes devices from outside the hint if it must, so only totals matter.
func (a *admission) checkDevices(br *branch, container int) Refusal {
	for _, req := range a.Requested.Devices {
		if req.DRA {
			continue
		}
		if req.Healthy == 0 {
			return refuse(RuleNoHealthyDevice, container).about(req.inDemand)
		}
		if total(req.own(a.freeDevices(&br.State)))+total(req.own(br.reusableDevices)) < req.Amount {
			return refuse(RuleExhausted, container).about(req.inDemand)
		}
	}
	return Refusal{}
}

func total(counts []int64) int64 {
	var sum int64
	for _, count := range counts {
		sum += count
	}
	return sum
}

// pickDevices gives a container its devices of one kind, and forks each branch on
// the ways to choose them. Which it gets is up to the device plugin or, failing
// that, to the order of a Go map.
func (a *admission) pickDevices(container int, req MachineRequest) {
	if req.Amount == 0 || req.DRA {
		return
	}
	branches := a.takeBranches()
	limit := max(maxOutcomes/max(len(branches), 1), 1)
	for _, br := range branches {
		p := &a.pick
		p.start(req, req.own(br.reusableDevices), req.own(a.freeDevices(&br.State)), br.hint.Zones)
		ways := p.count(limit + 1)
		a.Work.Spend(ways * len(req.PoolZones))
		a.verdict.Random = a.verdict.Random || ways > 1
		sample := ways > limit && !a.pickMatters(container, req)
		a.verdict.Partial = a.verdict.Partial || sample
		for !sample && !p.isLast() && !a.Work.Exhausted() {
			a.takeDevices(a.fork(br), container, req, false)
			p.next()
		}
		a.branches = append(a.branches, br)
		a.takeDevices(br, container, req, sample)
	}
}

// pickMatters reports whether a later container's hint depends on which devices this one gets.
func (a *admission) pickMatters(container int, req MachineRequest) bool {
	if a.settings.Policy == PolicyNone || a.settings.Scope == ScopePod {
		return false
	}
	for _, c := range a.Demand.Containers[container+1:] {
		a.Work.Spend(1 + len(c.Requests))
		for _, request := range c.Requests {
			if request.Resource == req.inDemand {
				return true
			}
		}
	}
	return false
}

// takeDevices applies the current pick to a branch. When the picks are too many to
// list, this one stands for all, and the container counts as being in every zone that some pick uses.
func (a *admission) takeDevices(br *branch, container int, req MachineRequest, standsForAll bool) {
	p := &a.pick
	free, reusable, held := req.own(a.freeDevices(&br.State)), req.own(br.reusableDevices), req.own(br.heldDevices)
	for i, zones := range req.PoolZones {
		count := p.certain[i] + p.chosen[i]
		fresh := max(count-reusable[i], 0)
		free[i] -= fresh
		held[i] += fresh
		if a.Demand.Containers[container].Kind == InitContainer {
			reusable[i] += fresh
		} else {
			reusable[i] -= count - fresh
		}
		if count > 0 || standsForAll && p.offered[i] > 0 {
			br.placeDevice(container, req, zones)
		}
	}
}

// devicePick steps through the ways to choose a container's devices, as counts by pool.
type devicePick struct {
	certain []int64 // taken in any case
	offered []int64 // what the rest comes from
	chosen  []int64 // the current choice among those
	rest    int64
}

// start follows the device manager's order: what init containers had, then the
// hinted zones, then anywhere. It takes all of each, until one has more than it
// still needs. Only there does it have a choice.
func (p *devicePick) start(req MachineRequest, reusable, free []int64, hinted Mask) {
	n := len(req.PoolZones)
	p.certain, p.offered, p.chosen = zeroed(p.certain, n), zeroed(p.offered, n), zeroed(p.chosen, n)
	p.rest = req.Amount
	copy(p.offered, reusable)
	for _, inHint := range [...]bool{true, false} {
		if total(p.offered) >= p.rest {
			break
		}
		for i, zones := range req.PoolZones {
			p.certain[i] += p.offered[i]
			p.rest -= p.offered[i]
			p.offered[i] = 0
			if (zones&hinted != 0) == inHint {
				p.offered[i] = free[i]
			}
		}
	}
	p.fill(n, p.rest)
}

// fill spreads a number of devices over the first pools, lowest first.
func (p *devicePick) fill(pools int, count int64) {
	for i := range pools {
		p.chosen[i] = min(count, p.offered[i])
		count -= p.chosen[i]
	}
}

// movable finds the first pool to which one of the chosen devices can move from an earlier
// pool, and how many are chosen from the earlier ones.
func (p *devicePick) movable() (pool int, before int64) {
	for i, chosen := range p.chosen {
		if before > 0 && chosen < p.offered[i] {
			return i, before
		}
		before += chosen
	}
	return -1, 0
}

func (p *devicePick) isLast() bool {
	pool, _ := p.movable()
	return pool < 0
}

func (p *devicePick) next() bool {
	pool, before := p.movable()
	if pool < 0 {
		return false
	}
	p.chosen[pool]++
	p.fill(pool, before-1)
	return true
}

// count returns the number of ways, up to a limit, and goes back to the first.
func (p *devicePick) count(limit int) int {
	ways := 1
	for ways < limit && p.next() {
		ways++
	}
	if ways > 1 {
		p.fill(len(p.chosen), p.rest)
	}
	return ways
}
