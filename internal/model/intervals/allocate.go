package intervals

import "github.com/numafit/numafit/internal/model/numa"

// This file mirrors numa/cpu.go, numa/memory.go and numa/devices.go.

// allocate gives a container its resources, within x.hint where it can.
func (x *Explorer) allocate(container int) CaseResult {
	x.pod.Load(container)
	isInit := x.pod.Demand.Containers[container].Kind == numa.InitContainer
	for _, req := range x.pod.Requested.Devices {
		if !req.DRA && !x.allocateDevices(req, isInit) {
			return CaseRejected
		}
	}
	if req := x.pod.Requested.CPUs; req.Amount > 0 {
		if result := x.allocateCPUs(req, isInit); result != CaseAdmitted {
			return result
		}
	}
	// This mirrors checkEmptyMemory in package numa.
	if zones := x.hint.Zones; x.pod.PlacesEmptyMemory(container) &&
		(zones == 0 || !x.hasMemory(zones, false) || zones.Count() > 1 && x.clashes(zones)) {
		return CaseRejected
	}
	if len(x.pod.Requested.Memory) > 0 && !x.allocateMemory(isInit) {
		return CaseRejected
	}
	return CaseAdmitted
}

// stocked returns those of a gauge's slots whose reading may be above 0.
func (x *Explorer) stocked(g gauge, r reading) (slots numa.Mask) {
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
func (x *Explorer) allocateDevices(req numa.MachineRequest, isInit bool) bool {
	hinted := x.gaugeOf(req, x.hint.Zones)
	all := x.allSlots(hinted.resource)
	if req.Healthy == 0 || req.Amount == 0 {
		return req.Healthy > 0
	}
	held, holders := x.read(all, reusable), x.stocked(all, reusable)
	g := grant{gauge: all, amount: req.Amount, reused: min(held.lo, req.Amount), lent: isInit}
	switch inHint := hinted.slots.Contains(holders); {
	case held.lo >= req.Amount:
		g.slots = holders
	case inHint && x.has(hinted, req.Amount):
		g.gauge = hinted
	case !x.has(all, req.Amount):
		return false
	case inHint:
		g.drained = hinted.slots
	}
	for slot := range x.stocked(g.gauge, available).All() {
		zones := req.PoolZones[slot]
		if zones == 0 && req.HintZones != 0 {
			x.result.Alignment = numa.Split
		}
		if zones&x.hint.Zones != 0 {
			zones &= x.hint.Zones
		}
		x.used |= zones
	}
	x.hold(g)
	return true
}

func (x *Explorer) allocateCPUs(req numa.MachineRequest, isInit bool) CaseResult {
	first, whole := x.pod.CPUZones(x.hint.Zones)
	hinted, all := x.gaugeOf(req, first), x.gaugeOf(req, x.all)
	if x.settings.FullPCPUsOnly && !x.hasWholeCores(all, req.Amount) {
		return CaseRejected
	}
	if !whole || x.cpusAreUnmodelled(all) {
		return CaseUnknown
	}
	g := grant{gauge: hinted, amount: req.Amount, lent: isInit}
	if !x.has(hinted, req.Amount) {
		if !x.has(all, req.Amount) {
			return CaseRejected
		}
		g.gauge, g.drained = all, hinted.slots
	}
	zones := x.stocked(g.gauge, available)
	if x.pod.MayMiscountCPUs(zones, req.Amount) {
		return CaseUnknown
	}
	if x.settings.DistributeAcrossNUMA && x.splitMayFail(g, zones) && !x.decide() {
		return CaseRejected
	}
	x.used |= zones
	g.reused = x.lent.reuse(&x.pod, g, x.hint.Zones)
	x.hold(g)
	return CaseAdmitted
}

// cpusAreUnmodelled mirrors its namesake in package numa.
func (x *Explorer) cpusAreUnmodelled(all gauge) bool {
	x.now.unsure = x.now.unsure || x.anywhere && x.pod.ScattersCPUs(x.hint)
	if !x.settings.Caution.Includes(numa.CautionCPUs) {
		return false
	}
	if x.now.unsure && x.settings.FullPCPUsOnly {
		return true
	}
	afterInit := x.read(all, reusable).hi > 0
	x.now.unsure = x.now.unsure || x.pod.CountsDependOnCPUIDs(x.hint, afterInit)
	return false
}

// hasWholeCores is the check of full-pcpus-only, which counts neither init
// containers' CPUs nor threads that share a core with a reserved one.
func (x *Explorer) hasWholeCores(all gauge, amount int64) bool {
	sizes := x.pod.CPUSizes()
	if amount%sizes.PerCore != 0 {
		return false
	}
	uncounted := x.read(all, reusable)
	uncounted.hi += sizes.BesideReserved
	return x.has(all, amount+uncounted.hi) || x.has(all, amount+uncounted.lo) && x.decide()
}

// splitMayFail reports whether distribute-cpus-across-numa may split a grant
// over four zones or more. Only such a split can fail.
func (x *Explorer) splitMayFail(g grant, zones numa.Mask) bool {
	sizes, unit := x.pod.CPUSizes(), int64(1)
	if x.settings.FullPCPUsOnly {
		unit = sizes.PerCore
	}
	if zones.Count() < 4 || g.amount < 4*unit {
		return false
	}
	mustSpread := x.settings.Features.SpreadCoversHint && x.hint.Zones.Count() > 1
	if !mustSpread && g.drained == 0 && g.amount <= sizes.PerZone {
		for z := range zones.All() {
			if x.has(gauge{cpuResource, 1 << z}, g.amount) {
				return false
			}
		}
	}
	return true
}

// lentCPUs tells how many of its init containers' CPUs a pod is sure to use again.
// The CPU manager does not prefer those CPUs, but it often picks the same ones anyway.
type lentCPUs struct {
	// last is the pod's latest grant of CPUs. If that went to an init container,
	// an equal grant under the same hint picks from the same CPUs, and so gets the same ones.
	last       grant
	lastHinted numa.Mask
	// Within one zone and socket, the CPU manager takes whole cores' worth in a
	// fixed order. leading is, by zone, how many at the head of that order are lent.
	leading []int64
}

// reuse returns how much of a grant is sure to be lent CPUs, and notes the grant.
func (l *lentCPUs) reuse(pod *numa.Outline, g grant, hinted numa.Mask) (reused int64) {
	if l.last.lent && l.lastHinted == hinted && l.last.gauge == g.gauge && l.last.amount == g.amount && l.last.drained|g.drained == 0 {
		reused = g.amount
	}
	l.last, l.lastHinted = g, hinted
	z := g.slots.First()
	if g.slots.Count() > 1 || !pod.TakesCoresInOrder(z) {
		for z := range g.slots.All() {
			l.leading[z] = 0
		}
		return reused
	}
	inCores := g.amount - g.amount%pod.CPUSizes().PerCore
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

// allocateMemory puts all of a container's types of memory on one mask, and reports whether it can.
func (x *Explorer) allocateMemory(isInit bool) bool {
	if x.pod.Requested.Fractional {
		return false
	}
	zones := x.hint.Zones
	if zones == 0 || !x.hasMemory(zones, false) {
		r := x.newProvider(x.pod.Requested.Memory...)
		zones = x.narrowestHint(&r, zones)
		if zones == 0 || x.hint.Preferred && zones.Count() != r.width {
			return false
		}
	}
	if x.clashes(zones) {
		// The kubelet's allocation lets any single zone through, even out of a wider group.
		if zones.Count() > 1 {
			return false
		}
		x.now.overlapping = true
	}
	for _, req := range x.pod.Requested.Memory {
		b := block{x.gaugeOf(req, zones), req.Amount}
		x.give(grant{gauge: b.gauge, amount: b.size - x.reuseMemory(b)})
		for z := range zones.All() {
			x.now.cells[z] = zones
			x.single(x.blockResource, z).take(exactly(1))
		}
		if isInit {
			x.initMemory = append(x.initMemory, b)
		} else {
			x.addBlock(&x.result.Holding, b)
		}
	}
	x.used |= zones
	return true
}

// block is a block of the memory manager: so many bytes of one type, on a set of zones.
type block struct {
	gauge
	size int64
}

// reuseMemory shrinks the init containers' blocks by what a new one takes from them, and returns that amount.
func (x *Explorer) reuseMemory(into block) int64 {
	x.pod.Work.Spend(len(x.initMemory))
	missing := into.size
	for i := range x.initMemory {
		if b := &x.initMemory[i]; b.gauge == into.gauge {
			b.size, missing = max(b.size-missing, 0), max(missing-b.size, 0)
		}
	}
	return into.size - missing
}

// clashes reports whether any of the zones is in a memory group other than these very zones.
func (x *Explorer) clashes(zones numa.Mask) bool {
	for z := range zones.All() {
		if x.now.cells[z] != zones && x.groupOf(z) != 0 {
			return true
		}
	}
	return false
}

// keepLeftovers ends an admission. The pod keeps those of its init containers'
// CPUs and devices that no later container took.
func (x *Explorer) keepLeftovers() {
	for _, b := range x.initMemory {
		x.addBlock(&x.result.Temporary, b)
	}
	var uncertain int
	if x.anywhere {
		uncertain, _ = x.pod.UncertainLeftovers()
	}
	x.pod.Work.Spend(2 * len(x.now.bounds))
	x.portions = zeroed(x.portions, len(x.now.bounds))
	for i := range x.now.bounds {
		b, leftover := &x.now.bounds[i], &x.portions[i].taken
		if b.is[reusable].hi > 0 {
			*leftover = x.read(b.gauge, reusable)
		}
		if uncertain > 0 && b.resource == cpuResource && b.slots&x.cpuZones() != 0 {
			leftover.hi += int64(uncertain)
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
func (x *Explorer) cpuZones() numa.Mask {
	zones := x.stocked(x.allSlots(cpuResource), reusable)
	for _, p := range x.result.Holding.parts {
		if p.resource == cpuResource {
			zones |= p.slots
		}
	}
	return zones
}
