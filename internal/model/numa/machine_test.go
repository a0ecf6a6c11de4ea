package numa

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/utils/cpuset"
)

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q in it", err, want)
	}
}

func TestNewMachineNamesTheFault(t *testing.T) {
	for want, spoil := range map[string]func(*Spec){
		"unknown topology manager policy": func(s *Spec) { s.Settings.Policy = "strict" },
		"unknown topology manager scope":  func(s *Spec) { s.Settings.Scope = "node" },
		"no NUMA zones":                   func(s *Spec) { s.Zones = nil },
		"65 NUMA zones":                   func(s *Spec) { s.Zones = make([]Zone, MaxZones+1) },
		"IDs must ascend":                 func(s *Spec) { s.Zones[1].ID = 0 },
		"1 distances for 2 zones":         func(s *Spec) { s.Zones[0].Distances = []int{10} },
		"distance -1":                     func(s *Spec) { s.Zones[0].Distances[1] = -1 },
		"listed twice":                    func(s *Spec) { s.CPUs[1].ID = s.CPUs[0].ID },
		"zone that the machine lacks":     func(s *Spec) { s.CPUs[0].Zone = 2 },
		"share a core":                    func(s *Spec) { s.CPUs[0].Socket = 7 },
		"past the limit of 8192":          func(s *Spec) { s.CPUs, s.Zones[1].CPUCapacity = nil, math.MaxInt },
		"3 allocatable CPUs out of 0":     func(s *Spec) { s.CPUs, s.Zones[0].CPUAllocatable = nil, 3 },
		"neither memory nor hugepages":    func(s *Spec) { s.Zones[0].Memory["swap"] = 1 },
		"outside 0 to 1Pi":                func(s *Spec) { s.Zones[0].Memory[memoryName] = math.MaxInt64 },
		"3 healthy devices out of 2":      func(s *Spec) { s.Devices[0].Healthy = 3 },
		"two pools on the same zones":     func(s *Spec) { s.Devices[1].Zones = s.Devices[0].Zones },
		"not the name of a device":        func(s *Spec) { s.Devices[0].Resource = cpuName },
	} {
		spec := server(PolicyRestricted, 2, 2, 4, 2)
		spoil(&spec)
		_, err := NewMachine(spec)
		wantError(t, err, want)
	}
}

func TestNewStateAndNewHoldingNameTheFault(t *testing.T) {
	m := newMachine(t, server(PolicyRestricted, 2, 2, 4, 2))
	idle := m.Empty()
	for want, spoil := range map[string]func(*Free){
		"for 1 zones on a machine with 2": func(f *Free) { f.Zones = f.Zones[:1] },
		"no CPU 99":                       func(f *Free) { f.CPUs = cpuset.New(99) },
		"zone 1: -1 bytes of memory":      func(f *Free) { f.Zones[1].Memory[memoryName] = -1 },
		"free but not allocatable":        func(f *Free) { f.Zones[0].Memory["hugepages-2Mi"] = 1 },
		"lacks the zone itself":           func(f *Free) { f.Zones[0].Cells = MaskOf(1) },
		"-1 memory assignments":           func(f *Free) { f.Zones[0].Assignments = -1 },
		"a count of 3 in a pool of 2":     func(f *Free) { f.Devices[0].Count = 3 },
		"no devices on zone mask 0b11":    func(f *Free) { f.Devices[0].Zones = MaskOf(0, 1) },
	} {
		free := m.Free(&idle)
		spoil(&free)
		_, err := m.NewState(free)
		wantError(t, err, want)
	}
	for want, block := range map[string]MemoryBlock{
		"hugepages-2Mi, which the machine lacks": {"hugepages-2Mi", MaskOf(0), 1},
		"zone mask 0b100":                        {memoryName, MaskOf(2), 1},
		"does not fit its zones":                 {memoryName, MaskOf(0), 65 * gib},
	} {
		_, err := m.NewHolding(nil, []MemoryBlock{block}, nil)
		wantError(t, err, want)
	}
}

