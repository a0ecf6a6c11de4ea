package waitlist

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

type fixture struct {
	*List
	t       *testing.T
	cache   *cache.Cache
	clock   *clocktesting.FakeClock
	decoder nrt.Decoder
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, clock: clocktesting.NewFakeClock(time.Now())}
	f.List = New(Options{
		View: func(name string) *fit.NodeView { return f.cache.View(name) }, Clock: f.clock,
		NominatedFor: func(pod *v1.Pod) string { return pod.Status.NominatedNodeName },
	})
	f.cache = cache.New(cache.Options{Clock: f.clock, Changed: f.Changed})
	f.cache.Start()
	return f
}

// publish gives a node, whose policy is best-effort, so many of 8 CPUs free in each zone.
func (f *fixture) publish(node string, free ...int64) {
	topology := &v1alpha2.NodeResourceTopology{ObjectMeta: metav1.ObjectMeta{Name: node}, TopologyPolicies: []string{"BestEffort"}}
	for i, cpus := range free {
		topology.Zones = append(topology.Zones, v1alpha2.Zone{Name: fmt.Sprint("node-", i), Type: "Node", Resources: v1alpha2.ResourceInfoList{{
			Name: "cpu", Capacity: resource.MustParse("8"), Allocatable: resource.MustParse("8"), Available: *resource.NewQuantity(cpus, resource.DecimalSI),
		}}})
	}
	snapshot, err := f.decoder.Decode(topology)
	f.cache.SetNRT(cache.NRT{Node: node, Snapshot: snapshot, Fault: err})
}

// refuse has a node refuse a pod, with meanwhile run between reading its view and saying so.
func (f *fixture) refuse(pod *v1.Pod, node string, meanwhile func()) {
	signature, _ := f.cache.SignatureOf(pod)
	q := fit.Question{Signature: signature}
	ticket, view := f.Begin(Attempt{Pod: pod, Question: q, Preemption: true}), f.cache.View(node)
	verdict := view.Check(q)
	if verdict.Fits() {
		f.t.Fatal("the pod fits")
	}
	meanwhile()
	ticket.Refused(node, view, verdict)
}

func (f *fixture) wantDue(want int) {
	f.t.Helper()
	if got := len(f.Due()); got != want {
		f.t.Errorf("got %d pods due, want %d", got, want)
	}
}

func TestOnlyRoomOnANodeThatRefusedWakesAPod(t *testing.T) {
	f, pod := newFixture(t), pods.Pinned("pod", 4)
	f.publish("a", 1)
	f.refuse(pod, "a", func() {})
	f.publish("b", 8)
	f.publish("a", 3)
	f.wantDue(0)
	f.publish("a", 4)
	f.wantDue(1)
	f.Forget(pod.UID)
	f.publish("a", 8)
	f.wantDue(0)
}

func TestRoomMadeDuringTheRefusalIsNotMissed(t *testing.T) {
	f := newFixture(t)
	f.publish("a", 1)
	f.refuse(pods.Pinned("pod", 4), "a", func() { f.publish("a", 8) })
	f.wantDue(1)
}

func TestANodeThatTheCacheLearnsOfLaterWakesAPod(t *testing.T) {
	f := newFixture(t)
	f.refuse(pods.Pinned("pod", 4), "a", func() {})
	f.publish("b", 8)
	f.wantDue(0)
	f.publish("a", 8)
	f.wantDue(1)
}

func TestAPodThatMetNoNRTIsRetriedForTheRealReason(t *testing.T) {
	f, pod := newFixture(t), pods.Pinned("pod", 4)
	f.refuse(pod, "a", func() {})
	f.publish("a", 1)
	f.wantDue(1)
	f.refuse(pod, "a", func() {})
	f.publish("a", 2)
	f.wantDue(0)
}

func TestAPreemptorIsWokenOnceWhenEvictingBecomesPossible(t *testing.T) {
	f, victim, urgent := newFixture(t), pods.Pinned("victim", 8, pods.OnNode("a")), pods.Pinned("urgent", 8)
	urgent.Spec.Priority = ptr.To[int32](10)
	f.publish("a", 8)
	f.cache.SetPod(victim)
	f.refuse(urgent, "a", func() {})

	victim.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "app"}}
	f.cache.SetPod(victim)
	f.publish("a", 0)
	f.wantDue(1)
	f.publish("a", 0)
	f.wantDue(0)
}

