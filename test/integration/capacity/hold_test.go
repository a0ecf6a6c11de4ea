package capacity

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/autoscaler"
	"github.com/numafit/numafit/test/integration/harness"
)

// waitRemovable waits until the autoscaler would remove so many nodes, and returns them.
func (c *cluster) waitRemovable(want int) (names []string) {
	c.T.Helper()
	c.Eventually(func() error {
		list, err := c.Client.CoreV1().Nodes().List(c.T.Context(), metav1.ListOptions{})
		c.Must(err)
		var nodes []*v1.Node
		for i := range list.Items {
			nodes = append(nodes, &list.Items[i])
		}
		var all []*v1.Pod
		for _, pod := range c.podsIn(c.Namespace) {
			all = append(all, &pod)
		}
		names = c.style.Shrink(nodes, all)
		if len(names) != want {
			return fmt.Errorf("the autoscaler would remove %v, want %d nodes", names, want)
		}
		return nil
	})
	return names
}

func TestAPoolShrinksOnlyAsFarAsItsZonesAllow(t *testing.T) {
	t.Parallel()
	c := newCluster(harness.Own(t, sandbox.Options{}), autoscaler.Karpenter)
	// Each node holds two pods of 4 CPUs, and three by its totals.
	spec := harness.Zones(7, 7)
	spec.Edit = func(node *v1.Node) { node.Spec.ProviderID = "cloud://" + node.Name }
	p := c.addPool("sevens", 3, spec)
	workers := c.Replicas(6, pods.Pinned("worker", 4, in(p)))
	c.WaitTally(sandbox.Tally{Admitted: 6})
	c.waitRemovable(1)

	controller := c.startController("-controllers=hold")
	c.waitRemovable(0)
	c.WaitMetric(controller, 3, "numafit_controller_held_nodes", `reason="needed"`)
	out, err := exec.CommandContext(t.Context(), filepath.Join(harness.Bin(), "kubectl-numa"), "nodes", "--kubeconfig", c.Kubeconfig).CombinedOutput()
	if err != nil || strings.Count(string(out), "held against scale-down: without this node") != 3 {
		t.Errorf("kubectl numa nodes printed (%v):\n%s", err, out)
	}

	// With one pod on each node, the totals say that two nodes can go.
	var seen []string
	workers = slices.DeleteFunc(workers, func(pod *v1.Pod) bool {
		node := c.Get(pod).Spec.NodeName
		second := slices.Contains(seen, node)
		if second {
			c.Delete(pod)
		}
		seen = append(seen, node)
		return second
	})
	freed := time.Now()
	c.Timeout = 3 * time.Minute
	gone := c.waitRemovable(1)[0]
	if waited := time.Since(freed); waited < time.Minute-5*time.Second {
		t.Errorf("a node was released after %v", waited)
	}

	c.Must(c.Client.CoreV1().Nodes().Delete(t.Context(), gone, metav1.DeleteOptions{}))
	for _, pod := range workers {
		if c.Get(pod).Spec.NodeName == gone {
			c.Must(c.Client.CoreV1().Pods(c.Namespace).Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
		}
	}
	c.CatchUp(c.scheduler)
	c.WaitRunning(c.Create(pods.Pinned("replacement", 4, in(p))))
	c.WaitMetric(controller, 2, "numafit_controller_held_nodes")
	c.WaitMetric(controller, 0, "numafit_controller_hold_failures_total")
}
