package cluster

import (
	"context"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	// forbiddenSlowdown stretches the back-off of a watch that RBAC forbids, which is likely to last.
	forbiddenSlowdown = 8
	// minWatchTime keeps a node at rest from making requests just to renew its watches.
	minWatchTime = 30 * time.Minute
)

func watchBackoff() wait.Backoff {
	return wait.Backoff{Duration: 200 * time.Millisecond, Factor: 1.6, Jitter: 0.5, Steps: math.MaxInt, Cap: 15 * time.Second}
}

// watcher runs a reflector and knows whether it works, which the reflector keeps to itself.
type watcher struct {
	// notify is called after every change, to the objects or to the watch's health.
	notify func()
	retry  chan struct{}

	mu             sync.Mutex
	synced, opened bool
	err            error
}

func newWatcher(notify func()) watcher { return watcher{notify: notify, retry: make(chan struct{}, 1)} }

// health reports whether the watch is up and has delivered its list, or why not. Both are zero at first.
func (w *watcher) health() (live bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.synced && w.opened, w.err
}

func (w *watcher) setHealth(err error) {
	w.mu.Lock()
	changed := w.opened != (err == nil) || (w.err == nil) != (err == nil) || apierrors.IsForbidden(w.err) != apierrors.IsForbidden(err)
	w.opened, w.err = err == nil, err
	w.mu.Unlock()
	if changed {
		w.notify()
	}
}

// retryNow cuts short the back-off of a watch that is down, as the server has answered another request.
func (w *watcher) retryNow() {
	if _, err := w.health(); err != nil && !apierrors.IsForbidden(err) {
		select {
		case w.retry <- struct{}{}:
		default:
		}
	}
}

func (w *watcher) run(ctx context.Context, source cache.ListerWatcherWithContext, example runtime.Object, store cache.ReflectorStore) {
	observed := &cache.ListWatch{
		ListWithContextFunc: source.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			stream, err := source.WatchWithContext(ctx, options)
			// The reflector falls back from a streamed list that the server does not offer.
			if options.SendInitialEvents == nil || !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) {
				w.setHealth(err)
			}
			return stream, err
		},
	}
	inner, outer := watchBackoff(), watchBackoff()
	reflector := cache.NewReflectorWithOptions(observed, example, store, cache.ReflectorOptions{MinWatchTimeout: minWatchTime, Backoff: &inner})
	for {
		start := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			w.setHealth(err)
		}
		if time.Since(start) > 2*outer.Cap {
			outer = watchBackoff()
		}
		delay := outer.Step()
		if apierrors.IsForbidden(err) {
			delay *= forbiddenSlowdown
		}
		select {
		case <-ctx.Done():
			return
		case <-w.retry:
		case <-time.After(delay):
		}
	}
}
