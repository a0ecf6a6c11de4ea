package nodefeature

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/yaml"
)

func objects(t *testing.T, features ...string) []nfd.NodeFeature {
	t.Helper()
	list := make([]nfd.NodeFeature, len(features))
	for i, text := range features {
		if err := yaml.UnmarshalStrict([]byte(text), &list[i].Spec.Features); err != nil {
			t.Fatal(err)
		}
	}
	return list
}

func TestMergeAgreesWithNFDAndLeavesTheCacheAlone(t *testing.T) {
	texts := []string{`
flags: {cpu.cpuid: {elements: {AVX: {}}}}
attributes: {kernel.version: {elements: {major: "6", minor: "1"}}, rule.matched: {elements: {seed: x}}}
instances: {pci.device: {elements: [{attributes: {vendor: "8086"}}]}}`, `
flags: {cpu.cpuid: {elements: {SSE: {}}}, kernel.module: {elements: {}}}
attributes: {kernel.version: {elements: {minor: "8"}}}
instances: {pci.device: {elements: [{attributes: {vendor: "10de"}}]}}`}
	cached := objects(t, texts...)

	want := nfd.NewFeatures()
	for _, o := range objects(t, texts...) {
		o.Spec.Features.MergeInto(want)
	}
	got := Merge(cached)
	if diff := cmp.Diff(want, got.features); diff != "" {
		t.Error(diff)
	}

	if _, err := new(Runner).Run(&nfd.Rule{Vars: map[string]string{"seed": "y"}}, got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(objects(t, texts...), cached); diff != "" {
		t.Errorf("the cached objects changed: %s", diff)
	}
}

func TestOfOrdersAndSelects(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), nfd.AddToScheme(scheme)); err != nil {
		t.Fatal(err)
	}
	cache := fake.NewClientBuilder().WithScheme(scheme).
		WithIndex(&nfd.NodeFeature{}, nodeIndex, func(o client.Object) []string { return []string{NodeName(o)} })
	for name, trusted := range map[string]string{"own": "yes", "a": "yes", "b": "yes", "other": "no"} {
		cache.WithObjects(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"trusted": trusted}}})
	}
	for _, path := range strings.Fields("b/y/n1 a/y/n1 b/x/n1 own/z/n1 other/w/n1 uncached/w/n1 a/v/n2") {
		parts := strings.Split(path, "/")
		cache.WithObjects(&nfd.NodeFeature{ObjectMeta: metav1.ObjectMeta{
			Namespace: parts[0], Name: parts[1], Labels: map[string]string{nfd.NodeFeatureObjNodeNameLabel: parts[2]},
		}})
	}

	s := &Source{Namespace: "own", Selector: labels.SelectorFromSet(labels.Set{"trusted": "yes"}), Cache: cache.Build()}
	found, err := s.Of(t.Context(), "n1")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, o := range found {
		got = append(got, o.Namespace+"/"+o.Name)
	}
	if diff := cmp.Diff([]string{"own/z", "b/x", "a/y", "b/y"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestABadRuleIsAnError(t *testing.T) {
	matching := func(expression *nfd.MatchExpression) nfd.FeatureMatcher {
		return nfd.FeatureMatcher{{Feature: "cpu.model", MatchExpressions: &nfd.MatchExpressionSet{"id": expression}}}
	}
	exists := matching(&nfd.MatchExpression{Op: nfd.MatchExists})
	for want, rule := range map[string]nfd.Rule{
		"not a number":   {MatchFeatures: matching(&nfd.MatchExpression{Op: nfd.MatchGt, Value: []string{"many"}})},
		"panicked":       {MatchFeatures: matching(nil)},
		"over the limit": {MatchFeatures: exists, LabelsTemplate: "{{range until 20000}}label-{{.}}=x\n{{end}}"},
		"not defined":    {MatchFeatures: exists, LabelsTemplate: `home={{env "HOME"}}`},
	} {
		t.Run(want, func(t *testing.T) {
			features := Merge(objects(t, `attributes: {cpu.model: {elements: {id: "1"}}}`))
			if _, err := new(Runner).Run(&rule, features); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestSimilarNodesShareTheirElements(t *testing.T) {
	const old, current = `attributes: {kernel.config: {elements: {A: "m"}}}`, `attributes: {kernel.config: {elements: {A: "y"}}}`
	nodes := objects(t, old, current, old)
	s := NewSharer()
	for i := range nodes {
		s.Share(&nodes[i].Spec.Features)
	}
	if diff := cmp.Diff(objects(t, old, current, old), nodes); diff != "" {
		t.Errorf("sharing changed the features: %s", diff)
	}
	address := func(i int) uintptr {
		return reflect.ValueOf(nodes[i].Spec.Features.Attributes["kernel.config"].Elements).Pointer()
	}
	if address(0) != address(2) {
		t.Error("equal elements are stored twice")
	}
}
