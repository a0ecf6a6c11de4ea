package plan

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/numafit/numafit/internal/placement"
)

// Move is a running pod to evict, and where its replacement has room.
type Move struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	From      string `json:"from"`
	To        string `json:"to"`
	Zones     []int  `json:"zones"`
	// Command is a shell command that evicts the pod.
	Command string `json:"command"`
}

// merged returns one move for each pod, from where it runs to where it ends up.
func merged(outcomes []outcome) []placement.Move {
	var moves []placement.Move
	for _, o := range outcomes {
		for _, m := range o.moves {
			if i := slices.IndexFunc(moves, func(earlier placement.Move) bool { return earlier.Pod == m.Pod }); i >= 0 {
				moves[i].To = m.To
			} else {
				moves = append(moves, m)
			}
		}
	}
	return moves
}

func describeMove(nodes []*placement.Node, m placement.Move) Move {
	to := describeSpot(nodes, m.To)
	// Unlike kubectl delete, an eviction fails if a disruption budget no longer allows it.
	const evict = `echo '{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"%[2]s"}}' | ` +
		`kubectl create --raw /api/v1/namespaces/%[1]s/pods/%[2]s/eviction -f -`
	return Move{m.Pod.Namespace, m.Pod.Name, nodes[m.From].Name, to.Node, to.Zones, fmt.Sprintf(evict, m.Pod.Namespace, m.Pod.Name)}
}

// budgets finds the disruption budgets of pods.
type budgets struct {
	all []*policyv1.PodDisruptionBudget
	// byPod remembers the budgets that select each pod.
	byPod map[*v1.Pod][]*policyv1.PodDisruptionBudget
}

func (b *budgets) of(pod *v1.Pod) []*policyv1.PodDisruptionBudget {
	matching, known := b.byPod[pod]
	if known {
		return matching
	}
	for _, budget := range b.all {
		if budget.Namespace != pod.Namespace {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
			matching = append(matching, budget)
		}
	}
	b.byPod[pod] = matching
	return matching
}

// evictions counts the pods that a plan evicts against their budgets. A pod counts
// once, however often the plan changes where it goes.
type evictions struct {
	budgets *budgets
	evicted map[*v1.Pod]bool
	used    map[*policyv1.PodDisruptionBudget]int32
}

func (e *evictions) add(moves []placement.Move) {
	for _, m := range moves {
		if e.evicted[m.Pod] {
			continue
		}
		e.evicted[m.Pod] = true
		for _, budget := range e.budgets.of(m.Pod) {
			e.used[budget]++
		}
	}
}

// allow tells whether the budgets also allow evicting these pods. The API server never evicts a pod with two budgets.
func (e *evictions) allow(pods []*v1.Pod) bool {
	more := map[*policyv1.PodDisruptionBudget]int32{}
	for _, pod := range pods {
		if e.evicted[pod] {
			continue
		}
		matching := e.budgets.of(pod)
		if len(matching) > 1 || !hasSafeName(pod) {
			return false
		}
		for _, budget := range matching {
			more[budget]++
			if e.used[budget]+more[budget] > budget.Status.DisruptionsAllowed {
				return false
			}
		}
	}
	return true
}

// hasSafeName tells whether a pod's name may go into a shell command. The API server
// stores only such names, but a file can hold any.
func hasSafeName(pod *v1.Pod) bool {
	return len(validation.IsDNS1123Subdomain(pod.Name))+len(validation.IsDNS1123Label(pod.Namespace)) == 0
}

// makeRoom places more replicas by moving pods, given the moves that were made before.
func (p *planner) makeRoom(placer *placement.Placer, t *template, o *outcome, earlier []placement.Move) {
	e := &evictions{&p.budgets, map[*v1.Pod]bool{}, map[*policyv1.PodDisruptionBudget]int32{}}
	e.add(earlier)
	for len(o.spots) < o.wanted {
		spot, moves := placer.MakeRoom(t.pod, e.allow)
		if moves == nil {
			return
		}
		e.add(moves)
		// The moves may have freed room for more than one.
		o.moves, o.spots = append(o.moves, moves...), append(o.spots, spot)
		o.spots = append(o.spots, placer.Place(t.pod, o.wanted-len(o.spots))...)
	}
}
