package nrtupdater

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/cluster"
	"github.com/numafit/numafit/internal/updater/pathwatch"
	"github.com/numafit/numafit/internal/updater/snapshot"
)

const (
	// gather lets the several writes of one admission end in one scan.
	gather = 5 * time.Millisecond
	// pluginNotice is how long the kubelet may take to see that a plugin's socket has gone.
	pluginNotice = 200 * time.Millisecond

	// Scans that no event announces start at firstRescan, and slow down to a limit that depends on the cause.
	firstRescan     = 10 * time.Millisecond
	unsettledRescan = 100 * time.Millisecond
	pendingRescan   = 500 * time.Millisecond
	faultRescan     = 4 * time.Second
	lastingRescan   = 15 * time.Second

	// watchStart bounds the wait for the object watches before the first write.
	watchStart = time.Second
)

// Run publishes until ctx ends. It outlasts every fault: it logs the cause once, reports it through
// Handler, and tries again.
func (u *Updater) Run(ctx context.Context) {
	l := &loop{Updater: u}
	var background sync.WaitGroup
	defer background.Wait()
	defer u.scanner.close()
	if u.client != nil {
		l.pods = u.client.Pods(u.options.Namespace, u.changed.raise)
		background.Go(func() { l.pods.Run(ctx) })
	}
	for _, o := range u.publisher.outlets {
		if o.object != nil {
			background.Go(func() { o.object.Run(ctx) })
		}
	}
	var err error
	if l.files, err = pathwatch.New(u.scanner.paths(), u.fileChanged); err != nil {
		u.status.note(ctx, noteFiles, filesUnwatched, err)
	} else {
		defer l.files.Close()
	}
	l.awaitWatches(ctx)
	l.run(ctx)
}

const filesUnwatched = "Changes to the kubelet's files will be seen only on the timer"

func (u *Updater) fileChanged(path string) {
	if name := filepath.Base(path); name == checkpoint.CPUFile || name == checkpoint.MemoryFile {
		u.changed.raise()
		return
	}
	u.devicesChanged()
	// The kubelet writes nothing when a plugin goes away and its devices turn unhealthy.
	if filepath.Ext(path) == ".sock" {
		time.AfterFunc(pluginNotice, u.devicesChanged)
	}
}

func (u *Updater) devicesChanged() {
	u.scanner.kubelet.expired.Store(true)
	u.changed.raise()
}

// loop is the state of Run.
type loop struct {
	*Updater
	pods  *cluster.Pods
	files *pathwatch.Watcher

	// current says that what the publisher has may be written: the last scan succeeded, or outage gave a report.
	current bool
	outage  outage

	// rescan and rewrite are nil unless a retry is due.
	rescan, rewrite <-chan time.Time
	rescans         int
}

// awaitWatches lets the watches deliver their first list, which would otherwise look like someone else's write.
func (l *loop) awaitWatches(ctx context.Context) {
	for deadline := time.After(watchStart); !l.publisher.watchesAnswered(); {
		select {
		case <-l.disturbed:
		case <-deadline:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (l *loop) run(ctx context.Context) {
	var tick <-chan time.Time
	if l.options.Interval > 0 {
		ticker := time.NewTicker(l.options.Interval)
		defer ticker.Stop()
		tick = ticker.C
	}
	for l.changed.raise(); ctx.Err() == nil; l.write(ctx) {
		select {
		case <-ctx.Done():
		case <-l.changed:
			l.rescans = 0
			sleep(ctx, gather)
			l.scan(ctx, false)
		case <-tick:
			l.publisher.recheck()
			l.scan(ctx, true)
		case <-l.rescan:
			l.scan(ctx, false)
		case <-l.rewrite:
		case <-l.disturbed:
		}
	}
}

func (l *loop) scan(ctx context.Context, timed bool) {
	if l.scanner.kubelet.awaitTurn(ctx) != nil {
		return
	}
	// Whatever has happened until now, this scan will see.
	l.changed.clear()
	l.rescan, l.current = nil, false
	if l.files != nil {
		if err := l.files.Renew(); err != nil {
			l.status.note(ctx, noteFiles, filesUnwatched, err)
		}
	}
	pods, ok := l.watchedPods(ctx, l.pods)
	if !ok {
		return
	}
	report, err := l.scanner.scan(ctx, pods, timed)
	if err == nil {
		err = l.publisher.prepare(ctx, report)
	}
	if err == nil {
		l.current, l.outage = true, outage{last: report, connection: l.scanner.connection}
	} else if standIn := l.outage.report(l.scanner.kubelet.Client, time.Now()); standIn != nil {
		l.current = l.publisher.prepare(ctx, standIn) == nil
	}
	l.scheduleRescan(ctx, err)
}

// scheduleRescan arranges a scan for what the last one left open, as no event may announce its end.
func (l *loop) scheduleRescan(ctx context.Context, err error) {
	var limit time.Duration
	switch open := l.scanner.open; {
	case errors.Is(err, snapshot.ErrUnsettled):
		klog.FromContext(ctx).V(2).Info("Scanning again", "reason", err)
		limit = unsettledRescan
	case err == nil && open.Pending > 0:
		limit = pendingRescan
	case err != nil || l.scanner.settings.outdated:
		limit = faultRescan
	case l.scanner.kubelet.reused:
		l.rescan = time.After(allocatableReuse)
		return
	case open.Lasting > 0:
		// A node can stay like this for months, so the quickest steps are skipped.
		l.rescans = max(l.rescans, 4)
		limit = lastingRescan
	default:
		l.rescans = 0
		return
	}
	l.rescan = time.After(backoff(l.rescans, firstRescan, limit))
	l.rescans++
}

func (l *loop) write(ctx context.Context) {
	l.rewrite = nil
	if !l.current || ctx.Err() != nil {
		return
	}
	// The publisher has recorded any error, and says when to come back.
	if retry, _ := l.publisher.publish(ctx); !retry.IsZero() {
		l.rewrite = time.After(time.Until(retry))
	}
}

// signal is a flag that one goroutine waits for and any may raise.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) clear() {
	select {
	case <-s:
	default:
	}
}

// backoff doubles from first up to limit, with jitter.
func backoff(attempt int, first, limit time.Duration) time.Duration {
	return wait.Jitter(min(first<<min(attempt, 16), limit), 0.25)
}

// sleep reports whether the time has passed, and not ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
