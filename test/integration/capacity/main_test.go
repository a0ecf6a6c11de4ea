// Package capacity runs the capacity and hold controllers with the real scheduler and
// updaters, and a stand-in autoscaler that starts sandbox nodes.
package capacity

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/autoscaler"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	metric = "numafit_controller_capacity_"
	// poolLabel's values are unique to a test.
	poolLabel = "pool"
)

// cluster has a scheduler, and a namespace for the controller that enforces the restricted pod security level.
type cluster struct {
	*harness.Harness
	scheduler *sandbox.Process
	home      string
	// env is the controller's.
	env []string

	style autoscaler.Style
	pools []*pool
	// stage is how long a new node takes for each of its three steps: to register, to
	// become ready, and to get an NRT.
	stage    time.Duration
	starting []*startingNode
}

type pool struct {
	spec     sandbox.NodeSpec
	template *v1.Node
	// added counts the nodes that the autoscaler has asked for.
	added int
}

type startingNode struct {
	pool  *pool
	node  *sandbox.Node
	ready bool
	since time.Time
}

func newCluster(h *harness.Harness, style autoscaler.Style) *cluster {
	c := &cluster{Harness: h, home: h.Namespace + "-numafit", style: style}
	_, err := h.Client.CoreV1().Namespaces().Create(h.T.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: c.home, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{})
	h.Must(err)
	c.scheduler = h.StartScheduler(sandbox.SchedulerOptions{})
	return c
}

// addPool starts a pool's first nodes.
func (c *cluster) addPool(name string, size int, spec sandbox.NodeSpec) *pool {
	spec.Labels = map[string]string{poolLabel: c.Namespace + "-" + name}
	p := &pool{spec: spec}
	for range size {
		node := c.AddNode(spec)
		c.StartUpdater(node)
		var err error
		p.template, err = c.Client.CoreV1().Nodes().Get(c.T.Context(), node.Name, metav1.GetOptions{})
		c.Must(err)
	}
	p.template.Name = ""
	c.pools = append(c.pools, p)
	return p
}

// in confines a pod to the pool, whose taints it tolerates.
func in(p *pool) pods.Option {
	return func(pod *v1.Pod) {
		pod.Spec.NodeSelector = labels.Merge(nil, p.spec.Labels)
		for _, taint := range p.template.Spec.Taints {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, v1.Toleration{Key: taint.Key, Operator: v1.TolerationOpExists})
		}
	}
}

func (c *cluster) startController(flags ...string) *sandbox.Process {
	c.T.Helper()
	port, err := sandbox.FreePort()
	c.Must(err)
	p := c.Run(sandbox.Command{
		Name: "controller",
		Args: append([]string{
			"-kubeconfig=" + c.Kubeconfig, "-config=", "-port=" + strconv.Itoa(port), "-controllers=capacity",
			"-capacity-scheduler-names=" + c.SchedulerName, "-capacity-priority-class=system-cluster-critical",
		}, flags...),
		Env: append([]string{"KUBERNETES_NAMESPACE=" + c.home}, c.env...),
		URL: fmt.Sprintf("http://127.0.0.1:%d", port),
	})
	c.Must(p.WaitReady(c.T.Context()))
	return p
}

func (c *cluster) podsIn(namespace string) []v1.Pod {
	list, err := c.Client.CoreV1().Pods(namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	return list.Items
}

// autoscale is one turn of the autoscaler. It returns how many nodes are starting.
func (c *cluster) autoscale() int {
	c.starting = slices.DeleteFunc(c.starting, c.advance)

	list, err := c.Client.CoreV1().Nodes().List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	var nodes, templates []*v1.Node
	for i := range list.Items {
		// A node that is starting counts as it will be.
		node := &list.Items[i]
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeNotReady })
		nodes = append(nodes, node)
	}
	for _, s := range c.starting {
		if s.node == nil {
			nodes = append(nodes, s.pool.template.DeepCopy())
			nodes[len(nodes)-1].Name = fmt.Sprint("upcoming-", len(nodes))
		}
	}
	for _, p := range c.pools {
		templates = append(templates, p.template)
	}
	// One list, so that the pods and their placeholders are of the same moment.
	var all []*v1.Pod
	for _, pod := range c.podsIn(metav1.NamespaceAll) {
		if pod.Namespace == c.Namespace || pod.Namespace == c.home {
			all = append(all, &pod)
		}
	}
	for _, i := range c.style.Decide(nodes, all, templates) {
		c.pools[i].added++
		c.starting = append(c.starting, &startingNode{pool: c.pools[i], since: time.Now()})
	}
	return len(c.starting)
}

// advance takes a node's next step if it is time, and tells whether that was the last.
func (c *cluster) advance(s *startingNode) bool {
	if time.Since(s.since) < c.stage {
		return false
	}
	s.since = time.Now()
	switch {
	case s.node == nil:
		spec := s.pool.spec
		spec.Edit = func(node *v1.Node) {
			node.Spec.Taints = append(slices.Clone(s.pool.template.Spec.Taints), v1.Taint{Key: v1.TaintNodeNotReady, Effect: v1.TaintEffectNoSchedule})
		}
		s.node = c.AddNode(spec)
	case !s.ready:
		patch := fmt.Sprintf(`[{"op": "remove", "path": "/spec/taints/%d"}]`, len(s.pool.template.Spec.Taints))
		_, err := c.Client.CoreV1().Nodes().Patch(c.T.Context(), s.node.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
		c.Must(err)
		s.ready = true
	default:
		c.StartUpdater(s.node)
		return true
	}
	return false
}

// autoscaleUntil runs the autoscaler until the test's pods add up to this, and it wants no more nodes.
func (c *cluster) autoscaleUntil(want sandbox.Tally) {
	c.T.Helper()
	c.Eventually(func() error {
		got := sandbox.Count(c.podsIn(c.Namespace))
		if starting := c.autoscale(); got != want || starting > 0 {
			return fmt.Errorf("the pods are %+v with %d nodes starting, want %+v", got, starting, want)
		}
		return nil
	})
}

// waitPlaceholders waits until there are so many, all marked unschedulable.
func (c *cluster) waitPlaceholders(want int) (placeholders []v1.Pod) {
	c.T.Helper()
	c.Eventually(func() error {
		placeholders = c.podsIn(c.home)
		if got := sandbox.Count(placeholders); got != (sandbox.Tally{Unschedulable: want}) {
			return fmt.Errorf("the placeholders are %+v, want %d unschedulable ones", got, want)
		}
		return nil
	})
	return placeholders
}

func (c *cluster) waitEvent(pod *v1.Pod, reason, text string) {
	c.T.Helper()
	c.Eventually(func() error {
		events, err := c.Client.CoreV1().Events(pod.Namespace).List(c.T.Context(), metav1.ListOptions{
			FieldSelector: "involvedObject.name=" + pod.Name + ",reason=" + reason,
		})
		if err != nil || !slices.ContainsFunc(events.Items, func(e v1.Event) bool { return strings.Contains(e.Message, text) }) {
			return errors.Join(fmt.Errorf("%s has no event %s with %q", pod.Name, reason, text), err)
		}
		return nil
	})
}

func (c *cluster) wantAdded(p *pool, least, most int) {
	c.T.Helper()
	c.T.Logf("%s added %d nodes to %s, which needs %d", c.style, p.added, p.spec.Labels[poolLabel], least)
	if p.added < least || p.added > most {
		c.T.Errorf("want %d to %d", least, most)
	}
}
