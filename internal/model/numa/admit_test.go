package numa

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// These tests cover what the kubelet cannot be asked about. What it can is in test/differential.

func TestEveryPickOfDevicesIsAnOutcome(t *testing.T) {
	m := newMachine(t, server(PolicyRestricted, 2, 2, 4, 4))
	v := admit(m, m.Empty(), podOf(limits(gpuName, 6)))
	var left []string
	for _, o := range v.Outcomes {
		devices := m.Free(&o.State).Devices
		left = append(left, fmt.Sprint(devices[0].Count, "/", devices[1].Count))
	}
	slices.Sort(left)
	if !slices.Equal(left, []string{"0/2", "1/1", "2/0"}) || !v.Random || v.Partial {
		t.Errorf("GPUs left: %v, random %t, partial %t", left, v.Random, v.Partial)
	}
}

func TestOneBadPickRefusesThePod(t *testing.T) {
	m := newMachine(t, server(PolicyRestricted, 2, 2, 4, 4))
	v := admit(m, m.Empty(), podOf(limits(gpuName, 6), limits(gpuName, 2)))
	// The two picks that leave a pair end in the same state.
	if want := (Refusal{Rule: RuleNoZone, Container: 1}); v.Refusal != want || len(v.Outcomes) != 1 {
		t.Errorf("got %+v with %d outcomes, want %+v with 1", v.Refusal, len(v.Outcomes), want)
	}
}

func TestPicksThatCannotMatterNeverRefuse(t *testing.T) {
	m := newMachine(t, server(PolicyNone, 8, 8, 4, 128))
	v := admit(m, m.Empty(), podOf(limits(gpuName, 40), limits(gpuName, 40)))
	if !v.Admitted() || !v.Partial {
		t.Fatalf("got %s, partial %t", v.Refusal.Rule, v.Partial)
	}
	if o := v.Outcomes[0]; o.Zones != m.all || o.Alignment != Split {
		t.Errorf("the outcome claims zones %b and alignment %s", o.Zones, o.Alignment)
	}
}

func TestAlignment(t *testing.T) {
	wide := pinned(12, memoryName, "100Gi")
	for _, c := range []struct {
		name   string
		policy Policy
		scope  Scope
		pod    *v1.Pod
		want   Alignment
	}{
		{"one zone", PolicyBestEffort, ScopeContainer, podOf(pinned(4, gpuName, 1)), SingleZone},
		{"a zone for each container", PolicyBestEffort, ScopeContainer, podOf(pinned(6), pinned(6)), SingleZone},
		{"two zones of everything", PolicyBestEffort, ScopeContainer, podOf(wide), Restricted},
		{"two zones of CPUs and one of memory", PolicyBestEffort, ScopeContainer, podOf(pinned(12)), Split},
		{"two zones for the pod", PolicyRestricted, ScopePod, podOf(pinned(6, memoryName, "50Gi"), pinned(6, memoryName, "50Gi")), Restricted},
		{"no policy, by luck", PolicyNone, ScopeContainer, podOf(pinned(2)), SingleZone},
		{"no policy, CPUs away from their memory", PolicyNone, ScopeContainer, podOf(pinned(8)), Split},
	} {
		spec := server(c.policy, 2, 2, 4, 2)
		spec.Settings.Scope = c.scope
		m := newMachine(t, spec)
		if v := admit(m, m.Empty(), c.pod); !v.Admitted() || v.Outcomes[0].Alignment != c.want {
			t.Errorf("%s: got %s and %+v, want %s", c.name, v.Refusal.Rule, v.Outcomes, c.want)
		}
	}
}

