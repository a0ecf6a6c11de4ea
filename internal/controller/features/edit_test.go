package features

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/controller/config"
)

// nodeParts is the part of a node that the controller edits, flat enough to write on a line.
type nodeParts struct {
	Labels, Annotations   map[string]string
	Capacity, Allocatable corev1.ResourceList
	Taints                []corev1.Taint
}

func decodeNode(t *testing.T, text string) *corev1.Node {
	t.Helper()
	var p nodeParts
	decode(t, text, &p)
	node := &corev1.Node{}
	node.Labels, node.Annotations, node.Spec.Taints = p.Labels, p.Annotations, p.Taints
	node.Status.Capacity, node.Status.Allocatable = p.Capacity, p.Allocatable
	return node
}

func TestEdit(t *testing.T) {
	for _, tc := range []struct{ name, settings, before, wanted, after string }{{
		name:   "new items are tracked as nfd-master tracks them",
		wanted: `{labels: {F/z: "1", v.example/a: "2"}, annotations: {F/b: x}, capacity: {F/c: 3}, taints: [{key: F/t, value: v, effect: NoSchedule}, {key: F/s, effect: NoExecute}]}`,
		after: `{labels: {F/z: "1", v.example/a: "2"}, capacity: {F/c: 3}, allocatable: {F/c: 3}, taints: [{key: F/t, value: v, effect: NoSchedule}, {key: F/s, effect: NoExecute}],
			annotations: {F/b: x, N/feature-labels: "v.example/a,z", N/feature-annotations: b, N/extended-resources: c, N/taints: "F/t=v:NoSchedule,F/s:NoExecute"}}`,
	}, {
		name: "only tracked items are removed",
		before: `{labels: {F/ours: x, F/theirs: x, ours: x}, capacity: {F/ours: 1, cpu: 8}, allocatable: {F/ours: 1, cpu: 7},
			taints: [{key: F/ours, effect: NoSchedule}, {key: F/ours, effect: NoExecute}],
			annotations: {F/ours: x, F/theirs: x, N/feature-labels: ours, N/feature-annotations: ours, N/extended-resources: ours, N/taints: "F/ours:NoSchedule", N/master.version: v0.14}}`,
		after: `{labels: {F/theirs: x, ours: x}, annotations: {F/theirs: x}, capacity: {cpu: 8}, allocatable: {cpu: 7}, taints: [{key: F/ours, effect: NoExecute}]}`,
	}, {
		name:   "an item that someone else set to the wanted value stays theirs",
		before: `{labels: {F/a: x}, capacity: {F/a: 1Ki}, taints: [{key: F/a, effect: NoSchedule}]}`,
		wanted: `{labels: {F/a: x}, capacity: {F/a: 1024}, taints: [{key: F/a, effect: NoSchedule}]}`,
		after:  `{labels: {F/a: x}, capacity: {F/a: 1Ki}, taints: [{key: F/a, effect: NoSchedule}]}`,
	}, {
		name:   "an item with another value is overwritten and becomes ours",
		before: `{labels: {F/a: old}, taints: [{key: F/a, value: old, effect: NoSchedule}]}`,
		wanted: `{labels: {F/a: new}, taints: [{key: F/a, value: new, effect: NoSchedule}]}`,
		after:  `{labels: {F/a: new}, taints: [{key: F/a, value: new, effect: NoSchedule}], annotations: {N/feature-labels: a, N/taints: "F/a=new:NoSchedule"}}`,
	}, {
		name:     "without allowOverwrite ours still change, and theirs do not",
		settings: `restrictions: {allowOverwrite: false}`,
		before:   `{labels: {F/ours: old, F/theirs: old}, annotations: {N/feature-labels: ours}, capacity: {F/a: 1}, taints: [{key: F/a, value: old, effect: NoSchedule}]}`,
		wanted:   `{labels: {F/ours: new, F/theirs: new}, capacity: {F/a: 2}, taints: [{key: F/a, value: new, effect: NoSchedule}]}`,
		after:    `{labels: {F/ours: new, F/theirs: old}, annotations: {N/feature-labels: ours}, capacity: {F/a: 1}, taints: [{key: F/a, value: old, effect: NoSchedule}]}`,
	}, {
		name:   "a resource that a restarted kubelet zeroed comes back",
		before: `{capacity: {F/a: 0}, allocatable: {F/a: 0}, annotations: {N/extended-resources: a}}`,
		wanted: `{capacity: {F/a: 4}}`,
		after:  `{capacity: {F/a: 4}, allocatable: {F/a: 4}, annotations: {N/extended-resources: a}}`,
	}, {
		name:     "a named instance leaves alone what another tracks",
		settings: `Instance: blue`,
		before:   `{labels: {F/a: x, F/b: x}, taints: [{key: F/t, effect: NoSchedule}], annotations: {N/feature-labels: a, blue.N/feature-labels: b, N/taints: "F/t:NoSchedule"}}`,
		wanted:   `{labels: {F/c: x}}`,
		after:    `{labels: {F/a: x, F/c: x}, taints: [{key: F/t, effect: NoSchedule}], annotations: {N/feature-labels: a, blue.N/feature-labels: c, N/taints: "F/t:NoSchedule"}}`,
	}, {
		name:     "switching to bare keys removes the prefixed ones",
		settings: `DisableAutoPrefix: true`,
		before:   `{labels: {F/a: x}, annotations: {N/feature-labels: a}}`,
		wanted:   `{labels: {a: x}}`,
		after:    `{labels: {a: x}, annotations: {N/feature-labels: a}}`,
	}, {
		name:     "bare keys are removed, with or without their twin",
		settings: `DisableAutoPrefix: true`,
		before:   `{labels: {a: x, b: x, F/b: x, c: x, F/c: theirs}, annotations: {N/feature-labels: "a,b,b,c"}}`,
		wanted:   `{labels: {c: x}}`,
		after:    `{labels: {c: x, F/c: theirs}, annotations: {N/feature-labels: c}}`,
	}, {
		name:   "damaged tracking annotations are replaced",
		before: `{labels: {F/a: x}, annotations: {N/feature-labels: ", a,,gone", N/taints: "=:,nonsense"}}`,
	}} {
		t.Run(tc.name, func(t *testing.T) {
			cfg := config.Default()
			decode(t, tc.settings, cfg)
			node, w := decodeNode(t, tc.before), decodeNode(t, tc.wanted)
			want := &wanted{w.Labels, w.Annotations, w.Status.Capacity, w.Spec.Taints}
			for _, pass := range []string{"first", "second"} {
				editMetadataAndTaints(cfg, node, want)
				editResources(cfg, node, want)
				if diff := cmp.Diff(decodeNode(t, tc.after), node, cmpopts.EquateEmpty()); diff != "" {
					t.Fatalf("%s pass: %s", pass, diff)
				}
			}
		})
	}
}
