package cli

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cli/nodes"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/scheduler/earmark"
)

func TestAnEarmarkIsShownAndAPreemptorsNominationIsNot(t *testing.T) {
	s := &saved{TB: t}
	until := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for node, message := range map[string]string{"a": earmark.Earmark{Node: "a", Until: until}.String(), "b": "preempting 1 victims"} {
		s.node(node, spec{running: running(5, 5)})
		pod := s.pod(pods.Pinned("for-"+node, 8), "", time.Hour)
		pod.Status.NominatedNodeName = node
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse, Message: message}}
	}

	got := decode[nodes.Report](s, exitYes, "nodes").Nodes
	if e := got[0].Earmark; e == nil || e.Name != "for-a" || !e.Until.Equal(until) || got[1].Earmark != nil {
		t.Errorf("the earmarks are %+v and %+v", e, got[1].Earmark)
	}
	for command, want := range map[string]string{
		"nodes":         "earmarked for default/for-a until 2026-01-01T12:00:00Z",
		"explain for-a": "Node a is earmarked for the pod until 2026-01-01T12:00:00Z",
	} {
		if r := s.run(strings.Fields(command)...); !strings.Contains(r.out, want) {
			t.Errorf("%s lacks %q: %+v", command, want, r)
		}
	}
}
