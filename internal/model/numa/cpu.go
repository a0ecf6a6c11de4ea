package numa

import "math/bits"

// This file follows pkg/kubelet/cm/cpumanager/policy_static.go: Allocate,
// enforceSMTAlignment, allocateCPUs, takeByTopology and updateCPUsToReuse.

// allocateCPUs is the static CPU manager: as many CPUs as it can from the
// hinted zones, and the rest from anywhere.
func (a *admission) allocateCPUs(br *branch, container int) Refusal {
	req := a.Requested.CPUs
	if req.Amount == 0 {
		return Refusal{}
	}
	if rule := a.checkWholeCores(br, req.Amount); rule != RuleNone {
		return refuse(rule, container).about(req.inDemand)
	}
	if a.cpusAreUnmodelled(br) {
		return refuse(RuleUnmodelled, container)
	}

	// Init containers' CPUs are on offer again, but get no preference. Those
	// that are passed over stay with the pod until it ends.
	a.granted = zeroed(a.granted, len(br.State.cpus))
	need := int(min(req.Amount, MaxCPUs+1))
	ok := br.hint.Zones == 0 || a.grantCPUs(min(need, a.offerHintedCPUs(br)), br.hint.Zones)
	need -= a.granted.count()
	if ok && need > 0 {
		if need > a.offerCPUs(br, a.all) {
			return a.outOf(refuse(RuleExhausted, container).about(req.inDemand), KindCPU)
		}
		ok = a.grantCPUs(need, 0)
	}
	if !ok {
		return refuse(RuleUnevenSplit, container).about(req.inDemand)
	}

	br.State.cpus.removeAll(a.granted)
	br.Holding.cpus.addAll(a.granted)
	if a.Demand.Containers[container].Kind == InitContainer {
		br.reusableCPUs.addAll(a.granted)
	} else {
		br.reusableCPUs.removeAll(a.granted)
	}
	br.Containers[container].CPUs = a.cpus.zonesOf(a.granted)
	return Refusal{}
}

// checkWholeCores is the only check that full-pcpus-only adds. It counts over
// the whole machine, not the hinted zones, and overlooks reusable CPUs.
func (a *admission) checkWholeCores(br *branch, amount int64) Rule {
	if !a.settings.FullPCPUsOnly {
		return RuleNone
	}
	if amount%int64(a.cpus.perCore) != 0 {
		return RulePartialCore
	}
	free := 0
	for i, word := range br.State.cpus {
		free += bits.OnesCount64(word & a.cpus.unreserved[i])
	}
	if amount > int64(free) {
		return RuleNoWholeCores
	}
	return RuleNone
}

// offerCPUs sets a.candidates to what the container can still get in the zones, and returns how many that is.
func (a *admission) offerCPUs(br *branch, zones Mask) int {
	a.candidates = zeroed(a.candidates, len(br.State.cpus))
	for z := range zones.All() {
		a.cpus.zones[z].copyPart(a.candidates, br.State.cpus)
		a.cpus.zones[z].copyPart(a.candidates, br.reusableCPUs)
	}
	a.candidates.removeAll(a.granted)
	return a.candidates.count()
}

// grantCPUs adds n of a.candidates to a.granted. They are those of the hinted zones, or
// any if those are 0. Only an even split can fail.
func (a *admission) grantCPUs(n int, hinted Mask) bool {
	p := &a.cpuPicker
	p.start(a.cpus, &a.Work, a.candidates, n)
	unit := 1
	if a.settings.FullPCPUsOnly {
		unit = a.cpus.perCore
	}
	if !a.settings.DistributeAcrossNUMA {
		p.pack(a.settings.AlignByUncoreCache)
	} else if !a.cpuSpreader.spread(p, &a.zonePicker, unit, hinted.Count(), a.settings.AlignBySocket) {
		return false
	}
	a.granted.addAll(p.taken)
	return true
}

// finishCPUs normalises the CPUs that a finished branch holds, so that equal holdings compare equal.
func (a *admission) finishCPUs(br *branch) {
	held := br.Holding.cpus
	held.keepOnly(a.cpus.allocatable)
	if a.CountsOnly() {
		for z := range br.Zones.All() {
			a.cpus.setCount(held, z, a.cpus.zones[z].count(held))
		}
	}
	br.Holding.cpus = held.trimmed()
}
