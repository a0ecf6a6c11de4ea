package numa

// This file follows Admit in pkg/kubelet/cm/topologymanager: scope_container.go
// and scope_pod.go for the two scopes, and scope.go for the policy none.

// Wants reports whether the machine's kubelet has any say on the pod. If not,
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
	return d.oversized && len(m.resources) > 0 || m.crash.trigger == crashesOnAnyPod ||
		m.rejectsPodLevel(d) || m.doubtsPodLevel(d) || m.placesEmptyMemory(d) || m.missingPageSize(d) >= 0
}

// rejectsPodLevel follows isPodLevelResourcesSupported in pkg/kubelet/lifecycle/features_linux.go.
func (m *Machine) rejectsPodLevel(d *Demand) bool {
	return d.podLevel && m.spec.Settings.Features.RejectsPodLevel
}

// defiesShortcuts reports whether the pod can be refused for more than a lack of
// room, so that the reasoning of Headroom and Monotone does not hold for it.
func (m *Machine) defiesShortcuts(d *Demand) bool {
	return d.oversized || m.crash.trigger != neverCrashes || m.rejectsPodLevel(d) || m.placesEmptyMemory(d) ||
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
		a.updateAlignment(i)
		a.mergeBranches(i)
		if len(a.branches) == 0 || a.work.exhausted() {
			return
		}
	}
}

// refuseUpFront refuses the pods for which no container needs to be looked at.
func (a *admission) refuseUpFront() bool {
	refusal := refuse(RuleNone, wholePod)
	switch pageSize := a.missingPageSize(a.demand); {
	case a.crash.trigger == crashesOnAnyPod && a.demand != &noDemand:
		refusal.Rule = RuleKubeletCrash
	case pageSize >= 0:
		refusal = a.demand.refusePageSize(pageSize)
	case a.rejectsPodLevel(a.demand):
		refusal.Rule = RulePodLevelOff
	case a.demand.oversized && a.Wants(a.demand):
		refusal.Rule = RuleTooComplex
	case !a.anywhere && a.stalls(&a.branches[0].State, a.demand):
		refusal.Rule = RuleKubeletHang
	case a.doubtsPodLevel(a.demand):
		refusal.Rule = RuleUnmodelled
	case a.cautious(CautionUnknown) && a.branches[0].State.unsure && !a.anywhere && a.Wants(a.demand):
		refusal.Rule = RuleUnmodelled
	default:
		return false
	}
	a.verdict.Refusal, a.branches = refusal, a.branches[:0]
	return true
}

// chooseHints gives each branch its hint for a container or for the whole pod, and
// drops those that the policy refuses.
func (a *admission) chooseHints(unit int) {
	a.loadRequests(unit)
	for _, br := range a.takeBranches() {
		if a.anywhere {
			a.forkOnHints(br, unit)
			continue
		}
		refusal := a.chooseHint(br, unit)
		if refusal.Rule == RuleNone {
			refusal = a.doubtHint(br, unit)
		}
		a.keepUnless(refusal, br)
	}
}

// allocate gives a container its resources in every branch.
func (a *admission) allocate(container int) {
	if a.settings.Scope == ScopePod {
		a.loadRequests(container)
	}
	for _, br := range a.takeBranches() {
		// The kubelet allocates devices first. Whether it can does not depend on
		// which it picks, so the picks wait until the branches have done all they share.
		refusal := a.checkDevices(br, container)
		if refusal.Rule == RuleNone {
			refusal = a.allocateCPUs(br, container)
		}
		if refusal.Rule == RuleNone {
			refusal = a.allocateMemory(br, container)
		}
		a.keepUnless(refusal, br)
	}
	for _, req := range a.requested.devices {
		a.pickDevices(container, req)
	}
}

// request is a Request together with the machine's resource that it is for.
type request struct {
	*resource
	index  int // in Demand.Resources
	amount int64
	dra    bool // the device manager gives hints for it, but allocates nothing
}

// unitRequests is what one container, or the pod as a whole, asks of each manager.
type unitRequests struct {
	cpus       request // amount 0 if none
	memory     []request
	devices    []request
	fractional bool // the memory manager cannot read one of the amounts
}

// loadRequests sets a.requested for a container or the whole pod.
func (a *admission) loadRequests(unit int) {
	requested := &a.requested
	requested.cpus, requested.memory, requested.devices, requested.fractional = request{}, requested.memory[:0], requested.devices[:0], false
	requests := a.podRequests(a.demand)
	if unit != wholePod {
		requests = a.demand.Containers[unit].Requests
	}
	for _, asked := range requests {
		index := a.resourceIndex[asked.Resource]
		if index < 0 {
			continue
		}
		req := request{resource: &a.resources[index], index: asked.Resource, amount: asked.Amount}
		switch req.Kind {
		case KindCPU:
			requested.cpus = req
		case KindMemory:
			requested.memory = append(requested.memory, req)
			requested.fractional = requested.fractional || asked.fractional
		case KindDevice:
			req.dra = a.leavesToDRA(req.resource, asked)
			requested.devices = append(requested.devices, req)
		}
	}
}
