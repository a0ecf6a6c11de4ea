package podinfo

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

func parse(t *testing.T, text string) *v1.Pod {
	t.Helper()
	var pod v1.Pod
	if err := yaml.UnmarshalStrict([]byte(text), &pod); err != nil {
		t.Fatal(err)
	}
	return &pod
}

func TestKubeletUID(t *testing.T) {
	for _, c := range []struct {
		name, annotations string
		uid               types.UID
		static            bool
	}{
		{"an ordinary pod", "", "api", false},
		{"a hash on a pod that is no mirror", "kubernetes.io/config.hash: h", "api", false},
		{"a mirror pod", "kubernetes.io/config.mirror: m, kubernetes.io/config.hash: h", "h", true},
		{"a mirror pod with no hash", "kubernetes.io/config.mirror: m", "m", true},
		{"an empty annotation", `kubernetes.io/config.mirror: ""`, "api", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			if uid, static := KubeletUID(parse(t, "metadata: {uid: api, annotations: {"+c.annotations+"}}")); uid != c.uid || static != c.static {
				t.Errorf("got %s, %t; want %s, %t", uid, static, c.uid, c.static)
			}
		})
	}
}

func TestStatus(t *testing.T) {
	type progress struct{ Admitted, Started, Terminal, Rejected bool }
	for _, c := range []struct {
		name, status string
		want         progress
	}{
		{"a start time alone", `phase: Pending, startTime: "2026-01-01T00:00:00Z"`, progress{}},
		{"an init container runs", "phase: Pending, initContainerStatuses: [{containerID: a}], containerStatuses: [{}]", progress{Admitted: true}},
		{"an app container runs", "phase: Running, containerStatuses: [{state: {running: {}}}]", progress{Admitted: true, Started: true}},
		{"it has run", "phase: Succeeded, containerStatuses: [{containerID: a}]", progress{Admitted: true, Started: true, Terminal: true}},
		{"the topology manager rejected it", "phase: Failed, reason: TopologyAffinityError", progress{Terminal: true, Rejected: true}},
		{"the CPU manager ran out", `phase: Failed, reason: OutOfcpu, message: "Pod was rejected: not enough cpus available"`, progress{Terminal: true, Rejected: true}},
		{"the node's totals ran out", `phase: Failed, reason: OutOfcpu, message: "Pod was rejected: Node didn't have enough resource: cpu"`, progress{Terminal: true}},
		{"it was evicted", "phase: Failed, reason: Evicted", progress{Terminal: true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			pod := parse(t, "status: {"+c.status+"}")
			if got := (progress{Admitted(pod), Started(pod), Terminal(pod), Rejected(pod)}); got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestContainers(t *testing.T) {
	for _, c := range []struct {
		name, pod string
		pinned    bool
		want      []Container
	}{
		{
			name: "a Burstable pod",
			pod:  `spec: {containers: [{resources: {requests: {cpu: 1}, limits: {cpu: 2, memory: 8, kubernetes.io/batch: 1}}}]}`,
			want: []Container{{}},
		},
		{
			name: "a Guaranteed pod",
			pod: `spec:
  initContainers:
  - {name: init, resources: {limits: {cpu: 1500m, memory: 100m}}}
  - {name: sidecar, restartPolicy: Always, resources: {requests: {cpu: 2000m}, limits: {cpu: 2, memory: 8, hugepages-2Mi: 0}}}
  containers: [{name: app, resources: {limits: {cpu: 1, memory: 8, a.io/gpu: 0, ephemeral-storage: 1}}}]`,
			pinned: true,
			want: []Container{
				{"init", InitContainer, []Request{{Name: "memory", Kind: Memory, Amount: 1, Fractional: true}}},
				{"sidecar", SidecarContainer, []Request{{Name: "cpu", Amount: 2}, {Name: "memory", Kind: Memory, Amount: 8}, {Name: "hugepages-2Mi", Kind: Memory}}},
				{"app", AppContainer, []Request{{Name: "cpu", Amount: 1}, {Name: "memory", Kind: Memory, Amount: 8}, {Name: "a.io/gpu", Kind: Device}}},
			},
		},
		{
			name:   "Guaranteed at the pod level",
			pod:    `spec: {resources: {limits: {cpu: 8, memory: 8}}, containers: [{resources: {requests: {cpu: 8}}}, {}]}`,
			pinned: true,
			want:   []Container{{Requests: []Request{{Name: "cpu", Amount: 8}}}, {}},
		},
		{
			name: "DRA serves one container's devices",
			pod: `spec: {containers: [{name: a, resources: {limits: {a.io/gpu: 1}}}, {name: b, resources: {limits: {a.io/gpu: 2}}}]}
status: {extendedResourceClaimStatus: {requestMappings: [{containerName: b, resourceName: a.io/gpu}]}}`,
			pinned: true,
			want: []Container{
				{Name: "a", Requests: []Request{{Name: "a.io/gpu", Kind: Device, Amount: 1}}},
				{Name: "b", Requests: []Request{{Name: "a.io/gpu", Kind: Device, Amount: 2, DRA: true}}},
			},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			pod := parse(t, c.pod)
			if diff := cmp.Diff(c.want, Containers(pod)); diff != "" {
				t.Errorf("containers (-want +got):\n%s", diff)
			}
			if got := Pinned(pod); got != c.pinned {
				t.Errorf("pinned: %t", got)
			}
		})
	}
}
