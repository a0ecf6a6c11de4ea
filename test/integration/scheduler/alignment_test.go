package scheduler

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const alignment = "numafit.io/alignment"

func aligned(standard string) pods.Option { return pods.Annotation(alignment, standard) }

// spans waits until a pod runs, and checks in how many zones the kubelet gave it CPUs.
func (c *cluster) spans(n *node, pod *v1.Pod, want int) {
	c.T.Helper()
	if zones := n.zonesOf(c.WaitRunning(pod)); len(zones) != want {
		c.T.Errorf("pod %s has CPUs in the zones %v, want %d of them", pod.Name, zones, want)
	}
}

func TestOneBestEffortNodeServesStrictAndRelaxedPods(t *testing.T) {
	c := shared(t)
	n := c.node(zonesUnder(kubelet.PolicyBestEffort, 8, 8))
	occupant := c.runs(pods.Pinned("a", 5))
	c.runs(pods.Pinned("b", 5))
	strict := c.waits(pods.Pinned("strict", 4, aligned("single-numa-node")), alignment)
	c.remove(c.waits(pods.Pinned("restricted", 4, aligned("restricted")), alignment))
	c.spans(n, c.Create(pods.Pinned("relaxed", 4)), 2)

	c.Delete(occupant)
	c.spans(n, strict, 1)
}

func TestRestrictedAlignmentAllowsAsManyZonesAsThePodNeeds(t *testing.T) {
	c := shared(t)
	n := c.node(zonesUnder(kubelet.PolicyBestEffort, 8, 8, 8))
	c.waits(pods.Pinned("single", 12, aligned("single-numa-node")), alignment)
	c.spans(n, c.Create(pods.Pinned("restricted", 12, aligned("restricted"))), 2)
}

func TestALaterPodDoesNotSpoilAnAlignedPodInFlight(t *testing.T) {
	c := shared(t)
	n := c.node(zonesUnder(kubelet.PolicyBestEffort, 6, 4))
	n.updater.Kill()
	n.Pause()
	strict := c.binds(pods.Pinned("strict", 6, aligned("single-numa-node")))
	// If the kubelet saw this one first, it would go to zone 0.
	relaxed := c.waits(pods.Pinned("relaxed", 4), noZone)
	n.Resume()
	c.spans(n, strict, 1)
	c.WaitRunning(relaxed)
}

func TestRelaxedPodsInFlightDoNotWaitForEachOther(t *testing.T) {
	c := shared(t)
	n := c.node(zonesUnder(kubelet.PolicyBestEffort, 6, 4))
	n.Pause()
	c.binds(pods.Pinned("large", 6))
	c.binds(pods.Pinned("small", 4))
	n.Resume()
	c.fills(2, 0)
}

func TestAMisspeltAlignmentWaitsUntilItIsCorrected(t *testing.T) {
	c := shared(t)
	n := c.node(zonesUnder(kubelet.PolicyBestEffort, 8, 8))
	pod := c.waits(pods.Pinned("misspelt", 4, aligned("single-numa")), alignment, `"single-numa"`, "single-numa-node", "restricted")
	c.patch(pod, `{"metadata": {"annotations": {"`+alignment+`": "single-numa-node"}}}`)
	c.spans(n, pod, 1)
}

func TestDroppingTheAnnotationReleasesAPod(t *testing.T) {
	c := shared(t)
	n := c.node(zonesUnder(kubelet.PolicyBestEffort, 3, 3))
	pod := c.waits(pods.Pinned("strict", 4, aligned("single-numa-node")), alignment)
	c.patch(pod, `{"metadata": {"annotations": {"`+alignment+`": null}}}`)
	c.spans(n, pod, 2)
}
