package numa

import (
	"math"
	"slices"
	"unique"
)

// Thousands of different pods may wait for a node, and asking the model about each of
// them after every change would take milliseconds. Most want more than any zone
// has free. Comparing a pod's Need with the node's Room shows that in nanoseconds.

// Need is a lower bound on what a pod must find in one zone, if it is confined to one.
// It has no pointers to follow, so that a long list of them is quick to go through.
type Need struct {
	// container is what the pod's largest container asks for, and pod what counts in pod scope.
	container, pod amounts
	// device names the one kind of device in those amounts.
	device unique.Handle[string]
	// singleZone is set if the pod accepts no other alignment.
	singleZone bool
}

type amounts struct{ cpus, memory, devices int64 }

// Need returns the pod's need, given the least alignment that it accepts. d may be nil.
func (d *Demand) Need(least Alignment) Need {
	need := Need{singleZone: least == SingleZone}
	if d == nil || d.podLevel {
		return need // Some kubelets pin such a pod's CPUs, and others do not.
	}
	for _, c := range d.Containers {
		asked, device := d.amountsOf(c.Requests)
		if most := need.container; asked.cpus > most.cpus || asked.cpus == most.cpus && asked.memory >= most.memory {
			need.container, need.device = asked, device
		}
	}
	need.pod = need.container
	if len(d.Containers) > 1 {
		// Memory is left out: the memory manager may give no hints for several containers, and then places each by itself.
		whole, device := d.amountsOf(d.Pod)
		need.pod = amounts{cpus: whole.cpus}
		// One container's share would not do, because the amount also tells how many zones the pod may span.
		if device == need.device {
			need.pod.devices = whole.devices
		}
	}
	return need
}

func (d *Demand) amountsOf(requests []Request) (asked amounts, device unique.Handle[string]) {
	for _, request := range requests {
		switch r := d.Resources[request.Resource]; {
		case r.Kind == KindCPU:
			asked.cpus = request.Amount
		case r.Name == memoryName:
			asked.memory = request.Amount
		case r.Kind == KindDevice && !request.dra && request.Amount > asked.devices:
			asked.devices, device = request.Amount, unique.Make(r.Name)
		}
	}
	return asked, device
}

// Room is what each zone of a machine has free. The zero value rules no pod out.
type Room struct {
	policy             Policy
	podScope, bySocket bool
	cpus, memory       supply
	devices            []supply
}

// supply is one resource in a Room. The zero value is one that the kubelet does not align.
type supply struct {
	name unique.Handle[string]
	free []int64 // by zone
	// largest is the capacity of the zone that has the most.
	largest int64
}

// Room returns the room that a machine has in a state.
func (m *Machine) Room(s *State) Room {
	room := Room{policy: m.spec.Settings.Policy, podScope: m.spec.Settings.Scope == ScopePod, bySocket: m.spec.Settings.AlignBySocket}
	for i := range m.resources {
		r := &m.resources[i]
		if r.HintZones == 0 || r.servedByDRA {
			continue
		}
		found := supply{name: unique.Make(r.Name), free: make([]int64, m.NumZones()), largest: slices.Max(r.capacity)}
		for z := range found.free {
			found.free[z] = m.Available(s, i, z)
		}
		switch {
		case r.Kind == KindCPU:
			room.cpus = found
		case r.Name == memoryName:
			room.memory = found
		case r.Kind == KindDevice:
			room.devices = append(room.devices, found)
		}
	}
	return room
}

// MayHold is false only if the pod is sure to be rejected, or to be less aligned than it accepts.
func (r *Room) MayHold(need *Need) bool {
	asked, devices := &need.container, &supply{}
	if r.podScope && r.policy != PolicyNone {
		asked = &need.pod
	}
	for i := range r.devices {
		if r.devices[i].name == need.device {
			devices = &r.devices[i]
		}
	}
	// The policy restricted takes no wider mask than a request needs on the idle machine, except for CPUs that go by socket.
	heldToOneZone := need.singleZone || r.policy == PolicySingleNUMANode ||
		r.policy == PolicyRestricted && (!r.bySocket && r.cpus.fitsIdleZone(asked.cpus) || devices.fitsIdleZone(asked.devices))
	if !heldToOneZone {
		return true
	}
	for z := range max(len(r.cpus.free), len(r.memory.free), len(devices.free), 1) {
		if r.cpus.in(z) >= asked.cpus && r.memory.in(z) >= asked.memory && devices.in(z) >= asked.devices {
			return true
		}
	}
	return false
}

func (s *supply) fitsIdleZone(amount int64) bool { return amount > 0 && amount <= s.largest }

func (s *supply) in(zone int) int64 {
	if s.free == nil {
		return math.MaxInt64
	}
	return s.free[zone]
}
