package scheduler

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestAPodThatWouldTakeTheKubeletDownWaits(t *testing.T) {
	smallPages := harness.Zones(8, 8)
	for i := range smallPages.Machine.Zones {
		smallPages.Machine.Zones[i].HugePages = map[int64]int{2 * kubelet.MiB: 16}
	}
	for _, c := range []struct {
		name string
		node sandbox.NodeSpec
		pod  *v1.Pod
		want string
	}{
		{"a missing size of hugepages", smallPages, pods.New("pod", pods.App("app", pods.CPU(1), pods.Amount("hugepages-1Gi", "0"))),
			"would crash while admitting container app, which asks for 0 of hugepages-1Gi"},
		{"34 zones", harness.Zones(append([]int{8, 8}, make([]int, 32)...)...), pods.Pinned("pod", 1), "would hang"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := harness.Parallel(t)
			c.node.Config.MemoryPolicy = kubelet.MemoryStatic
			node := h.AddNode(c.node)
			h.StartUpdater(node)
			h.StartScheduler(sandbox.SchedulerOptions{})
			node.Pause() // The kubelet runs in this process, which the pod would take down too.
			if message := h.WaitUnschedulable(h.Create(c.pod)); !strings.Contains(message, c.want) {
				t.Errorf("the pod waits with %q, want %q", message, c.want)
			}
		})
	}
}
