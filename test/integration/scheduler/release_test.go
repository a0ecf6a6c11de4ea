package scheduler

import (
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestAPodsEndWakesAWaitingPodWithoutTheUpdater(t *testing.T) {
	for name, end := range map[string]func(*cluster, *node, *v1.Pod){
		"deleted":       func(c *cluster, _ *node, pod *v1.Pod) { c.Delete(pod) },
		"force-deleted": func(c *cluster, _ *node, pod *v1.Pod) { c.Must(c.ForceDelete(c.T.Context(), pod)) },
		"completed":     (*cluster).complete,
	} {
		t.Run(name, func(t *testing.T) {
			c := shared(t)
			n := c.zones(6, 3, 3)
			covered := c.runs(pods.Pinned("covered", 6))
			c.settle(n)
			n.updater.Kill()

			uncovered := c.waits(pods.Pinned("never-covered", 5), noZone)
			end(c, n, covered)
			c.WaitRunning(uncovered)

			last := c.waits(pods.Pinned("last", 6), noZone)
			end(c, n, uncovered)
			c.WaitRunning(last)
		})
	}
}

func TestATerminatingPodKeepsItsRoomUntilItHasStopped(t *testing.T) {
	c := shared(t)
	n := c.zones(6, 3, 3)
	old := c.runs(pods.Pinned("old", 6))
	c.settle(n)
	n.Pause()
	c.Delete(old)
	next := c.waits(pods.Pinned("next", 6), noZone)
	n.Resume()
	c.WaitRunning(next)
}

func TestAPodsEndDoesNotMoveThePodsAdmittedBesideIt(t *testing.T) {
	for name, covered := range map[string]bool{"it was covered": true, "it was never covered": false} {
		t.Run(name, func(t *testing.T) {
			c := shared(t)
			c.leaveSixAndFour(covered)
			c.waits(pods.Pinned("q", 8), noZone)
			c.runs(pods.Pinned("fits", 6))
		})
	}
}

// leaveSixAndFour has A fill zone 0 of 6 and 8, so that P goes to zone 1, and then ends A. No
// topology shows P, and replaying it without A would leave 2 and 8.
func (c *cluster) leaveSixAndFour(coverA bool) {
	c.T.Helper()
	n := c.zones(6, 8)
	if !coverA {
		n.updater.Kill()
	}
	a := c.runs(pods.Pinned("a", 6))
	if coverA {
		c.settle(n)
		n.updater.Kill()
	}
	c.runs(pods.Pinned("p", 4))
	c.remove(a)
}

func TestTakingRoomCanWakeAPod(t *testing.T) {
	c := shared(t)
	c.frozenNodes(1, 4, 8)
	// While zone 0 has room for the init container, it pins the app there.
	pod := c.waits(pods.New("pinned-by-init", pods.Init("init", pods.CPU(1)), pods.App("app", pods.CPU(6))), "init container")
	c.runs(pods.Pinned("filler", 4))
	c.WaitRunning(pod)
}

func TestAPodThatReplacesItsNamesakeIsChargedItsOwnSize(t *testing.T) {
	c := shared(t)
	n := c.zones(8, 8)
	web := c.runs(pods.Pinned("web", 2))
	c.settle(n)
	n.updater.Kill()

	c.remove(web)
	web = c.runs(pods.Pinned("web", 7))
	c.runs(pods.Pinned("other", 6))
	c.remove(c.waits(pods.Pinned("too-much", 3), noZone))

	c.remove(web)
	c.runs(pods.Pinned("web", 3))
	c.runs(pods.Pinned("rest", 5))
}

func TestACompletedPodThatStaysBlocksNothing(t *testing.T) {
	for name, listed := range map[string]bool{"the kubelet still lists it": true, "the kubelet omits it": false} {
		t.Run(name, func(t *testing.T) {
			c := shared(t)
			n := c.zones(8, 8)
			job := c.runs(pods.Pinned("job", 6))
			c.settle(n)
			c.complete(n, job)
			if listed {
				n.Kubelet.ListEnded(job)
			}
			c.Replicas(2, pods.Pinned("later", 8))
			c.fills(3, 0)
			c.isSettled()
		})
	}
}

func TestADeviceInAnInitContainerAloneBlocksNothing(t *testing.T) {
	c := shared(t)
	spec := harness.Zones(8, 8)
	spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 1, 1)
	c.node(spec)
	c.runs(pods.New("burstable", pods.Init("flash", pods.GPUs(1)), pods.App("app", pods.CPU(1)), pods.Burstable()))
	c.runs(pods.New("gpu", pods.App("app", pods.CPU(6), pods.GPUs(1))))
	c.runs(pods.Pinned("pinned", 8))
	c.isSettled()
}

func TestResourcesThatNoZoneListsBlockNothing(t *testing.T) {
	c := shared(t)
	const licence, dongle = "example.com/licence", "example.com/dongle"
	spec := harness.Zones(8, 8)
	spec.Machine.Devices = kubelet.Devices(dongle, 2)
	n := c.node(spec)
	_, err := c.Client.CoreV1().Nodes().Patch(t.Context(), n.Name, types.MergePatchType,
		[]byte(`{"status": {"capacity": {"`+licence+`": "2"}, "allocatable": {"`+licence+`": "2"}}}`), metav1.PatchOptions{}, "status")
	c.Must(err)
	c.Must(n.SyncStatus(t.Context()))

	c.runs(pods.New("best-effort", pods.App("app", pods.Count(licence, 1), pods.Count(dongle, 1))))
	c.runs(pods.New("guaranteed", pods.App("app", pods.CPU(8), pods.Count(licence, 1), pods.Count(dongle, 1))))
	c.runs(pods.Pinned("later", 8))
	c.isSettled()
}

func TestPodsThatCameAndWentWithoutATopologyLeaveNoCharge(t *testing.T) {
	c := shared(t)
	n := c.bareNode(harness.Zones(8, 8))
	for i := range soaking(100, 10_000) {
		c.Must(c.ForceDelete(t.Context(), c.Create(pods.Pinned("passing-"+strconv.Itoa(i), 2, pods.OnNode(n.Name)))))
	}
	c.runs(bestEffort("last", pods.OnNode(n.Name)))

	c.StartUpdater(n.Node).Kill()
	c.WaitMetric(c.scheduler, 1, "numafit_nodes", `data="exact"`)
	c.isSettled()
	c.Replicas(2, pods.Pinned("whole-zone", 8))
	c.fills(3, 0)
}
