package fleet

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/placement/claims"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

// world is a fleet, with stores in place of the informers.
type world struct {
	*Fleet
	tb     testing.TB
	clock  *clocktesting.FakeClock
	nodes  toolscache.Indexer
	faults []Fault
	views  map[string]*fit.NodeView
}

func newWorld(tb testing.TB) *world {
	nodes := toolscache.NewIndexer(toolscache.MetaNamespaceKeyFunc, nil)
	w := &world{tb: tb, clock: clocktesting.NewFakeClock(fixture.Epoch), nodes: nodes, views: map[string]*fit.NodeView{}}
	w.Fleet = New(Options{
		Nodes: corelisters.NewNodeLister(w.nodes), DRA: func() *claims.Objects { return &claims.Objects{} }, PoolLabel: "pool",
		Report: func(_ context.Context, fault Fault) bool {
			w.faults = append(w.faults, fault)
			return true
		},
		View: func(name string) *fit.NodeView { return w.views[name] }, Ours: fixture.Ours, Clock: w.clock,
		Leading: func() bool { return true },
	})
	return w
}

// gpuNode returns a node with two zones of so many CPUs, and 2 GPUs in each, that runs some pods.
func gpuNode(tb testing.TB, cpus int, running ...*v1.Pod) (*fixture.Node, *v1.Node) {
	machine, config := kubelet.Simple(cpus, cpus)
	machine.Devices = append(kubelet.Devices(pods.GPU, 2, 0), kubelet.Devices(pods.GPU, 2, 1)...)
	n, object := fixture.NewOn(tb, cache.Options{}, machine, config), fixture.OldNode()
	n.Publish()
	for _, pod := range running {
		n.Run(pod)
	}
	n.Publish()
	object.Status.Allocatable = pods.CPU(2 * cpus)
	maps.Copy(object.Status.Allocatable, pods.GPUs(4))
	maps.Copy(object.Status.Allocatable, pods.Memory("64Gi"))
	return n, object
}

// add adds a copy of a node, with its pods.
func (w *world) add(name string, n *fixture.Node, object *v1.Node) {
	object = object.DeepCopy()
	object.Name = name
	fixture.Must(w.tb, w.nodes.Add(object))
	w.views[name] = fit.NewView(n.View(fixture.NodeName).Node)
	for _, pod := range n.Running {
		pod = new(*pod)
		pod.Spec.NodeName = name
		w.PodChanged(nil, pod)
	}
}

func (w *world) wantResources(cpus, gpus Amount) {
	w.tb.Helper()
	if diff := cmp.Diff(map[string]Amount{"cpu": cpus, pods.GPU: gpus}, w.Room().Resources); diff != "" {
		w.tb.Errorf("resources (-want +got):\n%s", diff)
	}
}

func TestRoomFollowsTheNodesAndTheirPods(t *testing.T) {
	w := newWorld(t)
	trainer := func(name string) *v1.Pod { return pods.New(name, pods.App("app", pods.CPU(6), pods.GPUs(1))) }
	busy, object := gpuNode(t, 10, trainer("a"), trainer("b"))
	idle, _ := gpuNode(t, 10)
	w.add("busy", busy, object)
	w.add("idle", idle, object)
	// By its totals each node takes one more trainer than its zones do.
	w.wantResources(Amount{40, 28, 12}, Amount{8, 6, 2})
	if room := w.Room(); room.Zones != 4 || room.FreeZones != 2 || room.Kubelets[numa.Version{Major: 1, Minor: numa.DefaultMinor}] != 2 {
		t.Errorf("room = %+v", room)
	}

	// A pod that is not pinned changes no view, and takes from the totals all the same.
	unpinned := pods.Pinned("unpinned", 3, pods.Burstable(), pods.OnNode("busy"))
	w.PodChanged(nil, unpinned)
	w.wantResources(Amount{40, 25, 6}, Amount{8, 6, 1})
	resized := pods.Pinned("unpinned", 1, pods.Burstable(), pods.OnNode("busy"))
	resized.UID, resized.Generation = unpinned.UID, 2
	w.PodChanged(unpinned, resized)
	w.wantResources(Amount{40, 27, 12}, Amount{8, 6, 2})
	w.PodDeleted(resized)

	object.Spec.Unschedulable = true
	w.add("idle", idle, object)
	w.wantResources(Amount{20, 8, 6}, Amount{4, 2, 1})
}

