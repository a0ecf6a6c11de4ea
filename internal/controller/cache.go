package controller

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
	"github.com/numafit/numafit/internal/controller/paging"
)

// cacheOptions describe a cache that is small, and whose readers share its
// objects: they must copy one before they change it.
func cacheOptions(pageSize int64) cache.Options {
	sharer := nodefeature.NewSharer()
	transform := func(object any) (any, error) {
		trim(object)
		if o, ok := object.(*nfd.NodeFeature); ok {
			sharer.Share(&o.Spec.Features)
		}
		return object, nil
	}
	return cache.Options{
		DefaultTransform:             transform,
		DefaultUnsafeDisableDeepCopy: new(true),
		ReaderFailOnMissingInformer:  true,
		NewInformer: func(lw toolscache.ListerWatcher, kind runtime.Object, _ time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			// The pools have their own period, so the informers need no resync.
			return toolscache.NewSharedIndexInformer(paging.ListWatch(lw, pageSize, transform), kind, 0, indexers)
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
