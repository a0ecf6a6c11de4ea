package autoscaling

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/autoscaler"
	"github.com/numafit/numafit/test/fixture"
)

// hold is one pass of the hold controller, some time after the last. It returns each node's reason, or "-".
func (w *world) hold(after time.Duration) string {
	w.now = w.now.Add(after)
	c := w.watch()
	c.drifted = w.drifted
	holds := w.delay.apply(c.nodes, chooseHolds(c), w.now)
	var reasons []string
	for _, m := range w.machines {
		for key, value := range annotationChanges(m.object, holds[m.object.Name]) {
			delete(m.object.Annotations, key)
			if value != nil {
				metav1.SetMetaDataAnnotation(&m.object.ObjectMeta, key, *value)
			}
		}
		reasons = append(reasons, cmp.Or(string(holds[m.object.Name]), "-"))
	}
	return strings.Join(reasons, " ")
}

// drain removes nodes. Their pods come back in a random order, each on the node whose zones score best.
func (w *world) drain(random *rand.Rand, names []string) (lost int) {
	var evicted []*v1.Pod
	w.machines = slices.DeleteFunc(w.machines, func(m *machine) bool {
		goes := slices.Contains(names, m.object.Name)
		if goes {
			evicted = append(evicted, m.running...)
		}
		return goes
	})
	random.Shuffle(len(evicted), func(i, j int) { evicted[i], evicted[j] = evicted[j], evicted[i] })
	scorer, err := score.New(score.LeastFragmentation, nil)
	fixture.Must(w.t, err)
	for _, old := range evicted {
		pod := w.newPod(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "replacement"}, Spec: old.Spec})
		pod.Spec.NodeName = ""
		placer := placement.Placer{Scorer: scorer, Pack: true}
		for _, n := range w.watch().readNodes(func(*node) bool { return true }) {
			placer.Nodes = append(placer.Nodes, n.Node)
		}
		if spots := placer.Place(new(placement.Simulator).NewPod(pod), 1); len(spots) == 0 || !w.admit(w.machines[spots[0].Node], pod) {
			lost++
		}
	}
	return lost
}

// leastNodes is the fewest nodes of two zones that hold pods of these sizes, by an exhaustive search.
func leastNodes(sizes []int, zone int) int {
	slices.SortFunc(sizes, func(a, b int) int { return b - a })
	var fit func(sizes, free []int) bool
	fit = func(sizes, free []int) bool {
		if len(sizes) == 0 {
			return true
		}
		for i, left := range free {
			if left >= sizes[0] && slices.Index(free, left) == i {
				free[i] -= sizes[0]
				found := fit(sizes[1:], free)
				free[i] = left
				if found {
					return true
				}
			}
		}
		return false
	}
	nodes := 1
	for !fit(sizes, slices.Repeat([]int{zone}, 2*nodes)) {
		nodes++
	}
	return nodes
}

func TestRandomPoolsShrinkAndLoseNoPod(t *testing.T) {
	lostWithoutHolds, seeds := 0, uint64(16)
	if os.Getenv("NUMAFIT_SOAK") != "" {
		seeds = 300
	}
	for seed := range seeds {
		for _, holds := range []bool{true, false} {
			random := rand.New(rand.NewPCG(seed, 0))
			zone := 7 + random.IntN(9)
			p, shapes := zones("pool", zone, zone), make([]int, 1+random.IntN(3))
			for i := range shapes {
				shapes[i] = 2 + random.IntN(zone-2)
			}
			w := newWorld(t, p)
			w.style = autoscaler.Styles[seed%2]
			var sizes []int
			for range 4 + random.IntN(5) {
				m := w.addNode(p)
				for range 1 + random.IntN(3) {
					if cpus := fixture.Pick(random, shapes...); w.admit(m, w.newPod(pods.Pinned("running", cpus))) {
						sizes = append(sizes, cpus)
					}
				}
			}

			// With no new nodes, each round that changes something removes one at least.
			lost := 0
			for range 2 * len(w.machines) {
				if holds {
					w.hold(time.Minute)
				}
				lost += w.drain(random, w.style.Shrink(w.nodes(), w.bound()))
			}
			if least := leastNodes(sizes, zone); !holds {
				lostWithoutHolds += lost
			} else if lost > 0 || len(w.machines) > least+1 {
				t.Errorf("seed %d: pods of %v CPUs in zones of %d: %d are lost, and %d nodes are left where %d would do", seed, sizes, zone, lost, len(w.machines), least)
			}
		}
	}
	t.Logf("without holds, %d pods are lost", lostWithoutHolds)
	if lostWithoutHolds == 0 {
		t.Error("the autoscaler does no harm, so the holds prove nothing")
	}
}

