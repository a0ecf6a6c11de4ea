package plugin

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/scheduler/preemption"
	"github.com/numafit/numafit/test/fixture"
)

func wantVictims(t *testing.T, got []*v1.Pod, want ...*v1.Pod) {
	t.Helper()
	names := func(pods []*v1.Pod) (names []string) {
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		return names
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the victims %v, want %v", names(got), names(want))
	}
}

func nominated(pod *v1.Pod) *v1.Pod {
	pod = pod.DeepCopy()
	pod.Status.NominatedNodeName = fixture.NodeName
	return pod
}

func TestVictimsComeFromOneZone(t *testing.T) {
	b := newBench(t, 8, 8)
	running, urgent := b.fill(4, 4, 4, 4), b.Pinned(8)
	state, _ := b.attempt(urgent)
	victims, _ := b.chooseVictims(state, urgent, running[2], running[0], running[1])
	wantVictims(t, victims, running[0], running[1])

	_, status := b.chooseVictims(state, urgent, running[0], running[2])
	wantCode(t, "with one candidate in each zone", status, fwk.Unschedulable)
	wantCode(t, "the attempt's own state afterwards", b.filter(state, urgent), fwk.Unschedulable)
}

func TestWithPreemptionDisabledAnEvictionFreesNothing(t *testing.T) {
	b := newBench(t, 8, 2)
	b.plugin.freesZones = false
	running, urgent := b.fill(8), b.Pinned(8)
	state, status := b.attempt(urgent)
	wantCode(t, "Filter", status, fwk.UnschedulableAndUnresolvable)
	_, status = b.chooseVictims(state, urgent, running...)
	wantCode(t, "the dry run", status, fwk.Unschedulable)
}

func TestNobodyIsEvictedIfRoomAppearsBetweenFilterAndPreemption(t *testing.T) {
	b := newBench(t, 8, 8)
	running, urgent := b.fill(8, 8), b.Pinned(8)
	state, _ := b.attempt(urgent)
	b.end(running[0])
	if _, status := b.chooseVictims(state, urgent, running[1]); status.Message() != preemption.ErrFitsByNow.Error() {
		t.Errorf("got %v, want %q", status, preemption.ErrFitsByNow.Error())
	}
	if !b.woken(urgent) {
		t.Error("the pod is not woken for the room")
	}
}

func TestANominatedPodKeepsItsZone(t *testing.T) {
	b := newBench(t, 8, 4)
	for cpus, want := range map[int]fwk.Code{2: fwk.Success, 6: fwk.Unschedulable} {
		pod := b.Pinned(cpus)
		state, status := b.attempt(pod)
		wantCode(t, "with no nominated pod", status, fwk.Success)
		state = state.Clone()
		b.plugin.AddPod(t.Context(), state, pod, b.podInfo(nominated(b.Pinned(6))), b.info)
		wantCode(t, "beside a nominated pod of 6 CPUs", b.filter(state, pod), want)
	}
}

func TestAPreemptorWaitsUntilOurCacheHasItsVictimsEnd(t *testing.T) {
	b := newBench(t, 8, 8)
	running, urgent := b.fill(8, 8), nominated(b.Pinned(8))
	wantCode(t, "while the victim is there", b.plugin.PreEnqueue(t.Context(), urgent), fwk.Success)

	// The informer has dropped the victim, and our handler has yet to run.
	fixture.Must(t, b.informer.Delete(running[0]))
	wantCode(t, "PreEnqueue", b.plugin.PreEnqueue(t.Context(), urgent), fwk.UnschedulableAndUnresolvable)
	state, _ := b.attempt(urgent)
	_, status := b.chooseVictims(state, urgent, running[1])
	wantCode(t, "an attempt that slipped past PreEnqueue", status, fwk.Unschedulable)
	if result, _ := b.plugin.PostFilter(t.Context(), state, urgent, nil); result == nil || result.NominatedNodeName != fixture.NodeName {
		t.Errorf("the attempt ends with %v, want the nomination kept", result)
	}

	if b.End(running[0]); !b.woken(urgent) {
		t.Error("the pod is not woken")
	}
	wantCode(t, "once the cache has it", b.plugin.PreEnqueue(t.Context(), urgent), fwk.Success)
}

func TestEvictionsThatWereCutShortAreFinishedAndNoOthersBegun(t *testing.T) {
	b := newBench(t, 12, 12)
	running, urgent := b.fill(4, 4, 4, 4, 4, 4), b.Pinned(12)
	first, second := running[:3], running[3:]
	state, _ := b.attempt(urgent)
	victims, _ := b.chooseVictims(state, urgent, slices.Concat(second, first)...)
	wantVictims(t, victims, first...)

	// Two evictions went through. Now the third victim is the first to be put back,
	// and the pod would still fit, at the price of the whole second zone.
	b.end(first[0])
	b.end(first[1])
	for range 2 {
		state, _ = b.attempt(urgent)
		victims, _ = b.chooseVictims(state, urgent, running[2:]...)
		wantVictims(t, victims, first[2])
	}

	// If that victim can no longer be evicted, others have to do.
	state, _ = b.attempt(urgent)
	victims, _ = b.chooseVictims(state, urgent, second...)
	wantVictims(t, victims, second...)
}

