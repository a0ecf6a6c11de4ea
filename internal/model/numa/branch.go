package numa

import "slices"

// Limits on how many of the kubelet's choices of devices one admission follows.
const (
	// maxOutcomes applies where the choice cannot change the verdict.
	maxOutcomes = 64
	// maxBranches applies where it can.
	maxBranches = 1024
)

// branch is one way that an admission has gone so far. There is a single branch until
// the kubelet has a choice of devices or of hints.
type branch struct {
	// Until the branch is finished, its holdings are neither trimmed nor sorted,
	// and heldDevices stands in for Holding.devices.
	Outcome
	heldDevices []int64 // by pool
	hint        Hint

	// What init containers have taken and no later container has kept. For
	// memory that is Outcome.Temporary.
	reusableCPUs    cpuSet
	reusableDevices []int64 // by pool

	hash uint64
}

func (br *branch) copyFrom(other *branch) {
	br.State.CopyFrom(&other.State)
	br.Holding.CopyFrom(&other.Holding)
	br.Temporary.CopyFrom(&other.Temporary)
	br.Containers = append(br.Containers[:0], other.Containers...)
	br.Zones, br.Alignment, br.hint = other.Zones, other.Alignment, other.hint
	br.heldDevices = append(br.heldDevices[:0], other.heldDevices...)
	br.reusableCPUs = append(br.reusableCPUs[:0], other.reusableCPUs...)
	br.reusableDevices = append(br.reusableDevices[:0], other.reusableDevices...)
}

// sameFuture reports whether the rest of the admission, and its result, is the same for both branches.
func (br *branch) sameFuture(other *branch) bool {
	return br.hash == other.hash && br.hint == other.hint && br.State.Equal(&other.State) &&
		br.Holding.Equal(&other.Holding) && br.Temporary.Equal(&other.Temporary) &&
		slices.Equal(br.reusableCPUs, other.reusableCPUs) && slices.Equal(br.reusableDevices, other.reusableDevices)
}

// rehash covers the parts in which branches most often differ.
func (br *branch) rehash() {
	const multiplier = 0x9e3779b97f4a7c15
	br.hash = uint64(br.hint.Zones)
	for _, word := range br.State.cpus {
		br.hash = br.hash*multiplier + word
	}
	for i, held := range br.heldDevices {
		br.hash = br.hash*multiplier + uint64(held<<32+br.reusableDevices[i])
	}
	for _, b := range br.Holding.memory {
		br.hash = br.hash*multiplier + uint64(b.zones)
	}
}

// admission is the working memory of a Verdict.
type admission struct {
	Outline
	verdict  *Verdict
	anywhere bool // follow every hint that fits, not just the kubelet's

	branches, previous []*branch
	// allBranches is storage that outlives the admission. The first started of them
	// have been handed out, and those in spare have come back.
	allBranches, spare []*branch
	started            int
	hashes             []uint64

	providers []providerHints
	zoneRows  []int64 // storage for the providers' rows

	ties, rivals []Mask
	replay       mergeReplay

	cpuPicker, zonePicker cpuPicker
	cpuSpreader           cpuSpreader
	candidates, granted   cpuSet
	memoryHints           providerHints
	pick                  devicePick
}

// begin resets the verdict and starts its first branch.
func (v *Verdict) begin(m *Machine, s *State, d *Demand) *admission {
	v.Refusal, v.Outcomes, v.Random, v.Partial = Refusal{}, v.Outcomes[:0], false, false
	a := &v.scratch
	a.Start(m, d)
	a.verdict, a.anywhere = v, false

	a.spare, a.started = a.spare[:0], 0
	br := a.newBranch()
	br.State.CopyFrom(s)
	br.Holding = Holding{cpus: zeroed(br.Holding.cpus, len(s.cpus)), memory: br.Holding.memory[:0], devices: br.Holding.devices[:0]}
	br.Temporary.memory = br.Temporary.memory[:0]
	br.Containers = zeroed(br.Containers, len(a.Demand.Containers))
	br.Zones, br.Alignment, br.hint = 0, SingleZone, Hint{}
	br.heldDevices = zeroed(br.heldDevices, len(m.pools))
	br.reusableCPUs = zeroed(br.reusableCPUs, len(s.cpus))
	br.reusableDevices = zeroed(br.reusableDevices, len(m.pools))
	a.branches = append(a.branches[:0], br)
	return a
}

