package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/numafit/numafit/internal/cli/nodes"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestAnEarmarkIsShownAndAPreemptorsNominationIsNot(t *testing.T) {
	s := &saved{TB: t}
	until := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for node, deadline := range map[string]string{"a": until.Format(time.RFC3339), "b": ""} {
		s.node(node, spec{running: running(5, 5)})
		s.pod(pods.Pinned("for-"+node, 8, pods.Annotation(podinfo.EarmarkAnnotation, deadline)), "", time.Hour).Status.NominatedNodeName = node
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
