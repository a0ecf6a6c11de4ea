package features

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/controller/config"
)

// nodeParts is the part of a node that the controller edits.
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
	for _, tc := range []struct {
		name, settings, before, wanted, after string
		partial                               bool
	}{{
		name: "new items are tracked as nfd-master tracks them",
		wanted: `
labels: {feature.node.kubernetes.io/z: "1", v.example/a: "2"}
annotations: {feature.node.kubernetes.io/b: x}
capacity: {feature.node.kubernetes.io/c: 3}
taints:
- {key: feature.node.kubernetes.io/t, value: v, effect: NoSchedule}
- {key: feature.node.kubernetes.io/s, effect: NoExecute}`,
		after: `
labels: {feature.node.kubernetes.io/z: "1", v.example/a: "2"}
capacity: {feature.node.kubernetes.io/c: 3}
allocatable: {feature.node.kubernetes.io/c: 3}
taints:
- {key: feature.node.kubernetes.io/t, value: v, effect: NoSchedule}
- {key: feature.node.kubernetes.io/s, effect: NoExecute}
annotations:
  feature.node.kubernetes.io/b: x
  nfd.node.kubernetes.io/feature-labels: "v.example/a,z"
  nfd.node.kubernetes.io/feature-annotations: b
  nfd.node.kubernetes.io/extended-resources: c
  nfd.node.kubernetes.io/taints: "feature.node.kubernetes.io/t=v:NoSchedule,feature.node.kubernetes.io/s:NoExecute"`,
	}, {
		name: "only tracked items are removed",
		before: `
labels: {feature.node.kubernetes.io/ours: x, feature.node.kubernetes.io/theirs: x, ours: x}
capacity: {feature.node.kubernetes.io/ours: 1, cpu: 8}
allocatable: {feature.node.kubernetes.io/ours: 1, cpu: 7}
taints:
- {key: feature.node.kubernetes.io/ours, effect: NoSchedule}
- {key: feature.node.kubernetes.io/ours, effect: NoExecute}
annotations:
  feature.node.kubernetes.io/ours: x
  feature.node.kubernetes.io/theirs: x
  nfd.node.kubernetes.io/feature-labels: ours
  nfd.node.kubernetes.io/feature-annotations: ours
  nfd.node.kubernetes.io/extended-resources: ours
  nfd.node.kubernetes.io/taints: "feature.node.kubernetes.io/ours:NoSchedule"
  nfd.node.kubernetes.io/master.version: v0.14`,
		after: `
labels: {feature.node.kubernetes.io/theirs: x, ours: x}
annotations: {feature.node.kubernetes.io/theirs: x}
capacity: {cpu: 8}
allocatable: {cpu: 7}
taints: [{key: feature.node.kubernetes.io/ours, effect: NoExecute}]`,
	}, {
		name: "an item that someone else set to the wanted value stays theirs",
		before: `
labels: {feature.node.kubernetes.io/a: x}
capacity: {feature.node.kubernetes.io/a: 1Ki}
taints: [{key: feature.node.kubernetes.io/a, effect: NoSchedule}]`,
		wanted: `
labels: {feature.node.kubernetes.io/a: x}
capacity: {feature.node.kubernetes.io/a: 1024}
taints: [{key: feature.node.kubernetes.io/a, effect: NoSchedule}]`,
		after: `
labels: {feature.node.kubernetes.io/a: x}
capacity: {feature.node.kubernetes.io/a: 1Ki}
taints: [{key: feature.node.kubernetes.io/a, effect: NoSchedule}]`,
	}, {
		name: "an item with another value is overwritten and becomes ours",
		before: `
labels: {feature.node.kubernetes.io/a: old}
taints: [{key: feature.node.kubernetes.io/a, value: old, effect: NoSchedule}]`,
		wanted: `
labels: {feature.node.kubernetes.io/a: new}
taints: [{key: feature.node.kubernetes.io/a, value: new, effect: NoSchedule}]`,
		after: `
labels: {feature.node.kubernetes.io/a: new}
taints: [{key: feature.node.kubernetes.io/a, value: new, effect: NoSchedule}]
annotations:
  nfd.node.kubernetes.io/feature-labels: a
  nfd.node.kubernetes.io/taints: "feature.node.kubernetes.io/a=new:NoSchedule"`,
	}, {
		name:     "without allowOverwrite ours still change, and theirs do not",
		settings: `restrictions: {allowOverwrite: false}`,
		before: `
labels: {feature.node.kubernetes.io/ours: old, feature.node.kubernetes.io/theirs: old}
annotations: {nfd.node.kubernetes.io/feature-labels: ours}
capacity: {feature.node.kubernetes.io/a: 1}
taints: [{key: feature.node.kubernetes.io/a, value: old, effect: NoSchedule}]`,
		wanted: `
labels: {feature.node.kubernetes.io/ours: new, feature.node.kubernetes.io/theirs: new}
capacity: {feature.node.kubernetes.io/a: 2}
taints: [{key: feature.node.kubernetes.io/a, value: new, effect: NoSchedule}]`,
		after: `
labels: {feature.node.kubernetes.io/ours: new, feature.node.kubernetes.io/theirs: old}
annotations: {nfd.node.kubernetes.io/feature-labels: ours}
capacity: {feature.node.kubernetes.io/a: 1}
taints: [{key: feature.node.kubernetes.io/a, value: old, effect: NoSchedule}]`,
	}, {
		name: "a resource that a restarted kubelet zeroed comes back",
		before: `
capacity: {feature.node.kubernetes.io/a: 0}
allocatable: {feature.node.kubernetes.io/a: 0}
annotations: {nfd.node.kubernetes.io/extended-resources: a}`,
		wanted: `capacity: {feature.node.kubernetes.io/a: 4}`,
		after: `
capacity: {feature.node.kubernetes.io/a: 4}
allocatable: {feature.node.kubernetes.io/a: 4}
annotations: {nfd.node.kubernetes.io/extended-resources: a}`,
	}, {
		name:     "a named instance leaves alone what another tracks",
		settings: `Instance: blue`,
		before: `
labels: {feature.node.kubernetes.io/a: x, feature.node.kubernetes.io/b: x}
taints: [{key: feature.node.kubernetes.io/t, effect: NoSchedule}]
annotations:
  nfd.node.kubernetes.io/feature-labels: a
  blue.nfd.node.kubernetes.io/feature-labels: b
  nfd.node.kubernetes.io/taints: "feature.node.kubernetes.io/t:NoSchedule"`,
		wanted: `labels: {feature.node.kubernetes.io/c: x}`,
		after: `
labels: {feature.node.kubernetes.io/a: x, feature.node.kubernetes.io/c: x}
taints: [{key: feature.node.kubernetes.io/t, effect: NoSchedule}]
annotations:
  nfd.node.kubernetes.io/feature-labels: a
  blue.nfd.node.kubernetes.io/feature-labels: c
  nfd.node.kubernetes.io/taints: "feature.node.kubernetes.io/t:NoSchedule"`,
	}, {
		name:     "switching to bare keys removes the prefixed ones",
		settings: `DisableAutoPrefix: true`,
		before: `
labels: {feature.node.kubernetes.io/a: x}
annotations: {nfd.node.kubernetes.io/feature-labels: a}`,
		wanted: `labels: {a: x}`,
		after: `
labels: {a: x}
annotations: {nfd.node.kubernetes.io/feature-labels: a}`,
	}, {
		name:     "bare keys are removed, with or without the same key under the prefix",
		settings: `DisableAutoPrefix: true`,
		before: `
labels: {a: x, b: x, feature.node.kubernetes.io/b: x, c: x, feature.node.kubernetes.io/c: theirs}
annotations: {nfd.node.kubernetes.io/feature-labels: "a,b,b,c"}`,
		wanted: `labels: {c: x}`,
		after: `
labels: {c: x, feature.node.kubernetes.io/c: theirs}
annotations: {nfd.node.kubernetes.io/feature-labels: c}`,
	}, {
		name:    "while a rule is unfinished a node gains items, and keeps the tracked ones as they are",
		partial: true,
		before: `
labels: {feature.node.kubernetes.io/kept: old}
capacity: {feature.node.kubernetes.io/kept: 1}
allocatable: {feature.node.kubernetes.io/kept: 1}
taints: [{key: feature.node.kubernetes.io/kept, value: old, effect: NoSchedule}]
annotations:
  feature.node.kubernetes.io/kept: old
  nfd.node.kubernetes.io/feature-labels: kept
  nfd.node.kubernetes.io/feature-annotations: kept
  nfd.node.kubernetes.io/extended-resources: kept
  nfd.node.kubernetes.io/taints: "feature.node.kubernetes.io/kept=old:NoSchedule"`,
		wanted: `
labels: {feature.node.kubernetes.io/kept: new, feature.node.kubernetes.io/added: x}
taints: [{key: feature.node.kubernetes.io/added, effect: NoSchedule}]`,
		after: `
labels: {feature.node.kubernetes.io/kept: old, feature.node.kubernetes.io/added: x}
capacity: {feature.node.kubernetes.io/kept: 1}
allocatable: {feature.node.kubernetes.io/kept: 1}
taints:
- {key: feature.node.kubernetes.io/kept, value: old, effect: NoSchedule}
- {key: feature.node.kubernetes.io/added, effect: NoSchedule}
annotations:
  feature.node.kubernetes.io/kept: old
  nfd.node.kubernetes.io/feature-labels: "added,kept"
  nfd.node.kubernetes.io/feature-annotations: kept
  nfd.node.kubernetes.io/extended-resources: kept
  nfd.node.kubernetes.io/taints: "feature.node.kubernetes.io/kept=old:NoSchedule,feature.node.kubernetes.io/added:NoSchedule"`,
	}, {
		name: "damaged tracking annotations are replaced",
		before: `
labels: {feature.node.kubernetes.io/a: x}
annotations:
  nfd.node.kubernetes.io/feature-labels: ", a,,gone"
  nfd.node.kubernetes.io/taints: "=:,nonsense"`,
	}} {
		t.Run(tc.name, func(t *testing.T) {
			cfg := config.Default()
			decode(t, tc.settings, cfg)
			node, w := decodeNode(t, tc.before), decodeNode(t, tc.wanted)
			want := &wanted{w.Labels, w.Annotations, w.Status.Capacity, w.Spec.Taints, tc.partial}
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
