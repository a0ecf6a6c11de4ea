// Command counts measures how often the model's verdict is wrong when a node's
// NodeResourceTopology has only counts per zone, as nfd-topology-updater and RTE
// write it. The kubelet's own managers are the oracle.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/test/differential"
	"github.com/numafit/numafit/test/differential/gen"
)

const podsPerNode = 24

// tally counts verdicts by what the kubelet did.
type tally struct {
	rejected, admitted int
	counts, exact      mistakes
}

type mistakes struct{ admitted, refused int }

func (m *mistakes) add(kubelet, model bool) {
	switch {
	case model && !kubelet:
		m.admitted++
	case kubelet && !model:
		m.refused++
	}
}

// workload is a way to use a node.
type workload struct {
	name string
	// plain leaves out what counts cannot show: init containers, policy options
	// and devices that are not on exactly one zone.
	plain bool
}

func main() {
	nodes := flag.Int("nodes", 800, "random nodes for each workload")
	flag.Parse()
	if err := run(context.Background(), *nodes); err != nil {
		fmt.Fprintln(os.Stderr, "counts:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, nodes int) error {
	fmt.Println("| Workload | Policy | Kubelet rejects | Counts admit these | Kubelet admits | Counts refuse these | With nrt-updater |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|")
	for _, w := range []workload{{"plain", true}, {"everything", false}} {
		byPolicy := map[string]*tally{}
		policies := []string{kubelet.PolicySingleNUMANode, kubelet.PolicyRestricted, kubelet.PolicyBestEffort, kubelet.PolicyNone}
		for seed := range nodes {
			node := w.node(seed)
			policy := node.Config.TopologyPolicy
			if byPolicy[policy] == nil {
				byPolicy[policy] = &tally{}
			}
			if err := w.drive(ctx, node, seed, byPolicy[policy]); err != nil {
				return fmt.Errorf("node %d: %w", seed, err)
			}
		}
		for _, policy := range policies {
			if t := byPolicy[policy]; t != nil {
				fmt.Printf("| %s | `%s` | %d | %s | %d | %s | %d and %d |\n", w.name, policy, t.rejected, share(t.counts.admitted, t.rejected),
					t.admitted, share(t.counts.refused, t.admitted), t.exact.admitted, t.exact.refused)
			}
		}
	}
	return nil
}

func share(part, whole int) string {
	return fmt.Sprintf("%d (%.1f%%)", part, 100*float64(part)/float64(max(whole, 1)))
}

func (w workload) node(seed int) gen.Node {
	node := gen.Nodes().Example(seed)
	if w.plain {
		node.Config.CPUOptions, node.Config.TopologyOptions = nil, nil
		node.Machine.Devices = slices.DeleteFunc(node.Machine.Devices, func(d kubelet.Device) bool { return len(d.Zones) != 1 })
	}
	return node
}

// drive offers the node a stream of pods, and ends the oldest whenever one does not get in.
func (w workload) drive(ctx context.Context, node gen.Node, seed int, t *tally) (err error) {
	k, err := kubelet.New(node.Machine, node.Config)
	if err != nil {
		return err
	}
	n, err := differential.NodeOf(k, "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	for i := range podsPerNode {
		pod := node.Pods(fmt.Sprint("pod", i)).Example(seed*podsPerNode + i).Pod
		if w.plain {
			pod.Spec.InitContainers = slices.DeleteFunc(pod.Spec.InitContainers, func(c v1.Container) bool { return c.RestartPolicy == nil })
		}
		admitted := false
		if fitsTotals(k, pod) {
			if admitted, err = offer(ctx, n, pod, t); err != nil {
				return err
			}
		}
		if running := n.Pods(); !admitted && len(running) > 0 {
			n.Remove(running[0].UID)
			n.Purge()
		}
	}
	return nil
}

// fitsTotals is the stock scheduler's check, which keeps the other pods away from the plugin.
func fitsTotals(n *kubelet.Kubelet, pod *v1.Pod) bool {
	_, left := n.Totals()
	for _, p := range append(n.Pods(), pod) {
		for name, request := range resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{}) {
			quantity := left[name]
			if quantity.Sub(request); quantity.Sign() < 0 {
				return false
			}
			left[name] = quantity
		}
	}
	return true
}

func offer(ctx context.Context, n *differential.Node, pod *v1.Pod, t *tally) (admitted bool, err error) {
	counts, err := n.ObserveCounts(ctx)
	if err != nil {
		return false, err
	}
	exact, err := n.Observe(ctx)
	if err != nil {
		return false, err
	}
	var guess, verdict numa.Verdict
	demand := numa.Compile(pod)
	counts.Machine.Admit(&counts.State, demand, &guess)
	if exact.Machine.Admit(&exact.State, demand, &verdict); verdict.Refusal.Rule == numa.RuleUnevenSplit {
		return false, nil // the kubelet might never return
	}
	if admitted = n.Admit(pod).Admit; admitted {
		n.Start(pod.UID)
		t.admitted++
	} else {
		n.Purge()
		t.rejected++
	}
	t.counts.add(admitted, guess.Admitted())
	t.exact.add(admitted, verdict.Admitted())
	return admitted, nil
}