func TestRoomIsStrandedForWaitingPodsAndNotForDaemonSets(t *testing.T) {
	w := newWorld(t)
	daemon := func(name string) *v1.Pod {
		pod := pods.Pinned(name, 2)
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
		return pod
	}
	n, object := gpuNode(t, 12, pods.New("trainer", pods.App("app", pods.CPU(7), pods.GPUs(1))),
		pods.Pinned("web-0", 1), pods.Pinned("web-1", 1), daemon("d-0"), daemon("d-1"), daemon("d-2"), pods.Pinned("other", 3))
	w.add("n", n, object)
	// The zones have 1 and 5 CPUs free. That would strand 2 for a DaemonSet's pod, and strands 3 for the pod of 3.
	w.wantResources(Amount{24, 6, 3}, Amount{4, 3, 0})
	w.PodChanged(nil, pods.New("elsewhere", pods.App("app", pods.CPU(6), pods.GPUs(2)), pods.Selecting("pool", "other")))
	w.wantResources(Amount{24, 6, 3}, Amount{4, 3, 0})
	waiting := pods.New("waiting", pods.App("app", pods.CPU(6), pods.GPUs(3)))
	w.PodChanged(nil, waiting)
	w.wantResources(Amount{24, 6, 6}, Amount{4, 3, 3})
	w.PodDeleted(waiting)
	w.wantResources(Amount{24, 6, 3}, Amount{4, 3, 0})
}

func TestRoomByPoolLabel(t *testing.T) {
	w := newWorld(t)
	n, object := gpuNode(t, 10, pods.Pinned("pod", 6))
	for i := range maxPools + 2 {
		object.Labels = map[string]string{"pool": fmt.Sprintf("%02d", i)}
		w.add(fmt.Sprint("node-", i), n, object)
	}
	got := w.Room().Pools
	if len(got) != maxPools+1 || got["00"]["cpu"] != (Amount{20, 14, 6}) || got[otherPools]["cpu"] != (Amount{40, 28, 12}) {
		t.Errorf("%d pools; the first has %v, and the rest %v", len(got), got["00"], got[otherPools])
	}
}

func TestAPodWaitsFromItsCreationOrItsLastGate(t *testing.T) {
	w := newWorld(t)
	created := func(pod *v1.Pod) *v1.Pod {
		pod.CreationTimestamp = metav1.NewTime(fixture.Epoch.Add(-time.Hour))
		w.PodChanged(nil, pod)
		return pod
	}
	want := func(queued int, longest time.Duration) {
		t.Helper()
		if diff := cmp.Diff(Waiting{map[string]int{reasonQueued: queued, reasonOther: 0}, longest}, w.Waiting()); diff != "" {
			t.Errorf("waiting (-want +got):\n%s", diff)
		}
	}
	created(pods.Pinned("foreign", 1, pods.Scheduler(v1.DefaultSchedulerName)))
	created(pods.Pinned("unpinned", 1, pods.Burstable()))
	gated := created(pods.Pinned("gated", 1, func(p *v1.Pod) { p.Spec.SchedulingGates = []v1.PodSchedulingGate{{Name: "queue"}} }))
	want(0, 0)

	released := gated.DeepCopy()
	released.Spec.SchedulingGates = nil
	w.PodChanged(gated, released)
	w.clock.Step(time.Minute)
	want(1, time.Minute)
	old := created(pods.Pinned("old", 1))
	want(2, 61*time.Minute)

	w.PodDeleted(old)
	w.PodChanged(released, fixture.Bound(released))
	want(0, 0)
}

// BenchmarkRoom is one scrape at 5,000 nodes with 30 pinned pods each, with a pod replaced on some nodes since the last.
func BenchmarkRoom(b *testing.B) {
	var running []*v1.Pod
	for i := range 30 {
		running = append(running, pods.Pinned(fmt.Sprint("pod-", i), 2+i%3))
	}
	n, object := gpuNode(b, 64, running...)
	w := newWorld(b)
	for i := range 5000 {
		w.add(fmt.Sprint("node-", i), n, object)
	}
	for _, changed := range []int{0, 250, 5000} {
		b.Run(fmt.Sprint(changed, " changed"), func(b *testing.B) {
			w.Room()
			for b.Loop() {
				for i := range changed {
					pod := w.hosts[fmt.Sprint("node-", i)].pods[0]
					w.PodDeleted(pod)
					w.PodChanged(nil, pod)
				}
				w.Room()
			}
		})
	}
}
