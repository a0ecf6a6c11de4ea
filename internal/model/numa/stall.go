package numa

import (
	"fmt"
	"math"
	"time"
)

// This file estimates how long the kubelet takes to choose a pod's zones. Each
// manager visits every set of its zones (IterateBitMasks in
// pkg/kubelet/cm/topologymanager/bitmask), and the merge then visits every
// combination of their hints (iterateAllProviderTopologyHints in policy.go). With
// many zones that takes hours, in which the kubelet starts and stops no other pod.

// maxHintTime is the longest that a pod may keep the kubelet busy, in nanoseconds.
const maxHintTime = float64(time.Minute)

// What one step costs the kubelet, in nanoseconds. BenchmarkHintTime in
// test/differential measures them on the real managers.
const (
	perSetZoneAndMemoryType = 100
	perSetAndCPU            = 150
	perSetAndDevice         = 90
	perCombination          = 100
)

// hintTime is nanoseconds of the kubelet's work, by the part that does it.
type hintTime struct{ memory, cpus, devices, merge float64 }

func (t hintTime) total() float64 { return t.memory + t.cpus + t.devices + t.merge }

// stalls reports whether the pod would keep the kubelet busy for too long in
// state s. If it does not on the idle machine, it does not in any state.
func (m *Machine) stalls(s *State, d *Demand) bool {
	return m.slowestHints*float64(len(d.Containers)) > maxHintTime && m.hintTimeOf(s, d).total() > maxHintTime
}

// hintTimeOf does not allow for what the pod's earlier containers take, which leaves the later ones fewer hints.
func (m *Machine) hintTimeOf(s *State, d *Demand) (t hintTime) {
	add := func(requests []Request) {
		asked := make([]MachineRequest, 0, 8)
		for _, r := range requests {
			if index := m.ResourceFor(d, r.Resource); index >= 0 {
				asked = append(asked, MachineRequest{MachineResource: &m.resources[index], Amount: r.Amount})
			}
		}
		m.addHintTime(&t, s, asked, m.pinsMemoryOf(d))
	}
	if settings := &m.spec.Settings; settings.Scope == ScopePod && settings.Policy != PolicyNone {
		add(m.podRequests(d))
		return t
	}
	for i := range d.Containers {
		add(d.Containers[i].Requests)
	}
	return t
}

// addHintTime adds the work for one container, or for the whole pod in pod scope.
func (m *Machine) addHintTime(t *hintTime, s *State, requests []MachineRequest, pinsMemory bool) {
	// All types of memory have the same hints, but the merge takes each as a list of its own.
	memoryTypes, memoryHints, combinations := 0, math.Inf(1), 1.0
	// Under the policy none only the memory manager looks for zones, when it allocates.
	merges := m.spec.Settings.Policy != PolicyNone
	for _, req := range requests {
		switch {
		case req.Kind == KindMemory:
			memoryTypes, memoryHints = memoryTypes+1, min(memoryHints, m.countHints(s, req))
			continue
		case !merges || req.HintZones == 0:
			continue
		case req.Kind == KindCPU:
			t.cpus += setsOf(req.HintZones) * float64(total(req.capacity)) * perSetAndCPU
		default:
			t.devices += setsOf(req.HintZones) * float64(total(req.poolCapacity)) * perSetAndDevice
		}
		combinations *= m.countHints(s, req)
	}
	if pinsMemory {
		t.memory += setsOf(m.all) * float64(m.NumZones()*max(memoryTypes, 1)) * perSetZoneAndMemoryType
	}
	if merges {
		t.merge += combinations * math.Pow(memoryHints, float64(memoryTypes)) * perCombination
	}
}

func setsOf(zones Mask) float64 { return math.Exp2(float64(zones.Count())) }

// countHints returns an upper bound, 1 or more, on the number of a request's hints that reach
// the merge. It supposes that every zone with anything free has as much as the emptiest.
func (m *Machine) countHints(s *State, req MachineRequest) float64 {
	var useful, useless, groups int
	var most int64
	index := m.ResourceIndex(req.Name)
	for z := range req.HintZones.All() {
		switch free := m.Available(s, index, z); {
		case req.Kind == KindMemory && m.assignments(s)[z] > 0:
			// The zone is offered only as part of its own group.
			if group := Mask(m.cells(s)[z]); group.First() == z && group.Sum(m.freeMemory(s, req.first)) >= req.Amount {
				groups++
			}
		case free > 0 || req.Amount == 0:
			useful, most = useful+1, max(most, free)
		default:
			useless++
		}
	}
	if m.spec.Settings.Policy == PolicySingleNUMANode {
		return float64(max(useful+groups, 1))
	}
	// A hint has enough useful zones, and any of the others.
	var sets float64
	for width, ways := 1, float64(useful); width <= useful; width++ {
		if int64(width)*most >= req.Amount {
			sets += ways
		}
		ways *= float64(useful-width) / float64(width+1)
	}
	return max(sets*math.Exp2(float64(useless))+float64(groups), 1)
}

// littleOfEach returns the kubelet's work for a container that asks for the same amount of
// every resource. The smaller the amount, the more hints there are, so 0 is the worst case.
func (m *Machine) littleOfEach(amount int64) (t hintTime, names []string) {
	var requests []MachineRequest
	for i := range m.resources {
		if r := &m.resources[i]; r.HintZones != 0 && total(r.capacity) >= amount {
			requests, names = append(requests, MachineRequest{MachineResource: r, Amount: amount}), append(names, r.Name)
		}
	}
	m.addHintTime(&t, &m.idle, requests, len(m.memory) > 0)
	return t, names
}

// StallCause names the setting under which one container can keep the machine's kubelet busy
// for over a minute, or returns "" if there is none. Such pods are refused with RuleKubeletHang.
func (m *Machine) StallCause() string {
	t, names := m.littleOfEach(1)
	settings, slowest := &m.spec.Settings, max(t.memory, t.cpus, t.devices)
	switch {
	case t.total() <= maxHintTime:
		return ""
	case t.total()-t.merge <= maxHintTime:
		return fmt.Sprintf("topologyManagerPolicy %s combines all hints for %s over %d zones", settings.Policy, enumerate(names), m.NumZones())
	case slowest == t.memory:
		return fmt.Sprintf("memoryManagerPolicy Static lists every set of the %d zones", m.NumZones())
	case slowest == t.cpus:
		return fmt.Sprintf("cpuManagerPolicy static with topologyManagerPolicy %s lists every set of the zones with CPUs", settings.Policy)
	case settings.Features.DeviceHintsOverAllZones:
		return fmt.Sprintf("topologyManagerPolicy %s on a kubelet before 1.36 lists every set of the %d zones for a device", settings.Policy, m.NumZones())
	}
	return fmt.Sprintf("topologyManagerPolicy %s lists every set of the zones that have a device", settings.Policy)
}