func TestWhichNodesAreHeld(t *testing.T) {
	annotate := func(key, value string) func(*world) {
		return func(w *world) { w.machines[2].object.Annotations = map[string]string{key: value} }
	}
	lax := sevens
	lax.config.TopologyPolicy = kubelet.PolicyBestEffort
	for _, test := range []struct {
		name string
		// The first two nodes have no zone for a further pod of 4 CPUs. The third has one such pod.
		pool    pool
		options []pods.Option
		change  func(*world)
		want    string
	}{
		{name: "room in the totals is none", want: "needed needed needed"},
		{name: "no zone refuses a pod under best-effort", pool: lax, want: "- - -"},
		{name: "unless the pod insists", pool: lax, options: []pods.Option{pods.Annotation(fit.AlignmentAnnotation, "single-numa-node")}, want: "- - needed"},
		{name: "a daemon goes with its node", options: []pods.Option{ownedByDaemonSet}, want: "needed needed -"},
		{name: "an unpinned pod needs no zone", options: []pods.Option{pods.Burstable()}, want: "needed needed -"},
		{name: "only one of two can go", change: func(w *world) { w.addNode(sevens, 4) }, want: "needed needed - needed"},
		{name: "an empty node may go too, so it is no room", change: func(w *world) { w.addNode(sevens) }, want: "needed needed needed -"},
		{name: "unless no autoscaler manages it", change: func(w *world) { w.addNode(sevens).object.Spec.ProviderID = "" }, want: "needed needed - -"},
		{
			name: "a selector rules room out", options: []pods.Option{inPool("sevens")}, want: "- needed needed -",
			change: func(w *world) {
				w.addNode(zones("other", 7, 7)).object.Spec.ProviderID = ""
				w.run(w.machines[2], 4, inPool("sevens"))
			},
		},
		{name: "a volume may", options: []pods.Option{withVolume}, change: func(w *world) { w.addNode(sevens, 4) }, want: "needed needed unchecked -"},
		{name: "no NRT", change: func(w *world) { w.machines[2].noNRT = true }, want: "needed needed no_topology"},
		{name: "drifted", change: func(w *world) { w.drifted = sets.New(w.machines[2].object.Name) }, want: "needed needed -"},
		{name: "not ready", change: func(w *world) { w.machines[2].object.Status.Conditions = nil }, want: "needed needed -"},
		{name: "someone keeps it", change: annotate(keepKeys[0], "true"), want: "needed needed kept_by_others"},
		{name: "someone lets it go", change: annotate(keepKeys[1], "false"), want: "needed needed -"},
	} {
		t.Run(test.name, func(t *testing.T) {
			w, p := newWorld(t), sevens
			if test.pool.name != "" {
				p = test.pool
			}
			w.addNode(p, 4, 4)
			w.addNode(p, 4, 4)
			w.run(w.addNode(p), 4, test.options...)
			if test.change != nil {
				test.change(w)
			}
			if got := w.hold(0); got != test.want {
				t.Errorf("the holds are %q, want %q", got, test.want)
			}
		})
	}
}

func TestAReleaseWaitsAMinuteAndLeavesOthersAnnotations(t *testing.T) {
	w := newWorld(t)
	theirs := map[string]string{keepKeys[0]: "true"}
	first, second := w.addNode(sevens, 4), w.addNode(sevens, 4, 4)
	second.object.Annotations = maps.Clone(theirs)
	step := func(after time.Duration, want string) {
		t.Helper()
		if got := w.hold(after); got != want {
			t.Fatalf("the holds are %q, want %q", got, want)
		}
	}
	step(0, "needed kept_by_others")

	spare := w.addNode(sevens)
	spare.object.Spec.ProviderID = ""
	step(0, "needed kept_by_others -")
	spare.object.Spec.Unschedulable = true
	step(50*time.Second, "needed kept_by_others -")
	spare.object.Spec.Unschedulable = false
	step(0, "needed kept_by_others -")
	step(50*time.Second, "needed kept_by_others -")
	step(10*time.Second, "- kept_by_others -")

	w.drifted = sets.New(second.object.Name)
	step(0, "needed kept_by_others -")
	step(time.Minute, "needed - -")
	if first.object.Annotations[keepKeys[0]] != "true" || first.object.Annotations[keepKeys[1]] != "true" || !maps.Equal(second.object.Annotations, theirs) {
		t.Errorf("the annotations are %v and %v", first.object.Annotations, second.object.Annotations)
	}
}

// BenchmarkChooseHolds has nodes of 30 pods, ten of them pinned, in a pool that is full and in one that is half empty.
func BenchmarkChooseHolds(b *testing.B) {
	for _, zone := range []int{24, 48} {
		for _, nodes := range []int{500, 5000} {
			w := newWorld(b)
			m := w.addNode(zones("pool", zone, zone), 8, 8, 4, 4, 4, 4, 4, 2, 2, 2)
			for range 20 {
				w.run(m, 0, pods.Burstable())
			}
			one := w.watch()
			var c cluster
			for i := range nodes {
				object, topology := *one.nodes[0], one.topologies[0]
				object.Name = fmt.Sprint("node-", i)
				topology.Node = object.Name
				c.nodes, c.topologies = append(c.nodes, &object), append(c.topologies, topology)
				for _, pod := range one.pods {
					copied := *pod
					copied.node, copied.name = object.Name, pod.name+object.Name
					c.pods = append(c.pods, &copied)
				}
			}
			b.Run(fmt.Sprintf("%d nodes with zones of %d CPUs", nodes, zone), func(b *testing.B) {
				var holds map[string]placement.HoldReason
				for b.Loop() {
					holds = chooseHolds(c)
				}
				b.ReportMetric(float64(nodes-len(holds)), "released")
			})
		}
	}
}
