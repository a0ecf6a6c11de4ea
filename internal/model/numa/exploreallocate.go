package numa

import "slices"

// This file is cpu.go, memory.go and devices.go on Bounds.

// allocate gives a container its resources, within x.hint where it can.
func (x *Explorer) allocate(a *admission, container int) CaseResult {
	a.loadRequests(container)
	isInit := a.demand.Containers[container].Kind == InitContainer
	for _, req := range a.requested.devices {
		if !req.dra && !x.allocateDevices(req, isInit) {
			return CaseRejected
		}
	}
	if req := a.requested.cpus; req.amount > 0 {
		if result := x.allocateCPUs(a, req, isInit); result != CaseAdmitted {
			return result
		}
	}
	// This mirrors admission.checkEmptyMemory.
	if zones := x.hint.zones; x.placesEmptyMemory(a.demand) && !a.demand.requestsMemory(container) &&
		(zones == 0 || !x.hasMemory(a, zones, false) || zones.Count() > 1 && x.clashes(a, zones)) {
		return CaseRejected
	}
	if len(a.requested.memory) > 0 && !x.allocateMemory(a, isInit) {
		return CaseRejected
	}
	return CaseAdmitted
}

// stocked returns those of a gauge's slots whose reading may be above 0.
func (x *Explorer) stocked(g gauge, r reading) (slots Mask) {
	for slot := range g.slots.All() {
		if x.read(gauge{g.resource, 1 << slot}, r).hi > 0 {
			slots |= 1 << slot
		}
	}
	return slots
}

// hold gives CPUs or devices to a container.
func (x *Explorer) hold(g grant) {
	x.give(g)
	if !g.lent {
		x.result.Holding.add(g.gauge, exactly(g.amount))
	}
}

// allocateDevices takes what init containers had, then from the hinted zones, then from anywhere.
func (x *Explorer) allocateDevices(req request, isInit bool) bool {
	hinted := x.gaugeOf(req, x.hint.zones)
	all := x.allSlots(hinted.resource)
	if req.healthy == 0 || req.amount == 0 {
		return req.healthy > 0
	}
	held, holders := x.read(all, reusable), x.stocked(all, reusable)
	g := grant{gauge: all, amount: req.amount, reused: min(held.lo, req.amount), lent: isInit}
	switch inHint := hinted.slots.contains(holders); {
	case held.lo >= req.amount:
		g.slots = holders
	case inHint && x.has(hinted, req.amount):
		g.gauge = hinted
	case !x.has(all, req.amount):
		return false
	case inHint:
		g.drained = hinted.slots
	}
	for slot := range x.stocked(g.gauge, available).All() {
		zones := req.poolZones[slot]
		if zones == 0 && req.zones != 0 {
			x.result.Alignment = Split
		}
		if zones&x.hint.zones != 0 {
			zones &= x.hint.zones
		}
		x.used |= zones
	}
	x.hold(g)
	return true
}

func (x *Explorer) allocateCPUs(a *admission, req request, isInit bool) CaseResult {
	hinted, all := x.gaugeOf(req, x.hint.zones), x.gaugeOf(req, x.all)
	if a.settings.FullPCPUsOnly && !x.hasWholeCores(all, req.amount) {
		return CaseRejected
	}
	if x.doubtsCPUs(a, all) {
		return CaseUnknown
	}
	g := grant{gauge: hinted, amount: req.amount, lent: isInit}
	if !x.has(hinted, req.amount) {
		if !x.has(all, req.amount) {
			return CaseRejected
		}
		g.gauge, g.drained = all, hinted.slots
	}
	zones := x.stocked(g.gauge, available)
	if x.mayMiscount(a, zones, req.amount) {
		return CaseUnknown
	}
	if a.settings.DistributeAcrossNUMA && x.splitMayFail(a, g, zones) && !x.decide() {
		return CaseRejected
	}
	x.used |= zones
	g.reused = x.lent.reuse(a, g, x.hint.zones)
	x.hold(g)
	return CaseAdmitted
}

