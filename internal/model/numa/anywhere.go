package numa

import (
	"cmp"
	"slices"
)

// AdmitAnywhere is Admit for a pod that was admitted in some unknown earlier
// state. Its outcomes place the pod in every set of zones that has room now and
// that the policy allows, not just the best. It refuses only if there is none.
func (m *Machine) AdmitAnywhere(s *State, d *Demand, v *Verdict) {
	a := v.begin(m, s, d)
	a.anywhere = true
	a.admit()
	a.forkOnLeftovers()
	a.finish()
	if len(v.Outcomes) > 0 {
		v.Refusal = Refusal{}
	}
}

// forkOnHints follows the kubelet's own hint, and every other that holds all the requests.
func (a *admission) forkOnHints(br *branch, unit int) {
	refusal := a.chooseHint(br, unit)
	if refusal.Rule == RuleNone {
		a.forkOn(br, a.rivals)
		a.forkOn(br, a.otherHints(br))
	}
	a.keepUnless(refusal, br)
}

func (a *admission) otherHints(br *branch) []Mask {
	a.gatherHints(br)
	if len(a.providers) == 0 {
		return nil
	}
	narrowest, widest, sockets := a.preferredWidths(a.providers)
	if a.settings.Policy == PolicyNone || a.settings.Policy == PolicyBestEffort {
		narrowest, widest, sockets = 1, a.NumZones(), SocketRule{}
	}
	a.search.start(false)
	a.search.collect, a.search.sockets = true, sockets
	for width := narrowest; width <= widest; width++ {
		a.searchCommonHints(a.providers, width)
	}
	return a.search.found
}

// forkOnLeftovers adds, for each finished branch, copies in which the pod holds more
// CPUs. A later container may pass over an init container's CPUs, which then stay
// with the pod. Whether it did depends on which IDs were free at the time.
func (a *admission) forkOnLeftovers() {
	uncertain, requested := a.UncertainLeftovers()
	if uncertain == 0 {
		return
	}
	for _, br := range a.takeBranches() {
		a.branches = append(a.branches, br)
		most := min(uncertain, requested-br.Holding.cpus.count())
		clear(br.reusableCPUs)
		a.granted = zeroed(a.granted, len(br.State.cpus))
		for z := range a.cpus.zonesOf(br.Holding.cpus).All() {
			for last, n := br, 0; n < most && a.offerCPUs(last, 1<<z) > 0 && !a.Work.Exhausted(); n++ {
				a.cpuPicker.start(a.cpus, &a.Work, a.candidates, 1)
				a.cpuPicker.pack(false)
				last = a.fork(last)
				last.State.cpus.removeAll(a.cpuPicker.taken)
				last.Holding.cpus.addAll(a.cpuPicker.taken)
			}
		}
	}
}

// UncertainLeftovers returns how many of its init containers' CPUs the pod may
// or may not have reused: the odd threads of a core, or all of them where a
// container can prefer another uncore cache. requested is the sum of all requests.
func (o *Outline) UncertainLeftovers() (uncertain, requested int) {
	var inits, first int64
	alike, odd := true, false
	for i := range o.Demand.Containers {
		o.Load(i)
		amount := min(o.Requested.CPUs.Amount, MaxCPUs)
		if amount == 0 {
			continue
		}
		requested += int(amount)
		first = cmp.Or(first, amount)
		alike, odd = alike && amount == first, odd || amount%int64(o.cpus.perCore) != 0
		switch {
		case inits == 0 || alike: // An equal request picks the same CPUs again.
		case o.settings.AlignByUncoreCache:
			uncertain += int(min(amount, inits))
		case odd:
			uncertain += o.cpus.perCore - 1
		}
		if o.Demand.Containers[i].Kind == InitContainer {
			inits += amount
		}
	}
	return min(uncertain, int(inits)), requested
}

// ReleaseAnywhere returns the states that s can turn into when a pod ends whose
// holding is unknown: one for each set of zones where that much is in use. It
// returns none if there is no such set, or too many to list.
func (m *Machine) ReleaseAnywhere(s *State, d *Demand) []State {
	return m.ReleaseAnywhereUsing(s, d, new(Verdict))
}

// ReleaseAnywhereUsing is ReleaseAnywhere with v as its working memory.
func (m *Machine) ReleaseAnywhereUsing(s *State, d *Demand, v *Verdict) []State {
	inUse := m.inUse(s)
	m.AdmitAnywhere(&inUse, d, v)
	var states []State
	for i := range v.Outcomes {
		after := s.Clone()
		m.Release(&after, &v.Outcomes[i].Holding)
		if len(m.memory) > 0 {
			m.guessAssignments(&after, s)
		}
		if !slices.ContainsFunc(states, func(other State) bool { return other.Equal(&after) }) {
			states = append(states, after)
		}
	}
	return states
}

// inUse returns the opposite of s: a state in which the free resources are those that s has in use.
func (m *Machine) inUse(s *State) State {
	used := m.Empty()
	used.cpus.removeAll(s.cpus)
	for i, free := range m.freeDevices(s) {
		m.freeDevices(&used)[i] -= free
	}
	for typ := range m.memory {
		for z, free := range m.freeMemory(s, typ) {
			m.freeMemory(&used, typ)[z] -= free
		}
	}
	return used
}

// guessAssignments corrects the groups after the release of blocks that were
// made up: a zone stays in its group for as long as any of its memory is in use.
func (m *Machine) guessAssignments(after, before *State) {
	for z := range m.NumZones() {
		if m.memoryInUse(after, z) || !m.memoryInUse(before, z) {
			m.assignments(after)[z], m.cells(after)[z] = m.assignments(before)[z], m.cells(before)[z]
		} else {
			m.assignments(after)[z], m.cells(after)[z] = 0, 1<<z
		}
	}
}
