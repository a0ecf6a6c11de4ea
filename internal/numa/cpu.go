package numa

import "math/bits"

// allocateCPUs is the static CPU manager: as many CPUs as it can from the
// hinted zones, and the rest from anywhere.
func (a *admission) allocateCPUs(r *run, container int) Refusal {
	w := a.asks.cpus
	if w.amount == 0 {
		return Refusal{}
	}
	if rule := a.checkWholeCores(r, w.amount); rule != RuleNone {
		return refuse(rule, container).about(w.index)
	}
	if w.amount > int64(r.State.cpus.count()+r.reusableCPUs.count()) {
		return refuse(RuleExhausted, container).about(w.index)
	}
	if a.doubtsCPUs(r) {
		return refuse(RuleUnmodelled, container)
	}

	// Init containers' CPUs are on offer again, but get no preference. Those
	// that are passed over stay with the pod until it ends.
	a.granted = zeroed(a.granted, len(r.State.cpus))
	for _, zones := range [...]Mask{r.hint.zones, a.all} {
		need := int(w.amount) - a.granted.count()
		if zones == 0 || need <= 0 {
			continue
		}
		a.candidates = zeroed(a.candidates, len(r.State.cpus))
		for z := range zones.All() {
			a.cpus.zones[z].copyPart(a.candidates, r.State.cpus)
			a.cpus.zones[z].copyPart(a.candidates, r.reusableCPUs)
		}
		a.candidates.removeAll(a.granted)
		if !a.pickCPUs(min(need, a.candidates.count())) {
			return refuse(RuleUnevenSplit, container).about(w.index)
		}
		a.granted.addAll(a.cpuPicker.taken)
	}

	r.State.cpus.removeAll(a.granted)
	r.Holding.cpus.addAll(a.granted)
	if a.demand.Containers[container].Kind == InitContainer {
		r.reusableCPUs.addAll(a.granted)
	} else {
		r.reusableCPUs.removeAll(a.granted)
	}
	r.Containers[container].CPUs = a.cpus.zonesOf(a.granted)
	return Refusal{}
}

// checkWholeCores is all that full-pcpus-only adds to packing. It counts over
// the whole machine, not the hinted zones, and overlooks reusable CPUs.
func (a *admission) checkWholeCores(r *run, amount int64) Rule {
	if !a.settings.FullPCPUsOnly {
		return RuleNone
	}
	if amount%int64(a.cpus.perCore) != 0 {
		return RulePartialCore
	}
	free := 0
	for i, word := range r.State.cpus {
		free += bits.OnesCount64(word & a.cpus.unreserved[i])
	}
	if amount > int64(free) {
		return RuleNoWholeCores
	}
	return RuleNone
}

// pickCPUs leaves n of a.candidates in a.cpuPicker.taken.
func (a *admission) pickCPUs(n int) bool {
	p := &a.cpuPicker
	p.start(a.cpus, &a.work, a.candidates, n)
	if !a.settings.DistributeAcrossNUMA {
		p.pack(a.settings.AlignByUncoreCache)
		return true
	}
	unit := 1
	if a.settings.FullPCPUsOnly {
		unit = a.cpus.perCore
	}
	return a.cpuSpreader.spread(p, &a.zonePicker, unit)
}

// finishCPUs puts the CPUs of a finished run's holding into their one written form.
func (a *admission) finishCPUs(r *run) {
	held := r.Holding.cpus
	held.keepOnly(a.cpus.allocatable)
	if a.CountsOnly() {
		for z := range (r.Zones & a.all).All() {
			a.cpus.setCount(held, z, a.cpus.zones[z].count(held))
		}
	}
	r.Holding.cpus = held.trimmed()
}
