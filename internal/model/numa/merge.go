package numa

// This file follows pkg/kubelet/cm/topologymanager: filterProvidersHints,
// mergePermutation and HintMerger in policy.go, and Merge in policy_best_effort.go,
// policy_restricted.go and policy_single_numa_node.go.

// chooseHint is the topology manager's merge. The kubelet takes one hint from
// each resource in every possible way and intersects them. The result is
// preferred only if the hints were all preferred and all the same mask.
//
// If the kubelet may also choose other masks, a.rivals has them.
func (a *admission) chooseHint(br *branch, unit int) Refusal {
	policy := a.settings.Policy
	a.rivals = nil
	if policy == PolicyNone {
		br.hint = Hint{}
		return Refusal{}
	}
	a.gatherHints(br)
	if a.crash.trigger == crashesOnHints && len(a.providers) > 0 {
		return refuse(RuleKubeletCrash, WholePod)
	}
	br.hint = Hint{Zones: a.all, Preferred: true}
	if len(a.providers) > 0 {
		br.hint.Zones = a.preferredMask(a.providers)
	}
	switch {
	case br.hint.Zones == 0 && policy == PolicyBestEffort:
		br.hint = Hint{Zones: a.fallbackMask()}
	case br.hint.Zones == 0:
		return a.diagnose(unit)
	case br.hint.Zones == a.all && policy == PolicySingleNUMANode:
		br.hint.Zones = 0
	}
	if len(a.providers) > 0 && len(a.search.found) > 1 && !a.Work.Exhausted() {
		winners := a.breakTie(br, br.hint.Preferred)
		br.hint.Zones, a.rivals = winners[0], winners[1:]
	}
	return Refusal{}
}

// preferredMask returns the best mask that every provider prefers, or 0.
func (a *admission) preferredMask(providers []providerHints) Mask {
	a.startRanking()
	narrowest, widest, sockets := a.preferredWidths(providers)
	a.search.sockets = sockets
	for width := narrowest; width <= widest && a.search.Best == 0; width++ {
		a.searchCommonHints(providers, width)
	}
	return a.search.Best
}

func (a *admission) startRanking() {
	a.search.start(a.PrefersClosest())
	a.search.keepTies = a.settings.Strategy != StrategyNone
}

// preferredWidths returns the range of widths that the policy allows and every provider
// may prefer. It is empty if they disagree. Only align-by-socket makes it longer than one.
func (a *admission) preferredWidths(providers []providerHints) (narrowest, widest int, sockets SocketRule) {
	narrowest, widest = 1, a.NumZones()
	if a.settings.Policy == PolicySingleNUMANode {
		widest = 1
	}
	for i := range providers {
		ph := &providers[i]
		narrowest = max(narrowest, ph.width)
		if ph.requests[0].Kind == KindCPU {
			if sockets = a.SocketRule(ph.width); sockets.Widens() {
				continue
			}
		}
		widest = min(widest, ph.width)
	}
	return narrowest, widest, sockets
}

// searchCommonHints shows the search every mask of this width that is a hint of all the providers.
func (a *admission) searchCommonHints(providers []providerHints, width int) {
	s := &a.search
	s.hintSets = s.hintSets[:0]
	within := a.all
	var memory *providerHints
	for i := range providers {
		if ph := &providers[i]; ph.isMemory() {
			memory = ph
		} else {
			s.hintSets = append(s.hintSets, &ph.free)
			within &= ph.free.zones
		}
	}
	if memory != nil {
		for _, group := range memory.groups {
			if group.Count() == width && within.Contains(group) && s.heldByAll(group) && s.sockets.Allows(group) {
				s.offer(group)
			}
		}
		s.hintSets = append(s.hintSets, &memory.free)
		within &= memory.free.zones
	}
	s.common(within, 0, width)
}

// PrefersClosest reports whether masks of equal width are ranked by distance.
func (o *Outline) PrefersClosest() bool {
	return o.settings.PreferClosest && o.settings.Policy != PolicySingleNUMANode
}

