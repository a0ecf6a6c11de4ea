package dra

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// faulty is a cluster whose scheduler reaches the API server through a link that a test can spoil.
type faulty struct {
	*cluster
	proxy *sandbox.Proxy
	// blind holds back what the watches of claims deliver, for as long as it is locked.
	blind sync.RWMutex
	// loseReply, if set, picks the requests that are carried out and then fail.
	loseReply atomic.Pointer[func(*http.Request) bool]
}

func newFaulty(t *testing.T, o sandbox.SchedulerOptions) *faulty {
	t.Parallel()
	f := &faulty{cluster: &cluster{Harness: prepare(t, sandbox.WithPodGroups()), nodes: map[string]*sandbox.Node{}}}
	f.proxy = f.link()
	o.Kubeconfig = f.proxy.Kubeconfig
	f.scheduler = f.StartScheduler(o)
	return f
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

type gatedBody struct {
	io.ReadCloser
	gate *sync.RWMutex
}

func (b gatedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.gate.RLock()
	defer b.gate.RUnlock()
	return n, err
}

func (f *faulty) link() *sandbox.Proxy {
	config := rest.CopyConfig(f.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if lose := f.loseReply.Load(); err == nil && lose != nil && (*lose)(request) {
				return nil, errors.Join(response.Body.Close(), errors.New("the reply is lost"))
			}
			if err == nil && strings.HasSuffix(request.URL.Path, "/resourceclaims") && (sandbox.Request{Query: request.URL.Query()}).Watch() {
				response.Body = gatedBody{response.Body, &f.blind}
			}
			return response, err
		})
	})
	proxy, err := f.NewProxy(&sandbox.Identity{Config: config})
	f.Must(err)
	f.T.Cleanup(proxy.Close)
	return proxy
}

// lagClaims lets the schedulers see the claims that exist, and then none of their changes until it is ended.
func (f *faulty) lagClaims() (end func()) {
	f.T.Helper()
	// A pod is placed only once its claim has come down the watch, after all earlier ones.
	f.remove(f.WaitRunning(f.create(pods.Pinned(f.unique("probe"), 1, f.claim(f.unique("probe"), gpu.Request("gpu", 1))))))
	f.blind.Lock()
	end = sync.OnceFunc(f.blind.Unlock)
	f.T.Cleanup(end)
	return end
}

// hold keeps back the requests that pass a test, until release is called. They then get the status, if it is not 0.
func (f *faulty) hold(status int, test func(sandbox.Request) bool) (waitHeld func(count int32), release func()) {
	var held atomic.Int32
	released := make(chan struct{})
	f.proxy.Intercept(func(r sandbox.Request) int {
		if !test(r) {
			return 0
		}
		held.Add(1)
		<-released
		return status
	})
	release = sync.OnceFunc(func() { f.proxy.Intercept(nil); close(released) })
	f.T.Cleanup(release)
	return func(count int32) {
		f.T.Helper()
		f.Eventually(func() error {
			if held.Load() < count {
				return errors.New("too few requests have been held back")
			}
			return nil
		})
	}, release
}

// givesNoDeviceTwice waits until the pods run, and then looks at every claim.
func (c *cluster) givesNoDeviceTwice(list ...*v1.Pod) {
	c.T.Helper()
	for _, pod := range list {
		c.WaitRunning(pod)
	}
	claims, err := c.Client.ResourceV1().ResourceClaims(c.Namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	c.Must(sandbox.SharedDevice(claims.Items))
}

func (c *cluster) waitTried(pod *v1.Pod) {
	c.T.Helper()
	c.WaitPod(pod, "tried", func(p *v1.Pod) bool {
		return p.Status.NominatedNodeName+p.Spec.NodeName != "" || len(p.Status.Conditions) > 0
	})
}

func TestAPodThatSharesAClaimLeavesItsDevicesTaken(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{})
	f.node(harness.Zones(16, 16), gpus(2, 2), poolOf(nic, nic.Devices(2, 2)))
	shared, gpuA, gpuB, nicC := f.claim("shared", nic.Request("nic", 1)), f.claim("gpu-a", gpu.Request("gpu", 1)),
		f.claim("gpu-b", gpu.Request("gpu", 1)), f.claim("nic-c", nic.Request("nic", 1))
	endLag := f.lagClaims()
	var sharedIsWritten atomic.Bool
	waitHeld, release := f.hold(0, func(r sandbox.Request) bool {
		if r.Method == http.MethodPut && strings.Contains(r.Path, "/gpu-a") {
			sharedIsWritten.Store(true)
			return true
		}
		return r.Method == http.MethodPut && strings.Contains(r.Path, "/shared") && sharedIsWritten.Load()
	})
	a := f.create(pods.Pinned("a", 2, shared, gpuA))
	waitHeld(1)
	b := f.create(pods.Pinned("b", 2, shared, gpuB))
	waitHeld(2)
	c := f.create(pods.Pinned("c", 2, nicC))
	f.WaitBound(c)
	release()
	endLag()
	f.givesNoDeviceTwice(a, b, c)
}

