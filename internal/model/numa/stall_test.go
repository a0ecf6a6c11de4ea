package numa

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestAPodIsRefusedWhereTheKubeletWouldTakeOverAMinute(t *testing.T) {
	with := func(spec Spec, change func(*Settings)) Spec {
		change(&spec.Settings)
		return spec
	}
	podScope := func(s *Settings) { s.Scope = ScopePod }
	noMemoryManager := func(s *Settings) { s.StaticMemory = false }
	before136 := func(s *Settings) { s.StaticMemory, s.Features = false, Version{1, 35}.Features() }
	plain, three, four := podOf(pinned(2)), podOf(pinned(2, gpuName, 1)), podOf(pinned(2, gpuName, 1, hugePagesName, "1Gi"))
	eightZones := server(PolicyRestricted, 8, 8, 4, 2)
	const merge = "topologyManagerPolicy restricted combines"
	for _, c := range []struct {
		name    string
		spec    Spec
		running []*v1.Pod
		pod     *v1.Pod
		hangs   bool
		// cause is a part of what StallCause says, or empty if it says nothing.
		cause string
	}{
		{name: "memory on 20 zones", spec: server(PolicySingleNUMANode, 20, 2, 4, 2), pod: four},
		{name: "memory on 26 zones", spec: server(PolicyNone, 26, 2, 4, 2), pod: plain, hangs: true, cause: "memoryManagerPolicy Static"},
		{name: "one container on 23 zones", spec: server(PolicySingleNUMANode, 23, 2, 4, 2), pod: plain},
		{name: "five containers there", spec: server(PolicySingleNUMANode, 23, 2, 4, 2), pod: podOf(slices.Repeat([]v1.ResourceList{pinned(1)}, 5)...), hangs: true},
		{name: "the same in pod scope", spec: with(server(PolicySingleNUMANode, 23, 2, 4, 2), podScope), pod: podOf(slices.Repeat([]v1.ResourceList{pinned(1)}, 5)...)},
		{name: "CPUs in 24 zones", spec: with(server(PolicySingleNUMANode, 24, 24, 4, 1), noMemoryManager), pod: plain, hangs: true, cause: "cpuManagerPolicy static"},
		{name: "GPUs in 2 of 34 zones", spec: with(server(PolicyRestricted, 34, 2, 4, 2), noMemoryManager), pod: three},
		{name: "the same before 1.36", spec: with(server(PolicyRestricted, 34, 2, 4, 2), before136), pod: three, hangs: true, cause: "before 1.36"},
		{name: "three resources on 8 zones", spec: eightZones, pod: three, cause: merge},
		{name: "four resources there", spec: eightZones, pod: four, hangs: true, cause: merge},
		{name: "the same once memory groups leave few hints", spec: eightZones, running: slices.Repeat([]*v1.Pod{podOf(pinned(6))}, 4), pod: four, cause: merge},
		{name: "the same for a pod of all zones", spec: eightZones, pod: podOf(pinned(60, memoryName, "500Gi", gpuName, 16, hugePagesName, "64Gi")), cause: merge},
		{name: "the same under single-numa-node", spec: server(PolicySingleNUMANode, 8, 8, 4, 2), pod: four},
		{name: "four resources on 6 zones", spec: server(PolicyBestEffort, 6, 6, 4, 2), pod: four},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMachine(t, c.spec)
			state, d, want := after(t, m, c.running...), Compile(c.pod), RuleNone
			if c.hangs {
				want = RuleKubeletHang
			}
			var v Verdict
			m.Admit(&state, d, &v)
			if v.Refusal.Rule != want {
				t.Errorf("the verdict is %s, want %s", v.Refusal.Rule, want)
			}
			if n := testing.AllocsPerRun(2, func() { m.Admit(&state, d, &v) }); n > 0 {
				t.Errorf("the verdict takes %v allocations", n)
			}
			if cause := m.StallCause(); !strings.Contains(cause, c.cause) || c.cause == "" && cause != "" {
				t.Errorf("the cause is %q, want %q", cause, c.cause)
			}
		})
	}
}

// A release gives the kubelet more hints to combine, so no shortcut may take it for harmless.
func TestNoShortcutPassesAPodThatAnIdleKubeletWouldHangOn(t *testing.T) {
	m := newMachine(t, server(PolicyRestricted, 8, 8, 4, 2))
	state := after(t, m, slices.Repeat([]*v1.Pod{podOf(pinned(6))}, 4)...)
	d := Compile(podOf(pinned(2, gpuName, 1, hugePagesName, "1Gi")))
	if m.MonotoneVerdict(d) {
		t.Error("the pod passes for one that no release can hurt")
	}
	if new(Headroom).Suffices(m, &state, PendingPods{Demands: []*Demand{d}}) {
		t.Error("a count of the room passes the pod")
	}
}
