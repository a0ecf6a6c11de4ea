package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cli/check"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestCheckFindsEveryProblem(t *testing.T) {
	s := &saved{TB: t}
	s.bareNode("bare")
	s.node("broken", spec{}).topology.Zones[1].Name = "node-0"
	s.node("unaligned", spec{change: policy(kubelet.PolicyNone)})
	s.node("alpha", spec{change: func(_ *kubelet.Machine, c *kubelet.Config) {
		c.FeatureGates = map[string]bool{"PodLevelResourceManagers": true}
	}})
	s.node("ancient", spec{}).Status.NodeInfo.KubeletVersion = "v1.31.2"
	s.node("sparse", spec{change: func(m *kubelet.Machine, c *kubelet.Config) {
		m.Zones[1].ID, c.TopologyPolicy = 8, kubelet.PolicyRestricted
		c.TopologyOptions = map[string]string{"prefer-closest-numa-nodes": "true"}
	}})
	s.node("no-pools", spec{change: func(m *kubelet.Machine, c *kubelet.Config) {
		m.Zones[0].HugePages, m.Zones[1].Memory, c.MemoryPolicy = map[int64]int{kubelet.GiB: 1}, 0, kubelet.MemoryStatic
	}})
	s.node("tray", spec{zones: append([]int{8, 8}, make([]int, 32)...), change: func(_ *kubelet.Machine, c *kubelet.Config) {
		c.MemoryPolicy = kubelet.MemoryStatic
	}})
	replaced := s.node("replaced", spec{})
	replaced.UID, replaced.topology.OwnerReferences = "new", []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "replaced", UID: "old"}}
	first, second := pods.Pinned("first", 1), pods.Pinned("second", 1)
	shared := s.node("shared", spec{gpus: []int{1, 1}, running: []*v1.Pod{first, second}}).topology
	shared.Attributes = append(shared.Attributes, v1alpha2.AttributeInfo{
		Name: "numafit.io/shared-devices", Value: fmt.Sprintf("resource=%s id=gpu-0 pod=%s pod=%s", pods.GPU, first.UID, second.UID),
	})
	s.node("rewritten", spec{}).topology.Zones[0].Attributes = nil
	s.node("stuck", spec{running: []*v1.Pod{pods.Pinned("stray", 2, pods.Scheduler(v1.DefaultSchedulerName))}})
	s.pod(pods.Pinned("uncovered", 2), "stuck", time.Hour)
	s.pod(pods.Pinned("ignored", 2), "", time.Hour)
	s.pod(pods.Pinned("failed", 2), "rewritten", time.Hour).Status = v1.PodStatus{Phase: v1.PodFailed, Reason: "TopologyAffinityError"}
	s.objects = append(s.objects, &v1.Event{
		TypeMeta: metav1.TypeMeta{Kind: "Event"}, ObjectMeta: metav1.ObjectMeta{Name: "e"}, LastTimestamp: metav1.Now(),
		InvolvedObject: v1.ObjectReference{Namespace: "ml", Name: "gone"}, Reason: "SMTAlignmentError", Source: v1.EventSource{Host: "bare"},
	})
	s.expect("check.txt", exitNo, "check")
	s.expect("check.json", exitNo, "check", "-o", "json")
}

func TestCheckFindsPodsThatWaitOnALimit(t *testing.T) {
	s := &saved{TB: t}
	s.node("n", spec{zones: []int{200, 200}}).Status.Allocatable = nil
	for i := range 200 {
		s.pod(pods.New(fmt.Sprint("assumed-", i), pods.Init("init", pods.CPU(1)), pods.App("app", pods.CPU(1+i%2))), "n", 0)
	}
	waiting := []pods.Option{pods.Init("init", pods.CPU(1)), pods.App("app", pods.CPU(90))}
	s.pod(pods.New("waiting", waiting...), "", 45*time.Second)
	s.pod(pods.New("new", waiting...), "", 0)
	s.pod(pods.New("elsewhere", append(waiting, pods.Selecting("pool", "other"))...), "", 45*time.Second)
	s.pod(pods.Pinned("too-large", 300), "", 45*time.Second)

	got := decode[check.Report](s, exitNo, "check").Findings
	if len(got) != 2 || got[1].Check != "init_containers" || got[0].Check != "limit_reached" || len(got[0].Items) != 1 ||
		got[0].Items[0].Name != "default/waiting" || !strings.HasPrefix(got[0].Items[0].Detail, "on n: ") {
		t.Errorf("findings = %+v", got)
	}
}

