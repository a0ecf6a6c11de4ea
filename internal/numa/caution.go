package numa

import "strings"

// caution is how far unmodelled settings reach. The model admits a pod on such
// a machine only where the verdict does not depend on them. Once they may have
// placed something, the state is unsure, and pods that would have to build on
// it wait for the next true one.
type caution struct {
	podLevel bool // pods with spec.resources may be pinned
	cpus     bool // other CPUs may be chosen, within the sockets of the hint
	unknown  bool // anything may be placed otherwise
}

func cautionFor(unmodelled []string) caution {
	var c caution
	for _, name := range unmodelled {
		switch {
		case strings.Contains(name, "PodLevelResource"): // PodLevelResources or PodLevelResourceManagers
			c.podLevel = true
		case strings.Contains(name, "align-by-socket"), strings.Contains(name, "distribute-cpus-across-cores"):
			c.cpus = true
		default:
			c = caution{podLevel: true, cpus: true, unknown: true}
		}
	}
	return c
}

func (m *Machine) doubtsPodLevel(d *Demand) bool {
	return m.caution.podLevel && d.podLevel && d.Guaranteed && (m.cpus != nil || len(m.memory) > 0)
}

// refuseUpFront refuses the pods that the model cannot begin to judge.
func (a *admission) refuseUpFront() bool {
	var rule Rule
	switch {
	case a.demand.oversized && a.Wants(a.demand):
		rule = RuleTooComplex
	case a.doubtsPodLevel(a.demand):
		rule = RuleUnmodelled
	case a.caution.unknown && a.runs[0].State.unsure && !a.anywhere && a.Wants(a.demand):
		rule = RuleUnmodelled
	default:
		return false
	}
	a.verdict.Refusal, a.runs = refuse(rule, wholePod), a.runs[:0]
	return true
}

// doubtHint refuses a hint that an unmodelled setting could have made another.
func (a *admission) doubtHint(r *run, unit int) Refusal {
	if !a.caution.cpus || a.asks.cpus.amount == 0 {
		return Refusal{}
	}
	// align-by-socket prefers more masks, so it can turn a compromise between resources into another.
	compromise := a.settings.Policy == PolicyBestEffort && !r.hint.preferred && len(a.claims) > 1
	if r.State.unsure || compromise {
		return refuse(RuleUnmodelled, unit)
	}
	return Refusal{}
}

// doubtsCPUs reports whether the next CPU allocation could fail for an
// unmodelled setting, and notes if it leaves the zones' counts in doubt.
func (a *admission) doubtsCPUs(r *run) bool {
	if !a.caution.cpus {
		return false
	}
	if r.State.unsure && a.settings.FullPCPUsOnly && !a.anywhere {
		return true
	}
	// The IDs decide how many of an init container's CPUs are left over, and
	// how many threads of partly reserved cores get used.
	idsMatter := r.reusableCPUs.count() > 0 ||
		a.settings.FullPCPUsOnly && a.cpus.unreserved.count() < a.cpus.allocatable.count()
	r.State.unsure = r.State.unsure || idsMatter || !a.confinesCPUs(r.hint)
	return false
}

// confinesCPUs reports whether the hint settles which zone the CPUs come from, or makes it not matter.
func (a *admission) confinesCPUs(h hint) bool {
	if a.settings.Policy == PolicyNone || a.settings.Policy == PolicySingleNUMANode {
		return true
	}
	if !h.preferred || h.zones.Count() != 1 {
		return false
	}
	for _, socket := range a.cpus.socketsOfZone[h.zones.first()] {
		if len(a.cpus.zonesOfSocket[socket]) > 1 {
			return false
		}
	}
	return true
}

// doubtOutcome withdraws what a finished run cannot promise.
func (a *admission) doubtOutcome(r *run) {
	unplaced := r.State.unsure || a.settings.Policy == PolicyNone
	if a.caution.cpus && unplaced && len(r.Holding.cpus) > 0 && a.settings.Policy != PolicySingleNUMANode {
		r.Alignment = Split
	}
	if a.caution.unknown && !r.Holding.IsEmpty() {
		r.State.unsure = true
	}
}
