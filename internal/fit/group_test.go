package fit_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func TestMembersGetTurnsOnlyIfTheirOrderMatters(t *testing.T) {
	for _, tc := range []struct {
		name  string
		sizes []int
		fits  bool
		turns fit.Turns
	}{
		{"replicas", []int{4, 4, 4}, true, nil},
		{"unlike members with room to spare", []int{1, 2}, true, nil},
		{"the large one must come first", []int{4, 8}, true, fit.Turns{2, 1}},
		{"also if it was placed first", []int{8, 4}, true, fit.Turns{1, 2}},
		{"equivalent members share a turn", []int{2, 2, 8}, true, fit.Turns{2, 2, 1}},
		{"a member that pins nothing comes first", []int{0, 4, 8}, true, fit.Turns{0, 2, 1}},
		{"or last", []int{4, 8, 0}, true, fit.Turns{2, 1, 0}},
		{"no order helps", []int{5, 7}, false, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := fixture.New(t, cache.Options{}, 8, 4)
			f.Publish()
			var members []*v1.Pod
			for _, cpus := range tc.sizes {
				member := f.Pinned(cpus)
				if cpus == 0 {
					member = pods.New("launcher", pods.App("app", pods.Amount("cpu", "500m")))
				}
				members = append(members, member)
			}
			group, verdict := groupOf(f, members...)
			if verdict.Fits() != tc.fits || tc.fits && !slices.Equal(group.Turns, tc.turns) {
				t.Errorf("got the group %+v and %q, want the turns %v", group, verdict.Message, tc.turns)
			}
		})
	}
}

// groupOf puts members on a node until one does not fit, within one budget.
func groupOf(f *fixture.Node, members ...*v1.Pod) (group *fit.Group, verdict *fit.Verdict) {
	group, budget := fit.NewGroup(f.View(fixture.NodeName)), orders.NewBudget()
	for _, member := range members {
		budget.AddMember()
		group, verdict = group.With(fit.Question{Signature: f.Question(member).Signature, Budget: budget})
		if group == nil {
			break
		}
	}
	return group, verdict
}

func TestMembersDoNotWaitForEachOtherOnANodeThatTakesOnePodAtATime(t *testing.T) {
	f := fixture.New(t, cache.Options{OneAtATime: true}, 16, 16)
	f.Publish()
	if _, verdict := groupOf(f, f.Pinned(2), f.Pinned(2)); !verdict.Fits() {
		t.Error(verdict.Message)
	}
	f.Place(f.Pinned(2))
	if _, verdict := groupOf(f, f.Pinned(2)); verdict.Cause != fit.NotAlone {
		t.Errorf("beside another pod in flight: got cause %d, want NotAlone", verdict.Cause)
	}
}

func TestReplicasWithInitContainersFillANodeWithinOneBudget(t *testing.T) {
	for _, size := range []int{24, 31} {
		f := fixture.NewOn(t, cache.Options{},
			kubelet.Machine{Zones: kubelet.UniformZones(2, 32, 256*kubelet.GiB), ThreadsPerCore: 2},
			kubelet.Config{TopologyPolicy: kubelet.PolicySingleNUMANode, CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic, ReservedCPUCount: 2})
		f.Publish()
		replica := pods.New("rank", pods.Init("fetch", pods.CPU(4)), pods.App("app", pods.CPU(4), pods.Memory("2Gi")))
		if _, verdict := groupOf(f, slices.Repeat([]*v1.Pod{replica}, size)...); !verdict.Fits() {
			t.Errorf("%d replicas: %s", size, verdict.Message)
		}
	}
}

// share is the members that a gang has on one node.
type share struct {
	*fixture.Node
	members []*v1.Pod
	group   *fit.Group
}

