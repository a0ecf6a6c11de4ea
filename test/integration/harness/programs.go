package harness

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// Zones returns a node as kubelet.Simple describes it, with these allocatable CPUs in its zones.
func Zones(cpus ...int) sandbox.NodeSpec {
	machine, config := kubelet.Simple(cpus...)
	return sandbox.NodeSpec{Machine: machine, Config: config}
}

// AddNode adds a node, without an updater. If it has no name it gets one that is unique.
func (h *Harness) AddNode(spec sandbox.NodeSpec) *sandbox.Node {
	h.T.Helper()
	h.nodes++
	spec.Name = cmp.Or(spec.Name, strings.TrimPrefix(fmt.Sprintf("%s-node-%d", h.id, h.nodes), "-"))
	if h.id != "" {
		labels := map[string]string{testLabel: h.id}
		maps.Copy(labels, spec.Labels)
		spec.Labels = labels
	}
	node, err := h.Cluster.AddNode(h.T.Context(), spec)
	h.Must(err)
	h.T.Cleanup(func() {
		ctx := context.Background()
		h.Must(node.Stop())
		h.Must(ignoreNotFound(h.Client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{})))
		h.Must(ignoreNotFound(h.Dynamic.Resource(sandbox.Topologies).Delete(ctx, node.Name, metav1.DeleteOptions{})))
	})
	return node
}

// StartUpdater runs a node's updater, and waits until the node has a NodeResourceTopology.
func (h *Harness) StartUpdater(node *sandbox.Node, flags ...string) *sandbox.Process {
	h.T.Helper()
	return h.Adopt(node.StartUpdater(h.T.Context(), flags...))
}

// StartScheduler runs a scheduler, and waits until it is ready.
func (h *Harness) StartScheduler(o sandbox.SchedulerOptions) *sandbox.Process {
	h.T.Helper()
	if h.id != "" {
		o.Name = cmp.Or(o.Name, h.SchedulerName)
	}
	return h.Adopt(h.Cluster.StartScheduler(h.T.Context(), o))
}

// Profile returns an entry for a scheduler configuration's profiles, with the plugin and these args.
func Profile(name string, args map[string]any) map[string]any {
	const plugin = "NodeResourceTopologyMatch"
	return map[string]any{
		"schedulerName": name,
		"plugins":       map[string]any{"multiPoint": map[string]any{"enabled": []any{map[string]any{"name": plugin}}}},
		"pluginConfig":  []any{map[string]any{"name": plugin, "args": args}},
	}
}

// Run starts a command and does not wait for it.
func (h *Harness) Run(command sandbox.Command) *sandbox.Process {
	h.T.Helper()
	return h.Adopt(h.Cluster.Run(command))
}

// Adopt takes the results of starting a process, and ends the process with the test.
func (h *Harness) Adopt(p *sandbox.Process, err error) *sandbox.Process {
	h.T.Helper()
	if p != nil {
		h.T.Cleanup(func() {
			p.Kill()
			if h.T.Failed() && err == nil {
				h.T.Logf("the end of the log of %s %s:\n%s", p.Name, strings.Join(p.Env, " "), p.Tail(40))
			}
		})
	}
	h.Must(err)
	return p
}

// Proxy returns a proxy to the API server that acts as the administrator.
func (h *Harness) Proxy() *sandbox.Proxy {
	h.T.Helper()
	p, err := h.NewProxy(h.Identity)
	h.Must(err)
	h.T.Cleanup(p.Close)
	return p
}

// Metric scrapes a process and returns sandbox.Metrics.Sum.
func (h *Harness) Metric(p *sandbox.Process, name string, labels ...string) float64 {
	h.T.Helper()
	metrics, err := p.Metrics(h.T.Context())
	h.Must(err)
	return metrics.Sum(name, labels...)
}

// WaitMetric waits until Metric has a value.
func (h *Harness) WaitMetric(p *sandbox.Process, want float64, name string, labels ...string) {
	h.T.Helper()
	h.Eventually(func() error {
		metrics, err := p.Metrics(h.T.Context())
		if got := metrics.Sum(name, labels...); err == nil && got != want {
			return fmt.Errorf("%s%v is %v, want %v", name, labels, got, want)
		}
		return err
	})
}

// WaitLog waits until a process has printed some text.
func (h *Harness) WaitLog(p *sandbox.Process, text string) {
	h.T.Helper()
	h.Eventually(func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("%s has not printed %q", p.Name, text)
		}
		return nil
	})
}

// WaitAvailable waits until the zones of a node's NodeResourceTopology have these amounts of a resource available.
func (h *Harness) WaitAvailable(node, resource string, want ...int64) {
	h.T.Helper()
	h.Eventually(func() error {
		topology, err := h.Topology(h.T.Context(), node)
		if err != nil {
			return err
		}
		got := make([]int64, len(topology.Zones))
		for i, zone := range topology.Zones {
			for _, r := range zone.Resources {
				if r.Name == resource {
					got[i] = r.Available.Value()
				}
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the zones of %s have %v of %s available, want %v", node, got, resource, want)
		}
		return nil
	})
}
