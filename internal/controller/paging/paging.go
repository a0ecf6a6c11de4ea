// Package paging keeps an informer from holding all of a large cluster's objects whole.
package paging

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// ListWatch lists in pages, and passes each page's objects through the informer's transform as they arrive.
// The informer then applies the transform again. This matters where the API server cannot stream a list:
// by itself an informer asks for everything in one response, and transforms it only afterwards.
//
// A limit on the informer's own requests would not do. When a page expires, the informer asks once more
// for everything, and would take the first page for the whole list.
func ListWatch(source cache.ListerWatcher, pageSize int64, transform cache.TransformFunc) *cache.ListWatch {
	inner := cache.ToListerWatcherWithContext(source)
	list := func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		all := &internalversion.List{}
		pages := pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			page, err := inner.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			all.ResourceVersion, err = meta.NewAccessor().ResourceVersion(page)
			return page, err
		}}
		// WithAlloc copies each object out of its page, so that no page stays in memory for one object's sake.
		return all, pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
			transformed, err := transform(object)
			if err == nil {
				all.Items = append(all.Items, transformed.(runtime.Object))
			}
			return err
		})
	}
	return &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: inner.WatchWithContext}
}
