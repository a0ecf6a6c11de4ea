// Package features keeps each node's labels, annotations, extended resources
// and taints in step with its NodeFeatures and the NodeFeatureRules.
//
// An update has three steps, a file each: evaluate.go works out what the
// node should have, edit.go makes a copy of the node have it, and publish.go
// sends the difference. Only the last makes requests.
package features

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
	"github.com/numafit/numafit/internal/controller/pool"
)

type reconciler struct {
	cache     client.Reader
	source    *nodefeature.Source
	evaluator *evaluator
	publisher *publisher
	// evaluated maps a node's name to its latest evaluation. Our own write
	// comes back as a change to the node; evaluating again then would be waste,
	// and with a template that uses the time or a random number it would never end.
	evaluated sync.Map
}

type evaluation struct {
	inputs uint64
	wanted *wanted
}

// Register adds the features controller to mgr, once its caches have synced.
func Register(ctx context.Context, mgr manager.Manager, cfg *config.Config, source *nodefeature.Source) error {
	r := &reconciler{
		cache:     mgr.GetCache(),
		source:    source,
		evaluator: &evaluator{config: cfg, namespace: source.Namespace, warnings: source.Warnings},
		publisher: &publisher{config: cfg, writer: mgr.GetClient(), live: mgr.GetAPIReader()},
	}
	p := pool.New(pool.Options{
		Name: config.Features, Workers: cfg.NfdAPIParallelism,
		List: r.beginFullPass, Period: cfg.ResyncPeriod.Duration, Update: r.update,
		Requests: requests, Failures: failures,
	})
	return p.Register(ctx, mgr, append(
		source.Watches(p.Add, p.AddAll),
		pool.OnChange(&nfd.NodeFeatureRule{}, func(before, after *nfd.NodeFeatureRule) {
			if before == nil || after == nil || !pool.SameSpec(before, after) {
				p.AddAll()
			}
		}),
		pool.OnChange(&corev1.Node{}, func(before, after *corev1.Node) {
			switch {
			case after == nil:
				p.Add(before.Name)
			case before == nil:
				p.Add(after.Name)
			case !sameMetadataAndTaints(before, after) || !sameCapacity(before, after):
				// Someone may have undone our work. If another controller keeps doing so,
				// the delay keeps the two from flooding the API server.
				p.AddSoon(after.Name)
			}
		}),
	)...)
}

func sameMetadataAndTaints(a, b *corev1.Node) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) &&
		equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints)
}

func sameCapacity(a, b *corev1.Node) bool {
	return equality.Semantic.DeepEqual(a.Status.Capacity, b.Status.Capacity)
}

// beginFullPass reports the faults that belong to no node, and returns every node's name.
func (r *reconciler) beginFullPass(ctx context.Context) ([]string, error) {
	r.evaluated.Clear()
	rules, err := r.rules(ctx)
	if err != nil {
		return nil, err
	}
	r.evaluator.checkTemplates(rules)

	var nodes corev1.NodeList
	if err := r.cache.List(ctx, &nodes); err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	names := make([]string, len(nodes.Items))
	for i := range nodes.Items {
		names[i] = nodes.Items[i].Name
	}
	return names, r.source.ReportUnlabelled(ctx)
}

func (r *reconciler) update(ctx context.Context, name string) error {
	node := &corev1.Node{}
	err := r.cache.Get(ctx, client.ObjectKey{Name: name}, node)
	if apierrors.IsNotFound(err) {
		r.evaluated.Delete(name)
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the node: %w", err)
	}
	want, err := r.wanted(ctx, name)
	if err != nil {
		return err
	}
	if err := r.publisher.publish(ctx, node, want); err != nil || !want.partial {
		return err
	}
	return fmt.Errorf("running a rule: %w", nodefeature.ErrUnfinished) // The pool tries again.
}

func (r *reconciler) wanted(ctx context.Context, node string) (*wanted, error) {
	objects, err := r.source.Of(ctx, node)
	if err != nil {
		return nil, err
	}
	rules, err := r.rules(ctx)
	if err != nil {
		return nil, err
	}
	inputs := fingerprint(objects, rules)
	stored, _ := r.evaluated.Load(node)
	last, ok := stored.(evaluation)
	if !ok || last.inputs != inputs || last.wanted.partial {
		last = evaluation{inputs, r.evaluator.evaluate(node, objects, rules)}
		r.evaluated.Store(node, last)
	}
	return last.wanted, nil
}

// rules returns the NodeFeatureRules in the order in which they run.
func (r *reconciler) rules(ctx context.Context) ([]nfd.NodeFeatureRule, error) {
	var list nfd.NodeFeatureRuleList
	if err := r.cache.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("listing NodeFeatureRules: %w", err)
	}
	slices.SortFunc(list.Items, func(a, b nfd.NodeFeatureRule) int { return strings.Compare(a.Name, b.Name) })
	return list.Items, nil
}

// fingerprint identifies the inputs of an evaluation.
func fingerprint(objects []nfd.NodeFeature, rules []nfd.NodeFeatureRule) uint64 {
	var versions []byte
	for i := range objects {
		versions = fmt.Appendln(versions, objects[i].UID, objects[i].Generation)
	}
	for i := range rules {
		versions = fmt.Appendln(versions, rules[i].UID, rules[i].Generation)
	}
	hash := fnv.New64a()
	hash.Write(versions)
	return hash.Sum64()
}
