package controller

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
)

// cacheOptions describe a cache that is small, and whose readers share its
// objects: they must copy one before they change it.
func cacheOptions(pageSize int64) cache.Options {
	sharer := nodefeature.NewSharer()
	return cache.Options{
		DefaultTransform: func(object any) (any, error) {
			trim(object)
			if o, ok := object.(*nfd.NodeFeature); ok {
				sharer.Share(&o.Spec.Features)
			}
			return object, nil
		},
		DefaultUnsafeDisableDeepCopy: new(true),
		ReaderFailOnMissingInformer:  true,
		NewInformer: func(lw toolscache.ListerWatcher, kind runtime.Object, _ time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			// The pools have their own period, so the informers need no resync.
			return toolscache.NewSharedIndexInformer(paged(lw, pageSize), kind, 0, indexers)
		},
	}
}

// trim drops what no controller reads: most of a node, and the two parts of a
// custom resource that repeat its spec.
func trim(object any) {
	switch o := object.(type) {
	case *corev1.Node:
		o.ManagedFields = nil
		o.Status = corev1.NodeStatus{Capacity: o.Status.Capacity, Allocatable: o.Status.Allocatable}
	case metav1.Object:
		o.SetManagedFields(nil)
		o.SetAnnotations(nil)
	}
}

// paged makes an informer list in pages when the API server cannot stream.
// Left alone it asks for resource version 0, which gets everything in one response.
//
// The whole list is put together here. Putting a limit on the informer's own
// requests would not do: when a page expires it asks once more for everything,
// and would take the first page for all there is.
func paged(lw toolscache.ListerWatcher, pageSize int64) *toolscache.ListWatch {
	inner := toolscache.ToListerWatcherWithContext(lw)
	return &toolscache.ListWatch{
		WatchFuncWithContext: inner.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			pages := pager.ListPager{PageSize: pageSize, PageFn: inner.ListWithContext}
			list, _, err := pages.ListWithAlloc(ctx, metav1.ListOptions{})
			return list, err
		},
	}
}
