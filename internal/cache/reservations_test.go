package cache_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/test/fixture"
)

// failBinding reserves the node's one large zone for a pod, and has the binding fail.
func failBinding(t *testing.T) (*fixture.Node, *v1.Pod, cache.FailedBinding) {
	f := fixture.New(t, cache.Options{}, 8, 5)
	f.Publish()
	pod := f.Place(f.Pinned(6))
	failed := f.Unreserve(pod.UID, fixture.NodeName)
	if len(failed) != 1 {
		t.Fatalf("got %d bindings to confirm, want 1", len(failed))
	}
	f.Want(fit.Rejected, 6)
	return f, pod, failed[0]
}

func boundElsewhere(pod *v1.Pod) *v1.Pod {
	pod = fixture.Bound(pod)
	pod.Spec.NodeName = "elsewhere"
	return pod
}

func TestAFailedBindingKeepsItsRoomUntilTheTruthIsKnown(t *testing.T) {
	for name, tc := range map[string]struct {
		truth func(*v1.Pod) *v1.Pod
		want  fit.Cause
	}{
		"it was stored":              {fixture.Bound, fit.Rejected},
		"it was not":                 {func(pod *v1.Pod) *v1.Pod { return pod }, fit.None},
		"the pod is on another node": {boundElsewhere, fit.None},
		"the pod is gone":            {func(*v1.Pod) *v1.Pod { return nil }, fit.None},
	} {
		t.Run(name, func(t *testing.T) {
			f, pod, failed := failBinding(t)
			f.ConfirmBinding(failed, tc.truth(pod))
			f.Want(tc.want, 6)
		})
	}
}

func TestThePodWatchCanTellTheTruthFirst(t *testing.T) {
	f, pod, failed := failBinding(t)
	f.SetPod(fixture.Bound(pod))
	f.ConfirmBinding(failed, pod) // A read from before the binding was stored.
	f.Want(fit.Rejected, 6)

	f, pod, _ = failBinding(t)
	f.SetPod(boundElsewhere(pod))
	f.Want(fit.None, 6)
}

func TestARetryLeavesAnEarlierBindingUnconfirmed(t *testing.T) {
	f, pod, first := failBinding(t)
	signature := f.Question(pod).Signature
	f.Reserve(pod, signature, "elsewhere")
	f.Want(fit.Rejected, 6)
	f.ConfirmBinding(f.Unreserve(pod.UID, "elsewhere")[0], pod)

	f.Reserve(pod, signature, fixture.NodeName)
	f.ConfirmBinding(first, pod)
	f.Want(fit.Rejected, 6)
	second := f.Unreserve(pod.UID, fixture.NodeName)
	f.ConfirmBinding(first, pod)
	f.Want(fit.Rejected, 6)
	f.ConfirmBinding(second[0], pod)
	f.Want(fit.None, 6)
	if retained := f.Retained(); retained != 1 {
		t.Errorf("%d objects are retained, want only the node", retained)
	}
}

func TestANodeIsKeptUntilEachMemberIsReservedOrTimeIsUp(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 8)
	f.Publish()
	first, second := f.Pinned(2), f.Pinned(2)
	f.KeepFor(fixture.NodeName, first.UID, time.Minute)
	f.KeepFor(fixture.NodeName, second.UID, time.Minute)
	f.Reserve(first, f.Question(first).Signature, fixture.NodeName)
	f.Want(fit.KeptForGroup, 1)
	f.Reserve(second, f.Question(second).Signature, "elsewhere")
	f.Want(fit.None, 1)

	f.KeepFor(fixture.NodeName, second.UID, time.Minute)
	f.Want(fit.KeptForGroup, 1)
	f.Pass(time.Minute)
	f.Want(fit.None, 1)
}

func TestABindingThatWasNotSentLeavesAnEarlierOneUnconfirmed(t *testing.T) {
	f, pod, _ := failBinding(t)
	f.Reserve(pod, f.Question(pod).Signature, fixture.NodeName)
	f.ConfirmBinding(f.Withdraw(pod.UID, fixture.NodeName)[0], pod)
	f.Want(fit.None, 6)

	f.Place(pod)
	if failed := f.Withdraw(pod.UID, fixture.NodeName); failed != nil {
		t.Errorf("%v has to be confirmed", failed)
	}
	f.Want(fit.None, 6)
}
