package cli

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/numafit/numafit/internal/cli/plan"
)

const (
	toyNodes    = 3
	toyZoneCPUs = 8
)

// toy is the free CPUs of each node's two zones. Its kubelet takes the first zone with room.
type toy [toyNodes][2]int

type toyPod struct{ node, zone, cpus int }

func (t toy) zoneFor(node, cpus int) int {
	return slices.IndexFunc(t[node][:], func(free int) bool { return free >= cpus })
}

// takes tells whether pods of these sizes fit, in this order, on any choice of nodes.
func (t toy) takes(sizes []int) bool {
	for node := range toyNodes {
		if len(sizes) == 0 {
			return true
		}
		if after, zone := t, t.zoneFor(node, sizes[0]); zone >= 0 {
			after[node][zone] -= sizes[0]
			if after.takes(sizes[1:]) {
				return true
			}
		}
	}
	return false
}

// fewestMoves tries every set of pods. It returns the size of the smallest that
// lets a new pod in, of all sets and of those on one node, or 0 if there is none.
func (t toy) fewestMoves(running []toyPod, cpus int) (anywhere, oneNode int) {
	for set := uint(1); set < 1<<len(running); set++ {
		after, nodes, sizes := t, uint(0), []int{}
		for i, pod := range running {
			if set>>i&1 == 1 {
				after[pod.node][pod.zone] += pod.cpus
				nodes, sizes = nodes|1<<pod.node, append(sizes, pod.cpus)
			}
		}
		slices.SortFunc(sizes, func(a, b int) int { return b - a })
		better := func(best int) bool { return best == 0 || len(sizes) < best }
		if single := bits.OnesCount(nodes) == 1; (better(anywhere) || single && better(oneNode)) && after.takes(append([]int{cpus}, sizes...)) {
			if better(anywhere) {
				anywhere = len(sizes)
			}
			if single && better(oneNode) {
				oneNode = len(sizes)
			}
		}
	}
	return anywhere, oneNode
}

// The search takes pods from one node for each new pod. It does not move one pod to make room for another.
func TestMovesAreTheFewestFromOneNode(t *testing.T) {
	counts, chains := map[int]int{}, 0
	for seed := range uint64(100) {
		random, s := rand.New(rand.NewPCG(seed, 0)), &saved{TB: t}
		var free toy
		var running []toyPod
		for node := range toyNodes {
			free[node] = [2]int{toyZoneCPUs, toyZoneCPUs}
			var n spec
			first := len(running)
			for i := range 5 + 3*int(seed%2) {
				cpus := 1 + random.IntN(5)
				if zone := free.zoneFor(node, cpus); zone >= 0 {
					free[node][zone] -= cpus
					n.running, running = append(n.running, replica(fmt.Sprintf("p-%d-%d", node, i), cpus)), append(running, toyPod{node, zone, cpus})
				}
			}
			// The first pod has since ended, and left a gap in zone 0.
			free[node][0] += running[first].cpus
			n.left, running = n.running[:1], slices.Delete(running, first, first+1)
			s.node(fmt.Sprint("n-", node), n)
		}
		cpus := 6 + random.IntN(3)
		if free.takes([]int{cpus}) {
			continue
		}

		anywhere, oneNode := free.fewestMoves(running, cpus)
		status := exitYes
		if oneNode == 0 {
			status = exitNo
		}
		got := len(decode[plan.Report](s, status, "plan", "-f", s.text(job("j", 1, cpus)), "--moves").Moves)
		counts[got]++
		if got != oneNode {
			t.Errorf("seed %d: %d moves; brute force needs %d from one node, and %d from any", seed, got, oneNode, anywhere)
		}
		if oneNode != anywhere {
			chains++
		}
	}
	if t.Logf("cases by their number of moves: %v; a chain of moves over several nodes does better in %d", counts, chains); counts[0] == 0 || counts[1] == 0 || counts[2] == 0 {
		t.Error("some kind of case never came up")
	}
}
