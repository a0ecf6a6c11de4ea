package scheduler

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestAReplacedNodeWaitsForAnNRTOfItsOwn(t *testing.T) {
	for name, collected := range map[string]bool{"the old NRT is overwritten": false, "the old NRT is collected first": true} {
		t.Run(name, func(t *testing.T) {
			h := harness.Parallel(t)
			old := h.AddNode(harness.Zones(8, 8))
			updater := h.StartUpdater(old)
			scheduler := h.StartScheduler(sandbox.SchedulerOptions{})

			updater.Kill()
			h.Must(old.Stop())
			h.Must(h.Client.CoreV1().Nodes().Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
			spec := harness.Zones(4, 4, 4, 4)
			spec.Name = old.Name
			spec.Labels = map[string]string{"make": "new"}
			replacement := h.AddNode(spec)
			if collected {
				h.Must(h.Dynamic.Resource(sandbox.Topologies).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
				h.CatchUp(scheduler)
			}

			// Only the old zones would hold the first pod.
			wide, narrow := h.Create(pods.Pinned("wide", 8, pods.Selecting("make", "new"))), h.Create(pods.Pinned("narrow", 4, pods.Selecting("make", "new")))
			h.WaitPod(wide, "waiting for an NRT", func(pod *v1.Pod) bool {
				return strings.Contains(sandbox.Unschedulable(pod), "has no NodeResourceTopology")
			})
			h.StartUpdater(replacement)
			h.WaitRunning(narrow)
			h.WaitUnschedulable(wide)
		})
	}
}
