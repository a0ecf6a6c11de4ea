package numa

import (
	"cmp"
	"slices"
)

// This file is hints.go and merge.go on Bounds. It asks about one mask at a
// time, in the order of the kubelet's ranking, and stops at the first that does.

// provider is one source of hints: CPUs, one kind of device, or all
// types of memory at once.
type provider struct {
	one   request // unset for memory, whose requests are admission.requested.memory
	zones Mask    // hints are made of these only
	width int     // of the preferred hints
}

func (r *provider) isMemory() bool { return r.one.resource == nil }

// newProvider takes the zones and the width from the model, so that it follows the kubelet's version.
func newProvider(a *admission, requests ...request) provider {
	a.startHints(&a.memoryHints, requests...)
	a.work.spend(24 + a.NumZones())
	r := provider{zones: a.memoryHints.free.zones, width: a.memoryHints.width}
	if requests[0].Kind != KindMemory {
		r.one = requests[0]
	}
	return r
}

// gatherProviders sets x.providers, with that for memory last.
func (x *Explorer) gatherProviders(a *admission) {
	x.providers = x.providers[:0]
	if a.requested.cpus.amount > 0 {
		x.providers = append(x.providers, newProvider(a, a.requested.cpus))
	}
	for _, req := range a.requested.devices {
		if req.zones != 0 {
			x.providers = append(x.providers, newProvider(a, req))
		}
	}
	if len(a.requested.memory) > 0 && !a.requested.fractional {
		x.providers = append(x.providers, newProvider(a, a.requested.memory...))
	}
}

// dropHintlessMemory removes the provider of memory if it has no hint at all,
// and reports whether it did. The kubelet takes that for having no preference.
func (x *Explorer) dropHintlessMemory(a *admission) bool {
	last := len(x.providers) - 1
	if last < 0 || !x.providers[last].isMemory() || x.hasMemoryHints(a) {
		return false
	}
	x.providers = x.providers[:last]
	return true
}

// chooseHint sets x.hint, and tells whether the policy lets the unit in.
func (x *Explorer) chooseHint(a *admission, unit int) CaseResult {
	a.loadRequests(unit)
	x.hint = hint{}
	if policy := a.settings.Policy; policy != PolicyNone {
		x.gatherProviders(a)
		zones := x.preferredMask(a)
		if zones == 0 && x.dropHintlessMemory(a) {
			zones = x.preferredMask(a)
		}
		switch {
		case zones == 0 && policy == PolicyBestEffort:
			x.hint.zones = x.fallbackMask(a)
		case zones == 0:
			return CaseRejected
		case zones == x.all && policy == PolicySingleNUMANode:
			x.hint.preferred = true
		default:
			x.hint = hint{zones: zones, preferred: true}
		}
	}
	// This mirrors admission.doubtHint.
	compromise := a.settings.Policy == PolicyBestEffort && !x.hint.preferred && len(x.providers) > 1
	if x.cautious(CautionCPUs) && a.requested.cpus.amount > 0 && (x.now.unsure || compromise) {
		return CaseUnknown
	}
	if a.anywhere {
		x.hint.zones = cmp.Or(x.anyHint(a), x.hint.zones)
	}
	return CaseAdmitted
}

func (x *Explorer) preferredMask(a *admission) Mask {
	if len(x.providers) == 0 {
		return x.all
	}
	width := x.providers[0].width
	if slices.ContainsFunc(x.providers, func(r provider) bool { return r.width != width }) ||
		width == 0 || width > 1 && a.settings.Policy == PolicySingleNUMANode {
		return 0
	}
	return x.firstMask(x.commonZones(), width, a.prefersClosest(), func(zones Mask) bool { return x.isCommonHint(a, zones) })
}

// anyHint gives a case to each mask that AdmitAnywhere follows. It returns 0 in the case of the kubelet's own choice.
func (x *Explorer) anyHint(a *admission) (zones Mask) {
	x.gatherProviders(a)
	x.dropHintlessMemory(a)
	if len(x.providers) == 0 {
		return 0
	}
	narrowest, widest := max(x.providers[0].width, 1), x.providers[0].width
	if a.settings.Policy == PolicyNone || a.settings.Policy == PolicyBestEffort {
		narrowest, widest = 1, x.NumZones()
	}
	for width := narrowest; width <= widest && zones == 0; width++ {
		zones = x.firstMask(x.commonZones(), width, false, func(zones Mask) bool {
			return zones != x.hint.zones && x.isCommonHint(a, zones) && x.decide()
		})
	}
	return zones
}

func (x *Explorer) commonZones() Mask {
	zones := x.all
	for i := range x.providers {
		zones &= x.providers[i].zones
	}
	return zones
}

