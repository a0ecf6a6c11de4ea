package noderesourcetopology

import (
	"fmt"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/cache/waitlist"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/score"
)

// newPlugin returns a plugin with a started cache, and no scheduler around it.
// Its nodes have four zones of 32 CPUs, with 8 free in each.
func newPlugin(tb testing.TB, nodes int) (*plugin, []fwk.NodeInfo) {
	scorer, err := score.New(score.LeastFragmentation, nil)
	if err != nil {
		tb.Fatal(err)
	}
	c := &cluster{cache: cache.New(cache.Options{}), waiting: waitlist.New(clock.RealClock{})}
	var infos []fwk.NodeInfo
	for i := range nodes {
		meta := metav1.ObjectMeta{Name: fmt.Sprint("worker-", i)}
		topology := &v1alpha2.NodeResourceTopology{ObjectMeta: meta, TopologyPolicies: []string{"SingleNUMANodeContainerLevel"}}
		for zone := range 4 {
			topology.Zones = append(topology.Zones, v1alpha2.Zone{Name: fmt.Sprint("node-", zone), Type: "Node", Resources: v1alpha2.ResourceInfoList{
				{Name: "cpu", Capacity: resource.MustParse("32"), Allocatable: resource.MustParse("32"), Available: resource.MustParse("8")},
			}})
		}
		c.cache.SetTopology(c.cache.Decode(topology))
		info := framework.NewNodeInfo()
		info.SetNode(&v1.Node{ObjectMeta: meta})
		c.cache.SetNode(info.Node())
		infos = append(infos, info)
	}
	c.cache.Start()
	c.synced.Store(true)
	return &plugin{cluster: c, scorer: cache.Scorer{Rate: scorer.Score}, preemption: true}, infos
}

func TestOnlyAPodThatCouldFitAnEmptyZoneInvitesPreemption(t *testing.T) {
	p, nodes := newPlugin(t, 1)
	for cpus, want := range map[int]fwk.Code{8: fwk.Success, 9: fwk.Unschedulable, 33: fwk.UnschedulableAndUnresolvable} {
		if got := p.Filter(t.Context(), framework.NewCycleState(), pods.Pinned("pod", cpus), nodes[0]); got.Code() != want {
			t.Errorf("%d CPUs: got %v (%s), want %v", cpus, got.Code(), got.Message(), want)
		}
	}
}

func TestAnUnpinnedPodSkipsFilterAndScore(t *testing.T) {
	p, nodes := newPlugin(t, 1)
	state, pod := framework.NewCycleState(), pods.Pinned("pod", 4, pods.Burstable())
	if _, status := p.PreFilter(t.Context(), state, pod, nodes); !status.IsSkip() || !p.PreScore(t.Context(), state, pod, nodes).IsSkip() {
		t.Error("the pod is not skipped")
	}
}

func TestPodsSignAlikeOnlyIfTheyGetTheSameAnswers(t *testing.T) {
	p, _ := newPlugin(t, 0)
	sign := func(options ...pods.Option) string {
		fragments, _ := p.SignPod(t.Context(), pods.New("pod", options...))
		return fmt.Sprint(fragments)
	}
	app := pods.App("app", pods.CPU(4))
	plain := sign(app)
	if twin := sign(app, pods.Label("any", "thing")); twin != plain {
		t.Errorf("twins sign %s and %s", plain, twin)
	}
	for _, option := range []pods.Option{pods.Init("init", pods.CPU(1)), pods.Annotation(cache.AlignmentAnnotation, "restricted")} {
		if sign(app, option) == plain {
			t.Error("unlike pods sign alike")
		}
	}
}

// passAndScore returns a function that runs Filter and Score on the next node.
func passAndScore(tb testing.TB, nodeCount int) func() {
	p, nodes := newPlugin(tb, nodeCount)
	ctx, state, pod, i := tb.Context(), framework.NewCycleState(), pods.Pinned("pod", 4), 0
	return func() {
		node := nodes[i%len(nodes)]
		i++
		status := p.Filter(ctx, state, pod, node)
		if points, _ := p.Score(ctx, state, pod, node); status != nil || points == 0 {
			tb.Fatalf("got status %v and score %d", status, points)
		}
	}
}

func TestFilterAndScoreDoNotAllocate(t *testing.T) {
	if allocations := testing.AllocsPerRun(999, passAndScore(t, 1000)); allocations > 0 {
		t.Errorf("got %v allocations for each node", allocations)
	}
}

// BenchmarkFilterAndScore measures one settled node that has seen the pod's shape.
func BenchmarkFilterAndScore(b *testing.B) {
	next := passAndScore(b, 5000)
	b.ReportAllocs()
	for b.Loop() {
		next()
	}
}