func TestAClaimWhoseReplyIsLostKeepsItsDevices(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{})
	f.node(harness.Zones(16, 16), gpus(1, 1), poolOf(nic, nic.Devices(2)))
	first, second := f.claim("first", nic.Request("nic", 1)), f.claim("second", nic.Request("nic", 1))
	endLag := f.lagClaims()
	f.loseReply.Store(new(func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/first/status") }))
	// These pods are not pinned, so the stock plugin chooses their devices.
	a := f.create(pods.Pinned("a", 2, pods.Burstable(), first))
	f.WaitPod(a, "failed", func(p *v1.Pod) bool { return len(p.Status.Conditions) > 0 })
	b := f.WaitBound(f.create(pods.Pinned("b", 2, pods.Burstable(), second)))
	f.loseReply.Store(nil)
	endLag()
	f.givesNoDeviceTwice(a, b)
}

func TestANewLeaderWaitsForItsWatchOfClaims(t *testing.T) {
	elected := sandbox.SchedulerOptions{LeaderElection: true, Edit: func(config object) {
		election := config["leaderElection"].(object)
		election["leaseDuration"], election["renewDeadline"], election["retryPeriod"] = "4s", "3s", "200ms"
	}}
	f := newFaulty(t, elected)
	f.node(harness.Zones(16, 16), gpus(1, 1), poolOf(nic, nic.Devices(2)))
	first, second := f.claim("first", nic.Request("nic", 1)), f.claim("second", nic.Request("nic", 1))
	elected.Kubeconfig = f.link().Kubeconfig
	f.StartScheduler(elected)
	endLag := f.lagClaims()
	a := f.WaitRunning(f.create(pods.Pinned("a", 2, first)))
	f.scheduler.Kill()
	b := f.create(pods.Pinned("b", 2, second))
	f.waitTried(b)
	endLag()
	f.givesNoDeviceTwice(a, b)
}

// The pod's claim is written with a GPU of zone 0, which another scheduler's pod then fills.
func TestAStrictPodGivesBackTheDevicesOfABindingThatNeverCame(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{})
	n := f.node(harness.Zones(8, 8), gpus(1, 1))
	waitHeld, release := f.hold(http.StatusInternalServerError, func(r sandbox.Request) bool { return strings.HasSuffix(r.Path, "/binding") })
	strict := f.create(pods.Pinned("strict", 8, f.withGPUs(1), annotated, high))
	waitHeld(1)
	f.scheduler.Kill()
	other := f.WaitRunning(f.Create(pods.Pinned("other", 4, pods.OnNode(n.Name))))
	f.WaitReported(n)
	release()
	f.Must(f.scheduler.Restart())
	f.lands(strict, "cpus [1] devices [1]")
	f.event(strict, "ClaimReleased")
	f.spares(other)
}

// A gang's trial has the stock plugin go back to the claim as its watch last showed it.
func TestAClaimThatWasGivenBackKeepsItsNextDevice(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{})
	n := f.node(harness.Zones(8, 8), gpus(1, 1))
	waitHeld, release := f.hold(http.StatusInternalServerError, func(r sandbox.Request) bool { return strings.HasSuffix(r.Path, "/binding") })
	member := f.create(pods.Pinned("member", 8, f.withGPUs(1), annotated, f.Gang("gang", 1, "")))
	waitHeld(1)
	f.scheduler.Kill()
	f.WaitRunning(f.Create(pods.Pinned("in-zone-0", 4, pods.OnNode(n.Name))))
	blocker := f.WaitRunning(f.Create(pods.Pinned("in-zone-1", 8, pods.OnNode(n.Name))))
	release()
	// The watch shows each write of a claim only after its reply.
	f.proxy.Intercept(func(r sandbox.Request) int {
		if r.Method == http.MethodPut && strings.Contains(r.Path, "/resourceclaims/") {
			f.blind.Lock()
			time.AfterFunc(100*time.Millisecond, f.blind.Unlock)
		}
		return 0
	})
	f.Must(f.scheduler.Restart())
	f.event(member, "ClaimReleased")
	f.remove(blocker)
	f.lands(member, "cpus [1] devices [1]")
	f.givesNoDeviceTwice(f.create(pods.Pinned("heir", 1, pods.Burstable(), f.withGPUs(1))))
}

