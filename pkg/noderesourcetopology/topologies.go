package noderesourcetopology

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/topologywatch"
)

// decodedTopology is what the informer keeps in place of a NodeResourceTopology.
type decodedTopology struct {
	metav1.ObjectMeta
	cache.Topology
}

// topologyInformer registers an informer for NodeResourceTopologies with the
// scheduler's factory, which starts it and waits for it.
func (c *cluster) topologyInformer(ctx context.Context) (toolscache.SharedIndexInformer, error) {
	source, err := topologywatch.Source(c.first.KubeConfig())
	if err != nil {
		return nil, err
	}
	informer := c.first.SharedInformerFactory().InformerFor(&topologywatch.Object{},
		func(kubernetes.Interface, time.Duration) toolscache.SharedIndexInformer {
			return toolscache.NewSharedIndexInformer(source, &topologywatch.Object{}, 0, nil)
		})
	if err := informer.SetTransform(c.decode); err != nil {
		return nil, fmt.Errorf("setting up the NodeResourceTopology informer: %w", err)
	}
	logger := klog.FromContext(ctx)
	err = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *toolscache.Reflector, err error) {
		switch {
		case apierrors.IsNotFound(err):
			logger.Error(err, "The CRD noderesourcetopologies.topology.node.k8s.io (v1alpha2) is not installed; scheduling starts once it is")
		case apierrors.IsForbidden(err):
			logger.Error(err, "The scheduler needs the rights get, list and watch on noderesourcetopologies.topology.node.k8s.io")
		default:
			toolscache.DefaultWatchErrorHandler(ctx, r, err)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("setting up the NodeResourceTopology informer: %w", err)
	}
	return informer, nil
}

// decode parses a topology as it arrives, so that the raw object is not kept.
func (c *cluster) decode(obj any) (any, error) {
	raw, ok := obj.(*topologywatch.Object)
	if !ok {
		return obj, nil
	}
	decoded := &decodedTopology{ObjectMeta: metav1.ObjectMeta{Name: raw.Name, ResourceVersion: raw.ResourceVersion}}
	if raw.Fault != nil {
		decoded.Topology = cache.Malformed(raw.Name, raw.Fault)
	} else {
		decoded.Topology = c.cache.Decode(&raw.NodeResourceTopology)
	}
	return decoded, nil
}
