// Package gc deletes the NodeResourceTopology and NodeFeature objects of nodes
// that no longer exist.
//
// It caches nothing but the nodes' metadata, and asks for the other kinds when
// it needs them. So a CRD that is missing, or comes later, needs no handling
// beyond a 404.
package gc

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	topology "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/metadata"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/metrics"
	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
	"github.com/numafit/numafit/internal/controller/pool"
)

var (
	requests = metrics.Counter("gc_requests_total", "Clean-ups after a node that were started, retries included.")
	failures = metrics.Counter("gc_failures_total", "Clean-ups and sweeps that still failed after 15 retries.")
	deleted  = metrics.Factory.NewCounterVec(prometheus.CounterOpts{
		Name: "gc_objects_deleted_total", Help: "Objects deleted because their node is gone.",
	}, []string{"kind"})
	deleteFailures = metrics.Factory.NewCounterVec(prometheus.CounterOpts{
		Name: "gc_object_delete_failures_total", Help: "Requests to delete an object that failed.",
	}, []string{"kind"})
)

// kind is a kind of object that belongs to a node.
type kind struct {
	name     string
	resource schema.GroupVersionResource
	nodeOf   func(metav1.Object) string
	// ofNode selects the objects of a node. It is false if there can be none.
	ofNode func(node string) (metav1.ListOptions, bool)
}

var kinds = []kind{
	{
		name:     "NodeResourceTopology",
		resource: topology.SchemeGroupVersion.WithResource("noderesourcetopologies"),
		nodeOf:   metav1.Object.GetName,
		ofNode: func(node string) (metav1.ListOptions, bool) {
			return named(node), true
		},
	},
	{
		name:     "NodeFeature",
		resource: nfd.SchemeGroupVersion.WithResource("nodefeatures"),
		nodeOf:   nodefeature.NodeName,
		ofNode: func(node string) (metav1.ListOptions, bool) {
			// A node's name may be too long for a label, and then also for a selector.
			return metav1.ListOptions{LabelSelector: nfd.NodeFeatureObjNodeNameLabel + "=" + node},
				len(validation.IsValidLabelValue(node)) == 0
		},
	},
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: metav1.ObjectNameField + "=" + name}
}

type collector struct {
	config *config.Config
	cache  client.Reader
	api    metadata.Interface
}

// Register adds the gc controller to mgr, once its cache has synced.
func Register(ctx context.Context, mgr manager.Manager, cfg *config.Config) error {
	api, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("creating the metadata client: %w", err)
	}
	for _, k := range kinds {
		deleted.WithLabelValues(k.name)
		deleteFailures.WithLabelValues(k.name)
	}
	c := &collector{config: cfg, cache: mgr.GetCache(), api: api}
	p := pool.New(pool.Options{
		Name: config.GC, Workers: cfg.NfdAPIParallelism,
		List: c.missingNodes, Period: cfg.GCInterval, Update: c.collect,
		Requests: requests, Failures: failures,
	})
	return p.Register(ctx, mgr, pool.OnChange(pool.Metadata("Node"), func(before, after *metav1.PartialObjectMetadata) {
		if after == nil {
			p.Add(before.Name)
		}
	}))
}

// missingNodes returns the nodes that have objects but are not in the cache.
// A NodeFeature without the node-name label is left alone.
func (c *collector) missingNodes(ctx context.Context) ([]string, error) {
	missing := sets.New[string]()
	var errs []error
	for _, k := range kinds {
		errs = append(errs, c.each(ctx, k, metav1.ListOptions{Limit: c.config.GCListSize}, func(o *metav1.PartialObjectMetadata) {
			node := k.nodeOf(o)
			if node != "" && apierrors.IsNotFound(c.cache.Get(ctx, client.ObjectKey{Name: node}, pool.Metadata("Node"))) {
				missing.Insert(node)
			}
		}))
	}
	return sets.List(missing), errors.Join(errs...)
}

// each visits the selected objects of a kind, a page at a time.
func (c *collector) each(ctx context.Context, k kind, options metav1.ListOptions, visit func(*metav1.PartialObjectMetadata)) error {
	for {
		page, err := c.api.Resource(k.resource).List(ctx, options)
		if apierrors.IsNotFound(err) {
			return nil // The CRD is not installed.
		}
		if err != nil {
			return fmt.Errorf("listing %s objects: %w", k.name, err)
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		options.Continue = page.Continue
		if options.Continue == "" {
			return nil
		}
	}
}

// collect deletes the objects of a node if the API server has no such node.
// If one kind fails, the other is still deleted.
func (c *collector) collect(ctx context.Context, node string) error {
	var errs []error
	for _, k := range kinds {
		if options, possible := k.ofNode(node); possible {
			err := c.each(ctx, k, options, func(o *metav1.PartialObjectMetadata) {
				errs = append(errs, c.deleteIfOrphan(ctx, k, o))
			})
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// deleteIfOrphan deletes an object whose node is gone. It asks for the node after
// the object was read, and deletes only the version that was read. So if the node
// comes back and rewrites the object in between, the object stays.
func (c *collector) deleteIfOrphan(ctx context.Context, k kind, o *metav1.PartialObjectMetadata) error {
	if o.DeletionTimestamp != nil {
		return nil
	}
	// This lists one node rather than getting it, since nfd-gc's role allows no get.
	nodes, err := c.api.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, named(k.nodeOf(o)))
	if err != nil {
		return fmt.Errorf("checking that the node is gone: %w", err)
	}
	if len(nodes.Items) > 0 {
		return nil
	}

	log := logr.FromContextOrDiscard(ctx).WithValues("kind", k.name, "object", klog.KObj(o))
	if c.config.NoPublish {
		log.Info("Would delete an object whose node is gone")
		return nil
	}
	err = c.api.Resource(k.resource).Namespace(o.Namespace).Delete(ctx, o.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &o.UID, ResourceVersion: &o.ResourceVersion},
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		deleteFailures.WithLabelValues(k.name).Inc()
		return fmt.Errorf("deleting %s %s: %w", k.name, klog.KObj(o), err)
	}
	deleted.WithLabelValues(k.name).Inc()
	log.Info("Deleted an object whose node is gone")
	return nil
}