func (a *admission) newBranch() *branch {
	if last := len(a.spare) - 1; last >= 0 {
		br := a.spare[last]
		a.spare = a.spare[:last]
		return br
	}
	if a.started == len(a.allBranches) {
		a.allBranches = append(a.allBranches, &branch{})
	}
	a.started++
	return a.allBranches[a.started-1]
}

// fork returns a copy of br, already among the branches.
func (a *admission) fork(br *branch) *branch {
	a.Work.Spend(64 + len(br.State.cpus) + len(br.State.counts) + 4*(len(br.Containers)+len(br.Holding.memory)))
	if len(a.branches) >= maxBranches {
		a.Work.Spend(MaxSteps + 1)
	}
	clone := a.newBranch()
	clone.copyFrom(br)
	a.branches = append(a.branches, clone)
	return clone
}

// takeBranches starts a step: it empties a.branches and returns what was in it, or nothing once the budget is gone.
func (a *admission) takeBranches() []*branch {
	a.previous, a.branches = a.branches, a.previous[:0]
	a.Work.Spend(len(a.previous) * (32 + a.NumZones()*(1+len(a.Requested.Memory)+len(a.Requested.Devices)) + len(a.pools)))
	if a.Work.Exhausted() {
		return nil
	}
	return a.previous
}

// keepUnless carries br into the next step if it was not refused. The verdict reports the first refusal.
func (a *admission) keepUnless(refusal Refusal, br *branch) {
	if refusal.Rule == RuleNone {
		a.branches = append(a.branches, br)
		return
	}
	a.spare = append(a.spare, br)
	if a.verdict.Admitted() {
		a.verdict.Refusal = refusal
	}
}

// mergeBranches drops the branches that have come to the same point as another after a container.
func (a *admission) mergeBranches(container int) {
	if len(a.branches) < 2 {
		return
	}
	last := container == len(a.Demand.Containers)-1
	a.Work.Spend(len(a.branches) * len(a.branches) / 8)
	a.hashes = a.hashes[:0]
	for _, br := range a.takeBranches() {
		if last || a.settings.Scope == ScopeContainer {
			br.hint = Hint{}
		}
		if last {
			clear(br.reusableCPUs)
			clear(br.reusableDevices)
			sortBlocks(br.Temporary.memory)
		}
		sortBlocks(br.Holding.memory)
		br.rehash()
		if equal := a.equalBranch(br); equal != nil {
			equal.Alignment = min(equal.Alignment, br.Alignment)
			a.spare = append(a.spare, br)
			continue
		}
		a.branches, a.hashes = append(a.branches, br), append(a.hashes, br.hash)
	}
}

func (a *admission) equalBranch(br *branch) *branch {
	for i, hash := range a.hashes {
		if hash != br.hash {
			continue
		}
		a.Work.Spend(len(br.State.counts))
		if a.branches[i].sameFuture(br) {
			return a.branches[i]
		}
	}
	return nil
}

// finish turns the branches that are left into the verdict's outcomes.
func (a *admission) finish() {
	v := a.verdict
	if !a.Work.Bill() {
		v.Refusal = refuse(RuleTooComplex, WholePod)
		return
	}
	if a.settings.Strategy == StrategyUnknown && !v.Admitted() && len(a.branches) > 0 {
		v.Refusal = refuse(RuleUnmodelled, WholePod)
	}
	for _, br := range a.branches {
		if a.cpus != nil {
			a.finishCPUs(br)
		}
		sortBlocks(br.Holding.memory)
		sortBlocks(br.Temporary.memory)
		br.Holding.devices = appendShares(br.Holding.devices[:0], br.heldDevices)
		a.allowForUnmodelled(br)
		v.Outcomes = append(v.Outcomes, br.Outcome)
	}
}
