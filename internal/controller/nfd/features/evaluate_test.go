package features

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/record"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/warning"
)

func decode(t *testing.T, text string, into any) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), into); err != nil {
		t.Fatal(err)
	}
}

// describe lists what a node should have, in sorted order.
func describe(want *wanted) []string {
	var items []string
	for key, value := range want.labels {
		items = append(items, "label "+key+"="+value)
	}
	for key, value := range want.annotations {
		items = append(items, "annotation "+key+"="+value)
	}
	for name, quantity := range want.resources {
		items = append(items, fmt.Sprintf("resource %s=%s", name, &quantity))
	}
	for _, taint := range want.taints {
		items = append(items, "taint "+taint.ToString())
	}
	slices.Sort(items)
	return items
}

const cpuFeatures = `[{spec: {features: {attributes: {cpu.model: {elements: {vendor: Intel, cores: "8", long.name: x}}}}}}]`

type evaluateCase struct {
	name     string
	settings string
	objects  string // cpuFeatures if empty
	rules    string
	want     []string
	warnings int
}

func (tc evaluateCase) run(t *testing.T) {
	cfg := config.Default()
	decode(t, tc.settings, cfg)
	if cfg.LabelWhiteList != "" {
		cfg.LabelPattern = regexp.MustCompile(cfg.LabelWhiteList)
	}
	var objects []nfd.NodeFeature
	if tc.objects == "" {
		tc.objects = cpuFeatures
	}
	decode(t, tc.objects, &objects)
	rules := make([]nfd.NodeFeatureRule, 1)
	decode(t, tc.rules, &rules[0].Spec.Rules)

	events := record.NewFakeRecorder(100)
	e := &evaluator{config: cfg, namespace: "own", warnings: warning.NewReporter(logr.Discard(), events)}
	// The second evaluation must find its inputs untouched, and warn of nothing again.
	for range 2 {
		if diff := cmp.Diff(tc.want, describe(e.evaluate("n1", objects, rules))); diff != "" {
			t.Error(diff)
		}
	}
	if len(events.Events) != tc.warnings {
		t.Errorf("%d warnings, want %d", len(events.Events), tc.warnings)
	}
}

func TestEvaluate(t *testing.T) {
	for _, tc := range []evaluateCase{{
		name:  "bare keys get the default prefix",
		rules: `[{labels: {a: "1"}, annotations: {b: two words}, extendedResources: {c: 3Gi}}]`,
		want: []string{
			"annotation feature.node.kubernetes.io/b=two words",
			"label feature.node.kubernetes.io/a=1",
			"resource feature.node.kubernetes.io/c=3Gi",
		},
	}, {
		name:  "a spelled-out key beats the bare one, but not a later rule's",
		rules: `[{labels: {a: bare, feature.node.kubernetes.io/a: full, feature.node.kubernetes.io/b: full}}, {labels: {b: later}}]`,
		want:  []string{"label feature.node.kubernetes.io/a=full", "label feature.node.kubernetes.io/b=later"},
	}, {
		name:    "later objects beat earlier ones, and rules beat both",
		objects: `[{spec: {labels: {a: first, b: first}}}, {spec: {labels: {a: second, b: second}}}]`,
		rules:   `[{labels: {b: rule}}]`,
		want:    []string{"label feature.node.kubernetes.io/a=second", "label feature.node.kubernetes.io/b=rule"},
	}, {
		name:    "rules run for a node with no NodeFeature",
		objects: `[]`,
		rules:   `[{labels: {a: "1"}}, {labels: {b: "1"}, matchFeatures: [{feature: cpu.model}]}]`,
		want:    []string{"label feature.node.kubernetes.io/a=1"},
	}, {
		name: "a template sees what matched",
		rules: `[{labelsTemplate: "{{range .cpu.model}}{{.Name}}={{lower .Value}}{{end}}",
			matchFeatures: [{feature: cpu.model, matchExpressions: {vendor: {op: In, value: [Intel]}}}]}]`,
		want: []string{"label feature.node.kubernetes.io/vendor=intel"},
	}, {
		name: "later rules see labels as written, and variables",
		rules: `[{labels: {a: "true"}, vars: {v: "7"}},
			{labels: {b: "1"}, matchFeatures: [{feature: rule.matched, matchExpressions: {a: {op: IsTrue}, v: {op: Gt, value: ["6"]}}}]}]`,
		want: []string{"label feature.node.kubernetes.io/a=true", "label feature.node.kubernetes.io/b=1"},
	}, {
		name: "a rule can ask that an earlier one did not match",
		rules: `[{vars: {gpu: "true"}, matchFeatures: [{feature: pci.device}]},
			{labels: {plain: "1"}, matchFeatures: [{feature: rule.matched, matchExpressions: {gpu: {op: DoesNotExist}}}]}]`,
		want: []string{"label feature.node.kubernetes.io/plain=1"},
	}, {
		name:  "references are resolved after the last rule, and a broken one drops only its item",
		rules: `[{labels: {a: "@rule.matched.v", b: "@cpu.model.long.name", c: "@cpu.model.none", d: "@cpu"}, extendedResources: {e: "@cpu.model.cores"}}, {vars: {v: late}}]`,
		want: []string{
			"label feature.node.kubernetes.io/a=late",
			"label feature.node.kubernetes.io/b=x",
			"resource feature.node.kubernetes.io/e=8",
		},
		warnings: 2,
	}, {
		name: "a rule that fails is skipped whole, and the next one runs",
		rules: `[{name: bad, labels: {a: "1"}, labelsTemplate: "{{.missing.key}}", matchFeatures: [{feature: cpu.model}]},
			{name: good, labels: {b: "1"}}]`,
		want:     []string{"label feature.node.kubernetes.io/b=1"},
		warnings: 1,
	}, {
		name:  "taints are off by default",
		rules: `[{taints: [{key: feature.node.kubernetes.io/a, effect: NoSchedule}]}]`,
	}, {
		name:     "taints add up, and the last value of a key and effect wins",
		settings: `enableTaints: true`,
		rules:    `[{taints: [{key: feature.node.kubernetes.io/a, value: "1", effect: NoSchedule}, {key: feature.node.kubernetes.io/a, effect: NoExecute}]}, {taints: [{key: feature.node.kubernetes.io/a, value: "2", effect: NoSchedule}]}]`,
		want:     []string{"taint feature.node.kubernetes.io/a:NoExecute", "taint feature.node.kubernetes.io/a=2:NoSchedule"},
	}} {
		t.Run(tc.name, tc.run)
	}
}