func TestAPodGroupIsWokenByRoomForOneMoreMemberUntilItIsTried(t *testing.T) {
	f, member := newFixture(t), pods.Pinned("member", 4)
	member.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: new("gang")}
	signature, _ := f.cache.SignatureOf(member)
	f.publish("a", 6)
	f.TryMember(member, signature)
	f.publish("a", 5)
	f.clock.Step(repeatPeriod)
	f.wantDue(0)

	f.publish("a", 8)
	for range 2 {
		f.wantDue(1)
		f.wantDue(0)
		f.clock.Step(repeatPeriod)
	}
	f.TryMember(member, signature)
	f.clock.Step(repeatPeriod)
	f.wantDue(0)

	// Room that appears during a trial counts, once the trial is a while ago.
	f.TryMember(member, signature)
	f.publish("b", 8)
	f.wantDue(0)
	f.TryMember(member, signature)
	f.clock.Step(repeatPeriod)
	f.wantDue(1)
	f.Forget(member.UID)
	f.clock.Step(repeatPeriod)
	f.wantDue(0)
}

func TestAHoldEndsAtItsLimit(t *testing.T) {
	f, pod := newFixture(t), pods.Pinned("pod", 4)
	pod.Status.NominatedNodeName = "a"
	mustWait := func() bool { return true }
	if !f.Hold(pod, mustWait) {
		t.Fatal("the pod is not held")
	}
	f.publish("b", 8)
	f.wantDue(0)
	f.publish("a", 0)
	f.wantDue(1)
	f.clock.Step(MaxHold)
	f.wantDue(1)
	f.wantDue(0)
	if f.Hold(pod, mustWait) {
		t.Error("the pod is held past the limit")
	}
}

func TestAHoldEndsWithItsNomination(t *testing.T) {
	f, pod := newFixture(t), pods.Pinned("pod", 4)
	pod.Status.NominatedNodeName = "a"
	f.Hold(pod, func() bool { return true })
	f.wantDue(0)
	pod.Status.NominatedNodeName = ""
	f.wantDue(1)
	f.wantDue(0)
}

func TestANodeThatTakesOverADeletedOnesNumberLosesNoWakeUp(t *testing.T) {
	f, early, late := newFixture(t), pods.Pinned("early", 4), pods.Pinned("late", 4)
	for _, node := range []string{"gone", "kept", "new"} {
		f.publish(node, 1)
	}
	f.refuse(early, "gone", func() {})
	f.refuse(early, "kept", func() {})
	f.Prune(func(*v1.Pod) bool { return true }, func(node string) bool { return node != "gone" })
	f.refuse(late, "new", func() {})
	f.publish("kept", 8)
	if due := f.Due(); len(due) != 1 || due[string(early.UID)] == nil {
		t.Errorf("got %v due, want the early pod", due)
	}
	f.publish("new", 8)
	if due := f.Due(); due[string(late.UID)] == nil {
		t.Errorf("got %v due, want the late pod", due)
	}
}

func TestAPreemptorIsWokenAgainUntilItIsTried(t *testing.T) {
	f, pod := newFixture(t), pods.Pinned("pod", 4)
	f.publish("a", 1)
	f.refuse(pod, "a", func() {})
	f.Ticket(pod.UID).ChoseVictims("a", []types.UID{"victim"})
	f.publish("a", 8)
	for range 3 {
		f.wantDue(1)
		f.wantDue(0)
		f.clock.Step(repeatPeriod)
	}
	f.Begin(Attempt{Pod: pod})
	f.wantDue(0)
}

func TestAPodThatRanOutOfBudgetIsSetAsideForAWhile(t *testing.T) {
	f, pod := newFixture(t), pods.Pinned("pod", 4)
	f.publish("a", 1)
	f.refuse(pod, "a", func() {})
	f.Ticket(pod.UID).Refused("a", f.cache.View("a"), &fit.Verdict{Finding: fit.Finding{Cause: fit.OverBudget}})
	f.publish("a", 8)
	f.wantDue(0)
	f.clock.Step(overBudgetPause)
	f.wantDue(1)
	f.wantDue(0)
}

