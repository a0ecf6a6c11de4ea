package numa

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func summary(d *Demand) string {
	if d == nil {
		return "nothing"
	}
	var parts []string
	for _, r := range d.Pod {
		parts = append(parts, describe(d.Resources[r.Resource], r.Amount, ""))
	}
	return strings.Join(parts, ", ")
}

func edited(pod *v1.Pod, edit func(*v1.Pod)) *v1.Pod {
	edit(pod)
	return pod
}

func asSidecar(p *v1.Pod) {
	p.Spec.InitContainers[0].RestartPolicy = new(v1.ContainerRestartPolicyAlways)
}

func withPodLevel(p *v1.Pod) { p.Spec.Resources = &v1.ResourceRequirements{Limits: pinned(8)} }

func TestCompile(t *testing.T) {
	lowRequest := func(p *v1.Pod) { p.Spec.Containers[0].Resources.Requests = limits(cpuName, "1500m") }
	for _, c := range []struct {
		name string
		pod  *v1.Pod
		want string
	}{
		{"no resources", podOf(nil), "nothing"},
		{"limits stand in for requests", podOf(pinned(2, "ephemeral-storage", "1G")), "2 CPUs, 1Gi of memory"},
		{"a Burstable pod", edited(podOf(pinned(2)), lowRequest), "nothing"},
		{"a Burstable pod's devices", edited(podOf(pinned(2, gpuName, 1)), lowRequest), "1 example.com/gpu"},
		{"the status has the last word on QoS", edited(podOf(pinned(2)), func(p *v1.Pod) { p.Status.QOSClass = v1.PodQOSBurstable }), "nothing"},
		{"fractional CPUs", podOf(pinned(1, cpuName, "2500m", memoryName, "1G")), "1G of memory"},
		{"whole CPUs written in thousandths", podOf(pinned(1, cpuName, "2000m")), "2 CPUs, 1Gi of memory"},
		{"an init container", withInit(pinned(6), podOf(pinned(2), pinned(2))), "6 CPUs, 2Gi of memory"},
		{"a sidecar", edited(withInit(pinned(6), podOf(pinned(2))), asSidecar), "8 CPUs, 2Gi of memory"},
		{"hugepages that no app container has", withInit(pinned(1, hugePagesName, "1Gi"), podOf(pinned(1))), "1 CPU, 1Gi of memory"},
		{"pod-level resources, which some kubelets pin", edited(podOf(pinned(2)), withPodLevel), "2 CPUs, 1Gi of memory"},
		{"absurd amounts", podOf(limits(gpuName, "1e999999999"), limits(gpuName, "9e18")), fmt.Sprint(int64(maxAmount), " example.com/gpu")},
	} {
		if got := summary(Compile(c.pod)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestPodsThatWantNothingCostNoAllocation(t *testing.T) {
	pod := podOf(limits(memoryName, "1Gi"))
	if n := testing.AllocsPerRun(10, func() { Compile(pod) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestKeysTellPodsApart(t *testing.T) {
	shapes := func() []*v1.Pod {
		return []*v1.Pod{
			podOf(pinned(1)), podOf(pinned(2)), podOf(pinned(1), pinned(1)), podOf(pinned(1, gpuName, 0)), podOf(pinned(1, "example.com/nic", 0)),
			podOf(pinned(1, memoryName, "1073741823500m")),
			withInit(pinned(1), podOf(pinned(1))), edited(withInit(pinned(1), podOf(pinned(1))), asSidecar),
			edited(podOf(pinned(1)), func(p *v1.Pod) { p.Spec.Containers[0].Name = "other" }),
			podOf(limits(gpuName, 1)), edited(podOf(limits(gpuName, 1)), withPodLevel),
		}
	}
	for i, a := range shapes() {
		for j, b := range shapes() {
			if same := Compile(a).Key() == Compile(b).Key(); same != (i == j) {
				t.Errorf("pods %d and %d: keys %q and %q", i, j, Compile(a).Key(), Compile(b).Key())
			}
		}
	}
}
