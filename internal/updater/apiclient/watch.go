package apiclient

import (
	"context"
	"math/rand/v2"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// minWatchSeconds keeps a node at rest from making requests just to renew its watches. The kubelet does the same.
const minWatchSeconds = 30 * 60

// watcher is an informer that can also say whether its watch works.
type watcher struct {
	informer cache.SharedIndexInformer
	// notify is called when the watch's health changes.
	notify func()

	mu   sync.Mutex
	open bool
	err  error
	// lists counts the times that the informer has started over with a list.
	lists int
}

func newWatcher(source cache.ListerWatcherWithContext, example runtime.Object, notify func()) *watcher {
	w := &watcher{notify: notify}
	w.informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContext(ctx, options)
			w.record(true, false, err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.TimeoutSeconds = new(minWatchSeconds + rand.Int64N(minWatchSeconds))
			stream, err := source.WatchWithContext(ctx, options)
			// A server that cannot stream a list is not at fault: the informer falls back to a plain one.
			if streamsList := options.SendInitialEvents != nil; !streamsList || !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) {
				w.record(streamsList, true, err)
			}
			return stream, err
		},
	}, example, 0, nil)
	// The default handler would log every attempt. The updater gets the error from Watching, and logs it once.
	_ = w.informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}) // It fails only once the informer runs.
	return w
}

// Run watches until ctx ends.
func (w *watcher) Run(ctx context.Context) {
	var informer sync.WaitGroup
	defer informer.Wait()
	informer.Go(func() { w.informer.RunWithContext(ctx) })
	select {
	case <-w.informer.HasSyncedChecker().Done():
		w.notify()
	case <-ctx.Done():
	}
}

// record takes the outcome of a request that lists, watches, or does both.
func (w *watcher) record(lists, watches bool, err error) {
	w.mu.Lock()
	wasOpen, oldErr := w.open, w.err
	if lists && err == nil {
		w.lists++
	}
	if watches || err != nil {
		w.open, w.err = err == nil, err
	}
	changed := lists && err == nil || w.open != wasOpen || (w.err == nil) != (oldErr == nil) || apierrors.IsForbidden(w.err) != apierrors.IsForbidden(oldErr)
	w.mu.Unlock()
	if changed {
		w.notify()
	}
}

// Watching reports whether the watch is up and has delivered its list, or why not. Both are zero until Run
// has had an answer.
func (w *watcher) Watching() (bool, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.open && w.informer.HasSynced(), w.err
}
