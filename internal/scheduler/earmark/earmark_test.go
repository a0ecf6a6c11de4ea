package earmark_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/scheduler/earmark"
	"github.com/numafit/numafit/test/fixture"
)

var policy = earmark.Policy{After: time.Minute, Timeout: 10 * time.Minute, MaxNodesPercent: 50}

// world is a keeper, and nodes that have the kubelet's real managers.
type world struct {
	t      *testing.T
	clock  *clocktesting.FakeClock
	keeper *earmark.Keeper
	nodes  map[string]*fixture.Node
	// byTotals is what the other plugins add to a node's count. Below 0 they refuse the node.
	byTotals   map[string]int
	signatures fit.Signatures
	pending    map[string]*v1.Pod
	// told is what the keeper has reported.
	told []string
}

func newWorld(t *testing.T) *world {
	w := &world{
		t: t, clock: clocktesting.NewFakeClock(fixture.Epoch),
		nodes: map[string]*fixture.Node{}, byTotals: map[string]int{}, pending: map[string]*v1.Pod{},
	}
	w.lead()
	return w
}

// lead starts with an empty keeper, as a new leader does.
func (w *world) lead() {
	w.keeper = earmark.New(earmark.Options{
		Clock:   w.clock,
		Current: func(pod *v1.Pod) *v1.Pod { return w.pending[pod.Name] },
		Began: func(_ *v1.Pod, e podinfo.Earmark, inTheWay int) {
			w.told = append(w.told, fmt.Sprint(e.Node, " ", inTheWay))
		},
		Ended: func(_ *v1.Pod, e podinfo.Earmark, result earmark.Result) {
			w.told = append(w.told, fmt.Sprint(e.Node, " ", result))
		},
	})
}

func job(cpus int) *v1.Pod {
	return pods.Pinned("job", cpus, func(p *v1.Pod) { p.Spec.RestartPolicy = v1.RestartPolicyNever })
}

func daemon(cpus int) *v1.Pod {
	return pods.Pinned("daemon", cpus, func(p *v1.Pod) { p.Spec.RestartPolicy = v1.RestartPolicyAlways })
}

// node adds a node with two zones of 8 CPUs. The kubelet fills zone 0 first.
func (w *world) node(name string, residents ...*v1.Pod) *fixture.Node {
	n := fixture.New(w.t, cache.Options{}, 8, 8)
	w.nodes[name] = n
	w.run(n, residents...)
	return n
}

func (w *world) run(n *fixture.Node, residents ...*v1.Pod) {
	n.Publish()
	for _, pod := range residents {
		pod.Name += string(pod.UID)
		n.Run(pod)
		n.Publish()
	}
}

func (w *world) Size() int            { return len(w.nodes) }
func (w *world) Candidates() []string { return slices.Collect(maps.Keys(w.nodes)) }

func (w *world) Node(name string) (*fit.NodeView, []*v1.Pod) {
	if n := w.nodes[name]; n != nil {
		return n.View(fixture.NodeName), n.Running
	}
	return nil, nil
}

func (w *world) AlsoInTheWay(name string, _, _ []*v1.Pod) (int, bool) {
	return w.byTotals[name], w.byTotals[name] >= 0
}

// large creates a pod that needs a whole zone.
func (w *world) large(name string) *v1.Pod {
	pod := pods.Pinned(name, 8)
	pod.CreationTimestamp = metav1.NewTime(w.clock.Now())
	w.pending[name] = pod
	return pod
}

// overdue is large for a pod that has waited long enough.
func (w *world) overdue(name string) *v1.Pod {
	defer w.clock.Step(policy.After)
	return w.large(name)
}