// doubtsCPUs mirrors admission.doubtsCPUs.
func (x *Explorer) doubtsCPUs(a *admission, all gauge) bool {
	if !x.cautious(CautionCPUs) {
		return false
	}
	if x.now.unsure && a.settings.FullPCPUsOnly {
		return true
	}
	idsMatter := x.read(all, reusable).hi > 0 || a.settings.FullPCPUsOnly && x.cpus.unreserved.count() < x.cpus.allocatable.count()
	x.now.unsure = x.now.unsure || idsMatter || !a.confinesCPUs(x.hint)
	return false
}

// hasWholeCores is the check of full-pcpus-only, which counts neither init
// containers' CPUs nor threads that share a core with a reserved one.
func (x *Explorer) hasWholeCores(all gauge, amount int64) bool {
	if amount%int64(x.cpus.perCore) != 0 {
		return false
	}
	uncounted := x.read(all, reusable)
	uncounted.hi += int64(x.cpus.allocatable.count() - x.cpus.unreserved.count())
	return x.has(all, amount+uncounted.hi) || x.has(all, amount+uncounted.lo) && x.decide()
}

// mayMiscount reports whether the CPU manager may count a CPU twice, or take
// one that is in use, when it takes an amount from these zones. See cpuPicker.
func (x *Explorer) mayMiscount(a *admission, zones Mask, amount int64) bool {
	l := x.cpus
	if l.smallestCore != l.largestCore && !l.features.FreeByOwnSize {
		return amount > int64(l.perCore)
	}
	if zones.Count() == 1 && len(l.socketsOfZone[zones.first()]) == 1 {
		return false
	}
	x.work.spend(len(l.sockets) + len(l.zones))
	isShared := func(others []int) bool { return len(others) > 1 }
	// A group that lies in two larger ones is listed under each.
	if l.zonesHoldSockets() && slices.ContainsFunc(l.zonesOfSocket, isShared) ||
		!l.zonesHoldSockets() && slices.ContainsFunc(l.socketsOfZone, isShared) {
		return true
	}
	if a.settings.AlignByUncoreCache && amount >= int64(l.perCache) {
		listed := 0
		for _, caches := range l.cachesOfZone {
			listed += len(caches)
		}
		if listed > len(l.caches) {
			return true
		}
	}
	return slices.ContainsFunc(l.sockets, func(s cpuGroup) bool { return s.size > l.perSocket && amount >= int64(s.size) })
}

// splitMayFail reports whether distribute-cpus-across-numa may split a grant
// over four zones or more. Only such a split can fail.
func (x *Explorer) splitMayFail(a *admission, g grant, zones Mask) bool {
	unit := int64(1)
	if a.settings.FullPCPUsOnly {
		unit = int64(x.cpus.perCore)
	}
	if zones.Count() < 4 || g.amount < 4*unit {
		return false
	}
	mustSpread := a.settings.Features.SpreadCoversHint && x.hint.zones.Count() > 1
	if !mustSpread && g.drained == 0 && g.amount <= int64(len(x.cpus.ids)/x.cpus.zonesWithCPUs) {
		for z := range zones.All() {
			if x.has(gauge{cpuResource, 1 << z}, g.amount) {
				return false
			}
		}
	}
	return true
}

// lentCPUs tells how many of its init containers' CPUs a pod is sure to use
// again. The CPU manager does not prefer them, but it often comes to the same CPUs.
type lentCPUs struct {
	// last is the pod's latest grant of CPUs. If that went to an init container,
	// an equal grant under the same hint picks from the same CPUs, and so gets the same ones.
	last       grant
	lastHinted Mask
	// Within one zone and socket, the CPU manager takes whole cores' worth in a
	// fixed order. leading is, by zone, how many at the head of that order are lent.
	leading []int64
}

