package fleet

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestEachFaultyPodGetsOneEventInItsTurn(t *testing.T) {
	w := newWorld(t)
	n, object := gpuNode(t, 8, pods.Pinned("aligned", 2))
	w.add("n", n, object)
	want := func(unpinned, unknown, events int) {
		t.Helper()
		w.audit(t.Context())
		counts := map[string]int{"aligned": 1, "split": 0, "not_pinned": unpinned, "unknown_annotation": unknown}
		if diff := cmp.Diff(counts, w.Audited()); diff != "" || len(w.faults) != events {
			t.Fatalf("%d events, want %d; counts (-want +got):\n%s", len(w.faults), events, diff)
		}
	}
	w.PodChanged(nil, pods.Pinned("ordinary", 1, pods.Burstable(), pods.OnNode("n")))
	for i := range eventsPerAudit + 1 {
		w.PodChanged(nil, pods.Pinned(fmt.Sprint("asks-", i), 1, pods.Burstable(), pods.OnNode("n"), pods.Annotation(fit.AlignmentAnnotation, "restricted")))
	}
	want(11, 0, eventsPerAudit)
	want(11, 0, 11)

	// Neither a change of the pod nor time brings a second event.
	old := w.faults[0].Pod
	w.PodChanged(old, old.DeepCopy())
	w.clock.Step(reauditPeriod)
	want(11, 0, 11)

	w.PodDeleted(old)
	w.PodChanged(nil, pods.Pinned("misspelt", 1, pods.Burstable(), pods.OnNode("n"), pods.Annotation("numafit.io/align", "restricted")))
	want(10, 1, 12)
}
