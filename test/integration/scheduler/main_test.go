// Package scheduler tests the scheduler command from outside: with a real API server, the real
// nrt-updater, and the kubelet's own managers as the judge of every binding.
//
// Most nodes here have more room in total than in any zone, so that a refusal is the plugin's and
// not the stock scheduler's. A test that must not be helped by a new topology pauses the updater.
package scheduler

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/test/integration/harness"
)

const (
	pluginName = "NodeResourceTopologyMatch"
	// afterFlush counts the pods that a timer rescued from a lost wake-up.
	afterFlush = "scheduler_pod_scheduled_after_flush_total"
)

// The profiles that the shared scheduler has beside the shipped one.
const (
	observing      = "observing"
	notPreempting  = "not-preempting"
	leastAllocated = "least-allocated"
	mostAllocated  = "most-allocated"
)

var (
	sharedScheduler *sandbox.Process
	names           atomic.Int32
)

func TestMain(m *testing.M) { harness.Main(m) }

// object is a part of a configuration file.
type object = map[string]any

// cluster is one test's cluster and the scheduler that it examines.
type cluster struct {
	*harness.Harness
	scheduler *sandbox.Process
	nodes     int
	// mayBeRejected names the pods that the test expects a kubelet to reject.
	mayBeRejected []string
}

func newCluster(h *harness.Harness) *cluster {
	// The plugin's own fallbacks come after 30 s, and must not pass for a wake-up.
	h.Timeout = 25 * time.Second
	return &cluster{Harness: h}
}

// shared gives a test the cluster to itself, with a scheduler that outlives it. Nothing else
// happens meanwhile, so metrics are exact and no stray event makes up for a lost wake-up.
func shared(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(harness.New(t))
	if sharedScheduler == nil {
		scheduler, err := c.Cluster.StartScheduler(t.Context(), sandbox.SchedulerOptions{Edit: addProfiles(
			profile(observing, object{"mode": "Observe"}),
			profile(notPreempting, object{"preemptionMode": "Disabled"}),
			profile(leastAllocated, object{}),
			profile(mostAllocated, object{"scoringStrategy": object{"type": "MostAllocated"}}),
		)})
		c.Must(err)
		sharedScheduler = scheduler
	}
	c.scheduler = sharedScheduler
	t.Cleanup(c.verify)
	before := len(c.scheduler.Log())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the scheduler's log:\n%s", c.scheduler.Log()[before:])
		}
	})
	return c
}

// alone is shared for a test that starts its own scheduler.
func alone(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(harness.New(t))
	c.SchedulerName = unique("profile")
	return c
}

// parallel is alone for a test that needs neither exact gauges nor a quiet cluster.
func parallel(t *testing.T) *cluster {
	t.Helper()
	return newCluster(harness.Parallel(t))
}

// start runs the test's own scheduler.
func (c *cluster) start(o sandbox.SchedulerOptions) {
	c.T.Helper()
	o.Name = c.SchedulerName
	c.scheduler = c.StartScheduler(o)
	c.T.Cleanup(c.verify)
}

// restart kills the scheduler, if it still runs, and waits until its successor is ready.
func (c *cluster) restart() {
	c.T.Helper()
	c.Must(c.scheduler.Restart())
	c.Must(c.scheduler.WaitReady(c.T.Context()))
}

// verify holds what every test promises: no kubelet rejected a pod, and no wake-up was lost.
func (c *cluster) verify() {
	c.T.Helper()
	ctx := context.WithoutCancel(c.T.Context())
	list, err := c.Client.CoreV1().Pods(c.Namespace).List(ctx, metav1.ListOptions{})
	c.Must(err)
	for _, pod := range list.Items {
		if sandbox.Rejected(&pod) && !slices.Contains(c.mayBeRejected, pod.Name) {
			c.T.Errorf("the kubelet rejected %s: %s", pod.Name, pod.Status.Message)
		}
	}
	metrics, err := c.scheduler.Metrics(ctx)
	c.Must(err)
	if got, exported := metrics[afterFlush]; got != 0 || !exported {
		c.T.Errorf("%s is %v (exported: %v), want 0", afterFlush, got, exported)
	}
}

// counter returns a function that waits until a counter has grown by so much since this call.
func (c *cluster) counter(name string, labels ...string) (grownBy func(float64)) {
	c.T.Helper()
	before := c.Metric(c.scheduler, name, labels...)
	return func(n float64) {
		c.T.Helper()
		c.WaitMetric(c.scheduler, before+n, name, labels...)
	}
}

// unique returns a name that no earlier test has used, since the shared scheduler may not have
// seen the end of that test yet.
func unique(kind string) string { return fmt.Sprintf("%s-%d", kind, names.Add(1)) }

// profile returns a profile with the plugin at every extension point.
func profile(name string, args object) object {
	return object{
		"schedulerName": name,
		"plugins":       enabledAt("multiPoint"),
		"pluginConfig":  []any{object{"name": pluginName, "args": args}},
	}
}

func enabledAt(points ...string) object {
	plugins := object{}
	for _, point := range points {
		plugins[point] = object{"enabled": []any{object{"name": pluginName}}}
	}
	return plugins
}

func addProfiles(profiles ...any) func(object) {
	return func(config object) { config["profiles"] = append(config["profiles"].([]any), profiles...) }
}
