// Package feed keeps the scheduler's cache up to date. It connects the cache to
// the scheduler's informers, and makes the few live reads that settle what no
// watch can.
package feed

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/scheduler/fleet"
	"github.com/numafit/numafit/internal/scheduler/judge"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
)

// requestTimeout bounds each live read.
const requestTimeout = 10 * time.Second

// Options configures a Feed.
type Options struct {
	Cache   *cache.Cache
	Waiting *waitlist.List
	Judge   *judge.Judge
	Fleet   *fleet.Fleet
	// Informers must not have been started yet.
	Informers  informers.SharedInformerFactory
	KubeConfig *rest.Config
	// SweepPeriod is how often to look for unseen pods that have ended. 0 is never.
	SweepPeriod time.Duration
	// Rejected is called with each of our pods that a kubelet's resource managers rejected.
	Rejected func(*v1.Pod)
}

// Feed feeds one cache.
type Feed struct {
	Options
	// client has a rate limit of its own, so that its reads never delay a binding.
	client  corev1client.PodsGetter
	decoder cache.NRTDecoder
	// relists is used only by the handler of pod events.
	relists   relistDetector
	synced    []toolscache.DoneChecker
	liveReads workqueue.TypedRateLimitingInterface[liveRead]
}

// New registers the cache with the informers, which the scheduler starts later.
func New(ctx context.Context, options Options) (*Feed, error) {
	client, err := corev1client.NewForConfig(options.KubeConfig)
	if err != nil {
		return nil, fmt.Errorf("building a client for pods: %w", err)
	}
	f := &Feed{Options: options, client: client, liveReads: newLiveReads(ctx)}
	if err := f.watch(ctx); err != nil {
		return nil, fmt.Errorf("setting up the watches: %w", err)
	}
	return f, nil
}

// Start waits for the first lists, and starts the cache and the work that goes on
// until ctx ends. It returns false if ctx ends first.
func (f *Feed) Start(ctx context.Context) bool {
	if !toolscache.WaitFor(ctx, "", f.synced...) {
		return false
	}
	f.Cache.Start()
	go wait.Until(f.Cache.Expire, time.Second, ctx.Done())
	go f.Judge.Run(ctx, f.LastState)
	for range readers {
		go f.makeLiveReads(ctx)
	}
	if f.SweepPeriod > 0 {
		go wait.NonSlidingUntilWithContext(ctx, f.sweep, f.SweepPeriod)
	}
	return true
}