// TestGangsAgainstEveryPlacementAndOrder places gangs on two small nodes as a trial
// does, and has the real kubelets admit them. The reference tries every placement
// and every order on those kubelets.
func TestGangsAgainstEveryPlacementAndOrder(t *testing.T) {
	runs, tally := uint64(100), map[string]int{}
	if os.Getenv("NUMAFIT_SOAK") != "" {
		runs = 1000
	}
	for seed := range runs {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 3))
			nodes, replicas := []*share{smallNode(t, r), smallNode(t, r)}, seed%3 == 0
			gang := randomGang(r, replicas)
			possible, placed := fitsSomehow(nodes, gang), placeGang(t, nodes, gang)
			for _, n := range nodes {
				if placed && !n.admitsInTurns(r) {
					t.Errorf("a member is rejected, with the turns %v", n.group.Turns)
				}
				if placed && n.group.Turns != nil {
					tally["bound in turns"]++
				}
			}
			switch {
			case !possible && placed:
				t.Error("the reference misses a placement")
			case !possible:
				tally["cannot fit"]++
			case replicas && !placed:
				t.Errorf("%d replicas of %s can fit, and are refused", len(gang), fixture.Describe(gang[0]))
			case replicas:
				tally["replicas placed"]++
			case placed:
				tally["unlike members placed"]++
			default:
				tally["unlike members missed"]++
			}
		})
	}
	t.Log(tally)
	for _, name := range []string{"bound in turns", "cannot fit", "replicas placed", "unlike members placed"} {
		if tally[name] == 0 {
			t.Errorf("no run had the case %q", name)
		}
	}
}

func smallNode(t *testing.T, r *rand.Rand) *share {
	machine, config := kubelet.Simple(2+r.IntN(7), 2+r.IntN(7))
	config.TopologyScope = fixture.Pick(r, kubelet.ScopeContainer, kubelet.ScopePod)
	config.TopologyPolicy = fixture.Pick(r, kubelet.PolicySingleNUMANode, kubelet.PolicySingleNUMANode, kubelet.PolicyRestricted)
	n := &share{Node: fixture.NewOn(t, cache.Options{}, machine, config)}
	n.Publish()
	n.group = fit.NewGroup(n.View(fixture.NodeName))
	return n
}

func randomGang(r *rand.Rand, replicas bool) (gang []*v1.Pod) {
	var containers []pods.Option
	for i := range 2 + r.IntN(4) {
		if i == 0 || !replicas {
			containers = []pods.Option{pods.App("app", pods.CPU(1+r.IntN(7)))}
			if r.IntN(5) == 0 {
				containers = append(containers, pods.Sidecar("sidecar", pods.CPU(1)))
			}
		}
		gang = append(gang, pods.New(fmt.Sprint("member-", i), containers...))
	}
	return gang
}

// placeGang gives each member the node with the best score.
func placeGang(t *testing.T, nodes []*share, gang []*v1.Pod) bool {
	scorer := newScorer(t)
	for _, pod := range gang {
		var best *share
		var bestScore int64
		var bestGroup *fit.Group
		for _, n := range nodes {
			q := n.Question(pod)
			q.Scorer = scorer
			if group, verdict := n.group.With(q); verdict.Fits() && (best == nil || verdict.Score > bestScore) {
				best, bestScore, bestGroup = n, verdict.Score, group
			}
		}
		if best == nil {
			return false
		}
		best.members, best.group = append(best.members, pod), bestGroup
	}
	return true
}

// admitsInTurns tries several of the orders that the turns leave open.
func (n *share) admitsInTurns(r *rand.Rand) bool {
	for range 4 {
		indexes := r.Perm(len(n.members))
		if n.group.Turns != nil {
			slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(n.group.Turns[a], n.group.Turns[b]) })
		}
		admitted := !slices.ContainsFunc(indexes, func(i int) bool { return !n.Kubelet.Admit(n.members[i]).Admit })
		n.undo(n.members...)
		if !admitted {
			return false
		}
	}
	return true
}

// undo takes pods off the node, so that they can be tried again. The managers keep
// a removed pod's CPUs until they purge, and would give the same UID those back.
func (n *share) undo(tried ...*v1.Pod) {
	for _, pod := range tried {
		n.Kubelet.Remove(pod.UID)
	}
	n.Kubelet.Purge()
}

func fitsSomehow(nodes []*share, gang []*v1.Pod) bool {
	first, second := map[int]bool{}, map[int]bool{}
	nodes[0].findSubsets(gang, 0, first)
	nodes[1].findSubsets(gang, 0, second)
	for subset := range first {
		if second[1<<len(gang)-1-subset] {
			return true
		}
	}
	return false
}

// findSubsets notes, as bit sets, the members that the kubelet admits in some order.
func (n *share) findSubsets(gang []*v1.Pod, admitted int, found map[int]bool) {
	found[admitted] = true
	for i, pod := range gang {
		if admitted&(1<<i) != 0 {
			continue
		}
		if n.Kubelet.Admit(pod).Admit {
			n.findSubsets(gang, admitted|1<<i, found)
		}
		n.undo(pod)
	}
}
