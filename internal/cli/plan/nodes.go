package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/cli/manifest"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// This file has the what-ifs that take nodes away or add some.

const (
	// MaxNodes is the most that Kubernetes supports in one cluster, and the most that a plan adds.
	MaxNodes = 5000
	// maxPending bounds the Pending pods that are planned for. Each is tried on every node.
	maxPending = 500
	// fewMachines is how many kinds of node are tried when the user names none to copy.
	fewMachines = 4
)

// MoreNodes says how many nodes must be added for a plan to fit.
type MoreNodes struct {
	// Count is absent if no number of nodes would do.
	Count int `json:"count,omitempty"`
	// Like is the node that is copied. It is absent if copies of none would do.
	Like string `json:"like,omitempty"`
}

func find(sim *placement.Simulator, name string) (*placement.Node, error) {
	name = strings.TrimPrefix(name, "node/")
	if i := slices.IndexFunc(sim.Nodes, func(n *placement.Node) bool { return n.Name == name }); i >= 0 {
		return sim.Nodes[i], nil
	}
	return nil, fmt.Errorf("node %q not found", name)
}

// needPods fails if a node's NRT reports pods that were not read.
func needPods(n *placement.Node) error {
	if slices.ContainsFunc(n.View.Pods, func(p fit.Pod) bool { return p.Name == "" && !p.Static && !p.Ended }) {
		return fmt.Errorf("node %s has pods that were not read; this question needs the pods of all namespaces", n.Name)
	}
	return nil
}

// evicted returns the pods that a drain of the node evicts, each as a workload, in
// the order of the scheduler's queue.
func evicted(n *placement.Node) []*manifest.Workload {
	return queued(slices.DeleteFunc(slices.Clone(n.Pods), func(pod *v1.Pod) bool { return placement.BelongsToNode(pod) || pod.DeletionTimestamp != nil }))
}

// pending returns the pods that wait for a scheduler, each as a workload, in the order of its queue.
func pending(all []*v1.Pod) ([]*manifest.Workload, error) {
	pods := slices.DeleteFunc(slices.Clone(all), func(pod *v1.Pod) bool { return !podinfo.Waits(pod) })
	if len(pods) > maxPending {
		return nil, fmt.Errorf("more than %d pods are Pending; give those of interest to -f", maxPending)
	}
	return queued(pods), nil
}

func queued(pods []*v1.Pod) []*manifest.Workload {
	slices.SortStableFunc(pods, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(ptr.Deref(b.Spec.Priority, 0), ptr.Deref(a.Spec.Priority, 0)), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	var workloads []*manifest.Workload
	for _, pod := range pods {
		workloads = append(workloads, &manifest.Workload{
			Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, Templates: []manifest.Template{{Pod: pod, Replicas: 1}},
		})
	}
	return workloads
}

func drainNotes(pod *v1.Pod) []string {
	if metav1.GetControllerOfNoCopy(pod) == nil {
		return []string{"A pod with no controller comes back only if someone creates it again."}
	}
	return nil
}

// copies returns new nodes like n, numbered from first, with only its DaemonSet and static pods.
func copies(n *placement.Node, first, count int) []*placement.Node {
	empty := n.Idle(placement.BelongsToNode)
	nodes := make([]*placement.Node, count)
	for i := range nodes {
		nodes[i] = empty.Renamed(fmt.Sprintf("%s-copy-%d", n.Name, first+i))
	}
	return nodes
}

// moreNodes says how many more copies of a node let every pod in without moves.
// If the request names none, it tries a few of the originals, and takes the best.
func (p *planner) moreNodes(outcomes []outcome, originals []*placement.Node) *MoreNodes {
	best := &MoreNodes{}
	if p.like != nil {
		originals, best.Like = []*placement.Node{p.like}, p.like.Name
	}
	tried := map[*numa.Machine]bool{}
	for _, n := range originals {
		// A node with no NRT would seem to take pods that its kubelet rejects.
		if n.View.Snapshot == nil && p.like == nil || len(tried) == fewMachines {
			continue
		}
		var machine *numa.Machine
		if n.View.Snapshot != nil {
			machine = n.View.Snapshot.Machine
		}
		if tried[machine] || !p.takesTheRest(copies(n, 0, 1)[0], outcomes) {
			continue
		}
		tried[machine] = true
		if count := p.copiesNeeded(n); count > 0 && (best.Count == 0 || count < best.Count) {
			best = &MoreNodes{count, n.Name}
		}
	}
	return best
}

// takesTheRest tells whether each pod that is left over would fit a new node.
func (p *planner) takesTheRest(empty *placement.Node, outcomes []outcome) bool {
	return !slices.ContainsFunc(p.templates, func(t *template) bool {
		o := &outcomes[t.index]
		return len(o.spots) < o.wanted && (t.workload.OnEachNode() || !t.pod.Fits(empty))
	})
}

// copiesNeeded returns the fewest copies with which every pod fits, or 0 if MaxNodes
// are too few. It doubles the count and then bisects.
func (p *planner) copiesNeeded(like *placement.Node) int {
	wanted := 0
	fitsWith := func(count int) bool {
		placer := placement.NewPlacer(slices.Concat(p.sim.Nodes, copies(like, p.AddNodes+1, count)), p.Scorer)
		var placed int
		wanted, placed = totals(p.run(placer, p.batches, false))
		return placed == wanted
	}
	tooFew, enough := 0, 1
	for !fitsWith(enough) {
		// No pod needs more than a node to itself.
		if enough >= min(wanted, MaxNodes) {
			return 0
		}
		tooFew, enough = enough, min(2*enough, MaxNodes)
	}
	for enough-tooFew > 1 {
		if middle := (tooFew + enough) / 2; fitsWith(middle) {
			enough = middle
		} else {
			tooFew = middle
		}
	}
	return enough
}
