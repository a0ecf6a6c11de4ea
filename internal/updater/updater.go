// Package updater is the node agent: it scans a node, and keeps the node's NodeResourceTopology up to date.
//
// One goroutine does the work, in the loop of loop.go. The scanner reads the sources and has package report
// turn them into a report; the publisher writes that. Watches and timers only add tasks to the loop's queue.
package updater

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/health"
	"github.com/numafit/numafit/internal/updater/apiclient"
	"github.com/numafit/numafit/internal/updater/kubeletfiles"
	"github.com/numafit/numafit/internal/updater/pathwatch"
	"github.com/numafit/numafit/internal/updater/report"
)

// apiServer is the part of *apiclient.Client that makes single requests.
type apiServer interface {
	ListPods(ctx context.Context, namespace string) ([]*report.Pod, error)
	PendingPods(ctx context.Context, namespace string) ([]*report.Pod, error)
	Node(ctx context.Context) (*v1.Node, error)
	WarnNode(ctx context.Context, reason, message string, at time.Time) error
}

// Updater keeps one node's objects up to date. Call either Run or RunOnce, one time.
type Updater struct {
	options Options
	clock   clock.WithTicker
	// client is nil without a cluster.
	client *apiclient.Client
	status *status
}

// New checks the options and returns an Updater. It reads nothing from the node or the cluster.
func New(options Options) (*Updater, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	if _, err := newSettings(&options, options.kubeletFiles()); err != nil {
		return nil, err
	}
	u := &Updater{options: options, clock: clock.RealClock{}}
	u.status = newStatus(u.clock)
	if options.Cluster != nil {
		var err error
		u.client, err = apiclient.New(options.Cluster, options.NodeName, options.ImpersonateNode)
		if err != nil {
			return nil, fmt.Errorf("setting up the API client: %w", err)
		}
	}
	return u, nil
}

// Handler serves /healthz, /readyz and /metrics.
func (u *Updater) Handler() http.Handler {
	return health.Handler(u.status.metrics.registry, u.status.unready)
}

// Run publishes until ctx ends, and retries after any error.
func (u *Updater) Run(ctx context.Context) {
	l := newLoop(&u.options, u.status, u.clock)
	kubelet := newKubeletClient(&u.options, l.devicesChanged)
	defer kubelet.Close()
	l.scanner = newScanner(&u.options, u.status, u.clock, kubelet, u.api())

	var watches sync.WaitGroup
	defer watches.Wait()
	l.publisher = newPublisher(&u.options, u.status, u.clock, func(spec apiclient.ObjectSpec) object {
		o := u.client.Object(spec, l.objectChanged)
		watches.Go(func() { o.Run(ctx) })
		return o
	})
	if u.client != nil {
		pods := u.client.WatchPods(u.options.Namespace, l.nodeChanged)
		watches.Go(func() { pods.Run(ctx) })
		l.watchedPods = pods.Get
	}
	paths := []string{kubelet.Socket, kubelet.Spare}
	if socket := u.options.KubeletFilesSocket; socket != "" {
		watches.Go(func() { kubeletfiles.NewClient(socket).Watch(ctx, l.fileChanged) })
	} else {
		paths = append(paths, u.options.localFiles().Paths()...)
	}
	files, err := pathwatch.New(paths, l.fileChanged)
	if err == nil {
		defer files.Close()
		l.renewFileWatch = files.Renew
	} else {
		l.renewFileWatch = func() error { return err }
	}
	l.run(ctx)
}

// RunOnce publishes once. It retries only while the sources disagree, or the kubelet throttles it.
func (u *Updater) RunOnce(ctx context.Context) error {
	const (
		retryDelay = 100 * time.Millisecond
		// throttledAttempts is how often it tries while other clients use up the podresources rate limit.
		throttledAttempts = 12
	)
	u.status.silent = true
	kubelet := newKubeletClient(&u.options, nil)
	defer kubelet.Close()
	scanner := newScanner(&u.options, u.status, u.clock, kubelet, u.api())
	publisher := newPublisher(&u.options, u.status, u.clock, func(spec apiclient.ObjectSpec) object { return u.client.Object(spec, func() {}) })
	for attempt := 0; ; attempt++ {
		pods, err := scanner.listPods(ctx)
		if err != nil {
			return err
		}
		result, err := scanner.scan(ctx, pods, false)
		if err == nil {
			if err := publisher.prepare(ctx, result); err != nil {
				return err
			}
			_, err := publisher.publish(ctx)
			return err
		}
		if !errors.Is(err, report.ErrConflict) && (!throttled(err) || attempt >= throttledAttempts) {
			return err
		}
		klog.FromContext(ctx).V(2).Info("Scanning again", "reason", err)
		if !sleep(ctx, u.clock, retryDelay) {
			return ctx.Err()
		}
	}
}

// api returns nil, and not a nil *apiclient.Client, if there is no cluster.
func (u *Updater) api() apiServer {
	if u.client == nil {
		return nil
	}
	return u.client
}

// sleep waits for a time, and reports false if ctx ends first.
func sleep(ctx context.Context, clk clock.Clock, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-ctx.Done():
		return false
	case <-clk.After(d):
		return true
	}
}