// firstMask returns the best mask of a width that is accepted, or 0.
func (x *Explorer) firstMask(within Mask, width int, closest bool, accepts func(Mask) bool) Mask {
	if !closest {
		return x.ascend(0, within, width, accepts)
	}
	x.masks = x.masks[:0]
	x.ascend(0, within, width, func(zones Mask) bool {
		x.work.spend(32 * width * width)
		x.masks = append(x.masks, zones)
		return false
	})
	slices.SortFunc(x.masks, func(a, b Mask) int {
		return cmp.Or(cmp.Compare(x.distances.total(a), x.distances.total(b)), cmp.Compare(a, b))
	})
	for _, zones := range x.masks {
		if !x.work.exhausted() && accepts(zones) {
			return zones
		}
	}
	return 0
}

// ascend completes a mask with more of the open zones, in ascending order of the result.
func (x *Explorer) ascend(chosen, open Mask, more int, accepts func(Mask) bool) Mask {
	x.work.spend(4)
	if more == 0 {
		if accepts(chosen) {
			return chosen
		}
		return 0
	}
	var below Mask
	for rest := open; rest != 0 && !x.work.exhausted(); rest &= rest - 1 {
		if below.Count() >= more-1 {
			if zones := x.ascend(chosen|rest.lowest(), below, more-1, accepts); zones != 0 {
				return zones
			}
		}
		below |= rest.lowest()
	}
	return 0
}

// gaugeOf returns what counts towards a request in some zones.
func (x *Explorer) gaugeOf(req request, zones Mask) gauge {
	g := gauge{resource: x.verdict.scratch.resourceIndex[req.index]}
	if req.Kind != KindDevice {
		g.slots = zones & req.zones
		return g
	}
	for slot, pool := range req.poolZones {
		if pool&zones != 0 {
			g.slots |= 1 << slot
		}
	}
	return g
}

// isCommonHint reports whether the mask is a hint of every provider.
func (x *Explorer) isCommonHint(a *admission, zones Mask) bool {
	// A provider that surely fails goes first, so that the others open no case in vain.
	for i := range x.providers {
		r := &x.providers[i]
		if r.isMemory() && !x.mayHaveMemory(a, zones) || !r.isMemory() && !x.mayHave(x.gaugeOf(r.one, zones), r.one.amount) {
			return false
		}
	}
	for i := range x.providers {
		if !x.isHint(a, &x.providers[i], zones) {
			return false
		}
	}
	return true
}

func (x *Explorer) isHint(a *admission, r *provider, zones Mask) bool {
	if r.isMemory() {
		return x.isMemoryHint(a, zones)
	}
	return x.holds(a, r, zones)
}

// holds mirrors hintSet.heldBy. For memory it takes no account of groups.
func (x *Explorer) holds(a *admission, r *provider, zones Mask) bool {
	zones &= r.zones
	if zones == 0 {
		return false
	}
	if r.isMemory() {
		return x.hasMemory(a, zones, false)
	}
	g := x.gaugeOf(r.one, zones)
	// An init container's CPUs and devices must be inside the mask.
	placed := x.gaugeOf(r.one, x.all)
	if r.one.zonelessBlocksHints {
		placed = x.allSlots(g.resource)
	}
	for slot := range (placed.slots &^ g.slots).All() {
		if x.hasReusable(g.resource, slot) {
			return false
		}
	}
	return x.has(g, r.one.amount)
}

func (x *Explorer) mayHaveMemory(a *admission, zones Mask) bool {
	for _, req := range a.requested.memory {
		if !x.mayHave(x.gaugeOf(req, zones), req.amount-x.reusableMemory(zones, req)) {
			return false
		}
	}
	return true
}

// hasMemory reports whether the zones have every type that is asked for, with or without init containers' memory.
func (x *Explorer) hasMemory(a *admission, zones Mask, reuse bool) bool {
	for _, req := range a.requested.memory {
		amount := req.amount
		if reuse {
			amount -= x.reusableMemory(zones, req)
		}
		if !x.has(x.gaugeOf(req, zones), amount) {
			return false
		}
	}
	return true
}

func (x *Explorer) reusableMemory(zones Mask, req request) int64 {
	x.work.spend(len(x.initRun.Temporary.memory))
	return x.initRun.reusableMemory(zones, req.first)
}

// groupOf returns a zone's memory group, or 0 if the zone has no block.
func (x *Explorer) groupOf(a *admission, zone int) Mask {
	group := x.now.cells[zone]
	if !x.has(gauge{x.blockResource(), 1 << zone}, noBlocks) {
		return group
	}
	x.now.cells[zone] = 1 << zone
	if group.Count() > 1 {
		// A wide block returns to its zones in unknown shares. Only by asking for
		// their sum does a case learn that they are all idle.
		for _, req := range a.requested.memory {
			g := x.gaugeOf(req, group)
			x.has(g, x.ceiling(g))
		}
	}
	return 0
}

