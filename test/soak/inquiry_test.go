package soak

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// The soak is worth only as much as its tracing.
func TestAnInquiryExcusesOnlyWhatCausedTheRejection(t *testing.T) {
	spec := nodeSpec(kubelet.PolicySingleNUMANode, kubelet.ScopeContainer)
	knew := time.Now()
	early, late := knew.Add(-time.Second), knew.Add(time.Second)
	admit := func(at time.Time, pod *v1.Pod) entry {
		return entry{kubelet.Step{Call: kubelet.CallAdmit, UID: pod.UID, Pods: []*v1.Pod{pod}}, at}
	}
	exit := func(at time.Time, pod *v1.Pod) entry {
		return entry{kubelet.Step{Call: kubelet.CallRemove, UID: pod.UID}, at}
	}
	unplug := func(at time.Time) entry {
		return entry{kubelet.Step{Call: kubelet.CallDisconnectPlugin, Resource: pods.GPU}, at}
	}
	restart := func(at time.Time, newcomers ...*v1.Pod) entry {
		return entry{kubelet.Step{Call: kubelet.CallRestart, Pods: newcomers}, at}
	}
	// Together these two fill zone 0. Once small has gone, an init container is drawn there.
	big, small := pods.Pinned("big", 10), pods.Pinned("small", 2)
	withInit := pods.New("with-init", pods.Init("init", pods.CPU(1)), pods.App("app", pods.CPU(6)))
	wholeZone, gpu := pods.Pinned("whole-zone", 12), pods.New("gpu", pods.App("app", pods.GPUs(1)))
	firstVictim := pods.New("first-victim", pods.App("app", pods.GPUs(2)), pods.App("more", pods.GPUs(2)))
	hoard := func() *v1.Pod { return pods.New("hoard", pods.App("app", pods.CPU(1), pods.Memory("60Gi"))) }
	finished, heir := hoard(), hoard()
	hoarded := []entry{admit(early, finished), admit(early, hoard()), exit(early, finished)}

	for _, tt := range []struct {
		name   string
		before []entry
		pod    *v1.Pod
		want   string
	}{
		{"a late exit", []entry{admit(early, big), admit(early, small), exit(late, small)}, withInit, causeExit},
		{"an exit that the scheduler knew of", []entry{admit(early, big), admit(early, small), exit(early, small)}, withInit, unexplained},
		{
			"the same room given twice, beside a late exit",
			[]entry{admit(early, big), admit(early, small), exit(late, small), admit(late, pods.Pinned("rival", 12))}, wholeZone, unexplained,
		},
		{
			"a late foreign pod",
			[]entry{admit(early, big), admit(late, pods.Pinned("foreign", 12, pods.Label(foreignLabel, "true")))}, wholeZone, causeForeign,
		},
		{"a late end of the device plugin", []entry{unplug(late)}, gpu, causeDevices},
		{
			"the same, for a pod that was given the room of its first victim",
			[]entry{unplug(late), admit(late, firstVictim), exit(early, firstVictim)}, gpu, causeDevices,
		},
		{"an end of the plugin that the scheduler knew of", []entry{unplug(early)}, gpu, unexplained},
		{"a late restart", append(slices.Clone(hoarded), restart(late, heir)), heir, causeRestart},
		{"a restart that the scheduler knew of", append(slices.Clone(hoarded), restart(early, heir)), heir, unexplained},
	} {
		t.Run(tt.name, func(t *testing.T) {
			q := &inquiry{
				t: t, pod: tt.pod, node: spec, knewPods: knew, knewNode: knew, ended: map[types.UID]time.Time{},
				rejected: map[types.UID]*v1.Pod{firstVictim.UID: firstVictim},
				journal:  append(tt.before, admit(late, tt.pod), exit(late, tt.pod)),
			}
			for _, e := range tt.before {
				if e.Call == kubelet.CallRemove {
					q.ended[e.UID] = e.time
				}
			}
			if got := q.cause(); got != tt.want || q.admittedAsItWas() {
				t.Errorf("the cause is %q, want %q of a pod that is rejected:\n%s", got, tt.want, q.history())
			}
		})
	}
}