func TestCheckFindsAServiceOnOneNode(t *testing.T) {
	s := &saved{TB: t}
	replicas := func(owner string, count int, options ...pods.Option) (list []*v1.Pod) {
		for i := range count {
			pod := pods.Pinned(fmt.Sprint(owner, "-", i), 1, options...)
			pod.Spec.RestartPolicy = cmp.Or(pod.Spec.RestartPolicy, v1.RestartPolicyAlways)
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: owner, UID: types.UID(owner), Controller: new(true)}}
			list = append(list, pod)
		}
		return list
	}
	spread := replicas("spread", 3)
	s.node("a", spec{zones: []int{16, 16}, running: slices.Concat(
		replicas("db", 3), spread[:2], replicas("single", 1), replicas("unpinned", 2, pods.Burstable()),
		replicas("together", 2, pods.Annotation("numafit.io/spread", "false")),
		replicas("job", 2, func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyNever }),
	)})
	s.node("b", spec{running: spread[2:]}).Labels = map[string]string{"pool": "b"}

	got := decode[check.Report](s, exitNo, "check").Findings
	want := []check.Item{{Name: "default/db", Detail: "StatefulSet, 3 replicas on a"}}
	if len(got) != 1 || got[0].Check != "service_on_one_node" || !slices.Equal(got[0].Items, want) {
		t.Errorf("findings = %+v", got)
	}
	if other := decode[check.Report](s, 0, "check", "-l", "pool=b"); !other.OK {
		t.Errorf("findings of the other pool = %+v", other.Findings)
	}
}

func TestCheckPassesAHealthyCluster(t *testing.T) {
	s := &saved{TB: t}
	s.bareNode("control-plane").Labels = map[string]string{"control-plane": ""}
	s.node("n", spec{running: []*v1.Pod{
		pods.Pinned("second-profile", 2, pods.Scheduler("packed")),
		pods.Pinned("unpinned", 2, pods.Burstable(), pods.Scheduler(v1.DefaultSchedulerName)),
	}})
	s.pod(pods.Pinned("just-bound", 2), "n", 0)
	s.pod(pods.Pinned("long-ago", 2), "n", 48*time.Hour).Status = v1.PodStatus{Phase: v1.PodFailed, Reason: "TopologyAffinityError"}
	s.pod(pods.Pinned("evicted", 2), "n", 0).Status = v1.PodStatus{Phase: v1.PodFailed, Reason: "Evicted"}

	got := decode[check.Report](s, exitYes, "check", "-l", "!control-plane", "--scheduler-name", pods.SchedulerName+",packed")
	if !got.OK || got.Nodes != 1 {
		t.Errorf("report = %+v", got)
	}
}

func TestCheckSaysWhereTheKubeletsFlagsWereNotSeen(t *testing.T) {
	s := &saved{TB: t}
	for name, source := range map[string]string{"asked": "configz", "read": "file"} {
		topology := s.node(name, spec{}).topology
		topology.Attributes = append(topology.Attributes, v1alpha2.AttributeInfo{Name: "numafit.io/config-source", Value: source})
	}
	got := decode[check.Report](s, exitYes, "check").NotChecked
	if !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, "the kubelet's flags on read: ") }) {
		t.Errorf("not checked = %q", got)
	}
}
