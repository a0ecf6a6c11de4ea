// Package pool runs a controller's updates: it decides when they start, how
// they are retried and how they end at shutdown. What an update does is the
// controller's business.
package pool

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// DrainTimeout is how long queued updates go on once shutdown has begun.
const DrainTimeout = 15 * time.Second

const (
	firstRetry       = 50 * time.Millisecond
	longestRetry     = 100 * time.Second
	retriesPerSecond = 10
	retryBurst       = 100
	// quietRetries is how often an update is retried before its failures count.
	quietRetries = 15

	updateTimeout = time.Minute
	// window gathers changes that arrive together, such as a folder of rules.
	window = 500 * time.Millisecond

	// all stands in the queue for every name. No object has an empty one.
	all = ""
)

// Options describe the work of a pool.
type Options struct {
	Name    string
	Workers int
	// List returns the names that a full pass updates. There is one at start,
	// one after AddAll, and one when Period, if not zero, has gone by without any.
	List   func(context.Context) ([]string, error)
	Period time.Duration
	// Update brings one object up to date. It never runs twice at once for a
	// name. After an error it is retried until it succeeds.
	Update func(ctx context.Context, name string) error
	// Requests counts updates, and Failures those that fail after quietRetries.
	Requests, Failures prometheus.Counter
}

// Pool is a queue of names and the workers that update them.
type Pool struct {
	Options
	queue workqueue.TypedRateLimitingInterface[string]
	// overdue ends DrainTimeout after shutdown begins.
	overdue context.Context
}

// New returns a pool that does nothing until it is registered.
func New(o Options) *Pool {
	return &Pool{Options: o}
}

// Add asks for an update. Like AddSoon and AddAll, it is for the handlers of
// the pool's watches, which run only once the pool has started.
func (p *Pool) Add(name string) { p.queue.Add(name) }

// AddSoon asks for an update shortly. Repeated calls until then are merged.
func (p *Pool) AddSoon(name string) { p.queue.AddAfter(name, window) }

// AddAll asks for a full pass shortly. Repeated calls until then are merged.
func (p *Pool) AddAll() { p.AddSoon(all) }

// Register blocks until every watched kind is served and cached in full, and
// then hands the pool to the manager, which starts it on the leader. So no
// update ever sees a partial cache.
func (p *Pool) Register(ctx context.Context, mgr manager.Manager, watches ...Watch) error {
	informers := make([]cache.Informer, len(watches))
	for i, w := range watches {
		var err error
		informers[i], err = Await(ctx, mgr.GetCache(), w.kind)
		if err != nil {
			return err
		}
	}

	c, err := p.newController(mgr.GetLogger(), func() error {
		for i, w := range watches {
			if _, err := informers[i].AddEventHandler(w.handler); err != nil {
				return fmt.Errorf("watching %T: %w", w.kind, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("creating the %s controller: %w", p.Name, err)
	}
	return mgr.Add(c)
}

// newController returns a controller that calls subscribe just before its
// workers start. A change is then seen by the first full pass or by a handler.
func (p *Pool) newController(log logr.Logger, subscribe func() error) (manager.Runnable, error) {
	c, err := controller.NewTypedUnmanaged(p.Name, p.controllerOptions(log))
	if err != nil {
		return nil, err
	}
	return c, c.Watch(source.TypedFunc[string](func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string]) error {
		p.start(ctx, queue)
		return subscribe()
	}))
}

func (p *Pool) controllerOptions(log logr.Logger) controller.TypedOptions[string] {
	log = log.WithValues("controller", p.Name)
	return controller.TypedOptions[string]{
		Reconciler:              reconcile.TypedFunc[string](p.reconcile),
		MaxConcurrentReconciles: p.Workers,
		RateLimiter: workqueue.NewTypedMaxOfRateLimiter(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, longestRetry),
			&workqueue.TypedBucketRateLimiter[string]{Limiter: rate.NewLimiter(retriesPerSecond, retryBurst)},
		),
		// The priority queue drops what it holds at shutdown; the plain one hands it out.
		UsePriorityQueue: new(false),
		// A process has one pool of a name, but a test that is run twice does not.
		SkipNameValidation: new(true),
		LogConstructor: func(name *string) logr.Logger {
			if name == nil || *name == all {
				return log
			}
			return log.WithValues("name", *name)
		},
	}
}

// start runs before the workers do. ctx ends when shutdown begins.
func (p *Pool) start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string]) {
	overdue, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(DrainTimeout, giveUp) })
	p.queue, p.overdue = queue, overdue
	queue.Add(all)
}

func (p *Pool) reconcile(ctx context.Context, name string) (reconcile.Result, error) {
	// A stopped queue takes no more names, so a full pass would lead nowhere.
	if p.overdue.Err() != nil || name == all && ctx.Err() != nil {
		return reconcile.Result{}, nil
	}
	ctx, cancel := context.WithTimeout(logr.NewContext(p.overdue, logr.FromContextOrDiscard(ctx)), updateTimeout)
	defer cancel()

	result, err := p.do(ctx, name)
	if err != nil && p.queue.NumRequeues(name) >= quietRetries {
		p.Failures.Inc()
	}
	return result, err
}

func (p *Pool) do(ctx context.Context, name string) (reconcile.Result, error) {
	if name != all {
		p.Requests.Inc()
		return reconcile.Result{}, p.Update(ctx, name)
	}
	// If the list failed half way, the names that it did return are still updated.
	names, err := p.List(ctx)
	for _, name := range names {
		p.queue.Add(name)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: p.Period}, nil
}
