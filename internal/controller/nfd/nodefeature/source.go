// Package nodefeature finds and merges the NodeFeature objects of a node, and
// runs rules on the result. The features and groups controllers share it.
package nodefeature

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/controller/metrics"
	"github.com/numafit/numafit/internal/controller/pool"
	"github.com/numafit/numafit/internal/controller/warning"
)

const nodeIndex = "node"

var unlabelled = metrics.Counter("unlabelled_nodefeatures_total", "Warnings about NodeFeatures that were skipped because they name no node.")

// Source reads NodeFeatures from the cache.
type Source struct {
	// Namespace is the controller's own. Its objects are merged first.
	Namespace string
	// Selector picks the namespaces whose objects count. Nil picks all.
	Selector labels.Selector
	Cache    client.Reader
	Warnings *warning.Reporter
}

// Index waits for the cache of NodeFeatures and indexes it by node. It must
// have been called, once, before a Source reads that cache.
func Index(ctx context.Context, informers cache.Informers) error {
	if _, err := pool.Await(ctx, informers, &nfd.NodeFeature{}); err != nil {
		return err
	}
	return informers.IndexField(ctx, &nfd.NodeFeature{}, nodeIndex, func(o client.Object) []string {
		return []string{NodeName(o)}
	})
}

// NodeName returns the node that a NodeFeature describes, or "" if it names none.
func NodeName(o metav1.Object) string {
	return o.GetLabels()[nfd.NodeFeatureObjNodeNameLabel]
}

// Of returns the NodeFeatures of a node in the order in which they are merged.
// Their contents belong to the cache.
func (s *Source) Of(ctx context.Context, node string) ([]nfd.NodeFeature, error) {
	var list nfd.NodeFeatureList
	if err := s.Cache.List(ctx, &list, client.MatchingFields{nodeIndex: node}); err != nil {
		return nil, fmt.Errorf("listing NodeFeatures: %w", err)
	}
	objects := list.Items[:0]
	for _, o := range list.Items {
		selected, err := s.selected(ctx, o.Namespace)
		if err != nil {
			return nil, err
		}
		if selected {
			objects = append(objects, o)
		}
	}
	rank := func(namespace string) int {
		if namespace == s.Namespace {
			return 0
		}
		return 1
	}
	slices.SortFunc(objects, func(a, b nfd.NodeFeature) int {
		return cmp.Or(rank(a.Namespace)-rank(b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
	})
	return objects, nil
}

func (s *Source) selected(ctx context.Context, name string) (bool, error) {
	if s.Selector == nil {
		return true, nil
	}
	namespace := pool.Metadata("Namespace")
	if err := s.Cache.Get(ctx, client.ObjectKey{Name: name}, namespace); err != nil {
		// A namespace that is not in the cache yet will start a full pass when it arrives.
		return false, client.IgnoreNotFound(err)
	}
	return s.selects(namespace), nil
}

func (s *Source) selects(namespace *metav1.PartialObjectMetadata) bool {
	return namespace != nil && s.Selector.Matches(labels.Set(namespace.Labels))
}

// ReportUnlabelled warns about every NodeFeature that names no node.
func (s *Source) ReportUnlabelled(ctx context.Context) error {
	objects, err := s.Of(ctx, "")
	for i := range objects {
		s.reportUnlabelled(&objects[i])
	}
	return err
}

func (s *Source) reportUnlabelled(o *nfd.NodeFeature) {
	if s.Warnings.Warn(o, warning.NodeNameMissing, "", "NodeFeature is skipped: name its node in the label "+nfd.NodeFeatureObjNodeNameLabel) {
		unlabelled.Inc()
	}
}

// Watches returns the watches that call oneChanged when the features of a node
// change, and anyChanged when those of any node may have.
func (s *Source) Watches(oneChanged func(node string), anyChanged func()) []pool.Watch {
	watches := []pool.Watch{pool.OnChange(&nfd.NodeFeature{}, func(before, after *nfd.NodeFeature) {
		if before != nil && after != nil && pool.SameSpec(before, after) && NodeName(before) == NodeName(after) {
			return
		}
		if before != nil && NodeName(before) != "" && (after == nil || NodeName(after) != NodeName(before)) {
			oneChanged(NodeName(before))
		}
		switch {
		case after == nil:
		case NodeName(after) == "":
			s.reportUnlabelled(after)
		default:
			oneChanged(NodeName(after))
		}
	})}
	if s.Selector != nil {
		watches = append(watches, pool.OnChange(pool.Metadata("Namespace"), func(before, after *metav1.PartialObjectMetadata) {
			if s.selects(before) != s.selects(after) {
				anyChanged()
			}
		}))
	}
	return watches
}