func TestAPodWhoseBindingIsInDoubtEvictsNobody(t *testing.T) {
	b := newBench(t, 8, 8)
	running, urgent := b.fill(8, 8), b.Pinned(8)
	b.Reserve(urgent, b.Question(urgent).Signature, "another-node")
	b.Unreserve(urgent.UID, "another-node")
	state, _ := b.attempt(urgent)
	if _, status := b.chooseVictims(state, urgent, running...); status.Message() != preemption.ErrMayBeBound.Error() {
		t.Errorf("got %v, want %q", status, preemption.ErrMayBeBound.Error())
	}
}

// inDoubt fills zones of 6, 6 and 10 CPUs with a reported pod of 6, and unreported ones of 6 and 4.
// Zone 2 has 6 CPUs free if those two came in that order, and 4 if not.
func (b *bench) inDoubt() (reported *v1.Pod) {
	reported = b.fill(6)[0]
	six, four := fixture.Bound(b.Pinned(6)), fixture.Bound(b.Pinned(4))
	b.SetPod(six)
	b.SetPod(four)
	b.Admit(six)
	b.Admit(four)
	return reported
}

func TestNobodyIsEvictedOnADoubtThatTheNextNRTClears(t *testing.T) {
	b := newBench(t, 6, 6, 10)
	clock := clocktesting.NewFakeClock(fixture.Epoch)
	b.plugin.preemptor.Clock = clock
	low, urgent := b.inDoubt(), b.Pinned(6)
	try := func(want error) {
		t.Helper()
		state, _ := b.attempt(urgent)
		if victims, status := b.chooseVictims(state, urgent, low); victims != nil || status.Message() != want.Error() {
			t.Errorf("got the victims %v and %q, want %q", victims, status.Message(), want)
		}
	}
	try(preemption.ErrMayFit)
	// Other nodes may be tried by now, but not this one.
	clock.Step(time.Minute)
	try(preemption.ErrUncertain)
	if b.Publish(); !b.woken(urgent) {
		t.Error("the NRT does not wake the pod")
	}
}

func TestADoubtAboutOneNodePutsOffEvictionsOnAnotherForAWhile(t *testing.T) {
	b, doubtful := newBench(t, 6, 2), newBench(t, 6, 6, 10)
	doubtful.inDoubt()
	clock, other := clocktesting.NewFakeClock(fixture.Epoch), nodeInfo(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other"}})
	b.handle.others, b.plugin.preemptor.Clock = []fwk.NodeInfo{other}, clock
	b.plugin.preemptor.View = func(name string) *fit.NodeView {
		if name == "other" {
			return doubtful.View(fixture.NodeName)
		}
		return b.View(name)
	}
	running, urgent := b.fill(6), b.Pinned(6)
	for _, want := range [][]*v1.Pod{nil, running} {
		state, _ := b.attempt(urgent)
		b.plugin.Filter(t.Context(), state, urgent, other)
		victims, _ := b.chooseVictims(state, urgent, running...)
		wantVictims(t, victims, want...)
		clock.Step(time.Minute)
	}
}

func TestANodeThatChangesDuringTheChoiceEndsIt(t *testing.T) {
	b := newBench(t, 8, 8)
	running, urgent := b.fill(4, 4, 8), b.Pinned(8)
	state, _ := b.attempt(urgent)
	b.beforePuttingBack = func(pod *v1.Pod) {
		b.Publish() // The same NRT again changes nothing.
		if pod == running[1] {
			b.end(running[2])
		}
	}
	if victims, status := b.chooseVictims(state, urgent, running[:2]...); victims != nil || status.Message() != preemption.ErrNodeChanged.Error() {
		t.Errorf("got the victims %v and %q", victims, status.Message())
	}
}

func TestAVictimOnAnotherNodeDoesNotLiftTheGuards(t *testing.T) {
	b := newBench(t, 8, 8)
	running, urgent := b.fill(8, 8), b.Pinned(8)
	attempt, _ := b.attempt(urgent)
	b.end(running[0])

	// A victim that is a pod group begins with its pod on another node.
	state, elsewhere := attempt.Clone(), nodeInfo(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "elsewhere"}})
	b.plugin.RemovePod(t.Context(), state, urgent, b.podInfo(b.Pinned(1, pods.OnNode("elsewhere"))), elsewhere)
	if victims, status := b.chooseVictims(state, urgent, running[1]); victims != nil || status.Message() != preemption.ErrFitsByNow.Error() {
		t.Errorf("got the victims %v and %q", victims, status.Message())
	}
}