// reuse returns how much of a grant is sure to be lent CPUs, and notes the grant.
func (l *lentCPUs) reuse(a *admission, g grant, hinted Mask) (reused int64) {
	if l.last.lent && l.lastHinted == hinted && l.last.gauge == g.gauge && l.last.amount == g.amount && l.last.drained|g.drained == 0 {
		reused = g.amount
	}
	l.last, l.lastHinted = g, hinted
	z := g.slots.first()
	if g.slots.Count() > 1 || len(a.cpus.socketsOfZone[z]) > 1 || a.settings.AlignByUncoreCache || a.cpus.smallestCore != a.cpus.largestCore {
		for z := range g.slots.All() {
			l.leading[z] = 0
		}
		return reused
	}
	inCores := g.amount - g.amount%int64(a.cpus.perCore)
	reused = max(reused, min(l.leading[z], inCores))
	switch {
	case g.lent:
		l.leading[z] = max(l.leading[z], inCores)
	case inCores == g.amount:
		l.leading[z] = max(l.leading[z]-inCores, 0)
	default:
		l.leading[z] = 0
	}
	return reused
}

// allocateMemory mirrors admission.allocateMemory.
func (x *Explorer) allocateMemory(a *admission, isInit bool) bool {
	if a.requested.fractional {
		return false
	}
	zones := x.hint.zones
	if zones == 0 || !x.hasMemory(a, zones, false) {
		r := newProvider(a, a.requested.memory...)
		zones = x.narrowestHint(a, &r, zones)
		if zones == 0 || x.hint.preferred && zones.Count() != r.width {
			return false
		}
	}
	if x.clashes(a, zones) {
		// Like Machine.mayGroup, this lets any single zone through.
		if zones.Count() > 1 {
			return false
		}
		x.now.overlapping = true
	}
	for _, req := range a.requested.memory {
		b := block{zones: zones, size: req.amount, typ: req.first}
		x.work.spend(len(x.initRun.Temporary.memory))
		x.give(grant{gauge: x.gaugeOf(req, zones), amount: b.size - x.initRun.reuseMemory(b)})
		for z := range zones.All() {
			x.now.cells[z] = zones
			x.single(x.blockResource(), z).take(exactly(1))
		}
		if isInit {
			x.initRun.Temporary.memory = append(x.initRun.Temporary.memory, b)
		} else {
			x.addBlock(&x.result.Holding, b)
		}
	}
	x.used |= zones
	return true
}

// clashes reports whether any of the zones is in a memory group other than these very zones.
func (x *Explorer) clashes(a *admission, zones Mask) bool {
	for z := range zones.All() {
		if x.now.cells[z] != zones && x.groupOf(a, z) != 0 {
			return true
		}
	}
	return false
}

// keepLeftovers ends an admission. The pod keeps those of its init containers'
// CPUs and devices that no later container took.
func (x *Explorer) keepLeftovers(a *admission) {
	for _, b := range x.initRun.Temporary.memory {
		x.addBlock(&x.result.Temporary, b)
	}
	var doubtful int
	if a.anywhere {
		doubtful, _ = a.doubtfulLeftovers()
	}
	x.work.spend(2 * len(x.now.bounds))
	x.portions = zeroed(x.portions, len(x.now.bounds))
	for i := range x.now.bounds {
		b, leftover := &x.now.bounds[i], &x.portions[i].taken
		if b.is[reusable].hi > 0 {
			*leftover = x.read(b.gauge, reusable)
		}
		if doubtful > 0 && b.resource == cpuResource && b.slots&x.cpuZones() != 0 {
			leftover.hi += int64(doubtful)
		}
	}
	for i := range x.now.bounds {
		b, leftover := &x.now.bounds[i], x.portions[i].taken
		b.is[reusable] = (interval{})
		if leftover.hi == 0 {
			continue
		}
		b.take(leftover)
		if b.slots.Count() == 1 {
			x.result.Holding.add(b.gauge, leftover)
		}
	}
}

// cpuZones returns the zones in which the pod may hold CPUs.
func (x *Explorer) cpuZones() Mask {
	zones := x.stocked(x.allSlots(cpuResource), reusable)
	for _, p := range x.result.Holding.parts {
		if p.resource == cpuResource {
			zones |= p.slots
		}
	}
	return zones
}
