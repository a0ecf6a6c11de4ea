package intervals

import (
	"cmp"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// This file mirrors numa/hints.go and numa/merge.go. It asks about one mask at a time,
// in the order of the kubelet's ranking, and stops at the first that holds the requests.

// provider is one source of hints: CPUs, one kind of device, or all
// types of memory at once.
type provider struct {
	one   numa.MachineRequest // unset for memory, whose requests are Outline.Requested.Memory
	zones numa.Mask           // hints are made of these only
	width int                 // of the preferred hints
}

func (r *provider) isMemory() bool { return r.one.MachineResource == nil }

func (x *Explorer) newProvider(requests ...numa.MachineRequest) provider {
	r := provider{zones: requests[0].HintZones, width: x.pod.PreferredWidth(requests...)}
	x.pod.Work.Spend(24 + x.numZones)
	if requests[0].Kind != numa.KindMemory {
		r.one = requests[0]
	}
	return r
}

// gatherProviders sets x.providers, with that for memory last.
func (x *Explorer) gatherProviders() {
	x.providers = x.providers[:0]
	if x.pod.Requested.CPUs.Amount > 0 {
		x.providers = append(x.providers, x.newProvider(x.pod.Requested.CPUs))
	}
	for _, req := range x.pod.Requested.Devices {
		if req.HintZones != 0 {
			x.providers = append(x.providers, x.newProvider(req))
		}
	}
	if len(x.pod.Requested.Memory) > 0 && !x.pod.Requested.Fractional {
		x.providers = append(x.providers, x.newProvider(x.pod.Requested.Memory...))
	}
}

// dropHintlessMemory removes the provider of memory if it has no hint at all,
// and reports whether it did. The kubelet takes that for having no preference.
func (x *Explorer) dropHintlessMemory() bool {
	last := len(x.providers) - 1
	if last < 0 || !x.providers[last].isMemory() || x.hasMemoryHints() {
		return false
	}
	x.providers = x.providers[:last]
	return true
}

// chooseHint sets x.hint, and tells whether the policy lets the unit in.
func (x *Explorer) chooseHint(unit int) CaseResult {
	x.pod.Load(unit)
	x.hint = numa.Hint{}
	if policy := x.settings.Policy; policy != numa.PolicyNone {
		x.gatherProviders()
		zones := x.preferredMask()
		if zones == 0 && x.dropHintlessMemory() {
			zones = x.preferredMask()
		}
		switch {
		case zones == 0 && policy == numa.PolicyBestEffort && x.settings.Strategy != numa.StrategyNone:
			return CaseUnknown
		case zones == 0 && policy == numa.PolicyBestEffort:
			x.hint.Zones = x.fallbackMask()
		case zones == 0:
			return CaseRejected
		case zones == x.all && policy == numa.PolicySingleNUMANode:
			x.hint.Preferred = true
		default:
			x.hint = numa.Hint{Zones: zones, Preferred: true}
		}
	}
	if x.pod.HintIsUnmodelled(x.hint, len(x.providers), x.now.unsure) {
		return CaseUnknown
	}
	if x.anywhere {
		x.hint.Zones = cmp.Or(x.anyHint(), x.hint.Zones)
	}
	return CaseAdmitted
}

func (x *Explorer) preferredMask() numa.Mask {
	if len(x.providers) == 0 {
		return x.all
	}
	narrowest, widest, sockets := x.preferredWidths()
	accepts := func(zones numa.Mask) bool { return sockets.Allows(zones) && x.isCommonHint(zones) }
	for width := narrowest; width <= widest; width++ {
		if zones := x.firstMask(x.commonZones(), width, x.pod.PrefersClosest(), accepts); zones != 0 {
			return x.breakTie(zones, accepts)
		}
	}
	return 0
}

// preferredWidths mirrors its namesake in package numa.
func (x *Explorer) preferredWidths() (narrowest, widest int, sockets numa.SocketRule) {
	narrowest, widest = 1, x.numZones
	if x.settings.Policy == numa.PolicySingleNUMANode {
		widest = 1
	}
	sockets = x.pod.SocketRule(x.providers[0].width) // CPUs come first.
	for i := range x.providers {
		narrowest = max(narrowest, x.providers[i].width)
		if i > 0 || !sockets.Widens() {
			widest = min(widest, x.providers[i].width)
		}
	}
	return narrowest, widest, sockets
}

// breakTie opens a case for each accepted mask that is as good as the first. A strategy
// goes by how full the zones are, which bounds seldom tell.
func (x *Explorer) breakTie(first numa.Mask, accepts func(numa.Mask) bool) numa.Mask {
	if x.settings.Strategy == numa.StrategyNone {
		return first
	}
	return cmp.Or(x.ascend(0, x.commonZones(), first.Count(), func(zones numa.Mask) bool {
		ties := !x.pod.PrefersClosest() || x.machine.MeanDistance(zones) == x.machine.MeanDistance(first)
		return zones > first && ties && accepts(zones) && x.decide()
	}), first)
}

// anyHint opens a case for each other mask that numa.Machine.AdmitAnywhere would follow.
// It returns 0 in the case that keeps the kubelet's own choice.
func (x *Explorer) anyHint() (zones numa.Mask) {
	x.gatherProviders()
	x.dropHintlessMemory()
	if len(x.providers) == 0 {
		return 0
	}
	narrowest, widest, sockets := x.preferredWidths()
	if x.settings.Policy == numa.PolicyNone || x.settings.Policy == numa.PolicyBestEffort {
		narrowest, widest, sockets = 1, x.numZones, numa.SocketRule{}
	}
	for width := narrowest; width <= widest && zones == 0; width++ {
		zones = x.firstMask(x.commonZones(), width, false, func(zones numa.Mask) bool {
			return zones != x.hint.Zones && sockets.Allows(zones) && x.isCommonHint(zones) && x.decide()
		})
	}
	return zones
}

func (x *Explorer) commonZones() numa.Mask {
	zones := x.all
	for i := range x.providers {
		zones &= x.providers[i].zones
	}
	return zones
}

// firstMask returns the best mask of a width that is accepted, or 0.
func (x *Explorer) firstMask(within numa.Mask, width int, closest bool, accepts func(numa.Mask) bool) numa.Mask {
	if !closest {
		return x.ascend(0, within, width, accepts)
	}
	x.masks = x.masks[:0]
	x.ascend(0, within, width, func(zones numa.Mask) bool {
		x.pod.Work.Spend(32 * width * width)
		x.masks = append(x.masks, zones)
		return false
	})
	slices.SortFunc(x.masks, func(a, b numa.Mask) int {
		return cmp.Or(cmp.Compare(x.machine.MeanDistance(a), x.machine.MeanDistance(b)), cmp.Compare(a, b))
	})
	for _, zones := range x.masks {
		if !x.pod.Work.Exhausted() && accepts(zones) {
			return zones
		}
	}
	return 0
}

// ascend completes a mask with more of the open zones, in ascending order of the result.
func (x *Explorer) ascend(chosen, open numa.Mask, more int, accepts func(numa.Mask) bool) numa.Mask {
	x.pod.Work.Spend(4)
	if more == 0 {
		if accepts(chosen) {
			return chosen
		}
		return 0
	}
	var below numa.Mask
	for rest := open; rest != 0 && !x.pod.Work.Exhausted(); rest &= rest - 1 {
		if below.Count() >= more-1 {
			if zones := x.ascend(chosen|rest.Lowest(), below, more-1, accepts); zones != 0 {
				return zones
			}
		}
		below |= rest.Lowest()
	}
	return 0
}

// gaugeOf returns what counts towards a request in some zones.
func (x *Explorer) gaugeOf(req numa.MachineRequest, zones numa.Mask) gauge {
	g := gauge{resource: req.Index}
	if req.Kind != numa.KindDevice {
		g.slots = zones & req.HintZones
		return g
	}
	for slot, pool := range req.PoolZones {
		if pool&zones != 0 {
			g.slots |= 1 << slot
		}
	}
	return g
}

// isCommonHint reports whether the mask is a hint of every provider.
func (x *Explorer) isCommonHint(zones numa.Mask) bool {
	// Look first for a provider that surely fails, so that the others open no case in vain.
	for i := range x.providers {
		r := &x.providers[i]
		if r.isMemory() && !x.mayHaveMemory(zones) || !r.isMemory() && !x.mayHave(x.gaugeOf(r.one, zones), r.one.Amount) {
			return false
		}
	}
	for i := range x.providers {
		if !x.isHint(&x.providers[i], zones) {
			return false
		}
	}
	return true
}

func (x *Explorer) isHint(r *provider, zones numa.Mask) bool {
	if r.isMemory() {
		return x.isMemoryHint(zones)
	}
	return x.holds(r, zones)
}

// holds reports whether the zones have what a provider asks for. For memory it takes no account of groups.
func (x *Explorer) holds(r *provider, zones numa.Mask) bool {
	zones &= r.zones
	if zones == 0 {
		return false
	}
	if r.isMemory() {
		return x.hasMemory(zones, false)
	}
	g := x.gaugeOf(r.one, zones)
	// An init container's CPUs and devices must be inside the mask.
	placed := x.gaugeOf(r.one, x.all)
	if r.one.ZonelessBlocksHints {
		placed = x.allSlots(g.resource)
	}
	for slot := range (placed.slots &^ g.slots).All() {
		if x.hasReusable(g.resource, slot) {
			return false
		}
	}
	return x.has(g, r.one.Amount)
}

// narrowestHint returns the provider's narrowest hint that has all the given zones, or 0.
func (x *Explorer) narrowestHint(r *provider, including numa.Mask) numa.Mask {
	first := max(r.width, including.Count())
	for width := first; r.width > 0 && width <= r.zones.Count(); width++ {
		if width == first+1 && !x.hasHints(r) {
			break
		}
		accepts := func(zones numa.Mask) bool { return x.isHint(r, zones) }
		if zones := x.ascend(including, r.zones&^including, width-including.Count(), accepts); zones != 0 {
			return zones
		}
	}
	return 0
}

func (x *Explorer) hasHints(r *provider) bool {
	if r.isMemory() {
		return x.hasMemoryHints()
	}
	return x.holds(r, r.zones)
}

// fallbackMask returns the best intersection of hints when none is preferred.
func (x *Explorer) fallbackMask() numa.Mask {
	target, within := 0, x.all
	var memory *provider
	x.parties = x.parties[:0]
	for i := range x.providers {
		r := &x.providers[i]
		width := x.narrowestHint(r, 0).Count()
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
	ranking := x.pod.NewRanking(target)
	if memory == nil {
		x.rankIntersections(&ranking, within, target)
		return cmp.Or(ranking.Best, x.all)
	}
	var ungrouped numa.Mask
	for z := range x.numZones {
		if group := x.groupOf(z); group == 0 {
			ungrouped |= 1 << z
		} else if group.First() == z && x.isMemoryHint(group) {
			x.rankIntersections(&ranking, within&group, target)
		}
	}
	if free := (provider{zones: ungrouped}); x.holds(&free, ungrouped) {
		for range x.pod.Requested.Memory {
			x.parties = append(x.parties, free)
		}
		x.rankIntersections(&ranking, within&ungrouped, target)
	}
	return cmp.Or(ranking.Best, x.all)
}

// rankIntersections adds to the ranking the best mask that results from intersecting
// within with one hint from each of x.parties.
func (x *Explorer) rankIntersections(ranking *numa.Ranking, within numa.Mask, target int) {
	if within == 0 {
		return
	}
	var best numa.Mask
	for width := target; width < within.Count() && best == 0 && len(x.parties) > 0; width++ {
		best = x.firstMask(within, width, x.pod.PrefersClosest(), func(zones numa.Mask) bool {
			x.kept = x.kept[:0]
			for i := range x.parties {
				x.kept = append(x.kept, x.parties[i].zones)
			}
			return x.leaveOut(within &^ zones)
		})
	}
	ranking.Consider(cmp.Or(best, within))
}

// leaveOut reports whether each of the zones can be left out of the hint of one of x.parties.
func (x *Explorer) leaveOut(zones numa.Mask) bool {
	if zones == 0 {
		return true
	}
	zone := zones.Lowest()
	for i := 0; i < len(x.parties) && !x.pod.Work.Exhausted(); i++ {
		if kept := x.kept[i]; x.holds(&x.parties[i], kept&^zone) {
			x.kept[i] &^= zone
			if x.leaveOut(zones &^ zone) {
				return true
			}
			x.kept[i] = kept
		}
	}
	return false
}
