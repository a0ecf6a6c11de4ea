package numa

// Caution tells what a machine's unmodelled settings may affect. The model admits
// a pod there only if the verdict does not depend on them. Once such a setting may
// have placed something, the predicted state is marked unsure, and pods whose
// verdict would build on it are refused until the node's real state is known.
type Caution uint8

// The effects that an unmodelled setting can have. They combine as bits.
const (
	// CautionPodLevel means that Guaranteed pods with spec.resources may be pinned in other ways.
	CautionPodLevel Caution = 1 << iota
	// CautionCPUs means that other CPUs may be chosen, within the sockets of the hint.
	CautionCPUs
	// CautionResize means that running pods may be resized. New pods are judged as usual.
	CautionResize
	// CautionUnknown means that anything may be placed differently. It includes all the others.
	CautionUnknown Caution = 1<<8 - 1
)

func (m *Machine) cautious(about Caution) bool { return m.spec.Settings.Caution&about == about }

func (m *Machine) doubtsPodLevel(d *Demand) bool {
	return m.cautious(CautionPodLevel) && d.podLevel && d.Guaranteed && (m.cpus != nil || len(m.memory) > 0)
}

// doubtHint refuses the pod if an unmodelled setting could lead the kubelet to another hint.
func (a *admission) doubtHint(br *branch, unit int) Refusal {
	if !a.cautious(CautionCPUs) || a.requested.cpus.amount == 0 {
		return Refusal{}
	}
	// align-by-socket prefers more masks, so where no mask suits all resources it can change the fallback.
	compromise := a.settings.Policy == PolicyBestEffort && !br.hint.preferred && len(a.providers) > 1
	if br.State.unsure || compromise {
		return refuse(RuleUnmodelled, unit)
	}
	return Refusal{}
}

// doubtsCPUs reports whether the next CPU allocation could fail for an
// unmodelled setting, and notes if it leaves the zones' counts in doubt.
func (a *admission) doubtsCPUs(br *branch) bool {
	if !a.cautious(CautionCPUs) {
		return false
	}
	if br.State.unsure && a.settings.FullPCPUsOnly && !a.anywhere {
		return true
	}
	// The IDs decide how many of an init container's CPUs are left over, and
	// how many threads of partly reserved cores get used.
	idsMatter := br.reusableCPUs.count() > 0 ||
		a.settings.FullPCPUsOnly && a.cpus.unreserved.count() < a.cpus.allocatable.count()
	br.State.unsure = br.State.unsure || idsMatter || !a.confinesCPUs(br.hint)
	return false
}

// confinesCPUs reports whether the CPUs can come from only one zone, whatever the
// option. Under the policy none it is true as well, since no verdict depends on the zone.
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

// doubtOutcome lowers a finished branch's alignment if its CPUs may be in other zones,
// and marks its state unsure if an unknown setting may have placed anything.
func (a *admission) doubtOutcome(br *branch) {
	unplaced := br.State.unsure || a.settings.Policy == PolicyNone
	if a.cautious(CautionCPUs) && unplaced && len(br.Holding.cpus) > 0 && a.settings.Policy != PolicySingleNUMANode {
		br.Alignment = Split
	}
	if a.cautious(CautionUnknown) && !br.Holding.IsEmpty() {
		br.State.unsure = true
	}
}
