package cli

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/cli/plan"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// The oracle is a second kubelet on the same machine, which has the manager on.
func TestAManagerThatIsTurnedOnAdmitsWhatTheKubeletDoes(t *testing.T) {
	// The machine has 2 zones of 12 CPUs and 64 GiB, of which 3 CPUs and 1 GiB are withheld.
	off := func(m *kubelet.Machine, c *kubelet.Config) {
		m.ThreadsPerCore, *c = 2, kubelet.Config{TopologyPolicy: kubelet.PolicySingleNUMANode, ReservedCPUCount: 3}
	}
	sized := func(name string, cpus int, memory string) *v1.Pod {
		return pods.New(name, pods.App("app", pods.CPU(cpus), pods.Memory(memory)))
	}
	for _, tc := range []struct {
		flags   []string
		on      func(*kubelet.Config)
		cpus    int
		memory  string
		noteHas string
	}{
		{[]string{"cpuManagerPolicy=static"}, func(c *kubelet.Config) { c.CPUPolicy = kubelet.CPUStatic }, 4, "1Gi", "reserve as many CPUs"},
		{[]string{"cpuManagerPolicy=static,cpuManagerPolicyOptions.full-pcpus-only=true"}, func(c *kubelet.Config) {
			c.CPUPolicy, c.CPUOptions = kubelet.CPUStatic, map[string]string{"full-pcpus-only": "true"}
		}, 2, "1Gi", "reserve as many CPUs"},
		{[]string{"cpuManagerPolicy=static", "reservedSystemCPUs=0,23"}, func(c *kubelet.Config) {
			c.CPUPolicy, c.ReservedCPUs = kubelet.CPUStatic, cpuset.New(0, 23)
		}, 4, "1Gi", ""},
		{[]string{"memoryManagerPolicy=Static"}, func(c *kubelet.Config) { c.MemoryPolicy = kubelet.MemoryStatic }, 1, "32Gi", "spread evenly"},
	} {
		t.Run(strings.Join(tc.flags, " "), func(t *testing.T) {
			s := &saved{TB: t}
			old := func() []*v1.Pod { return []*v1.Pod{sized("odd", 3, "1Gi"), sized("wide", 14, "70Gi")} }
			n := s.node("n", spec{zones: []int{5, 6}, change: off, running: old()})
			n.Status.Capacity = v1.ResourceList{"cpu": resource.MustParse("24"), "memory": resource.MustParse("128Gi")}
			n.Status.Allocatable = v1.ResourceList{"cpu": resource.MustParse("21"), "memory": resource.MustParse("127Gi"), "pods": resource.MustParse("110")}
			args := []string{"plan", "-f", s.text(strings.Replace(job("j", 20, tc.cpus), "128Mi", tc.memory, 1))}
			for _, flag := range tc.flags {
				args = append(args, "--kubelet", flag)
			}
			r := decode[plan.Report](s, exitNo, args...)
			var got, want []string
			for _, pod := range r.Rejected {
				got = append(got, pod.Name)
			}

			changed := s.node("changed", spec{zones: []int{5, 6}, change: func(m *kubelet.Machine, c *kubelet.Config) {
				off(m, c)
				tc.on(c)
			}})
			for _, pod := range old() {
				if !admit(changed.kubelet, pod) {
					want = append(want, pod.Name)
				}
			}
			room := 0
			for room < 20 && admit(changed.kubelet, sized(fmt.Sprint("new-", room), tc.cpus, tc.memory)) {
				room++
			}
			s.same(want, got)
			if len(want) == 0 || r.Placed != room {
				t.Errorf("placed %d; the kubelet rejects %q, and then admits %d", r.Placed, want, room)
			}
			if notes := strings.Join(r.Notes, "\n"); !strings.Contains(notes, tc.noteHas) || (notes == "") != (tc.noteHas == "") {
				t.Errorf("notes = %q", notes)
			}
		})
	}
}
