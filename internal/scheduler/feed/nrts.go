package feed

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/nrt/topologywatch"
)

// decodedNRT is what the informer keeps in place of a NodeResourceTopology.
type decodedNRT struct {
	metav1.ObjectMeta
	nrt cache.NRT
}

// nrtInformer registers an informer for NRTs with the scheduler's factory, which
// starts it and waits for it.
func (f *Feed) nrtInformer(ctx context.Context) (toolscache.SharedIndexInformer, error) {
	source, err := topologywatch.Source(f.KubeConfig)
	if err != nil {
		return nil, err
	}
	informer := f.Informers.InformerFor(&topologywatch.Object{}, func(kubernetes.Interface, time.Duration) toolscache.SharedIndexInformer {
		return toolscache.NewSharedIndexInformer(source, &topologywatch.Object{}, 0, nil)
	})
	logger := klog.FromContext(ctx)
	explain := func(ctx context.Context, r *toolscache.Reflector, err error) {
		switch {
		case apierrors.IsNotFound(err):
			logger.Error(err, "The CRD noderesourcetopologies.topology.node.k8s.io (v1alpha2) is not installed; scheduling starts once it is")
		case apierrors.IsForbidden(err):
			logger.Error(err, "The scheduler needs the rights get, list and watch on noderesourcetopologies.topology.node.k8s.io")
		default:
			toolscache.DefaultWatchErrorHandler(ctx, r, err)
		}
	}
	return informer, errors.Join(informer.SetTransform(f.decode), informer.SetWatchErrorHandlerWithContext(explain))
}

// decode parses an NRT as it arrives, so that the raw object is not kept.
func (f *Feed) decode(obj any) (any, error) {
	raw, ok := obj.(*topologywatch.Object)
	if !ok {
		return obj, nil
	}
	return &decodedNRT{ObjectMeta: metav1.ObjectMeta{Name: raw.Name, ResourceVersion: raw.ResourceVersion}, nrt: f.decoder.Decode(raw)}, nil
}
