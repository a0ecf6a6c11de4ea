package scheduler

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// soaking returns long in a soak run, and else short.
func soaking(short, long int) int {
	if os.Getenv("NUMAFIT_SOAK") != "" {
		return long
	}
	return short
}

func TestUnderChurnNoPodIsRejectedAndNoneIsLeftWaitingBesideRoom(t *testing.T) {
	for seed := range uint64(soaking(1, 20)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c, random := shared(t), rand.New(rand.NewPCG(seed, 0))
			nodes := []*node{
				c.node(busyNode(kubelet.PolicySingleNUMANode, kubelet.ScopeContainer)),
				c.node(busyNode(kubelet.PolicySingleNUMANode, kubelet.ScopePod)),
				c.node(busyNode(kubelet.PolicyRestricted, kubelet.ScopeContainer)),
			}
			for range 4 {
				lagging := nodes[random.IntN(len(nodes))].updater
				lagging.Pause()
				for range 10 {
					c.Create(randomPod(random))
				}
				for _, pod := range c.list() {
					if pod.Spec.NodeName != "" && !sandbox.Rejected(&pod) && pod.DeletionTimestamp == nil && random.IntN(3) == 0 {
						c.Delete(&pod)
					}
				}
				lagging.Resume()
				c.Eventually(func() error { return c.findWastedRoom(nodes) })
			}
			c.isSettled()
		})
	}
}

func busyNode(policy, scope string) sandbox.NodeSpec {
	spec := zonesUnder(policy, 12, 12)
	spec.Config.TopologyScope, spec.Config.MemoryPolicy = scope, kubelet.MemoryStatic
	spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 2, 2)
	spec.AdmitDelay, spec.InitDelay, spec.StopDelay = 10*time.Millisecond, 20*time.Millisecond, 30*time.Millisecond
	return spec
}

// randomPod pins all that it asks for, so that a pod which fits the zones also fits the node's totals.
func randomPod(random *rand.Rand) *v1.Pod {
	size := func(most int) v1.ResourceList { return pods.CPU(1 + random.IntN(most)) }
	kinds := [][]pods.Option{
		{pods.App("app", size(8))},
		{pods.App("app", size(4), pods.GPUs(1+random.IntN(2)))},
		{pods.App("app", size(4), pods.Memory("24Gi"))},
		{pods.Init("init", size(2)), pods.App("app", size(6))},
		{pods.Sidecar("sidecar", size(1)), pods.App("app", size(6))},
		{pods.App("a", size(4)), pods.App("b", size(4))},
	}
	return pods.New(unique("random"), kinds[random.IntN(len(kinds))]...)
}

// findWastedRoom returns an error until every pod runs, or is refused and fits no node's topology.
func (c *cluster) findWastedRoom(nodes []*node) error {
	for _, pod := range c.list() {
		if pod.DeletionTimestamp == nil && (pod.Status.Phase == v1.PodRunning || sandbox.Rejected(&pod)) {
			continue
		}
		if sandbox.Unschedulable(&pod) == "" {
			return fmt.Errorf("pod %s is still on its way", pod.Name)
		}
		for _, n := range nodes {
			var verdict numa.Verdict
			snapshot := c.snapshot(n)
			if snapshot.Machine.Admit(&snapshot.State, numa.Compile(&pod), &verdict); verdict.Admitted() {
				return fmt.Errorf("pod %s fits %s, and still waits: %s", pod.Name, n.Name, sandbox.Unschedulable(&pod))
			}
		}
	}
	return nil
}

func (c *cluster) list() []v1.Pod {
	c.T.Helper()
	list, err := c.Client.CoreV1().Pods(c.Namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	return list.Items
}
