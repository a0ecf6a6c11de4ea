package cli

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cli/check"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestCheckReadsSavedPodsOfThePrograms(t *testing.T) {
	s := &saved{TB: t}
	s.node("a", spec{})
	s.node("b", spec{})
	ready := v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}}
	crashing := v1.PodStatus{Phase: v1.PodRunning, ContainerStatuses: []v1.ContainerStatus{{
		State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
	}}}
	program := func(name, release, component, node, config string, status v1.PodStatus) {
		s.pod(pods.New(name, pods.App("app"), pods.Annotation("numafit.io/config", config), pods.Label("app.kubernetes.io/name", "numafit"),
			pods.Label("app.kubernetes.io/instance", release), pods.Label("app.kubernetes.io/component", component)), node, time.Hour).Status = status
	}
	args := func(text string) string {
		return "profiles: [{schedulerName: p, pluginConfig: [{name: NodeResourceTopologyMatch, args: " + text + "}]}]"
	}
	program("updater-a", "r", "updater", "a", "", ready)
	program("updater-b", "r", "updater", "b", "", crashing)
	// The upgrade to Observe has failed. With discardReservedNodes, a period of 0 is no passthrough.
	program("new", "r", "scheduler", "a", args("{mode: Observe}"), crashing)
	program("old", "r", "scheduler", "a", args("{cacheResyncPeriodSeconds: 0, discardReservedNodes: true}"), ready)
	program("broken", "other", "scheduler", "a", "[", crashing)

	report := decode[check.Report](s, exitNo, "check")
	got := map[string][]check.Item{}
	for _, f := range report.Findings {
		got[f.Check] = f.Items
	}
	if diff := cmp.Diff(map[string][]check.Item{
		"scheduler_down":    {{Name: "default/other", Detail: "no pod is ready: CrashLoopBackOff"}},
		"updater_not_ready": {{Name: "b", Detail: "CrashLoopBackOff"}},
	}, got); diff != "" {
		t.Errorf("findings (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff([]string{
		"whether the scheduler default/r has a leader: that takes a live cluster",
		"the configuration of the scheduler default/other: its annotation numafit.io/config is no scheduler configuration",
	}, report.NotChecked); diff != "" {
		t.Errorf("not checked (-want +got):\n%s", diff)
	}
}
