package numa

// This file follows Admit in pkg/kubelet/cm/topologymanager: scope_container.go
// and scope_pod.go for the two scopes, and scope.go for the policy none.

// Wants reports whether the machine's kubelet has anything to decide about the pod. If not,
// the pod is always admitted there and takes nothing.
func (m *Machine) Wants(d *Demand) bool {
	if d == nil {
		return false
	}
	for i := range d.Resources {
		if m.ResourceFor(d, i) >= 0 {
			return true
		}
	}
	return d.Oversized && len(m.resources) > 0 || m.crash.trigger == crashesOnAnyPod ||
		m.rejectsPodLevel(d) || m.podLevelIsUnmodelled(d) || m.placesAnyEmptyMemory(d) || m.missingPageSize(d) >= 0
}

// rejectsPodLevel follows isPodLevelResourcesSupported in pkg/kubelet/lifecycle/features_linux.go.
func (m *Machine) rejectsPodLevel(d *Demand) bool {
	return d.podLevel && m.spec.Settings.Features.RejectsPodLevel
}

// defiesShortcuts reports whether the pod can be refused for more than a lack of
// room, so that the reasoning of Headroom and Monotone does not hold for it.
func (m *Machine) defiesShortcuts(d *Demand) bool {
	return d.Oversized || m.crash.trigger != neverCrashes || m.rejectsPodLevel(d) || m.placesAnyEmptyMemory(d) ||
		m.missingPageSize(d) >= 0 || m.stalls(&m.idle, d)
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
// Each step runs on every branch: there is one for each random choice of the kubelet so far.
func (a *admission) admit() {
	// 1. Some pods are refused before any container is looked at.
	if refusal := a.refusalUpFront(&a.branches[0].State, a.anywhere); refusal.Rule != RuleNone {
		a.verdict.Refusal, a.branches = refusal, a.branches[:0]
		return
	}

	// 2. Choose the zones: once for the whole pod, or else for each container in turn.
	podScope := a.settings.Scope == ScopePod
	if podScope {
		a.chooseHints(WholePod)
	}
	for i := range a.Demand.Containers {
		if !podScope {
			a.chooseHints(i)
		}
		// 3. Each manager gives the container what it asks for, from those zones if it can.
		a.allocate(i)
		a.updateAlignment(i)
		a.mergeBranches(i)
		if len(a.branches) == 0 || a.Work.Exhausted() {
			return
		}
	}
}

// refusalUpFront finds the refusals for which no container needs to be looked at.
func (o *Outline) refusalUpFront(s *State, anywhere bool) Refusal {
	switch pageSize := o.missingPageSize(o.Demand); {
	case o.crash.trigger == crashesOnAnyPod && o.Demand != &noDemand:
		return refuse(RuleKubeletCrash, WholePod)
	case pageSize >= 0:
		return o.Demand.refusePageSize(pageSize)
	case o.rejectsPodLevel(o.Demand):
		return refuse(RulePodLevelOff, WholePod)
	case o.Demand.Oversized && o.Wants(o.Demand):
		return refuse(RuleTooComplex, WholePod)
	case !anywhere && o.stalls(s, o.Demand):
		return refuse(RuleKubeletHang, WholePod)
	case o.podLevelIsUnmodelled(o.Demand), !anywhere && s.unsure && o.cautious(CautionUnknown) && o.Wants(o.Demand):
		return refuse(RuleUnmodelled, WholePod)
	}
	return Refusal{}
}

// MayBeRefusedUpFront reports whether the kubelet may crash or hang on the pod, or
// the pod is refused however much is free.
func (o *Outline) MayBeRefusedUpFront() bool {
	return o.crash.trigger != neverCrashes || o.refusalUpFront(&o.idle, false).Rule != RuleNone
}

// chooseHints gives each branch its hint for a container or for the whole pod, and
// drops those that the policy refuses.
func (a *admission) chooseHints(unit int) {
	a.Load(unit)
	for _, br := range a.takeBranches() {
		if a.anywhere {
			a.forkOnHints(br, unit)
			continue
		}
		refusal := a.chooseHint(br, unit)
		if refusal.Rule == RuleNone && a.HintIsUnmodelled(br.hint, len(a.providers), br.State.unsure) {
			refusal = refuse(RuleUnmodelled, unit)
		}
		a.keepUnless(refusal, br)
		if refusal.Rule == RuleNone {
			a.forkOn(br, a.rivals)
			a.verdict.Random = a.verdict.Random || len(a.rivals) > 0
		}
	}
}

// forkOn adds a copy of br for each of the masks other than its own hint.
func (a *admission) forkOn(br *branch, masks []Mask) {
	for _, zones := range masks {
		if zones != br.hint.Zones && !a.Work.Exhausted() {
			a.fork(br).hint.Zones = zones
		}
	}
}

// allocate gives a container its resources in every branch.
func (a *admission) allocate(container int) {
	if a.settings.Scope == ScopePod {
		a.Load(container)
	}
	for _, br := range a.takeBranches() {
		// The kubelet allocates devices first. Whether it can does not depend on which
		// ones it picks, so the model checks now and forks on the picks last, which saves work.
		refusal := a.checkDevices(br, container)
		if refusal.Rule == RuleNone {
			refusal = a.allocateCPUs(br, container)
		}
		if refusal.Rule == RuleNone {
			refusal = a.allocateMemory(br, container)
		}
		a.keepUnless(refusal, br)
	}
	for _, req := range a.Requested.Devices {
		a.pickDevices(container, req)
	}
}
