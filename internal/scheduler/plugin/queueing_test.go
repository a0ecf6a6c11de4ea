package plugin

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func wantHint(t *testing.T, hint fwk.QueueingHintFn, pod *v1.Pod, oldObj, newObj any, want fwk.QueueingHint) {
	t.Helper()
	if got, err := hint(klog.Background(), pod, oldObj, newObj); got != want || err != nil {
		t.Errorf("got %v and the error %v, want %v", got, err, want)
	}
}

func TestANewNodeQueuesAPodOnlyOnceItHasRoom(t *testing.T) {
	b := newBench(t, 8, 2)
	idle := b.Decode(b.Scan())
	b.fill(8)
	pod := b.Pinned(6)
	b.attempt(pod)

	added := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "added", CreationTimestamp: metav1.NewTime(b.Clock.Now())}}
	b.SetNode(added)
	wantHint(t, b.plugin.afterNodeAdded, pod, nil, added, fwk.QueueSkip)
	idle.Node = added.Name
	if b.SetNRT(idle); !b.woken(pod) {
		t.Error("the new node's first NRT does not wake the pod")
	}
	wantHint(t, b.plugin.afterNodeAdded, pod, nil, added, fwk.Queue)
}

func TestAnUpdateQueuesAPodOnlyIfItsVerdictsCanChange(t *testing.T) {
	b := newBench(t, 8)
	for name, tc := range map[string]struct {
		change pods.Option
		want   fwk.QueueingHint
	}{
		"a label":             {pods.Label("any", "thing"), fwk.QueueSkip},
		"its alignment":       {pods.Annotation(fit.AlignmentAnnotation, "restricted"), fwk.Queue},
		"an empty alignment":  {pods.Annotation(fit.AlignmentAnnotation, ""), fwk.Queue},
		"its size":            {func(pod *v1.Pod) { pod.Spec, pod.Generation = pods.Pinned("pod", 2).Spec, 2 }, fwk.Queue},
		"its size, on a 1.32": {func(pod *v1.Pod) { pod.Spec = pods.Pinned("pod", 2).Spec }, fwk.Queue},
	} {
		t.Run(name, func(t *testing.T) {
			old := pods.Pinned("pod", 4)
			pod := old.DeepCopy()
			tc.change(pod)
			wantHint(t, b.plugin.afterPodUpdated, pod, old, pod, tc.want)
		})
	}
}

func TestALeavingPodQueuesOnlyThosePodsThatTheWaitlistMisses(t *testing.T) {
	running, unbound := fixture.Started(pods.Pinned("left", 4), fixture.Epoch), pods.Pinned("left", 4)
	for _, tc := range []struct {
		name         string
		waiter, left *v1.Pod
		want         fwk.QueueingHint
	}{
		{"freed room is the waitlist's news", pods.Pinned("pod", 4), running, fwk.QueueSkip},
		{"a pod left the preemptor's nominated node", nominated(pods.Pinned("pod", 4)), running, fwk.Queue},
		{"a binding failed", pods.Pinned("pod", 4), fixture.Bound(unbound), fwk.QueueSkip},
		{"the pod's own binding failed", unbound, fixture.Bound(unbound), fwk.QueueSkip},
		{"a nomination ended that was not in the pod's way", pods.Pinned("pod", 4), unbound, fwk.QueueSkip},
	} {
		t.Run(tc.name, func(t *testing.T) {
			b := newBench(t, 8)
			wantHint(t, b.plugin.afterPodLeft, tc.waiter, tc.left, nil, tc.want)
		})
	}
}

func TestTheEndOfANominationQueuesAPodThatYieldedToIt(t *testing.T) {
	b := newBench(t, 8)
	pod, other := b.Pinned(6), nominated(b.Pinned(6))
	state, _ := b.attempt(pod)
	b.plugin.AddPod(t.Context(), state, pod, b.podInfo(other), b.info)
	wantCode(t, "Filter", b.filter(state, pod), fwk.Unschedulable)
	wantHint(t, b.plugin.afterPodLeft, pod, other, nil, fwk.Queue)
}

func TestOnlyEquivalentPodsSignAlike(t *testing.T) {
	b := newBench(t, 8)
	sign := func(options ...pods.Option) string {
		fragments, _ := b.plugin.SignPod(t.Context(), pods.New("pod", options...))
		return fmt.Sprint(fragments)
	}
	app := pods.App("app", pods.CPU(4))
	plain := sign(app)
	if labelled := sign(app, pods.Label("any", "thing")); labelled != plain {
		t.Errorf("equivalent pods sign %s and %s", plain, labelled)
	}
	for _, option := range []pods.Option{pods.Init("init", pods.CPU(1)), pods.Annotation(fit.AlignmentAnnotation, "restricted")} {
		if sign(app, option) == plain {
			t.Error("unlike pods sign alike")
		}
	}
}
