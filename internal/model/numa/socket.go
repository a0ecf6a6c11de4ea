package numa

// This file is align-by-socket. It follows isHintSocketAligned and getAlignedCPUs,
// in pkg/kubelet/cm/cpumanager/policy_static.go. The option's part in an even split is in cpuspread.go.

// distrustSockets leaves the option unmodelled on a machine whose sockets are not known.
func (m *Machine) distrustSockets() {
	if s := &m.spec.Settings; s.AlignBySocket && m.CountsOnly() {
		s.AlignBySocket, s.Caution, s.Unmodelled = false, s.Caution|CautionCPUs, append(s.Unmodelled, "align-by-socket=true")
	}
}

// socketsOf returns how many sockets have CPUs in the zones, and all the zones of those sockets.
func (l *cpuLayout) socketsOf(zones Mask) (count int, reach Mask) {
	for _, ofSocket := range l.socketZones {
		if ofSocket&zones != 0 {
			count, reach = count+1, reach|ofSocket
		}
	}
	return count, reach
}

// SocketRule says which of the CPU manager's hints are preferred although they
// are wider than the request needs. The zero value stands for a kubelet without the option.
type SocketRule struct {
	layout *cpuLayout
	width  int // the fewest zones that could hold the request
	// sockets is how many a wider hint must span: as many as the narrowest would, if all sockets had equally many zones.
	sockets int
}

// SocketRule returns the rule for o.Requested, whose CPUs have the given preferred width.
func (o *Outline) SocketRule(width int) SocketRule {
	if !o.settings.AlignBySocket || o.Requested.CPUs.Amount == 0 || width == 0 || o.cpus.zonesWithCPUs < len(o.cpus.sockets) {
		return SocketRule{}
	}
	return SocketRule{o.cpus, width, ceilDiv(width, o.cpus.zonesWithCPUs/len(o.cpus.sockets))}
}

// Widens reports whether the CPU manager may prefer wider hints at all.
func (r SocketRule) Widens() bool { return r.layout != nil }

// Allows is false for a mask that spans the wrong number of sockets for its width.
func (r SocketRule) Allows(zones Mask) bool {
	if !r.Widens() || zones.Count() == r.width {
		return true
	}
	count, _ := r.layout.socketsOf(zones)
	return count == r.sockets
}

// rulesOut reports whether no mask of this width that has the zones is allowed.
func (r SocketRule) rulesOut(zones Mask, width int) bool {
	if !r.Widens() || width == r.width {
		return false
	}
	count, _ := r.layout.socketsOf(zones)
	return count > r.sockets
}

// offerHintedCPUs is offerCPUs for a hint, which under the option stands for all of its sockets.
func (a *admission) offerHintedCPUs(br *branch) int {
	if !a.settings.AlignBySocket {
		return a.offerCPUs(br, br.hint.Zones)
	}
	a.candidates = zeroed(a.candidates, len(br.State.cpus))
	for socket, zones := range a.cpus.socketZones {
		if zones&br.hint.Zones != 0 {
			a.cpus.sockets[socket].copyPart(a.candidates, br.State.cpus)
			a.cpus.sockets[socket].copyPart(a.candidates, br.reusableCPUs)
		}
	}
	return a.candidates.count()
}

// CPUZones returns the zones from which the CPU manager takes first under a hint.
// whole is false if it offers only a part of one of them, which lies in two sockets.
func (o *Outline) CPUZones(hinted Mask) (zones Mask, whole bool) {
	if !o.settings.AlignBySocket {
		return hinted, true
	}
	count, zones := o.cpus.socketsOf(hinted)
	reached, _ := o.cpus.socketsOf(zones)
	return zones, reached == count
}

// ScattersCPUs reports whether a hint leaves open which zones' CPUs the container gets.
// A pod that was admitted in an unknown state then makes the zones' counts unsure.
func (o *Outline) ScattersCPUs(h Hint) bool {
	zones, _ := o.CPUZones(h.Zones)
	return zones&^h.Zones != 0
}
