package plugin

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/test/fixture"
)

type groupManager struct {
	fwk.PodGroupManager
	handle *handle
}

func (m groupManager) PodGroups() fwk.PodGroupLister           { return podGroups{m.handle} }
func (m groupManager) PodGroupStates() fwk.PodGroupStateLister { return podGroupStates{m.handle} }

type podGroups struct{ handle *handle }

func (g podGroups) Get(string, string) (*schedulingv1beta1.PodGroup, error) {
	group := &schedulingv1beta1.PodGroup{}
	group.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(len(g.handle.members))}
	return group, nil
}

type podGroupStates struct{ handle *handle }

func (s podGroupStates) Get(string, string) (fwk.PodGroupState, error) {
	return podGroupState{handle: s.handle}, nil
}

type podGroupState struct {
	fwk.PodGroupState
	handle *handle
}

func (podGroupState) AssignedPods() sets.Set[types.UID] { return nil }

func (s podGroupState) UnscheduledPods() map[string]*v1.Pod {
	byName := map[string]*v1.Pod{}
	for _, pod := range s.handle.members {
		byName[pod.Name] = pod
	}
	return byName
}

func (s podGroupState) ScheduledPodsCount() (count int) {
	for range s.handle.bench.plugin.binding.Range {
		count++
	}
	return count
}

// member is one pod of the bench's gang, with its cycle state.
type member struct {
	*bench
	pod   *v1.Pod
	state *framework.CycleState
}

// tryGang makes a trial in which every member fits, and returns the members as they are
// when the real reservations begin.
func (b *bench) tryGang(sizes ...int) (members []member) {
	for _, cpus := range sizes {
		pod := b.Pinned(cpus)
		pod.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: new("gang")}
		b.handle.members = append(b.handle.members, pod)
	}
	ctx, group := b.tb.Context(), framework.NewCycleState()
	for _, pod := range b.handle.members {
		m := member{b, pod, framework.NewCycleState()}
		m.state.SetPodGroupSchedulingCycle(group)
		b.plugin.PreFilter(ctx, m.state, pod, nil)
		wantCode(b.tb, "Filter in the trial", b.filter(m.state, pod), fwk.Success)
		m.reserve()
		members = append(members, m)
	}
	for i := len(members) - 1; i >= 0; i-- {
		members[i].unreserve()
		members[i].state.SetPodGroupSchedulingCycle(nil)
	}
	return members
}

func (b *bench) reserveGang(sizes ...int) []member {
	members := b.tryGang(sizes...)
	for _, m := range members {
		m.reserve()
	}
	return members
}

func (m member) reserve() {
	wantCode(m.tb, "Reserve", m.plugin.Reserve(m.tb.Context(), m.state, m.pod, fixture.NodeName), fwk.Success)
}

func (m member) unreserve() { m.plugin.Unreserve(m.tb.Context(), m.state, m.pod, fixture.NodeName) }

// preBind starts the member's PreBind, and returns where its result will be.
func (m member) preBind() chan *fwk.Status {
	result := make(chan *fwk.Status, 1)
	go func() { result <- m.plugin.PreBind(m.tb.Context(), m.state, m.pod, fixture.NodeName) }()
	return result
}

// wantHeld expects that no PreBind returns for some time.
func wantHeld(t *testing.T, d time.Duration, results ...chan *fwk.Status) {
	t.Helper()
	time.Sleep(d)
	for _, result := range results {
		if len(result) > 0 {
			t.Fatalf("PreBind has returned %v", <-result)
		}
	}
}

func wantError(t *testing.T, result chan *fwk.Status, text string) {
	t.Helper()
	if status := <-result; !strings.Contains(status.Message(), text) {
		t.Errorf("PreBind has returned %q, want %q", status.Message(), text)
	}
}

// inBubble runs a test on a bench, with time that passes only while all goroutines wait.
func inBubble(t *testing.T, b *bench, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		b.tb = t
		test(t)
		time.Sleep(time.Second) // The goroutine that looks after the gang's seats ends with its next look.
	})
}

func TestATrialLeavesTheCacheAlone(t *testing.T) {
	b := newBench(t, 8, 4)
	before := b.View(fixture.NodeName)
	b.tryGang(4, 4, 4)
	if b.View(fixture.NodeName) != before {
		t.Error("the node has a new view")
	}
}

func TestAForeignPodAfterTheTrialSendsTheWholeGangBack(t *testing.T) {
	b := newBench(t, 8, 4)
	inBubble(t, b, func(t *testing.T) {
		members := b.reserveGang(4, 4, 2)
		b.SetPod(fixture.Bound(b.Pinned(6)))
		for _, result := range []chan *fwk.Status{members[0].preBind(), members[1].preBind(), members[2].preBind()} {
			wantError(t, result, "no longer has room")
		}
		for _, m := range members {
			m.unreserve()
		}
		b.WantAssumed(1)
		b.Want(fit.None, 2)
	})
}

func TestMembersWaitForOneWhoseDeviceIsSlowAndThenTakeTurns(t *testing.T) {
	b := newBench(t, 8, 4, 1)
	inBubble(t, b, func(t *testing.T) {
		members := b.reserveGang(4, 8)
		small := members[0].preBind()
		wantHeld(t, 9*time.Minute, small)
		b.Want(fit.Spoils, 1)

		wantCode(t, "the large member", <-members[1].preBind(), fwk.Success)
		wantHeld(t, 10*time.Second, small)
		b.Admit(fixture.Bound(members[1].pod))
		wantCode(t, "the small member", <-small, fwk.Success)
	})
}

func TestNoMemberIsBoundIfAnotherFailsAndDoesNotComeBack(t *testing.T) {
	b := newBench(t, 8, 4)
	inBubble(t, b, func(t *testing.T) {
		members := b.reserveGang(4, 4)
		first := members[0].preBind()
		members[1].unreserve()
		wantHeld(t, 10*time.Second, first)
		wantError(t, first, "too few members")
		members[0].unreserve()
		b.WantAssumed(0)
	})
}

func TestAMemberDoesNotGoAheadOfOneWhoseBindingFailed(t *testing.T) {
	b := newBench(t, 8, 4)
	inBubble(t, b, func(t *testing.T) {
		members := b.reserveGang(4, 8)
		small := members[0].preBind()
		wantCode(t, "the large member", <-members[1].preBind(), fwk.Success)
		cycleOf(members[1].state).member.Leave(true)
		wantError(t, small, "has to be admitted first")
		members[0].unreserve()
		b.Want(fit.KeptForGroup, 1)
	})
}