// attempt expects a failed attempt to earmark a node, or none. It writes the pod's status as the scheduler does.
func (w *world) attempt(pod *v1.Pod, want string) podinfo.Earmark {
	w.t.Helper()
	signature, err := w.signatures.Of(pod)
	fixture.Must(w.t, err)
	e, ok := w.keeper.Decide(earmark.Attempt{Pod: pod, Question: fit.Question{Signature: signature}, Policy: policy, Cluster: w})
	if e.Node != want || ok != (want != "") {
		w.t.Fatalf("pod %s got the node %q (%v), want %q; so far: %q", pod.Name, e.Node, ok, want, w.told)
	}
	pod.Status.NominatedNodeName = e.Node
	pods.Annotation(podinfo.EarmarkAnnotation, e.Until.Format(time.RFC3339))(pod)
	return e
}

func (w *world) wantDue(want ...string) {
	w.t.Helper()
	var got []string
	for _, pod := range w.keeper.Due() {
		got = append(got, pod.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		w.t.Fatalf("the pods that are due are %q, want %q", got, want)
	}
}

func (w *world) wantTold(want ...string) {
	w.t.Helper()
	if !slices.Equal(w.told, want) {
		w.t.Errorf("the keeper told %q, want %q", w.told, want)
	}
}

func TestAPodIsWokenForItsEarmarkWhenItHasWaitedLongEnough(t *testing.T) {
	w := newWorld(t)
	w.node("a", job(5), job(5))
	pod := w.large("large")
	w.attempt(pod, "")
	w.clock.Step(policy.After - time.Second)
	w.wantDue()
	w.clock.Step(time.Second)
	w.wantDue("large")
	w.wantDue()
	w.clock.Step(time.Minute)
	w.wantDue("large") // The first wake-up was lost.

	first := w.attempt(pod, "a")
	w.clock.Step(time.Minute)
	if again := w.attempt(pod, "a"); again != first {
		t.Errorf("another attempt changed %v to %v", first, again)
	}
	pod.Spec.NodeName = "a"
	w.wantDue()
	w.wantTold("a 1", "a scheduled")
}

func TestTheNodeWithTheFewestPodsInTheWayIsChosen(t *testing.T) {
	for want, byTotals := range map[string]map[string]int{
		"one":   {},
		"two":   {"one": 2},
		"three": {"one": -1, "two": 2},
		"":      {"one": -1, "two": -1, "three": -1},
	} {
		w := newWorld(t)
		w.node("three", job(3), job(3), job(2), job(3), job(3), job(2))
		w.node("two", job(4), job(4), job(3), job(3), job(2))
		w.node("one", job(3), job(3), job(2), job(5))
		w.byTotals = byTotals
		w.attempt(w.overdue("large"), want)
	}
}

func TestOnlyPodsThatEndByThemselvesAreCountedOn(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*v1.Pod)
		want   string
	}{
		"a daemon":              {func(*v1.Pod) {}, ""},
		"a job that retries":    {func(p *v1.Pod) { p.Spec.RestartPolicy = v1.RestartPolicyOnFailure }, "a"},
		"a pod with a deadline": {func(p *v1.Pod) { p.Spec.ActiveDeadlineSeconds = new(int64(60)) }, "a"},
	} {
		t.Run(name, func(t *testing.T) {
			w, pod := newWorld(t), daemon(1)
			tc.change(pod)
			w.node("a", daemon(1), job(7), pod, job(7))
			w.attempt(w.overdue("large"), tc.want)
		})
	}
}

func TestAnEarmarkEndsWhenADaemonGetsInTheWay(t *testing.T) {
	w := newWorld(t)
	n := w.node("a", daemon(8), job(4))
	pod := w.overdue("large")
	w.attempt(pod, "a")
	// No NRT reports the newcomer yet.
	n.Run(daemon(1))
	w.attempt(pod, "")
	w.wantTold("a 1", "a cancelled")
}

func TestWithCountsAloneAPodThatStaysMayBeInAnyZone(t *testing.T) {
	for want, residents := range map[string][]*v1.Pod{
		"a": {daemon(1), job(7), job(7)},
		// Both daemons are in zone 0, but no NRT says so.
		"": {daemon(1), daemon(1), job(6), job(7)},
	} {
		w := newWorld(t)
		w.nodes["a"] = fixture.NewWithCounts(t, fixture.WithFingerprint, 8, 8)
		w.run(w.nodes["a"], residents...)
		w.attempt(w.overdue("large"), want)
	}
}