func TestCaution(t *testing.T) {
	const cpus, gate, unknown = CautionCPUs, CautionPodLevel, CautionUnknown
	small, onlyGPU, podLevel := podOf(pinned(2)), podOf(limits(gpuName, 1)), edited(podOf(pinned(2)), withPodLevel)
	for _, c := range []struct {
		name    string
		caution Caution
		policy  Policy
		before  []*v1.Pod // admitted since the last true state
		pod     *v1.Pod
		want    Rule
	}{
		{"the gate leaves other pods alone", gate, PolicyRestricted, []*v1.Pod{small}, small, RuleNone},
		{"the gate may pin a pod with pod-level resources", gate, PolicyRestricted, nil, podLevel, RuleUnmodelled},
		{"a CPU option does not", cpus, PolicyRestricted, nil, podLevel, RuleNone},
		{"the first pinned pod is safe", cpus, PolicyRestricted, nil, small, RuleNone},
		{"the next waits, as the first may be in either zone", cpus, PolicyRestricted, []*v1.Pod{small}, small, RuleUnmodelled},
		{"unless it has no CPUs of its own", cpus, PolicyRestricted, []*v1.Pod{small}, onlyGPU, RuleNone},
		{"a single zone's count is sure whatever the IDs", CautionCPUs, PolicySingleNUMANode, []*v1.Pod{small}, small, RuleNone},
		{"an unknown setting admits one pod", unknown, PolicySingleNUMANode, nil, small, RuleNone},
		{"and no second", unknown, PolicySingleNUMANode, []*v1.Pod{small}, onlyGPU, RuleUnmodelled},
		{"a setting whose effect is not given counts as unknown", 0, PolicySingleNUMANode, []*v1.Pod{small}, onlyGPU, RuleUnmodelled},
		{"resizing leaves new pods alone", CautionResize, PolicyRestricted, []*v1.Pod{small}, small, RuleNone},
		{"but any that wants nothing", unknown, PolicySingleNUMANode, []*v1.Pod{small}, podOf(nil), RuleNone},
	} {
		spec := server(c.policy, 2, 2, 4, 2)
		spec.Settings.Unmodelled, spec.Settings.Caution = []string{"setting=true"}, c.caution
		m := newMachine(t, spec)
		if got := admit(m, after(t, m, c.before...), c.pod).Refusal.Rule; got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestUnknownOptionPromisesNoZone(t *testing.T) {
	spec := counted(PolicySingleNUMANode, 8, 4)
	spec.Settings.Unmodelled, spec.Settings.Strategy = []string{"later=true"}, StrategyUnknown
	m := newMachine(t, spec)
	if v := admit(m, after(t, m), podOf(pinned(2))); !v.Admitted() || len(v.Outcomes) != 2 {
		t.Errorf("got %s and %d outcomes, want one in each zone", v.Refusal.Rule, len(v.Outcomes))
	}
	tied := podOf(pinned(6))
	tied.Spec.InitContainers = podOf(pinned(1)).Spec.Containers
	if got := admit(m, after(t, m), tied).Refusal.Rule; got != RuleUnmodelled {
		t.Errorf("a pod that fits only if its init container goes to zone 0: got %s", got)
	}
}

func TestAlignBySocketNeedsTheSockets(t *testing.T) {
	spec := counted(PolicyRestricted, 4, 4)
	spec.Settings.AlignBySocket = true
	if s := newMachine(t, spec).Settings(); s.AlignBySocket || s.Caution != CautionCPUs {
		t.Errorf("with counts only, the settings are %+v", s)
	}
}

func TestAnywhere(t *testing.T) {
	d := Compile(podOf(pinned(4)))
	for _, c := range []struct {
		policy             Policy
		free               []int
		admitted, released string
	}{
		{PolicySingleNUMANode, []int{8, 4, 2}, "[4 4 2] [8 0 2]", "[8 4 6] [8 8 2]"},
		{PolicyRestricted, []int{3, 3, 8}, "[3 3 4]", "[3 7 8] [7 3 8]"},
		{PolicySingleNUMANode, []int{3, 3, 3}, "", "[3 3 7] [3 7 3] [7 3 3]"},
		{PolicyBestEffort, []int{2, 3, 0}, "[0 1 0]", "[2 3 4] [2 7 0] [6 3 0]"},
		{PolicyBestEffort, []int{8, 8, 8}, "[4 8 8] [8 4 8] [8 8 4]", ""},
	} {
		m := newMachine(t, counted(c.policy, 8, 8, 8))
		s, err := m.NewState(Free{Zones: []ZoneFree{{CPUs: c.free[0]}, {CPUs: c.free[1]}, {CPUs: c.free[2]}}})
		if err != nil {
			t.Fatal(err)
		}
		list := func(states []State) string {
			var parts []string
			for i := range states {
				parts = append(parts, fmt.Sprint(freeCPUs(m, &states[i])))
			}
			return strings.Join(slices.Sorted(slices.Values(parts)), " ")
		}
		var v Verdict
		var admitted []State
		m.AdmitAnywhere(&s, d, &v)
		for _, o := range v.Outcomes {
			admitted = append(admitted, o.State)
		}
		if got := list(admitted); got != c.admitted || v.Admitted() != (got != "") {
			t.Errorf("%s at %v: an admission leaves %q (%s), want %q", c.policy, c.free, got, v.Refusal.Rule, c.admitted)
		}
		if got := list(m.ReleaseAnywhere(&s, d)); got != c.released {
			t.Errorf("%s at %v: a release leaves %q, want %q", c.policy, c.free, got, c.released)
		}
	}
}

func TestCountedMemoryBarsGroupsWhileInUse(t *testing.T) {
	spec := counted(PolicyBestEffort, 8, 8)
	spec.Settings.StaticMemory = true
	whole := map[string]int64{memoryName: 16 * gib}
	spec.Zones[0].Memory, spec.Zones[1].Memory = whole, whole
	m := newMachine(t, spec)
	s, err := m.NewState(Free{Zones: []ZoneFree{{CPUs: 6, Memory: map[string]int64{memoryName: 14 * gib}}, {CPUs: 8, Memory: whole}}})
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []Rule{RuleMemoryConflict, RuleMemoryConflict, RuleNone} {
		if i > 0 {
			s = m.ReleaseAnywhere(&s, Compile(podOf(pinned(1))))[0]
		}
		if got := admit(m, s, podOf(pinned(1, memoryName, "20Gi"))).Refusal.Rule; got != want {
			t.Errorf("after %d of two pods have left: got %s, want %s", i, got, want)
		}
	}
}

// With these threads free, the kubelet deals a remainder of three cores to two zones that have one each.
func TestASplitThatNeverEndsIsRefused(t *testing.T) {
	spec := server(PolicyNone, 5, 5, 3, 0)
	spec.Settings.StaticMemory, spec.Settings.FullPCPUsOnly, spec.Settings.DistributeAcrossNUMA = false, true, true
	m := newMachine(t, spec)
	s := m.Empty()
	for z := range m.NumZones() {
		m.cpus.setCount(s.cpus, z, 5)
	}
	if got := admit(m, s, podOf(pinned(14))).Refusal.Rule; got != RuleUnevenSplit {
		t.Errorf("got %s, want uneven_split", got)
	}
}

func TestEveryRuleHasItsOwnWords(t *testing.T) {
	d := Compile(podOf(pinned(8)))
	seen := map[string]bool{"": true}
	for rule := RuleNone + 1; rule < NumRules; rule++ {
		message := refuse(rule, 0).about(0).Message(d)
		if seen[message] || seen[rule.String()] || !strings.Contains(message, "container app0") || strings.Contains(message, "{") {
			t.Errorf("rule %d: label %q, message %q", rule, rule, message)
		}
		seen[message], seen[rule.String()] = true, true
	}
}