// isMemoryHint is the group rule: the zones are exactly one group, or none of them is in any.
func (x *Explorer) isMemoryHint(a *admission, zones Mask) bool {
	if !x.mayHaveMemory(a, zones) {
		return false
	}
	// A zone that is at most its own group offers itself either way.
	if zones.Count() == 1 && x.now.cells[zones.first()] == zones {
		return x.hasMemory(a, zones, true)
	}
	group := x.groupOf(a, zones.first())
	if group != 0 && group != zones {
		return false
	}
	for z := range (zones &^ zones.lowest()).All() {
		if x.groupOf(a, z) != group {
			return false
		}
	}
	return x.hasMemory(a, zones, group != 0)
}

func (x *Explorer) hasMemoryHints(a *admission) bool {
	for z := range x.NumZones() {
		if x.isMemoryHint(a, 1<<z) {
			return true
		}
	}
	var ungrouped Mask
	for z := range x.NumZones() {
		if group := x.groupOf(a, z); group == 0 {
			ungrouped |= 1 << z
		} else if group.first() == z && x.isMemoryHint(a, group) {
			return true
		}
	}
	return ungrouped != 0 && x.hasMemory(a, ungrouped, false)
}

// narrowestHint mirrors admission.narrowestHint.
func (x *Explorer) narrowestHint(a *admission, r *provider, including Mask) Mask {
	first := max(r.width, including.Count())
	for width := first; r.width > 0 && width <= r.zones.Count(); width++ {
		if width == first+1 && !x.hasHints(a, r) {
			break
		}
		accepts := func(zones Mask) bool { return x.isHint(a, r, zones) }
		if zones := x.ascend(including, r.zones&^including, width-including.Count(), accepts); zones != 0 {
			return zones
		}
	}
	return 0
}

func (x *Explorer) hasHints(a *admission, r *provider) bool {
	if r.isMemory() {
		return x.hasMemoryHints(a)
	}
	return x.holds(a, r, r.zones)
}

// fallbackMask mirrors admission.fallbackMask.
func (x *Explorer) fallbackMask(a *admission) Mask {
	target, within := 0, x.all
	var memory *provider
	x.parties = x.parties[:0]
	for i := range x.providers {
		r := &x.providers[i]
		width := x.narrowestHint(a, r, 0).Count()
		target = max(target, width)
		if r.isMemory() {
			memory = r
		} else if width > 0 {
			x.parties, within = append(x.parties, *r), within&r.zones
		}
	}
	if target == 0 {
		return x.all
	}
	a.search.start(a.prefersClosest())
	a.search.target = target
	if memory == nil {
		x.rankIntersections(a, within)
		return cmp.Or(a.search.best, x.all)
	}
	var ungrouped Mask
	for z := range x.NumZones() {
		if group := x.groupOf(a, z); group == 0 {
			ungrouped |= 1 << z
		} else if group.first() == z && x.isMemoryHint(a, group) {
			x.rankIntersections(a, within&group)
		}
	}
	if free := (provider{zones: ungrouped}); x.holds(a, &free, ungrouped) {
		for range a.requested.memory {
			x.parties = append(x.parties, free)
		}
		x.rankIntersections(a, within&ungrouped)
	}
	return cmp.Or(a.search.best, x.all)
}

// rankIntersections shows a.search the best that is left of within after
// intersecting it with one hint from each of x.parties.
func (x *Explorer) rankIntersections(a *admission, within Mask) {
	if within == 0 {
		return
	}
	var best Mask
	for width := a.search.target; width < within.Count() && best == 0 && len(x.parties) > 0; width++ {
		best = x.firstMask(within, width, a.prefersClosest(), func(zones Mask) bool {
			x.kept = x.kept[:0]
			for i := range x.parties {
				x.kept = append(x.kept, x.parties[i].zones)
			}
			return x.leaveOut(a, within&^zones)
		})
	}
	a.search.consider(cmp.Or(best, within))
}

// leaveOut reports whether each of the zones can be left out of some party's hint.
func (x *Explorer) leaveOut(a *admission, zones Mask) bool {
	if zones == 0 {
		return true
	}
	zone := zones.lowest()
	for i := 0; i < len(x.parties) && !x.work.exhausted(); i++ {
		if kept := x.kept[i]; x.holds(a, &x.parties[i], kept&^zone) {
			x.kept[i] &^= zone
			if x.leaveOut(a, zones&^zone) {
				return true
			}
			x.kept[i] = kept
		}
	}
	return false
}
