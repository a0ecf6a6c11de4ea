package scheduler

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestABurstFillsEveryZoneAndNoMoreBeforeAnyUpdate(t *testing.T) {
	for _, test := range []struct {
		name                   string
		zones                  []int
		nodes, pods, cpus, fit int
	}{
		{"three pods of 4 on 6 and 6", []int{6, 6}, 1, 3, 4, 2},
		{"two pods of 6 on 8 and 8", []int{8, 8}, 1, 2, 6, 2},
		{"30 pods of 12 on three nodes of four times 32", []int{32, 32, 32, 32}, 3, 30, 12, 24},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := shared(t)
			c.frozenNodes(test.nodes, test.zones...)
			c.Replicas(test.pods, pods.Pinned("burst", test.cpus))
			c.fills(test.fit, test.pods-test.fit)
		})
	}
}

func TestABurstOfDevicePodsIsChargedWhateverItsQoS(t *testing.T) {
	c := shared(t)
	spec := harness.Zones(8, 8)
	spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 3, 3)
	c.node(spec).updater.Kill()
	c.Replicas(3, pods.New("best-effort", pods.App("app", pods.GPUs(2))))
	c.fills(2, 1)
}

func TestChargesEndWhenATopologyCoversThePods(t *testing.T) {
	c := shared(t)
	n := c.zones(8, 8)
	matches, mismatches := c.counter("numafit_predictions_total", `result="match"`), c.counter("numafit_predictions_total", `result="mismatch"`)
	n.updater.Pause()
	c.runs(pods.Pinned("a", 6))
	c.WaitMetric(c.scheduler, 1, "numafit_pods_in_flight")
	c.WaitMetric(c.scheduler, 1, "numafit_unsettled_nodes")

	n.updater.Resume()
	c.isSettled()
	matches(1)
	mismatches(0)
	c.runs(pods.Pinned("b", 8))
}

// isSettled waits until nothing is charged on any node.
func (c *cluster) isSettled() {
	c.T.Helper()
	c.WaitMetric(c.scheduler, 0, "numafit_pods_in_flight")
	c.WaitMetric(c.scheduler, 0, "numafit_unsettled_nodes")
}

func TestAPodWaitsIfItCouldOvertakeOneInFlightAndTakeItsZone(t *testing.T) {
	c := shared(t)
	n := c.zones(6, 4)
	n.updater.Kill()
	n.Pause()
	large := c.binds(pods.Pinned("large", 6))
	small := c.waits(pods.Pinned("small", 4), noZone)

	// The admission settles the order, with no help from the updater.
	n.Resume()
	c.WaitRunning(large)
	c.WaitRunning(small)
}

func TestAnAdmittedPodNeedsNoUpdaterToLetTheNextOneIn(t *testing.T) {
	c := shared(t)
	c.frozenNodes(1, 6, 4)
	c.runs(pods.Pinned("p", 6))
	c.runs(pods.Pinned("q", 4))
}

// holdBinding holds back the binding of one pod. It returns a channel that is closed when the
// binding arrives, and a function that lets it go on, or fails it with an HTTP status other than 0.
func holdBinding(t *testing.T, proxy *sandbox.Proxy, pod string) (arrived <-chan struct{}, release func(status int)) {
	held, statuses := make(chan struct{}), make(chan int, 1)
	var once sync.Once
	proxy.Intercept(func(r sandbox.Request) (status int) {
		if strings.HasSuffix(r.Path, "/pods/"+pod+"/binding") {
			once.Do(func() {
				close(held)
				select {
				case status = <-statuses:
				case <-t.Context().Done():
				}
			})
		}
		return status
	})
	return held, func(status int) { statuses <- status }
}

func (c *cluster) await(what string, done <-chan struct{}) {
	c.T.Helper()
	select {
	case <-done:
	case <-time.After(c.Timeout):
		c.T.Fatalf("still waiting for %s after %v", what, c.Timeout)
	}
}