func TestPlainFormsAndKeysFollowTheValues(t *testing.T) {
	m := newMachine(t, server(PolicyBestEffort, 4, 4, 16, 2))
	idle := m.Empty()
	o := admit(m, idle, withInit(pinned(8, memoryName, "4Gi"), podOf(pinned(2, gpuName, 1), pinned(40)))).Outcomes[0]

	state, err := m.NewState(m.Free(&o.State))
	if err != nil || !state.Equal(&o.State) || !bytes.Equal(state.AppendKey(nil), o.State.AppendKey(nil)) {
		t.Errorf("the state came back as %+v, %v", m.Free(&state), err)
	}
	held := m.Allocation(&o.Holding)
	holding, err := m.NewHolding(held.CPUs.List(), held.Memory, held.Devices)
	if err != nil || !holding.Equal(&o.Holding) || !bytes.Equal(holding.AppendKey(nil), o.Holding.AppendKey(nil)) {
		t.Errorf("the holding came back as %+v, %v", m.Allocation(&holding), err)
	}
	if bytes.Equal(state.AppendKey(nil), idle.AppendKey(nil)) || bytes.Equal(holding.AppendKey(nil), o.Temporary.AppendKey(nil)) {
		t.Error("different values have the same key")
	}
	if got := m.ZonesOf(&holding); got != o.Zones {
		t.Errorf("the holding is in zones %b, want %b", got, o.Zones)
	}
	for range 2 { // a second release must not make more than there is
		m.Release(&state, &o.Temporary)
		m.Release(&state, &holding)
		if !state.Equal(&idle) {
			t.Errorf("the release leaves %+v", m.Free(&state))
		}
	}
}

func TestAccessors(t *testing.T) {
	spec := server(PolicyRestricted, 4, 4, 4, 2)
	spec.Devices = append(spec.Devices, DevicePool{Resource: gpuName, Zones: MaskOf(0, 3), Capacity: 2, Healthy: 1})
	m := newMachine(t, spec)
	pod := withInit(pinned(1), podOf(pinned(3, hugePagesName, "2Gi")))
	s := after(t, m, pod)

	got := map[string][4]int64{}
	listed := m.Listed(Compile(pod))
	for r := range m.NumResources() {
		got[m.Resource(r).Name] = [...]int64{m.Capacity(r, 0), m.Allocatable(r, 0), m.Available(&s, r, 0), listed[r]}
	}
	want := map[string][4]int64{
		cpuName: {8, 6, 3, 3}, memoryName: {64 * gib, 64 * gib, 63 * gib, gib}, hugePagesName: {8 * gib, 8 * gib, 6 * gib, 2 * gib}, gpuName: {4, 3, 3, 0},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("zone 0 (-want +got):\n%s", diff)
	}
	if got := []int{m.Width(0, 8), m.Width(0, 9), m.Width(0, 33)}; !slices.Equal(got, []int{1, 2, 0}) {
		t.Errorf("the widths of 8, 9 and 33 CPUs are %v", got)
	}
	if near, far := m.MeanDistance(MaskOf(0, 1)), m.MeanDistance(MaskOf(0, 2)); near != 11 || far != 21 {
		t.Errorf("mean distances are %v within a socket and %v across", near, far)
	}
}

func TestCountsHaveOneForm(t *testing.T) {
	m := newMachine(t, counted(PolicySingleNUMANode, 8, 8))
	first := admit(m, m.Empty(), podOf(pinned(2))).Outcomes[0]
	second := admit(m, first.State, podOf(pinned(2))).Outcomes[0]
	if !first.Holding.Equal(&second.Holding) {
		t.Error("two CPUs in zone 0 are held in two ways")
	}
	m.Release(&second.State, &first.Holding)
	if !second.State.Equal(&first.State) {
		t.Errorf("free CPUs are %v in two ways", freeCPUs(m, &second.State))
	}
}

func TestCountsWithNoAllocatableCPUMeanNoCPUManager(t *testing.T) {
	spec := counted(PolicySingleNUMANode, 8, 8)
	spec.Zones[0].CPUAllocatable, spec.Zones[1].CPUAllocatable = 0, 0
	if newMachine(t, spec).Wants(Compile(podOf(pinned(12)))) {
		t.Error("the pod's CPUs are aligned")
	}
}
