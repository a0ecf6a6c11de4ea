package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
)

// recorder runs a pool of ten workers on synctest's clock, and notes when each update begins.
type recorder struct {
	*Pool
	// stop begins the shutdown and returns when it is complete.
	stop func()

	mu     sync.Mutex
	starts []time.Duration
}

func run(t *testing.T, names int, period time.Duration, update func(context.Context) error) *recorder {
	t.Helper()
	r, begin := &recorder{}, time.Now()
	r.Pool = New(Options{
		Name: t.Name(), Workers: 10, Period: period,
		List: func(context.Context) ([]string, error) {
			list := make([]string, names)
			for i := range list {
				list[i] = fmt.Sprint("node-", i)
			}
			return list, nil
		},
		Update: func(ctx context.Context, _ string) error {
			r.mu.Lock()
			r.starts = append(r.starts, time.Since(begin))
			r.mu.Unlock()
			return update(ctx)
		},
		Requests: prometheus.NewCounter(prometheus.CounterOpts{Name: "requests"}),
		Failures: prometheus.NewCounter(prometheus.CounterOpts{Name: "failures"}),
	})
	c, err := r.newController(logr.Discard(), func() error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Start(ctx); err != nil {
			t.Error(err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.stop)
	synctest.Wait()
	return r
}

// after lets time pass, and returns the start of every update so far.
func (r *recorder) after(d time.Duration) []time.Duration {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.starts)
}

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errors.New("the API server is down") }

func TestRetriesBackOffAndCountOnlyAfterFifteen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, 1, 0, fail)
		for retry, wait := 1, 50*time.Millisecond; retry <= 17; retry, wait = retry+1, min(2*wait, 100*time.Second) {
			starts := r.after(wait)
			if len(starts) != retry+1 || starts[retry]-starts[retry-1] != wait {
				t.Fatalf("retry %d should come after %s, but updates began at %v", retry, wait, starts)
			}
			if got, want := testutil.ToFloat64(r.Failures), float64(max(0, retry-14)); got != want {
				t.Errorf("%v failures counted after retry %d, want %v", got, retry, want)
			}
		}
	})
}

func TestRetriesShareOneLimitThatFirstTriesIgnore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, 1000, 0, fail)
		if got := len(r.after(0)); got != 1000 {
			t.Errorf("%d first tries at once, want 1000", got)
		}
		if got := len(r.after(5*time.Second+time.Millisecond)) - 1000; got != 150 {
			t.Errorf("%d retries in 5 s, want a burst of 100 and 10 a second", got)
		}
	})
}

func TestRequestsForAFullPassBecomeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, 3, 0, succeed)
		for range 20 {
			r.AddAll()
			time.Sleep(10 * time.Millisecond)
		}
		if got := len(r.after(time.Hour)); got != 6 {
			t.Errorf("%d updates of 3 names, want those of the start and of one more pass", got)
		}
	})
}

func TestAFullPassComesEveryPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := run(t, 1, time.Hour, succeed).after(150 * time.Minute)
		if want := []time.Duration{0, time.Hour, 2 * time.Hour}; !slices.Equal(got, want) {
			t.Errorf("updates at %v, want %v", got, want)
		}
	})
}

func TestShutdownFinishesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, 50, 0, func(ctx context.Context) error {
			time.Sleep(time.Second)
			if ctx.Err() != nil {
				t.Error("shutdown cancelled an update")
			}
			return nil
		})
		if got := len(r.after(0)); got != 10 {
			t.Fatalf("%d updates at once, want one for each of 10 workers", got)
		}
		r.stop()
		if got := len(r.after(0)); got != 50 {
			t.Errorf("%d of 50 queued updates ran", got)
		}
	})
}

func TestShutdownGivesUpOnUpdatesThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, 50, 0, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		begin := time.Now()
		r.stop()
		if took, started := time.Since(begin), len(r.after(0)); took != DrainTimeout || started != 10 {
			t.Errorf("shutdown took %s and %d updates began, want %s and 10", took, started, DrainTimeout)
		}
	})
}