func TestAfterTheDeadlineAnotherNodeIsTriedAndThenNoneForAWhile(t *testing.T) {
	w := newWorld(t)
	w.node("near", job(5), job(5))
	w.node("far", job(4), job(4), job(4), job(4))
	pod := w.overdue("large")
	for _, node := range []string{"near", "far", "", "near"} {
		w.attempt(pod, node)
		w.clock.Step(policy.Timeout - time.Second)
		w.wantDue()
		w.attempt(pod, node)
		w.clock.Step(time.Second)
		w.wantDue("large")
	}
	w.wantTold("near 1", "near expired", "far 2", "far expired", "near 1", "near expired")
}

func TestAPodThatIsNeverTriedAgainLosesItsPlaceInLine(t *testing.T) {
	w := newWorld(t)
	w.node("a", job(5), job(5))
	first, gated, last := w.overdue("first"), w.overdue("gated"), w.overdue("last")
	w.attempt(first, "a")
	w.attempt(gated, "")
	w.attempt(last, "")
	delete(w.pending, "first")
	w.wantDue("gated")
	w.clock.Step(time.Minute)
	w.wantDue("gated")
	w.wantDue("last")
	w.attempt(last, "a")
}

func TestPodsTakeTurnsAtTheBound(t *testing.T) {
	w := newWorld(t)
	w.node("a", job(5), job(5))
	w.node("b", job(5), job(5))
	first, second, third, urgent := w.overdue("first"), w.overdue("second"), w.overdue("third"), w.overdue("urgent")
	urgent.Spec.Priority = new(int32(1))
	w.attempt(first, "a")
	for _, pod := range []*v1.Pod{third, second, urgent} {
		w.attempt(pod, "")
	}
	w.wantDue()

	delete(w.pending, "first")
	w.wantDue("urgent")
	w.attempt(second, "")
	w.attempt(urgent, "a")
	delete(w.pending, "urgent")
	w.wantDue("second")
	w.attempt(second, "a")

	// A pod whose earmark expires goes to the end of the line.
	w.clock.Step(policy.Timeout)
	w.attempt(second, "")
	w.wantDue("third")
	w.attempt(third, "b")
	if got := w.keeper.Len(); got != 1 {
		t.Errorf("%d of two nodes are earmarked", got)
	}
}

func TestANodeThatDidNotDrainIsOpenForAWhile(t *testing.T) {
	w := newWorld(t)
	w.node("a", job(5), job(5))
	first, second := w.overdue("first"), w.overdue("second")
	w.attempt(first, "a")
	w.clock.Step(policy.Timeout)
	w.attempt(first, "")
	w.attempt(second, "")
	w.clock.Step(30 * time.Second)
	w.wantDue("second")
	w.attempt(second, "a")
}

func TestANewLeaderKeepsTheNodeAndTheDeadline(t *testing.T) {
	w := newWorld(t)
	w.node("far", job(4), job(4), job(4), job(4))
	pod := w.overdue("large")
	before := w.attempt(pod, "far")
	w.node("near", job(5), job(5))
	w.clock.Step(time.Minute)
	w.lead()
	if after := w.attempt(pod, "far"); !after.Until.Equal(before.Until) {
		t.Errorf("the deadline moved from %v to %v", before.Until, after.Until)
	}
}

func TestAnEarmarkEndsWithItsNodeOrItsNomination(t *testing.T) {
	w := newWorld(t)
	w.node("a", job(5), job(5))
	w.node("b", job(5), job(5))
	pod := w.overdue("large")
	w.attempt(pod, "a")
	delete(w.nodes, "a")
	w.attempt(pod, "b")
	w.wantDue()
	pod.Status.NominatedNodeName = "c"
	w.wantDue("large")
	w.wantTold("a 1", "a cancelled", "b 1", "b cancelled")
}