// fallbackMask returns the best intersection of hints when none is preferred.
// It may hold none of the requests. The managers then take the rest from other zones.
func (a *admission) fallbackMask() Mask {
	// The kubelet aims for the width of the resource that needs the most zones now.
	target := 0
	within := a.all
	var memory *providerHints
	s := &a.search
	for i := range a.providers {
		target = max(target, a.narrowestHint(&a.providers[i], 0).Count())
	}
	a.startRanking()
	if target == 0 {
		return a.all
	}
	s.target = target
	for i := range a.providers {
		if ph := &a.providers[i]; ph.isMemory() {
			memory = ph
		} else if ph.hasHints() {
			s.hintSets = append(s.hintSets, &ph.free)
			within &= ph.free.zones
		}
	}
	if memory == nil {
		s.intersections(within)
	} else {
		a.searchMemoryIntersections(memory, within)
	}
	if s.Best == 0 {
		return a.all
	}
	return s.Best
}

// searchMemoryIntersections tries each group, and then the zones that are in
// none. These do not overlap, so no intersection reaches into two of them.
func (a *admission) searchMemoryIntersections(memory *providerHints, within Mask) {
	s := &a.search
	for _, group := range memory.groups {
		s.intersections(within & group)
	}
	if memory.free.heldBy(memory.free.zones) {
		// Each type of memory has its own copy of the hints, and may use another one.
		for range memory.requests {
			s.hintSets = append(s.hintSets, &memory.free)
		}
		s.intersections(within & memory.free.zones)
	}
}

// diagnose finds the most useful reason why no mask is preferred. The kubelet gives none.
func (a *admission) diagnose(unit int) Refusal {
	for i := range a.providers {
		ph := &a.providers[i]
		if ph.width == 0 || ph.width > 1 && a.settings.Policy == PolicySingleNUMANode {
			return a.blame(refuse(RuleTooLarge, unit), ph, func(req MachineRequest) []int64 { return req.capacity })
		}
	}
	refusal := refuse(RuleWidthsDiffer, unit)
	if width, widest, sockets := a.preferredWidths(a.providers); width <= widest {
		refusal.Rule, refusal.width = RuleNoCommonZone, uint8(width)
		if sockets.Widens() && width > sockets.width {
			refusal.sockets = uint8(sockets.sockets)
		}
		for i := range a.providers {
			if a.preferredMask(a.providers[i:i+1]) == 0 {
				return a.diagnoseProvider(&a.providers[i], unit)
			}
		}
	}
	for i := range a.providers {
		refusal = refusal.aboutAll(a.providers[i].requests)
	}
	return refusal
}

// diagnoseProvider explains a provider that has no preferred hint of its own.
func (a *admission) diagnoseProvider(ph *providerHints, unit int) Refusal {
	// See whether there would be room without the constraints of init containers and memory groups.
	ph.free.zones, ph.free.required = ph.requests[0].HintZones, 0
	ph.free.pools, ph.free.counts, ph.free.reusable = nil, nil, nil
	hasRoom := a.search.narrowest(&ph.free, 0, ph.width).Count() == ph.width
	switch {
	case hasRoom && ph.isMemory():
		return a.blame(refuse(RuleMemoryGroup, unit), ph, nil)
	case hasRoom && a.Demand.followsInitContainer(unit, ph.requests[0].inDemand):
		return a.blame(refuse(RuleInitPinned, unit), ph, nil)
	case ph.width == 1:
		return a.blame(refuse(RuleNoZone, unit), ph, nil)
	}
	refusal := refuse(RuleNoZoneSet, unit).aboutAll(ph.requests)
	refusal.width = uint8(ph.width)
	if ph.width == a.NumZones() {
		refusal.width = everyZone
	}
	return refusal
}

// blame names the provider's resources in the refusal. If there are several types of
// memory and one of them alone fits no zone, it names only that one.
func (a *admission) blame(refusal Refusal, ph *providerHints, perZone func(MachineRequest) []int64) Refusal {
	for i, req := range ph.requests {
		amounts := ph.free.rows[i].perZone
		if perZone != nil {
			amounts = perZone(req)
		}
		fits := false
		for _, amount := range amounts {
			fits = fits || amount >= req.Amount
		}
		if !fits {
			return refusal.about(req.inDemand)
		}
	}
	return refusal.aboutAll(ph.requests)
}

// followsInitContainer reports whether an init container before this one asks for the resource.
func (d *Demand) followsInitContainer(container, resource int) bool {
	for i := range container {
		if d.Containers[i].Kind == InitContainer && d.Amount(i, resource) > 0 {
			return true
		}
	}
	return false
}
