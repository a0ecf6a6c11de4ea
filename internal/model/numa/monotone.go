package numa

import "slices"

// More room can hurt a pod. It can draw the first container to another zone,
// where the second no longer fits, or to a memory group that the second cannot
// join. The methods here pick out the pods to which that cannot happen. They
// answer false when they cannot tell, and do not allocate.
//
// They suppose that memory groups do not overlap. Groups overlap only after the
// kubelet has put a block on a single zone of a wider group.

// Monotone reports whether a pod that is admitted in some state is still
// admitted, and aligned no worse, after any Release.
func (m *Machine) Monotone(d *Demand) bool {
	if !m.Wants(d) {
		return true
	}
	t := m.traitsOf(d)
	// Under align-by-socket the CPUs are chosen within a socket as they are within the machine under the policy none.
	if m.mayGetZonelessDevice(d) || m.spec.Settings.AlignBySocket && t.cpuContainers > 0 {
		return false
	}
	switch m.spec.Settings.Policy {
	case PolicyNone:
		// The CPU manager starts in the fullest zone that has any CPU free, so a
		// release in a full zone can split a container that was whole.
		return false
	case PolicyBestEffort:
		return t.containers == 1 && !t.limitZero && m.MonotoneVerdict(d)
	default:
		return m.MonotoneVerdict(d)
	}
}

// MonotoneVerdict is Monotone for a pod whose alignment does not matter.
func (m *Machine) MonotoneVerdict(d *Demand) bool {
	if !m.Wants(d) {
		return true
	}
	s, t := &m.spec.Settings, m.traitsOf(d)
	single := s.Policy == PolicySingleNUMANode
	switch {
	case m.defiesShortcuts(d) || len(s.Unmodelled) > 0:
		return false
	case t.cpuContainers > 0 && (s.DistributeAcrossNUMA && !single || m.cpus.isUneven()):
		return false
	case t.cpuContainers > 1 && s.FullPCPUsOnly:
		return false
	case s.Policy == PolicyNone || s.Policy == PolicyBestEffort:
		return !t.memory
	case s.Scope == ScopePod:
		// If no mask has the whole pod's memory and the pod wants no CPUs, it gets no
		// hint, and each container may be admitted in another zone. A release can
		// then move a container, or give the pod a hint that the policy refuses.
		scatters := t.memory && t.containers > 1 && t.cpuContainers == 0
		return !scatters && !t.memoryOutsidePod && (single || !t.initMemory)
	default:
		return t.containers == 1
	}
}

// traits sums up the part of a demand that a machine hands out.
type traits struct {
	containers, cpuContainers int // how many want anything, and CPUs
	memory, initMemory        bool
	memoryOutsidePod          bool // a type that pod scope overlooks
	limitZero                 bool
}

func (m *Machine) traitsOf(d *Demand) traits {
	var t traits
	for _, c := range d.Containers {
		wants := false
		for _, r := range c.Requests {
			resource := d.Resources[r.Resource]
			if m.ResourceFor(d, r.Resource) < 0 {
				continue
			}
			wants = true
			switch resource.Kind {
			case KindCPU:
				t.cpuContainers++
			case KindMemory:
				t.memory, t.initMemory = true, t.initMemory || c.Kind == InitContainer
				inPod := slices.ContainsFunc(m.podRequests(d), func(p Request) bool { return p.Resource == r.Resource })
				t.memoryOutsidePod = t.memoryOutsidePod || !inPod
			case KindDevice:
				t.limitZero = t.limitZero || r.Amount == 0
			}
		}
		if wants {
			t.containers++
		}
	}
	return t
}
