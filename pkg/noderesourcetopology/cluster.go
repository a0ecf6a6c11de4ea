package noderesourcetopology

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/apis/config"
	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/cache/waitlist"
)

const (
	// requestTimeout bounds each of the plugin's own reads from the API server.
	requestTimeout = 10 * time.Second
	// fallbackPeriod is the sweep's when discardReservedNodes overrides a period of 0.
	fallbackPeriod = 5 * time.Second
)

// cluster is the part that all profiles share: the cache, what feeds it, and
// the pods that wait for it.
type cluster struct {
	cache   *cache.Cache
	waiting *waitlist.List
	// first is the first profile's handle. All profiles have one queue and one
	// set of informers.
	first fwk.Handle
	pods  corelisters.PodLister
	// client has a rate limit of its own, so that its reads never delay a binding.
	client corev1client.CoreV1Interface

	// These are complete before any informer starts.
	args     *config.NodeResourceTopologyMatchArgs
	profiles sets.Set[string]

	// unreserved is set if some profile runs the plugin without Reserve.
	unreserved atomic.Bool
	assumed    assumed

	// leading is set once a scheduling cycle has run. Plugins get no other sign of it.
	leading atomic.Bool

	ready  chan struct{}
	synced atomic.Bool
}

func newCluster(ctx context.Context, args *config.NodeResourceTopologyMatchArgs, handle fwk.Handle) (*cluster, error) {
	client, err := corev1client.NewForConfig(handle.KubeConfig())
	if err != nil {
		return nil, fmt.Errorf("building a client for pods: %w", err)
	}
	c := &cluster{
		waiting:  waitlist.New(clock.RealClock{}),
		first:    handle,
		pods:     handle.SharedInformerFactory().Core().V1().Pods().Lister(),
		client:   client,
		args:     args,
		profiles: sets.New[string](),
		ready:    make(chan struct{}),
	}
	options := cacheOptions(args)
	options.Logger = klog.FromContext(ctx).WithName(Name)
	options.Ours = c.profiles.Has
	options.Changed = c.waiting.Changed
	options.Predicted = countPrediction
	c.cache = cache.New(options)

	synced, err := c.watch(ctx)
	if err != nil {
		return nil, err
	}
	registerMetrics(c.cache)
	go c.run(ctx, synced)
	return c, nil
}

func cacheOptions(args *config.NodeResourceTopologyMatchArgs) cache.Options {
	return cache.Options{
		Passthrough:   *args.CacheResyncPeriodSeconds == 0 && !args.DiscardReservedNodes,
		OneInFlight:   args.DiscardReservedNodes,
		IgnoreForeign: args.Cache.ForeignPodsDetect == config.ForeignPodsDetectNone,
		MissingTopology: map[config.NodesWithoutTopology]cache.MissingTopology{
			config.NodesWithoutTopologyWaitIfNew: cache.WaitIfNew,
			config.NodesWithoutTopologyAllow:     cache.Allow,
			config.NodesWithoutTopologyRefuse:    cache.Refuse,
		}[args.NodesWithoutTopology],
		FingerprintMethod: map[config.ResyncMethod]cache.FingerprintMethod{
			config.ResyncMethodAutodetect:             cache.Autodetect,
			config.ResyncMethodAll:                    cache.AllPods,
			config.ResyncMethodOnlyExclusiveResources: cache.ExclusivePods,
		}[args.Cache.ResyncMethod],
	}
}

// addProfile admits a profile to the shared cache, and numbers it.
func (c *cluster) addProfile(name string, args *config.NodeResourceTopologyMatchArgs) (uint16, error) {
	mine, theirs := cacheOptions(args), cacheOptions(c.args)
	for _, field := range []struct {
		path  string
		equal bool
	}{
		{"cacheResyncPeriodSeconds", *args.CacheResyncPeriodSeconds == *c.args.CacheResyncPeriodSeconds},
		{"discardReservedNodes", mine.OneInFlight == theirs.OneInFlight},
		{"cache.foreignPodsDetect", mine.IgnoreForeign == theirs.IgnoreForeign},
		{"cache.resyncMethod", mine.FingerprintMethod == theirs.FingerprintMethod},
		{"nodesWithoutTopology", mine.MissingTopology == theirs.MissingTopology},
	} {
		if !field.equal {
			return 0, fmt.Errorf("args.%s: profiles %q and %q share one cache, so they must have the same value",
				field.path, c.first.ProfileName(), name)
		}
	}
	c.profiles.Insert(name)
	return uint16(c.profiles.Len()), nil
}

// run starts the cache once the first lists are in, and then looks after it.
func (c *cluster) run(ctx context.Context, synced []toolscache.DoneChecker) {
	if !toolscache.WaitFor(ctx, "", synced...) {
		return
	}
	c.cache.Start()
	c.synced.Store(true)
	close(c.ready)

	logger := klog.FromContext(ctx)
	go c.waiting.Run(ctx, func(pods map[string]*v1.Pod) {
		wakeUps.Add(float64(len(pods)))
		c.first.Activate(logger, pods)
	})
	go wait.UntilWithContext(ctx, func(context.Context) { c.cache.Expire() }, time.Second)
	go wait.UntilWithContext(ctx, func(context.Context) { c.forgetDeparted() }, time.Minute)
	if !cacheOptions(c.args).Passthrough {
		period := cmp.Or(time.Duration(*c.args.CacheResyncPeriodSeconds)*time.Second, fallbackPeriod)
		wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) { c.cache.Sweep(ctx, (&liveReader{client: c.client}).podsOn) }, period)
	}
}

// await blocks until the cache has started. The scheduler waits only for its
// own event handlers, not for ours.
func (c *cluster) await(ctx context.Context) error {
	if c.synced.Load() {
		return nil
	}
	select {
	case <-c.ready:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the NodeResourceTopology cache: %w", ctx.Err())
	}
}

// forgetDeparted drops the waiting pods that were deleted or bound in the
// middle of their last attempt, and so joined the list after their event.
func (c *cluster) forgetDeparted() {
	for _, pod := range c.waiting.Pods() {
		if current := c.current(pod.Namespace, pod.Name); current == nil || current.UID != pod.UID || current.Spec.NodeName != "" {
			c.waiting.Forget(pod.UID)
		}
	}
}

// current returns the informer's pod of that name, or nil.
func (c *cluster) current(namespace, name string) *v1.Pod {
	pod, err := c.pods.Pods(namespace).Get(name)
	if err != nil {
		return nil
	}
	return pod
}
