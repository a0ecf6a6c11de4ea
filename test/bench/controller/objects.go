package main

import (
	"context"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/sandbox"
)

const workerLabels = 50

var nodeFeatures = nfd.SchemeGroupVersion.WithResource("nodefeatures")

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

// workerSpec has the shape of what nfd-worker publishes: CPU flags, kernel
// modules and options, PCI devices, and some labels.
func workerSpec() *nfd.NodeFeatureSpec {
	numbered := func(n int, format string) map[string]string {
		m := make(map[string]string, n)
		for i := range n {
			m[fmt.Sprintf(format, i)] = "true"
		}
		return m
	}
	flags := func(n int, format string, names ...string) nfd.FlagFeatureSet {
		for name := range numbered(n, format) {
			names = append(names, name)
		}
		return nfd.NewFlagFeatures(names...)
	}
	spec := nfd.NewNodeFeatureSpec()
	spec.Labels = numbered(workerLabels, "worker-%d")
	spec.Features.Flags["cpu.cpuid"] = flags(80, "FLAG%d", "AVX2")
	spec.Features.Flags["kernel.loadedmodule"] = flags(150, "module_%d")
	spec.Features.Attributes["kernel.config"] = nfd.NewAttributeFeatures(numbered(600, "SOME_KERNEL_OPTION_%d"))
	devices := make([]nfd.InstanceFeature, 30)
	for i := range devices {
		devices[i].Attributes = map[string]string{"class": "0200", "vendor": "8086", "device": fmt.Sprintf("%04x", i)}
	}
	spec.Features.Instances["pci.device"] = nfd.NewInstanceFeatures(devices...)
	return spec
}

// populate creates the nodes and their NodeFeatures, and returns the bytes of one spec.
func (b *bench) populate(ctx context.Context) (int, error) {
	spec := workerSpec()
	data, err := json.Marshal(spec)
	if err != nil {
		return 0, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := range b.nodes {
		name := nodeName(i)
		group.Go(func() error {
			if _, err := b.Client.CoreV1().Nodes().Create(ctx, sandbox.NodeObject(name, nil, nil, nil), metav1.CreateOptions{}); err != nil {
				return err
			}
			return b.create(ctx, "NodeFeature", nodeFeatures.Resource, &nfd.NodeFeature{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: metav1.NamespaceDefault, Name: name,
					Labels: map[string]string{nfd.NodeFeatureObjNodeNameLabel: name},
				},
				Spec: *spec,
			})
		})
	}
	return len(data), group.Wait()
}

// addRule returns a change that adds a rule which labels the nodes with a CPU flag.
func (b *bench) addRule(label, cpuFlag string) func(context.Context) error {
	return func(ctx context.Context) error {
		return b.create(ctx, "NodeFeatureRule", "nodefeaturerules", &nfd.NodeFeatureRule{
			ObjectMeta: metav1.ObjectMeta{Name: label},
			Spec: nfd.NodeFeatureRuleSpec{Rules: []nfd.Rule{{
				Name:   label,
				Labels: map[string]string{label: "true"},
				MatchFeatures: nfd.FeatureMatcher{{
					Feature:          "cpu.cpuid",
					MatchExpressions: &nfd.MatchExpressionSet{cpuFlag: {Op: nfd.MatchExists}},
				}},
			}}},
		})
	}
}

func (b *bench) changeOneFeature(ctx context.Context) error {
	_, err := b.Dynamic.Resource(nodeFeatures).Namespace(metav1.NamespaceDefault).
		Patch(ctx, nodeName(0), types.MergePatchType, []byte(`{"spec":{"labels":{"changed":"true"}}}`), metav1.PatchOptions{})
	return err
}

func (b *bench) create(ctx context.Context, kind, resource string, object metav1.Object) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(nfd.SchemeGroupVersion.WithKind(kind))
	_, err = b.Dynamic.Resource(nfd.SchemeGroupVersion.WithResource(resource)).Namespace(object.GetNamespace()).Create(ctx, u, metav1.CreateOptions{})
	return err
}
