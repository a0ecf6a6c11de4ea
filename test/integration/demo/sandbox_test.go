package demo_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestANodeAdmitsInTheOrderOfBinding(t *testing.T) {
	h := harness.New(t)
	node := h.AddNode(harness.Zones(6, 6))
	node.Pause()
	bound := h.Replicas(3, pods.Pinned("pod", 4, pods.OnNode(node.Name)))
	h.WaitTally(sandbox.Tally{Undecided: 3})
	node.Resume()
	h.WaitTally(sandbox.Tally{Admitted: 2, Rejected: 1})
	if reason := h.WaitRejected(bound[2]); reason != "TopologyAffinityError" {
		t.Errorf("the last pod was rejected with %s", reason)
	}
}

func TestEveryWayToEndAPodFreesItsZone(t *testing.T) {
	h := harness.New(t)
	spec := harness.Zones(4, 1)
	spec.StopDelay = 20 * time.Millisecond
	node := h.AddNode(spec)
	run := func(name string) *v1.Pod {
		return h.WaitRunning(h.Create(pods.Pinned(name, 4, pods.Init("init", pods.CPU(1)), pods.OnNode(node.Name))))
	}

	pod := run("reused")
	h.Delete(pod)
	h.WaitGone(pod)

	h.Must(h.ForceDelete(t.Context(), run("reused")))

	pod = run("reused")
	h.Must(node.Complete(pod))
	h.WaitPod(pod, "succeeded", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodSucceeded })

	_, err := node.AddStaticPod(t.Context(), pods.Pinned("static", 4))
	h.Must(err)
	h.WaitRejected(h.Create(pods.Pinned("late", 4, pods.OnNode(node.Name))))
}

func TestARestartFailsThePodsThatNoLongerFit(t *testing.T) {
	h := harness.New(t)
	node := h.AddNode(harness.Zones(4, 4))
	pod := h.WaitRunning(h.Create(pods.New("split", pods.App("a", pods.CPU(3)), pods.App("b", pods.CPU(3)), pods.OnNode(node.Name))))
	config := node.Config
	config.TopologyScope = kubelet.ScopePod
	h.Must(node.Restart(t.Context(), config))
	h.WaitRejected(pod)
}

func TestAProxyKeepsItsUsersRights(t *testing.T) {
	h := harness.New(t)
	node := h.AddNode(harness.Zones(1))
	created, err := h.Client.CoreV1().ServiceAccounts("default").Create(t.Context(),
		&v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{GenerateName: "nobody-"}}, metav1.CreateOptions{})
	h.Must(err)
	account, err := h.ServiceAccount(t.Context(), "default", created.Name, node.Name)
	h.Must(err)
	proxy, err := h.NewProxy(account)
	h.Must(err)

	if _, err := proxy.Client.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("an account with no rights read a node: %v", err)
	}
	if got := fmt.Sprint(proxy.Requests()); got != "[GET /api/v1/nodes/node-1]" {
		t.Errorf("the proxy saw %s", got)
	}
}

func TestAnOutageEndsWatches(t *testing.T) {
	h := harness.New(t)
	proxy := h.Proxy()
	nodes := proxy.Client.CoreV1().Nodes()
	watch, err := nodes.Watch(t.Context(), metav1.ListOptions{})
	h.Must(err)
	defer watch.Stop()
	if !slices.ContainsFunc(proxy.Requests(), sandbox.Request.Watch) {
		t.Errorf("the proxy saw no watch in %v", proxy.Requests())
	}
	proxy.Outage()
	for event := range watch.ResultChan() {
		t.Log("before the watch ended:", event.Type)
	}
	if _, err := nodes.List(t.Context(), metav1.ListOptions{}); err == nil {
		t.Error("a request succeeded during the outage")
	}
	proxy.Intercept(nil)
	_, err = nodes.List(t.Context(), metav1.ListOptions{})
	h.Must(err)
}
