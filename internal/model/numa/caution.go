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
	// CautionResize means that running pods may be resized. New pods get the usual verdict.
	CautionResize
	// CautionUnknown means that anything may be placed differently. It includes all the others.
	CautionUnknown Caution = 1<<8 - 1
)

// Includes reports whether c has all the bits of other.
func (c Caution) Includes(other Caution) bool { return c&other == other }

func (m *Machine) cautious(about Caution) bool { return m.spec.Settings.Caution.Includes(about) }

func (m *Machine) podLevelIsUnmodelled(d *Demand) bool {
	return m.cautious(CautionPodLevel) && d.podLevel && d.Guaranteed && (m.cpus != nil || len(m.memory) > 0)
}

// HintIsUnmodelled reports whether an unmodelled setting could lead the kubelet to
// another hint than h, which was merged from so many providers. unsure is that of the state.
func (o *Outline) HintIsUnmodelled(h Hint, providers int, unsure bool) bool {
	if o.Requested.CPUs.Amount == 0 {
		return false
	}
	// An option may prefer more masks, so where no mask suits all resources it can change the fallback.
	fallsBack := o.settings.Policy == PolicyBestEffort && !h.Preferred && providers > 1
	return o.cautious(CautionCPUs) && (unsure || fallsBack) || o.settings.AlignBySocket && unsure
}

// cpusAreUnmodelled reports whether an unmodelled setting could make the next CPU
// allocation fail. It marks the state unsure if the setting could change the zones' counts.
func (a *admission) cpusAreUnmodelled(br *branch) bool {
	br.State.unsure = br.State.unsure || a.anywhere && a.ScattersCPUs(br.hint)
	if !a.cautious(CautionCPUs) {
		return false
	}
	if br.State.unsure && a.settings.FullPCPUsOnly && !a.anywhere {
		return true
	}
	br.State.unsure = br.State.unsure || a.CountsDependOnCPUIDs(br.hint, br.reusableCPUs.count() > 0)
	return false
}

// CountsDependOnCPUIDs reports whether the number of CPUs that stay free in each zone
// depends on which ones a container gets. afterInit is set if init containers hold some.
func (o *Outline) CountsDependOnCPUIDs(h Hint, afterInit bool) bool {
	// The IDs decide how many of an init container's CPUs are left over, and
	// how many threads of partly reserved cores get used.
	return afterInit || o.settings.FullPCPUsOnly && o.cpus.besideReserved > 0 || !o.confinesCPUs(h)
}

// confinesCPUs reports whether the CPUs can come from only one zone, whatever the
// option. Under the policy none it is true as well, since no verdict depends on the zone.
func (o *Outline) confinesCPUs(h Hint) bool {
	if o.settings.Policy == PolicyNone || o.settings.Policy == PolicySingleNUMANode {
		return true
	}
	if !h.Preferred || h.Zones.Count() != 1 {
		return false
	}
	for _, socket := range o.cpus.socketsOfZone[h.Zones.First()] {
		if len(o.cpus.zonesOfSocket[socket]) > 1 {
			return false
		}
	}
	return true
}

// allowForUnmodelled lowers a finished branch's alignment if its CPUs may be in other zones,
// and marks its state unsure if an unknown setting may have placed anything.
func (a *admission) allowForUnmodelled(br *branch) {
	unplaced := br.State.unsure || a.settings.Policy == PolicyNone
	if a.cautious(CautionCPUs) && unplaced && len(br.Holding.cpus) > 0 && a.settings.Policy != PolicySingleNUMANode {
		br.Alignment = Split
	}
	if a.cautious(CautionUnknown) && !br.Holding.IsEmpty() {
		br.State.unsure = true
	}
}
