package plugin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"

	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func TestOnlyAPodThatCouldFitAnEmptyZoneInvitesPreemption(t *testing.T) {
	b := newBench(t, 16, 16)
	b.fill(9, 9)
	for cpus, want := range map[int]fwk.Code{7: fwk.Success, 8: fwk.Unschedulable, 33: fwk.UnschedulableAndUnresolvable} {
		_, status := b.attempt(b.Pinned(cpus))
		wantCode(t, fmt.Sprint(cpus, " CPUs"), status, want)
	}
}

func TestOnlyAPinnedPodOfLowerPriorityInvitesTheStockPreemption(t *testing.T) {
	b := newBench(t, 16, 16)
	b.plugin.facts.EvictsByPriority = true
	b.fill(9, 9)
	unpinned, pod := b.Pinned(1, pods.Burstable()), b.Pinned(8)
	unpinned.Spec.Priority = new(int32(-1))
	b.Admit(unpinned)
	_, status := b.attempt(pod)
	wantCode(t, "with only an unpinned pod to evict", status, fwk.UnschedulableAndUnresolvable)

	pod.Status.NominatedNodeName = fixture.NodeName
	_, status = b.attempt(pod)
	wantCode(t, "with a nomination", status, fwk.Unschedulable)

	pod.Status.NominatedNodeName, pod.Spec.Priority = "", new(int32(1))
	_, status = b.attempt(pod)
	wantCode(t, "with a higher priority", status, fwk.Unschedulable)
}

func TestAnUnpinnedPodSkipsFilterAndScore(t *testing.T) {
	b, pod := newBench(t, 8, 8), pods.Pinned("pod", 4, pods.Burstable())
	state, status := b.attempt(pod)
	wantCode(t, "PreFilter", status, fwk.Skip)
	wantCode(t, "PreScore", b.plugin.PreScore(t.Context(), state, pod, nil), fwk.Skip)
}

func TestReserveRefusesANodeThatFilledAfterFilter(t *testing.T) {
	b := newBench(t, 8, 2)
	pod := b.Pinned(6)
	state, status := b.attempt(pod)
	wantCode(t, "Filter", status, fwk.Success)
	b.fill(6)
	wantCode(t, "Reserve", b.plugin.Reserve(t.Context(), state, pod, fixture.NodeName), fwk.Unschedulable)
	b.WantAssumed(0)
	if !b.woken(pod) {
		t.Error("the pod is not retried, though other nodes may have passed Filter")
	}
}

func TestVerdictsAreLoggedAtLevelFive(t *testing.T) {
	b := newBench(t, 8, 8)
	for verbosity, want := range map[int]bool{4: false, 5: true} {
		var log strings.Builder
		ctx := klog.NewContext(t.Context(), funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{Verbosity: verbosity}))
		state, pod := framework.NewCycleState(), b.Pinned(30)
		b.plugin.PreFilter(ctx, state, pod, nil)
		b.filter(state, pod)
		if got := strings.Contains(log.String(), `"reason"="too_large"`); got != want {
			t.Errorf("at level %d the log is %q", verbosity, log.String())
		}
	}
}

// passAndScore returns a function that runs Filter and Score on the next of many nodes.
func passAndScore(tb testing.TB, count int) func() {
	b := newBench(tb, 32, 32, 32, 32)
	latest := b.Decode(b.Scan())
	nodes := make([]fwk.NodeInfo, count)
	for i := range nodes {
		latest.Node = fmt.Sprint("worker-", i)
		nodes[i] = nodeInfo(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: latest.Node}})
		b.SetNode(nodes[i].Node())
		b.SetNRT(latest)
	}
	b.Expire()
	ctx, pod, i := tb.Context(), b.Pinned(4), 0
	state, _ := b.attempt(pod)
	return func() {
		node := nodes[i%len(nodes)]
		i++
		status := b.plugin.Filter(ctx, state, pod, node)
		if points, _ := b.plugin.Score(ctx, state, pod, node); status != nil || points == 0 {
			tb.Fatalf("got status %v and score %d", status, points)
		}
	}
}

func TestFilterAndScoreDoNotAllocate(t *testing.T) {
	if allocations := testing.AllocsPerRun(999, passAndScore(t, 1000)); allocations > 0 {
		t.Errorf("got %v allocations for each node", allocations)
	}
}

// BenchmarkFilterAndScore measures one node that has no pending events and has
// checked an equivalent pod before.
func BenchmarkFilterAndScore(b *testing.B) {
	next := passAndScore(b, 5000)
	b.ReportAllocs()
	for b.Loop() {
		next()
	}
}

func TestAPodThatNeedsAFeatureThatIsOffGoesNowhere(t *testing.T) {
	claiming, member := pods.New("pod", pods.App("app")), pods.New("pod", pods.App("app"))
	claiming.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu"}}
	member.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: new("gang")}
	for gate, pod := range map[string]*v1.Pod{"DynamicResourceAllocation": claiming, "GenericWorkload": member} {
		b := newBench(t, 8, 8)
		b.plugin.features = feature.Features{EnableDynamicResourceAllocation: true, EnableGenericWorkload: true}
		_, status := b.attempt(pod)
		wantCode(t, "with "+gate, status, fwk.Skip)

		b.plugin.features = feature.Features{}
		for _, b.plugin.enforces = range []bool{false, true} {
			if _, status = b.attempt(pod); status.Code() != fwk.UnschedulableAndUnresolvable || !strings.Contains(status.Message(), gate) {
				t.Errorf("without %s: got %v", gate, status)
			}
		}
	}
}