func TestAReservationOutlivesATopologyThatCoversItsNeighbours(t *testing.T) {
	c := parallel(t)
	n, proxy := c.zones(10, 10), c.Proxy()
	c.start(sandbox.SchedulerOptions{Kubeconfig: proxy.Kubeconfig})
	n.updater.Pause()
	c.runs(pods.Pinned("p1", 4))
	c.runs(pods.Pinned("p2", 4))
	arrived, release := holdBinding(t, proxy, "p3")
	p3 := c.Create(pods.Pinned("p3", 8))
	c.await("the binding of p3", arrived)

	n.updater.Resume()
	c.settle(n)
	c.waits(pods.Pinned("p4", 4), noZone)
	release(0)
	c.WaitRunning(p3)
	c.fills(3, 1)
}

func TestAFailedBindingGivesItsRoomToAWaitingPod(t *testing.T) {
	for name, plugins := range map[string]object{
		"with Reserve":    enabledAt("multiPoint"),
		"without Reserve": enabledAt("filter", "score"),
	} {
		t.Run(name, func(t *testing.T) {
			c := alone(t)
			c.frozenNodes(1, 6, 3, 3)
			proxy := c.Proxy()
			c.start(sandbox.SchedulerOptions{Kubeconfig: proxy.Kubeconfig, Edit: usePlugins(plugins)})
			arrived, release := holdBinding(t, proxy, "unlucky")
			c.Create(pods.Pinned("unlucky", 6))
			c.await("the binding", arrived)
			waiting := c.waits(pods.Pinned("waiting", 5), noZone)

			// The unlucky pod is tried again, and must lose to the other or fail again.
			proxy.Intercept(func(r sandbox.Request) int {
				if strings.HasSuffix(r.Path, "/unlucky/binding") {
					return http.StatusInternalServerError
				}
				return 0
			})
			release(http.StatusInternalServerError)
			c.WaitRunning(waiting)
		})
	}
}

func TestAPodWaitsWhileInitMemoryLeavesAnotherPodsZoneOpen(t *testing.T) {
	c := shared(t)
	const nic = "example.com/nic"
	spec := harness.Zones(8, 8)
	spec.Config.MemoryPolicy, spec.Machine.Devices, spec.InitDelay = kubelet.MemoryStatic, kubelet.DevicesPerZone(nic, 1, 0), time.Hour
	n := c.node(spec)
	half := pods.Amount("cpu", "500m")
	holder := c.Create(pods.New("holder", pods.Init("load", half, pods.Memory("50Gi")), pods.App("app", half)))
	c.WaitPod(holder, "admitted", sandbox.Admitted)
	c.settle(n)

	// P lands in zone 1, or in zone 0 if the init container has ended by then.
	n.updater.Pause()
	c.runs(pods.New("p", pods.App("app", pods.CPU(6), pods.Memory("32Gi"))))
	q := c.waits(pods.New("q", pods.App("app", pods.CPU(4), pods.Count(nic, 1))), noZone)
	n.updater.Resume()
	c.WaitRunning(q)
}

func TestOtherPeoplesPodsAreChargedAtOnceAndCloseNoNode(t *testing.T) {
	for name, arrive := range map[string]func(*cluster, *node) *v1.Pod{
		"bound by another scheduler": func(c *cluster, n *node) *v1.Pod { return c.bindForeign(pods.Pinned("foreign", 6), n) },
		"created with a node name":   func(c *cluster, n *node) *v1.Pod { return c.Create(pods.Pinned("preset", 6, pods.OnNode(n.Name))) },
	} {
		t.Run(name, func(t *testing.T) {
			c := shared(t)
			n := c.frozenNodes(1, 8, 8)[0]
			n.Pause()
			arrive(c, n)
			c.bindForeign(bestEffort("noise-1"), n)
			c.binds(pods.Pinned("large", 7))
			c.bindForeign(bestEffort("noise-2"), n)
			c.waits(pods.Pinned("too-much", 3), noZone)
			n.Resume()
			c.bindForeign(bestEffort("noise-3"), n)
			c.runs(pods.Pinned("small", 2))
			c.fills(6, 1)
		})
	}
}

func TestAStaticPodStaysChargedWhenItsMirrorIsDeleted(t *testing.T) {
	c := shared(t)
	n := c.zones(6, 3, 3)
	mirror, err := n.AddStaticPod(t.Context(), pods.Pinned("static", 6))
	c.Must(err)
	c.settle(n)
	n.updater.Kill()
	c.Must(c.ForceDelete(t.Context(), mirror))
	c.waits(pods.Pinned("a", 4), noZone)
}
