// Package harness joins the sandbox to package testing, for the integration tests.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestAPodRuns(t *testing.T) {
//		h := harness.New(t)
//		h.StartUpdater(h.AddNode(harness.Zones(8, 8)))
//		h.StartScheduler(sandbox.SchedulerOptions{})
//		h.WaitRunning(h.Create(pods.Pinned("a", 4)))
//	}
//
// The tests of a package share one control plane. What a test starts through the harness ends with
// that test, and its logs are shown if it failed. The commands come from bin/: run `make build` first.
package harness

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Timeout bounds every wait. Only a test that fails ever waits that long.
const Timeout = time.Minute

// testLabel marks the nodes of a parallel test.
const testLabel = "test.numafit.io/test"

var (
	shared    *sandbox.Cluster
	startOnce = sync.OnceValue(func() (err error) {
		shared, err = sandbox.Start(context.Background(), sandbox.Options{Bin: Bin()})
		return err
	})
	tests atomic.Int32
)

// Main runs a package's tests and then closes their control plane.
func Main(m *testing.M) {
	code := m.Run()
	if shared != nil {
		if err := shared.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "closing the sandbox:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Root returns the checkout's top folder.
func Root() string {
	dir, _ := os.Getwd()
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// Bin returns the folder with the built commands.
func Bin() string { return filepath.Join(Root(), "bin") }

// Harness is one test's handle on a cluster. Its own methods fail the test on any error.
type Harness struct {
	*sandbox.Cluster
	T testing.TB
	// Namespace is where Create puts pods that name no other.
	Namespace string
	// SchedulerName is the profile of the test's schedulers.
	SchedulerName string
	// Timeout bounds each wait.
	Timeout time.Duration

	// id is empty unless the test runs beside others.
	id    string
	nodes int
}

// New gives a test the package's cluster to itself. Every pod, node and NodeResourceTopology is
// deleted after the test.
func New(t testing.TB) *Harness {
	t.Helper()
	if err := startOnce(); err != nil {
		t.Fatal(err)
	}
	h := Attach(t, shared)
	t.Cleanup(h.sweep)
	return h
}

// Parallel is New for a test that runs beside others. It gets a namespace and a scheduler name of
// its own, and Create confines its pods to its nodes. Its schedulers still see the other tests'
// nodes and pods, in their metrics too.
func Parallel(t *testing.T) *Harness {
	t.Helper()
	t.Parallel()
	h := New(t)
	h.id = fmt.Sprintf("t%d", tests.Add(1))
	h.Namespace, h.SchedulerName = h.id, h.SchedulerName+"-"+h.id
	_, err := h.Client.CoreV1().Namespaces().Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: h.id}}, metav1.CreateOptions{})
	h.Must(err)
	return h
}

// Own starts a cluster for this test alone, which takes a few seconds. Options.Bin may be left empty.
func Own(t testing.TB, o sandbox.Options) *Harness {
	t.Helper()
	o.Bin = cmp.Or(o.Bin, Bin())
	c, err := sandbox.Start(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	h := Attach(t, c)
	t.Cleanup(func() { h.Must(c.Close()) })
	return h
}

// Attach returns a handle on a running cluster, for a subtest say. It deletes no pods afterwards.
func Attach(t testing.TB, c *sandbox.Cluster) *Harness {
	return &Harness{Cluster: c, T: t, Namespace: metav1.NamespaceDefault, SchedulerName: pods.SchedulerName, Timeout: Timeout}
}

func (h *Harness) sweep() {
	ctx, api := context.Background(), h.Client.CoreV1()
	namespaces := []v1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: h.Namespace}}}
	if h.id == "" {
		list, err := api.Namespaces().List(ctx, metav1.ListOptions{})
		h.Must(err)
		namespaces = list.Items
		h.Must(api.Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		h.Must(ignoreNotFound(h.Dynamic.Resource(sandbox.Topologies).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})))
	}
	for _, namespace := range namespaces {
		h.Must(api.Pods(namespace.Name).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
		h.Must(api.Events(namespace.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Must fails the test if there is an error.
func (h *Harness) Must(err error) {
	h.T.Helper()
	if err != nil {
		h.T.Fatal(err)
	}
}

// Eventually waits until check returns nil, and fails the test with its last error if it never does.
func (h *Harness) Eventually(check func() error) {
	h.T.Helper()
	ctx, cancel := context.WithTimeoutCause(h.T.Context(), h.Timeout, fmt.Errorf("still after %v", h.Timeout))
	defer cancel()
	h.Must(sandbox.Poll(ctx, func(context.Context) error { return check() }))
}