func TestChecks(t *testing.T) {
	const everything = `[{labels: {a: "1"}, annotations: {a: "1"}, extendedResources: {a: "1"}, taints: [{key: feature.node.kubernetes.io/a, effect: NoSchedule}]}]`
	for _, tc := range []evaluateCase{{
		name: "kubernetes.io is closed but for the feature and profile namespaces",
		rules: `[{labels: {node-role.kubernetes.io/master: x, kubernetes.io/hostname: x, x.profile.node.kubernetes.io/a: x, vendor.example/a: x},
			annotations: {nfd.node.kubernetes.io/feature-labels: x, profile.node.kubernetes.io/a: x}, extendedResources: {kubernetes.io/a: "1"}}]`,
		want:     []string{"label vendor.example/a=x", "label x.profile.node.kubernetes.io/a=x"},
		warnings: 5,
	}, {
		name:     "extraLabelNs overrides both kinds of denial",
		settings: `{denyLabelNs: [exact.example, "*.wild.example"], extraLabelNs: [ok.wild.example, node-role.kubernetes.io]}`,
		rules:    `[{labels: {exact.example/a: x, sub.exact.example/a: x, no.wild.example/a: x, ok.wild.example/a: x, node-role.kubernetes.io/a: x}}]`,
		want:     []string{"label node-role.kubernetes.io/a=x", "label ok.wild.example/a=x", "label sub.exact.example/a=x"},
		warnings: 2,
	}, {
		name:     "an extra namespace excuses no invalid value",
		settings: `extraLabelNs: [node-role.kubernetes.io]`,
		rules:    `[{labels: {node-role.kubernetes.io/a: two words}}]`,
		warnings: 1,
	}, {
		name:     "the whitelist tests the name alone, and drops quietly",
		settings: `labelWhiteList: ^keep`,
		rules:    `[{labels: {keep-a: x, keep.example/b: x}}]`,
		want:     []string{"label feature.node.kubernetes.io/keep-a=x"},
	}, {
		name:     "what the API server would refuse is left out",
		settings: `enableTaints: true`,
		rules: `[{labels: {"a,b": x, c: "x y"}, annotations: {long: ` + strings.Repeat("x", 1025) + `},
			extendedResources: {word: many, negative: "-1", vendor.example/half: 500m, huge: "1e999999999", tiny: "1e-999999999", long: "` + strings.Repeat("9", 300000) + `",
				 half: 500m},
			taints: [{key: bare, effect: NoSchedule}, {key: feature.node.kubernetes.io/a}, {key: feature.node.kubernetes.io/b, effect: Sometimes}, {key: "feature.node.kubernetes.io/c d", effect: NoSchedule}, {key: feature.node.kubernetes.io/e, value: "x,y", effect: NoSchedule}]}]`,
		want:     []string{"resource feature.node.kubernetes.io/half=500m"},
		warnings: 14,
	}, {
		name:     "DisableAutoPrefix keeps keys bare, but protects the kubelet's resources",
		settings: `DisableAutoPrefix: true`,
		rules:    `[{labels: {a: "1", b: "x y"}, annotations: {a: "1"}, extendedResources: {a: "1", cpu: "1000"}}]`,
		want:     []string{"annotation a=1", "label a=1", "resource a=1"},
		warnings: 2,
	}, {
		name:     "labels and taints can be disabled",
		settings: `{enableTaints: true, restrictions: {disableLabels: true, disableTaints: true}}`,
		rules:    everything,
		want:     []string{"annotation feature.node.kubernetes.io/a=1", "resource feature.node.kubernetes.io/a=1"},
	}, {
		name:     "annotations and resources can be disabled",
		settings: `{enableTaints: true, restrictions: {disableAnnotations: true, disableExtendedResources: true}}`,
		rules:    everything,
		want:     []string{"label feature.node.kubernetes.io/a=1", "taint feature.node.kubernetes.io/a:NoSchedule"},
	}, {
		name:     "denyNodeFeatureLabels keeps only nfd-worker's labels, and everyone's features",
		settings: `restrictions: {denyNodeFeatureLabels: true}`,
		objects: `[{metadata: {namespace: own, name: n1}, spec: {labels: {worker: x}}},
			{metadata: {namespace: own, name: extra}, spec: {labels: {extra: x}}},
			{metadata: {namespace: other, name: n1}, spec: {labels: {other: x}, features: {flags: {my.flag: {elements: {}}}}}}]`,
		rules: `[{labels: {rule: x}, matchFeatures: [{feature: my.flag}]}]`,
		want:  []string{"label feature.node.kubernetes.io/rule=x", "label feature.node.kubernetes.io/worker=x"},
	}} {
		t.Run(tc.name, tc.run)
	}
}
