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
			waitForLackOfNRT(h, wide)
			h.StartUpdater(replacement)
			h.WaitRunning(narrow)
			h.WaitUnschedulable(wide)
		})
	}
}

func TestANodeThatRegistersAgainRecoversWithTheSameUpdater(t *testing.T) {
	h := harness.Parallel(t)
	ctx, api := t.Context(), h.Client.CoreV1().Nodes()
	node := h.AddNode(harness.Zones(8, 8))
	h.StartUpdater(node)
	h.StartScheduler(sandbox.SchedulerOptions{})

	again, err := api.Get(ctx, node.Name, metav1.GetOptions{})
	h.Must(err)
	h.Must(api.Delete(ctx, node.Name, metav1.DeleteOptions{}))
	again.ResourceVersion, again.Labels["make"] = "", "new"
	_, err = api.Create(ctx, again, metav1.CreateOptions{})
	h.Must(err)
	pod := h.Create(pods.Pinned("pod", 8, pods.Selecting("make", "new")))
	waitForLackOfNRT(h, pod)

	// Kubernetes' garbage collector does this, since the NRT's owner is gone.
	h.Must(h.Dynamic.Resource(sandbox.Topologies).Delete(ctx, node.Name, metav1.DeleteOptions{}))
	h.WaitRunning(pod)
}

func waitForLackOfNRT(h *harness.Harness, pod *v1.Pod) {
	h.T.Helper()
	h.WaitPod(pod, "waiting for an NRT", func(pod *v1.Pod) bool {
		return strings.Contains(sandbox.Unschedulable(pod), "has no NodeResourceTopology")
	})
}
