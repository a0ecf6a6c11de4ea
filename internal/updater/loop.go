package updater

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/updater/apiclient"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletfiles"
	"github.com/numafit/numafit/internal/updater/report"
)

const (
	// gatherDelay lets one scan cover all the checkpoint writes of an admission.
	gatherDelay = 5 * time.Millisecond
	// pluginDelay is how long the kubelet may take to see that a plugin's socket has gone.
	pluginDelay = 200 * time.Millisecond
	// watchStartDelay bounds the wait for the object watches before the first write.
	watchStartDelay = time.Second

	// Rescans, which no event triggers, start at firstRescan, and slow down to a limit that depends on the cause.
	firstRescan    = 10 * time.Millisecond
	conflictRescan = 100 * time.Millisecond
	pendingRescan  = 500 * time.Millisecond
	faultRescan    = 4 * time.Second
	lastingRescan  = 15 * time.Second

	// jitter is the share by which a back-off may be longer, so that nodes do not retry in step.
	jitter = 0.25
)

// task is an item in the loop's queue. The queue holds each at most once, which coalesces events.
type task int

const (
	// scanTask scans the node.
	scanTask task = iota
	// pluginTask is a scan after a device plugin's socket has gone.
	pluginTask
	// resyncTask is the periodic scan, which also checks what cannot be watched.
	resyncTask
	// heartbeatTask is a scan after which the NRT is written even if nothing has changed.
	heartbeatTask
	// publishTask only writes, as every task does at its end.
	publishTask
)

// loop is the state of Run.
type loop struct {
	options *Options
	status  *status
	clock   clock.WithTicker
	queue   workqueue.TypedDelayingInterface[task]
	// rescans is the back-off of scanTask.
	rescans workqueue.TypedRateLimiter[task]

	scanner   *scanner
	publisher *publisher
	// watchedPods is nil without a cluster.
	watchedPods    func() (apiclient.WatchedPods, error)
	renewFileWatch func() error

	started time.Time
	// publishable says that the publisher's content may be written: the last scan succeeded, or the kubelet is
	// away and the content says so.
	publishable  bool
	heartbeatDue bool
	outage       outage
}

func newLoop(options *Options, status *status, clk clock.WithTicker) *loop {
	return &loop{
		options: options, status: status, clock: clk,
		queue:   workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[task]{Clock: clk}),
		rescans: workqueue.NewTypedItemExponentialFailureRateLimiter[task](firstRescan, lastingRescan),
	}
}

// The next four methods are called from other goroutines.

func (l *loop) nodeChanged() {
	l.rescans.Forget(scanTask)
	l.queue.AddAfter(scanTask, gatherDelay)
}

func (l *loop) devicesChanged() {
	l.scanner.reader.ExpireAllocatable()
	l.nodeChanged()
}

func (l *loop) fileChanged(path string) {
	if name := filepath.Base(path); name == checkpoint.CPUFile || name == checkpoint.MemoryFile {
		l.nodeChanged()
		return
	}
	l.devicesChanged()
	// The kubelet writes nothing when a plugin goes away and its devices turn unhealthy.
	if filepath.Ext(path) == ".sock" || filepath.Base(filepath.Dir(path)) == kubeletfiles.PluginRegistry {
		l.queue.AddAfter(pluginTask, pluginDelay)
	}
}

func (l *loop) objectChanged() { l.queue.Add(publishTask) }

func (l *loop) run(ctx context.Context) {
	context.AfterFunc(ctx, l.queue.ShutDown)
	l.started = l.clock.Now()
	l.queue.Add(scanTask)
	l.repeat(resyncTask, l.options.Interval)
	l.repeat(heartbeatTask, l.options.Heartbeat)
	for {
		t, shutDown := l.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		switch t {
		case scanTask:
			l.scan(ctx, false)
		case pluginTask:
			l.scanner.reader.ExpireAllocatable()
			l.scan(ctx, false)
		case resyncTask:
			l.repeat(resyncTask, l.options.Interval)
			l.publisher.recheck()
			l.scan(ctx, true)
		case heartbeatTask:
			l.repeat(heartbeatTask, l.options.Heartbeat)
			l.heartbeatDue = true
			l.scan(ctx, false)
		case publishTask:
		}
		l.publish(ctx)
		l.queue.Done(t)
	}
}

func (l *loop) repeat(t task, period time.Duration) {
	if period > 0 {
		l.queue.AddAfter(t, period)
	}
}

func (l *loop) scan(ctx context.Context, resync bool) {
	if !l.scanner.kubelet.awaitTurn(ctx) {
		return
	}
	l.publishable = false
	if err := l.renewFileWatch(); err != nil {
		l.status.logOnce(ctx, topicFiles, "Changes to the kubelet's files will be seen only on the timer", err)
	}
	pods, ok := l.scanner.watchedPods(ctx, l.watchedPods)
	if !ok {
		return
	}
	result, err := l.scanner.scan(ctx, pods, resync)
	if err == nil {
		// Only a good scan is a heartbeat: readers take a recent write to mean recent counts.
		if l.heartbeatDue {
			l.publisher.heartbeat, l.heartbeatDue = l.clock.Now(), false
		}
		err = l.publisher.prepare(ctx, result)
	}
	if err == nil {
		l.publishable, l.outage = true, outage{input: l.scanner.input, last: result, connection: l.scanner.connection}
	} else if l.scanner.kubelet.Lost(l.outage.connection) {
		if standIn := l.outage.report(l.clock.Now()); standIn != nil {
			l.publishable = l.publisher.prepare(ctx, standIn) == nil
		}
	}
	l.scheduleRescan(ctx, err)
}

// scheduleRescan schedules another scan if the last one left a conflict or an error, since either may
// clear without an event.
func (l *loop) scheduleRescan(ctx context.Context, err error) {
	s := l.scanner
	if err == nil && s.allocatableReused {
		l.queue.AddAfter(scanTask, allocatableTTL)
	}
	if next := s.node.nextRead; err == nil && s.node.needed && !next.IsZero() {
		l.queue.AddAfter(scanTask, next.Sub(l.clock.Now()))
	}
	if errors.Is(err, report.ErrConflict) {
		klog.FromContext(ctx).V(2).Info("Scanning again", "reason", err)
	}
	var least, most time.Duration
	switch {
	case errors.Is(err, report.ErrListDelayed):
		// Each attempt may cost an API request, and the end of an allocation is an event.
		least, most = conflictRescan, faultRescan
	case errors.Is(err, report.ErrConflict):
		most = conflictRescan
	case err == nil && (s.open.Pending > 0 || s.restarting):
		most = pendingRescan
	case err != nil || s.settings.outdated:
		most = faultRescan
	case s.open.Lasting > 0:
		least, most = conflictRescan, lastingRescan
	default:
		l.rescans.Forget(scanTask)
		return
	}
	l.queue.AddAfter(scanTask, wait.Jitter(min(max(l.rescans.When(scanTask), least), most), jitter))
}

func (l *loop) publish(ctx context.Context) {
	if !l.publishable || ctx.Err() != nil {
		return
	}
	// A watch's first list has to come before the first write, or the object would be written again after it.
	if left := watchStartDelay - l.clock.Since(l.started); left > 0 && !l.publisher.watchesAnswered() {
		l.queue.AddAfter(publishTask, left)
		return
	}
	// The publisher has recorded any error, and says when to come back.
	if retry, _ := l.publisher.publish(ctx); !retry.IsZero() {
		l.queue.AddAfter(publishTask, retry.Sub(l.clock.Now()))
	}
}
