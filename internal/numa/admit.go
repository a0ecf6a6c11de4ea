package numa

// Wants reports whether the machine hands out anything that the pod asks for.
// If not, the pod is always admitted there and takes nothing.
func (m *Machine) Wants(d *Demand) bool {
	if d == nil {
		return false
	}
	if d.oversized {
		return len(m.resources) > 0
	}
	for _, r := range d.Resources {
		if m.ResourceIndex(r.Name) >= 0 {
			return true
		}
	}
	return m.doubtsPodLevel(d)
}

// Admit writes to v what the kubelet does with the pod in state s. It leaves s
// alone, which must not be a state inside v. A nil demand takes nothing.
func (m *Machine) Admit(s *State, d *Demand, v *Verdict) {
	a := v.begin(m, s, d)
	a.admit()
	a.finish()
}

// admit is the topology manager's loop. It is greedy: a container's resources
// are allocated before the next one is looked at, and nothing is ever undone.
func (a *admission) admit() {
	if a.refuseUpFront() {
		return
	}
	podScope := a.settings.Scope == ScopePod
	if podScope {
		a.chooseHints(wholePod)
	}
	for i := range a.demand.Containers {
		if !podScope {
			a.chooseHints(i)
		}
		a.allocate(i)
		a.judgeAlignment(i)
		a.mergeRuns(i)
		if len(a.runs) == 0 || a.work.exhausted() {
			return
		}
	}
}

// chooseHints gives each run its hint for a container or for the whole pod, and
// drops those that the policy refuses.
func (a *admission) chooseHints(unit int) {
	a.ask(unit)
	for _, r := range a.takeRuns() {
		if a.anywhere {
			a.forkOnHints(r, unit)
			continue
		}
		refusal := a.chooseHint(r, unit)
		if refusal.Rule == RuleNone {
			refusal = a.doubtHint(r, unit)
		}
		a.keepUnless(refusal, r)
	}
}

// allocate gives a container its resources in every run.
func (a *admission) allocate(container int) {
	if a.settings.Scope == ScopePod {
		a.ask(container)
	}
	for _, r := range a.takeRuns() {
		// The kubelet allocates devices first. Whether it can does not depend on
		// which it picks, so the picks wait until the runs have done all they share.
		refusal := a.checkDevices(r, container)
		if refusal.Rule == RuleNone {
			refusal = a.allocateCPUs(r, container)
		}
		if refusal.Rule == RuleNone {
			refusal = a.allocateMemory(r, container)
		}
		a.keepUnless(refusal, r)
	}
	for _, w := range a.asks.devices {
		a.pickDevices(container, w)
	}
}

// want is a Request for something that the machine hands out.
type want struct {
	*resource
	index  int // in Demand.Resources
	amount int64
}

// asks is what one container, or the pod as a whole, wants of each manager.
type asks struct {
	cpus       want // amount 0 if none
	memory     []want
	devices    []want
	fractional bool // the memory manager cannot read one of the amounts
}

// ask sets a.asks for a container or the whole pod.
func (a *admission) ask(unit int) {
	asks := &a.asks
	asks.cpus, asks.memory, asks.devices, asks.fractional = want{}, asks.memory[:0], asks.devices[:0], false
	for _, request := range a.demand.requests(unit) {
		index := a.resourceIndex[request.Resource]
		if index < 0 {
			continue
		}
		w := want{resource: &a.resources[index], index: request.Resource, amount: request.Amount}
		switch w.Kind {
		case KindCPU:
			asks.cpus = w
		case KindMemory:
			asks.memory = append(asks.memory, w)
			asks.fractional = asks.fractional || request.fractional
		case KindDevice:
			asks.devices = append(asks.devices, w)
		}
	}
}
