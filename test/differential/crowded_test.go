package differential

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// crowdedNode is a real kubelet on which many pods may give something back at any moment.
type crowdedNode struct {
	*Node
	t      *testing.T
	random *rand.Rand
	// countsOnly shows the node as other publishers do, with no pod's zones.
	countsOnly bool
	made       int

	history orders.History
	// releases makes each of the history's releases on the kubelet.
	releases []func()
}

func newCrowdedNode(t *testing.T, seed uint64, leaving int) *crowdedNode {
	n := &crowdedNode{t: t, random: rand.New(rand.NewPCG(seed, uint64(leaving)))}
	pick := func(choices ...string) string { return choices[n.random.IntN(len(choices))] }
	zones := 2 << n.random.IntN(2)
	cpus := 2 * max(leaving*(3+n.random.IntN(3))/zones/2, 8)
	machine := kubelet.Machine{
		Zones: kubelet.UniformZones(zones, cpus/2, int64(2*cpus)*kubelet.GiB), ThreadsPerCore: 2,
		Devices: kubelet.DevicesPerZone(pods.GPU, slices.Repeat([]int{cpus / 6}, zones)...),
	}
	config := kubelet.Config{
		TopologyPolicy: pick(kubelet.PolicySingleNUMANode, kubelet.PolicyRestricted, kubelet.PolicyBestEffort, kubelet.PolicyNone),
		TopologyScope:  pick(kubelet.ScopeContainer, kubelet.ScopeContainer, kubelet.ScopePod),
		MemoryPolicy:   pick(kubelet.MemoryNone, kubelet.MemoryStatic),
		CPUPolicy:      kubelet.CPUStatic, ReservedCPUs: cpuset.New(0, 1),
	}
	n.countsOnly = n.random.IntN(5) == 0
	if n.countsOnly {
		// Counts tell the whole truth only on so plain a node.
		config.TopologyPolicy, machine.ThreadsPerCore = kubelet.PolicySingleNUMANode, 1
		machine.Zones = kubelet.UniformZones(zones, cpus, int64(2*cpus)*kubelet.GiB)
	} else if n.random.IntN(4) == 0 {
		config.CPUOptions = map[string]string{"full-pcpus-only": "true"}
	}
	var err error
	n.Node, err = NewNode(machine, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close() })
	n.fill(leaving)
	return n
}

// pod returns a pod whose containers ask for up to so many CPUs, and about as many Gi.
func (n *crowdedNode) pod(size int, withInit bool) *v1.Pod {
	resources := func() []v1.ResourceList {
		cpus := 1 + n.random.IntN(size)
		if len(n.Config().CPUOptions) > 0 {
			cpus += cpus % 2
		}
		list := []v1.ResourceList{pods.CPU(cpus), pods.Memory(fmt.Sprintf("%dMi", 100+n.random.IntN(1500*size)))}
		if n.random.IntN(8) == 0 {
			list = append(list, pods.GPUs(1))
		}
		return list
	}
	options := []pods.Option{pods.App("app", resources()...)}
	if withInit {
		options = append(options, pods.Init("init", resources()...))
	}
	n.made++
	return pods.New(fmt.Sprint("pod-", n.made), options...)
}

// fill admits pods of which some are terminating, and the others hold init memory.
func (n *crowdedNode) fill(leaving int) {
	var running []*v1.Pod
	for try := 0; try < 2*leaving && len(running) < leaving; try++ {
		pod := n.pod(3, !n.countsOnly && n.random.IntN(3) == 0)
		if n.Admit(pod).Admit {
			running = append(running, pod)
		} else {
			n.Remove(pod.UID)
		}
	}
	n.Purge()
	observe := n.Observe
	if n.countsOnly {
		observe = n.ObserveCounts
	}
	snapshot, err := observe(n.t.Context())
	if err != nil {
		n.t.Fatal(err)
	}
	n.history = orders.History{Machine: snapshot.Machine, State: &snapshot.State}
	for _, pod := range running {
		release, act := orders.Release{Unplaced: numa.Compile(pod)}, func() { n.Remove(pod.UID) }
		for i := range snapshot.Pods {
			switch reported := &snapshot.Pods[i]; {
			case reported.UID != pod.UID:
			case reported.Temporary.IsEmpty():
				release = orders.Release{Holding: &reported.Holding}
			default:
				release, act = orders.Release{Holding: &reported.Temporary}, func() { n.Start(pod.UID) }
			}
		}
		release.When.By = orders.Never
		n.history.Releases, n.releases = append(n.history.Releases, release), append(n.releases, act)
	}
}

// admitsAll admits pods in a random order, with releases in between, and then removes them.
func (n *crowdedNode) admitsAll(group []*v1.Pod, release func()) bool {
	all := true
	var admitted []*v1.Pod
	for turn, i := range n.random.Perm(len(group)) {
		if turn > 0 && n.random.IntN(8) == 0 {
			release()
		}
		pod := group[i].DeepCopy()
		n.made++
		pod.UID += pods.New(fmt.Sprint("try-", n.made)).UID
		all = n.Admit(pod).Admit && all
		admitted = append(admitted, pod)
	}
	for _, pod := range admitted {
		n.Remove(pod.UID)
	}
	return all
}

// The pods leave in a random order, and the real kubelet is asked all along the way.
func TestPodsThatFitACrowdedNodeAreAdmittedWhoeverLeaves(t *testing.T) {
	nodes := map[int]uint64{13: 16, 110: 2}
	if os.Getenv("NUMAFIT_SOAK") != "" {
		nodes = map[int]uint64{13: 150, 110: 20}
	}
	var fitting, refused, confirmed int
	for leaving, count := range nodes {
		for seed := range count {
			t.Run(fmt.Sprintf("%d leaving, seed %d", leaving, seed), func(t *testing.T) {
				n := newCrowdedNode(t, seed, leaving)
				// Each pod that fits is assumed while the next is checked.
				var group, rejectable []*v1.Pod
				for range 4 {
					pod := n.pod(6, true)
					candidate := orders.Pod{Demand: numa.Compile(pod)}
					switch outcome := n.history.Check(candidate, orders.NewBudget()).Outcome; {
					case outcome == orders.Fits:
						group = append(group, pod)
						n.history.Admissions = append(n.history.Admissions, orders.Admission{
							Pod: candidate, When: orders.Window{By: orders.Never}, InitMemoryBy: orders.Never,
						})
					case outcome == orders.Rejected && len(group) == 0:
						rejectable = append(rejectable, pod)
					}
				}
				fitting, refused = fitting+len(group), refused+len(rejectable)

				turns := n.random.Perm(len(n.releases))
				release := func() {
					if len(turns) > 0 {
						n.releases[turns[0]]()
						turns = turns[1:]
					}
				}
				for round := 0; len(turns) > 0; round++ {
					if !n.admitsAll(group, release) {
						t.Fatalf("the kubelet rejected one of %d pods that fit, with %d pods yet to leave", len(group), len(turns))
					}
					before := len(rejectable)
					rejectable = slices.DeleteFunc(rejectable, func(pod *v1.Pod) bool { return !n.admitsAll([]*v1.Pod{pod}, release) })
					confirmed += before - len(rejectable)
					// Most trouble comes while little has been freed, so the first steps are the smallest.
					for range 1 + round/8 {
						release()
					}
				}
			})
		}
	}
	t.Logf("%d pods fitted; of %d refused ones, the kubelet rejected %d in the sampled orders", fitting, refused, confirmed)
	if fitting == 0 || confirmed == 0 {
		t.Error("a kind of case never came up")
	}
}
