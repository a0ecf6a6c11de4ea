package cli

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/cli/capacity"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func trainer(name string) *v1.Pod {
	return pods.New(name, pods.App("app", pods.CPU(5), pods.Memory("1Gi"), pods.GPUs(1)))
}

// The JSON file is promised to users: a change may only add fields.
func TestCapacityOutput(t *testing.T) {
	s := &saved{TB: t}
	add := func(name string, spec spec) node {
		n := s.node(name, spec)
		n.Status.Allocatable["cpu"] = resource.MustParse("16")
		return n
	}
	add("gpu-1", spec{gpus: []int{2, 2}, running: []*v1.Pod{trainer("train-0"), pods.Pinned("agent", 1, ownedBy("DaemonSet", "agent"))}})
	add("gpu-2", spec{gpus: []int{2, 2}})
	add("gpu-3", spec{gpus: []int{2, 2}}).Spec.Unschedulable = true
	add("cpu-1", spec{running: []*v1.Pod{pods.Pinned("web-0", 4), pods.Pinned("web-1", 4)}})
	s.bareNode("plain")
	s.expect("capacity.txt", exitYes, "capacity")
	s.expect("capacity.json", exitYes, "capacity", "-o", "json")
}

func TestCapacityIsWhatTheKubeletAdmits(t *testing.T) {
	s := &saved{TB: t}
	busy := func() spec {
		return spec{zones: []int{7, 9}, gpus: []int{3, 3}, running: running(2, 14), change: func(m *kubelet.Machine, c *kubelet.Config) {
			wholeCores(m, c)
			c.MemoryPolicy = kubelet.MemoryStatic
		}}
	}
	pod := func(name string) *v1.Pod { return pods.New(name, pods.App("app", pods.CPU(4), pods.GPUs(1))) }
	n := s.node("n", busy())
	pool := decode[capacity.Report](s, exitYes, "capacity", "-f", s.manifest(pod("p"))).Pools[0]

	admitted := 0
	for admit(n.kubelet, pod(fmt.Sprint("p-", admitted))) {
		admitted++
	}
	if got := pool.Pods[0]; got.Fit != admitted || got.FitByTotals != 6 || got.Stranded[pods.GPU] != int64(6-admitted) {
		t.Errorf("the kubelet admits %d, and the answer is %+v", admitted, got)
	}

	largest := func(name string, moreCPUs int) *v1.Pod {
		r := pool.Largest.Requests
		return pods.New(name, pods.App("app", pods.CPU(int(r["cpu"])+moreCPUs), pods.Count("memory", int(r["memory"])), pods.GPUs(int(r[pods.GPU]))))
	}
	if again := s.node("again", busy()); admit(again.kubelet, largest("larger", 2)) || !admit(again.kubelet, largest("largest", 0)) {
		t.Errorf("the kubelet does not bear out %+v", pool.Largest)
	}
}

func TestCapacityOfManyPoolsIsCutShort(t *testing.T) {
	s := &saved{TB: t}
	for i := range 6 {
		s.node(fmt.Sprint("n-", i), spec{zones: []int{4, i + 1}})
	}
	if out := s.run("capacity").out; !strings.Contains(out, "and 2 smaller pools") || !strings.Contains(s.run("capacity", "--all").out, "n-5") {
		t.Errorf("output:\n%s", out)
	}
}
