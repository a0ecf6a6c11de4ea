package plugin

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	toolscache "k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/scheduler/feed"
	"github.com/numafit/numafit/internal/scheduler/ranking"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
	"github.com/numafit/numafit/test/fixture"
)

// bench is the plugin with one node, and no scheduler around it. A test calls
// the extension points as the framework would.
type bench struct {
	*fixture.Node
	tb     testing.TB
	plugin *plugin
	handle *handle
	info   fwk.NodeInfo
	// informer stands for the scheduler's pod informer.
	informer toolscache.Indexer
	// beforePuttingBack is called at each step of a choice of victims.
	beforePuttingBack func(*v1.Pod)
}

// newBench returns a single-numa-node node whose zones have so many CPUs.
func newBench(tb testing.TB, cpus ...int) *bench {
	scorer, err := score.New(score.LeastFragmentation, nil)
	fixture.Must(tb, err)
	b := &bench{tb: tb, info: nodeInfo(fixture.OldNode()), beforePuttingBack: func(*v1.Pod) {}}
	client := fake.NewClientset()
	b.handle = &handle{bench: b, client: client, informers: informers.NewSharedInformerFactory(client, 0)}
	pods := b.handle.informers.Core().V1().Pods()
	b.informer = pods.Informer().GetIndexer()
	s := &shared{first: b.handle, pods: pods.Lister(), ready: make(chan struct{}), lead: func() {}}
	close(s.ready)
	s.features.EnableGenericWorkload = true
	s.waiting = waitlist.New(waitlist.Options{
		View: func(name string) *fit.NodeView { return s.cache.View(name) }, Clock: clock.RealClock{},
		NominatedFor: func(pod *v1.Pod) string { return pod.Status.NominatedNodeName },
	})
	s.ranking = &ranking.Cluster{} // The cache reports its node before addFeatures.
	b.Node = fixture.New(tb, cache.Options{Changed: s.viewChanged}, cpus...)
	s.cache, s.feed = b.Cache, &feed.Feed{}
	fixture.Must(tb, s.addFeatures(tb.Context()))
	b.plugin = &plugin{shared: s, handle: b.handle, scorer: scorer, freesZones: true, enforces: true}
	b.Publish()
	return b
}

// handle is the part of the framework that the plugin calls on.
type handle struct {
	fwk.Handle
	bench     *bench
	client    kubernetes.Interface
	informers informers.SharedInformerFactory
	// others are in the snapshot beside the bench's node.
	others []fwk.NodeInfo
	// members are those of the one pod group, which needs them all.
	members []*v1.Pod
}

func (h *handle) ClientSet() kubernetes.Interface                        { return h.client }
func (h *handle) SharedInformerFactory() informers.SharedInformerFactory { return h.informers }
func (h *handle) GetWaitingPod(types.UID) fwk.WaitingPod                 { return nil }
func (h *handle) RejectWaitingPod(types.UID) bool                        { return false }
func (h *handle) NominatedPodsForNode(string) []fwk.PodInfo              { return nil }
func (h *handle) SnapshotSharedLister() fwk.SharedLister                 { return snapshot{handle: h} }
func (h *handle) PodGroupManager() fwk.PodGroupManager                   { return groupManager{handle: h} }

type snapshot struct {
	fwk.SharedLister
	handle *handle
}

func (s snapshot) NodeInfos() fwk.NodeInfoLister           { return nodeInfos{handle: s.handle} }
func (s snapshot) PodGroups() fwk.PodGroupLister           { return podGroups{s.handle} }
func (s snapshot) PodGroupStates() fwk.PodGroupStateLister { return podGroupStates{s.handle} }

type nodeInfos struct {
	fwk.NodeInfoLister
	handle *handle
}

func (n nodeInfos) Get(string) (fwk.NodeInfo, error) { return n.handle.bench.info, nil }
func (n nodeInfos) List() ([]fwk.NodeInfo, error) {
	return append([]fwk.NodeInfo{n.handle.bench.info}, n.handle.others...), nil
}

func nodeInfo(node *v1.Node) fwk.NodeInfo {
	info := framework.NewNodeInfo()
	info.SetNode(node)
	return info
}

// fill runs pods of the given sizes one after another, and has an NRT report them.
func (b *bench) fill(cpus ...int) (pods []*v1.Pod) {
	for _, n := range cpus {
		pod := b.Run(b.Pinned(n))
		fixture.Must(b.tb, b.informer.Add(pod))
		pods = append(pods, pod)
	}
	b.Publish()
	return pods
}

// end has a pod leave the node and the informer.
func (b *bench) end(pod *v1.Pod) {
	fixture.Must(b.tb, b.informer.Delete(pod))
	b.End(pod)
}

// attempt runs PreFilter and Filter.
func (b *bench) attempt(pod *v1.Pod) (fwk.CycleState, *fwk.Status) {
	state := framework.NewCycleState()
	if _, status := b.plugin.PreFilter(b.tb.Context(), state, pod, nil); !status.IsSuccess() {
		return state, status
	}
	return state, b.filter(state, pod)
}

func (b *bench) filter(state fwk.CycleState, pod *v1.Pod) *fwk.Status {
	return b.plugin.Filter(b.tb.Context(), state, pod, b.info)
}

func (b *bench) podInfo(pod *v1.Pod) fwk.PodInfo {
	info, err := framework.NewPodInfo(pod)
	fixture.Must(b.tb, err)
	return info
}

// chooseVictims does as the stock preemption plugin does: it removes every
// candidate, and puts back each one, in the order given, that the pod can live with.
func (b *bench) chooseVictims(attempt fwk.CycleState, pod *v1.Pod, candidates ...*v1.Pod) (victims []*v1.Pod, status *fwk.Status) {
	ctx, state := b.tb.Context(), attempt.Clone()
	for _, candidate := range candidates {
		b.plugin.RemovePod(ctx, state, pod, b.podInfo(candidate), b.info)
	}
	if status := b.filter(state, pod); !status.IsSuccess() {
		return nil, status
	}
	for _, candidate := range candidates {
		b.beforePuttingBack(candidate)
		b.plugin.AddPod(ctx, state, pod, b.podInfo(candidate), b.info)
		if !b.filter(state, pod).IsSuccess() {
			if status := b.plugin.RemovePod(ctx, state, pod, b.podInfo(candidate), b.info); !status.IsSuccess() {
				return nil, status
			}
			victims = append(victims, candidate)
		}
	}
	return victims, nil
}

// woken tells whether the waitlist wakes a pod now.
func (b *bench) woken(pod *v1.Pod) bool { return b.plugin.waiting.Due()[string(pod.UID)] != nil }

func wantCode(tb testing.TB, what string, got *fwk.Status, want fwk.Code) {
	tb.Helper()
	if got.Code() != want {
		tb.Errorf("%s: got %v (%s), want %v", what, got.Code(), got.Message(), want)
	}
}