func TestAPreemptorThatNoZoneRefusedIsWokenOnceItsVictimsAreGone(t *testing.T) {
	f, victim, pod := newFixture(t), pods.Pinned("victim", 4, pods.OnNode("a")), pods.Pinned("pod", 4)
	f.publish("a", 8)
	f.cache.SetPod(victim)
	f.Begin(Attempt{Pod: pod}).ChoseVictims("a", []types.UID{victim.UID})
	f.clock.Step(repeatPeriod)
	f.wantDue(0)
	f.cache.DeletePod(victim)
	f.clock.Step(repeatPeriod)
	f.wantDue(1)
}

// queue has a node refuse so many unlike pods of 4 CPUs, the oldest first.
func (f *fixture) queue(count int, node string) (queued []*v1.Pod) {
	for i := range count {
		pod := pods.New("pod", pods.App(fmt.Sprint("app-", i), pods.CPU(4)))
		pod.CreationTimestamp = metav1.NewTime(f.clock.Now().Add(time.Duration(i) * time.Second))
		f.refuse(pod, node, func() {})
		queued = append(queued, pod)
	}
	return queued
}

func (f *fixture) wantDuePods(want ...*v1.Pod) {
	f.t.Helper()
	due := f.Due()
	if len(due) != len(want) || slices.ContainsFunc(want, func(pod *v1.Pod) bool { return due[string(pod.UID)] == nil }) {
		f.t.Errorf("got %d pods due, want %d particular ones", len(due), len(want))
	}
}

func TestRoomThatStaysFreeWakesEveryPodThatFitsInWaves(t *testing.T) {
	f := newFixture(t)
	f.publish("a", 1)
	queued := f.queue(30, "a")
	f.publish("a", 4)
	for _, wave := range [][]*v1.Pod{queued[:4], queued[4:12], queued[12:28], queued[28:], nil} {
		f.wantDuePods(wave...)
		f.wantDue(0)
		// Each is tried in vain, as if the node were kept for a nominated pod.
		for _, pod := range wave {
			signature, _ := f.cache.SignatureOf(pod)
			f.Begin(Attempt{Pod: pod, Question: fit.Question{Signature: signature}}).Refused("a", f.cache.View("a"), &fit.Verdict{})
		}
		f.clock.Step(wavePeriod)
	}
}

func TestRoomThatIsTakenWakesNoMoreWaves(t *testing.T) {
	f := newFixture(t)
	f.publish("a", 1)
	queued := f.queue(30, "a")
	urgent := pods.Pinned("urgent", 4)
	urgent.CreationTimestamp, urgent.Spec.Priority = metav1.NewTime(f.clock.Now().Add(time.Hour)), ptr.To[int32](10)
	f.refuse(urgent, "a", func() {})
	f.publish("a", 4)
	f.wantDuePods(urgent, queued[0], queued[1], queued[2])
	f.publish("a", 0)
	f.clock.Step(wavePeriod)
	f.wantDue(0)
}

func TestEachNodeWakesOtherPods(t *testing.T) {
	f := newFixture(t)
	f.publish("a", 1)
	f.publish("b", 1)
	queued := f.queue(30, "a")
	for _, pod := range queued {
		f.Ticket(pod.UID).Refused("b", f.cache.View("b"), &fit.Verdict{})
	}
	f.publish("a", 4)
	f.wantDuePods(queued[:4]...)
	f.publish("b", 4)
	f.wantDuePods(queued[:8]...)
}

func TestAPodWhoseDevicesWereApartIsWokenOnlyByANewLanding(t *testing.T) {
	f, pod := newFixture(t), pods.Pinned("pod", 4)
	f.publish("a", 1, 1)
	f.queue(30, "a")
	f.publish("a", 1, 8)
	pod.CreationTimestamp = metav1.NewTime(f.clock.Now().Add(time.Hour))
	signature, _ := f.cache.SignatureOf(pod)
	f.Begin(Attempt{Pod: pod, Question: fit.Question{Signature: signature}}).Refused("a", f.cache.View("a"), &fit.Verdict{Finding: fit.Finding{Cause: fit.DevicesApart}})
	f.Due()
	for _, step := range []struct {
		free []int64
		want bool
	}{{[]int64{2, 7}, false}, {[]int64{8, 7}, true}} {
		f.publish("a", step.free...)
		if woken := f.Due()[string(pod.UID)] != nil; woken != step.want {
			t.Errorf("with %v free: woken is %t, want %t", step.free, woken, step.want)
		}
	}
}
