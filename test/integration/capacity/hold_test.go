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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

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

func TestADriftedNodeIsReleased(t *testing.T) {
	t.Parallel()
	c := newCluster(harness.Own(t, sandbox.Options{}), autoscaler.Karpenter)
	create := func(resource schema.GroupVersionResource, text string) {
		object := &unstructured.Unstructured{}
		c.Must(yaml.Unmarshal([]byte(text), &object.Object))
		c.Eventually(func() error {
			_, err := c.Dynamic.Resource(resource).Create(t.Context(), object, metav1.CreateOptions{})
			return err
		})
	}
	create(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {plural: nodeclaims, kind: NodeClaim}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`)

	spec := harness.Zones(4)
	spec.Edit = func(node *v1.Node) {
		node.Spec.ProviderID, node.Labels["karpenter.sh/nodepool"] = "cloud://"+node.Name, "pool"
	}
	for _, drifted := range []string{"True", "False"} {
		node := c.AddNode(spec)
		c.StartUpdater(node)
		c.WaitRunning(c.Create(pods.Pinned("on-"+node.Name, 4, pods.OnNode(node.Name))))
		c.WaitReported(node)
		create(schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}, fmt.Sprintf(`
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: %[1]s}
status: {nodeName: %[1]s, conditions: [{type: Drifted, status: %[2]q, lastTransitionTime: "2026-01-01T00:00:00Z"}]}`, node.Name, drifted))
	}

	// The first pass may come before the NodeClaims, and hold both nodes for a minute.
	c.Timeout = 3 * time.Minute
	c.WaitMetric(c.startController("-controllers=hold"), 1, "numafit_controller_held_nodes")
}