// The framework nominates a pod with a claim before PreBind, and clears no nomination of a pod that never preempts.
func TestANominationFromABindingThatNeverCameEnds(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{})
	_, err := f.Client.SchedulingV1().PriorityClasses().Create(t.Context(), &schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: "polite"}, Value: 1000, PreemptionPolicy: new(v1.PreemptNever),
	}, metav1.CreateOptions{})
	f.Must(err)
	n := f.node(harness.Zones(16, 12, 12), gpus(1))
	waitHeld, release := f.hold(http.StatusServiceUnavailable, func(r sandbox.Request) bool {
		return r.Method == http.MethodPut && strings.Contains(r.Path, "/resourceclaims/")
	})
	large := f.create(pods.Pinned("large", 16, f.withGPUs(1), pods.PriorityClass("polite")))
	waitHeld(1)
	f.scheduler.Kill()
	release()
	f.WaitRunning(f.Create(pods.Pinned("other", 2, pods.OnNode(n.Name))))
	f.Must(f.scheduler.Restart())
	f.WaitUnschedulable(large)
	f.WaitRunning(f.create(pods.Pinned("small", 1)))
	f.event(large, "NominationEnded")
}

// Without its claim, the queue holds the pod back at PreEnqueue.
func TestAnEarmarkEndsThoughItsPodIsNeverTriedAgain(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{Args: object{"earmark": object{"afterSeconds": 1, "timeoutSeconds": 3}}})
	n := f.node(harness.Zones(8, 8), gpus(1, 1))
	for range 2 {
		f.occupy(n, 5, func(p *v1.Pod) { p.Spec.RestartPolicy = v1.RestartPolicyNever })
	}
	large := f.create(pods.Pinned("large", 8, f.claim("gpu", gpu.Request("gpu", 1))))
	f.WaitPod(large, "given a node", func(p *v1.Pod) bool { return p.Status.NominatedNodeName != "" })
	f.Must(f.Client.ResourceV1().ResourceClaims(f.Namespace).Delete(t.Context(), "gpu", metav1.DeleteOptions{}))
	f.WaitRunning(f.create(pods.Pinned("small", 2)))
	f.WaitMetric(f.scheduler, 1, "numafit_earmarks_total", `result="expired"`)
}

func TestAMemberWhoseBindingFailsFindsItsRoomAgain(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{})
	f.node(harness.Zones(4, 4, 3, 3))
	waitHeld, release := f.hold(http.StatusInternalServerError, func(r sandbox.Request) bool { return strings.HasSuffix(r.Path, "/member-1/binding") })
	members := f.Replicas(2, pods.Pinned("member", 4, f.Gang("gang", 2, "")))
	waitHeld(1)
	rival := f.waits(pods.Pinned("rival", 4))
	release()
	f.givesNoDeviceTwice(members...)
	f.WaitUnschedulable(rival)
}

func TestAGangThatFailsWholeKeepsNoNode(t *testing.T) {
	f := newFaulty(t, sandbox.SchedulerOptions{})
	f.Timeout = 25 * time.Second // A node is kept for a minute.
	f.node(harness.Zones(8, 8), gpus(1, 1))
	waitHeld, release := f.hold(http.StatusInternalServerError, func(r sandbox.Request) bool {
		return r.Method == http.MethodPut && strings.Contains(r.Path, "/resourceclaims/")
	})
	f.burst(2, 4, f.withGPUs(1), f.Gang("gang", 2, ""))
	waitHeld(2)
	f.Must(f.Client.ResourceV1().DeviceClasses().Delete(t.Context(), gpu.Name, metav1.DeleteOptions{}))
	release()
	f.WaitRunning(f.create(pods.Pinned("other", 8)))
}
