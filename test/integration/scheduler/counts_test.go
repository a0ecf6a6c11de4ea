package scheduler

import (
	"context"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// publishers stand for other programs that write topologies, by what they say of the node's pods.
var publishers = map[string]func(*cluster, *node) *v1alpha2.NodeResourceTopology{
	"no fingerprint": func(_ *cluster, n *node) *v1alpha2.NodeResourceTopology { return n.counts() },
	"a fingerprint": func(c *cluster, n *node) *v1alpha2.NodeResourceTopology {
		return c.fingerprinted(n.counts(), n.Kubelet.Pods()...)
	},
	"a fingerprint that never matches": func(c *cluster, n *node) *v1alpha2.NodeResourceTopology {
		return c.fingerprinted(n.counts(), append(n.Kubelet.Pods(), bestEffort("stranger"))...)
	},
}

// forEachPublisher runs a test on a node with these zones. scan returns what the publisher would write now.
func forEachPublisher(t *testing.T, zones []int, test func(c *cluster, n *node, scan func() *v1alpha2.NodeResourceTopology)) {
	for name, publisher := range publishers {
		t.Run(name, func(t *testing.T) {
			c := shared(t)
			n := c.bareNode(harness.Zones(zones...))
			c.publish(publisher(c, n))
			c.WaitMetric(c.scheduler, 1, "numafit_nodes", `data="counts"`)
			test(c, n, func() *v1alpha2.NodeResourceTopology { return publisher(c, n) })
		})
	}
}

func TestWithCountsABurstIsCharged(t *testing.T) {
	forEachPublisher(t, []int{10, 10}, func(c *cluster, _ *node, _ func() *v1alpha2.NodeResourceTopology) {
		c.Replicas(5, pods.Pinned("burst", 4))
		c.fills(4, 1)
	})
}

func TestWithCountsChargesEndAsThePublisherCatchesUp(t *testing.T) {
	forEachPublisher(t, []int{8, 8}, func(c *cluster, n *node, scan func() *v1alpha2.NodeResourceTopology) {
		c.runs(pods.Pinned("ours", 3))
		c.WaitRunning(c.bindForeign(pods.Pinned("foreign", 3), n))
		c.runs(bestEffort("unpinned"))
		c.WaitMetric(c.scheduler, 2, "numafit_pods_in_flight")
		c.publish(scan())
		c.isSettled()
		c.runs(pods.Pinned("whole-zone", 8))
	})
}

func TestWithCountsAStaleWriteEndsNoCharge(t *testing.T) {
	forEachPublisher(t, []int{6, 3, 3}, func(c *cluster, n *node, scan func() *v1alpha2.NodeResourceTopology) {
		n.Pause()
		c.binds(pods.Pinned("in-flight", 6))
		c.publish(scan())
		c.waits(pods.Pinned("too-much", 4), noZone)
		n.Resume()
		c.fills(1, 1)
	})
}

func TestWithCountsAPodThatIsListedBeforeItsAdmissionStaysCharged(t *testing.T) {
	forEachPublisher(t, []int{6, 3, 3}, func(c *cluster, n *node, scan func() *v1alpha2.NodeResourceTopology) {
		n.Pause()
		n.Kubelet.Add(c.binds(pods.Pinned("listed", 6)))
		c.publish(scan())
		c.waits(pods.Pinned("too-much", 4), noZone)
	})
}

func TestWithCountsAnEndedPodsRoomReturnsWithTheNextWrite(t *testing.T) {
	forEachPublisher(t, []int{6, 3, 3}, func(c *cluster, n *node, scan func() *v1alpha2.NodeResourceTopology) {
		job := c.runs(pods.Pinned("job", 6))
		c.publish(scan())
		waiting := c.waits(pods.Pinned("waiting", 6), noZone)
		c.complete(n, job)
		c.publish(scan())
		c.WaitRunning(waiting)
	})
}

func TestAFingerprintThatListsACompletedPodBlocksNothing(t *testing.T) {
	for name, shown := range map[string]bool{"it was shown while it ran": true, "it was never shown": false} {
		t.Run(name, func(t *testing.T) {
			c := shared(t)
			n := c.bareNode(harness.Zones(8, 8, 3))
			c.publish(n.counts())
			job := c.runs(pods.Pinned("job", 6))
			if shown {
				c.publish(c.fingerprinted(n.counts(), job))
			}
			c.complete(n, job)
			listed := []*v1.Pod{job}
			for _, name := range []string{"first", "second"} {
				listed = append(listed, c.runs(pods.Pinned(name, 7)))
				c.publish(c.fingerprinted(n.counts(), listed...))
			}
			// The job's CPUs are in the counts, and must not be credited a second time.
			c.waits(pods.Pinned("too-much", 4), noZone)
			c.isSettled()
		})
	}
}

func TestAFingerprintDoesNotMistakeAPodForItsNamesake(t *testing.T) {
	c := shared(t)
	n := c.bareNode(harness.Zones(8, 3, 3))
	c.publish(n.counts())
	web := c.runs(pods.Pinned("web", 1))
	old := c.fingerprinted(n.counts(), web)
	c.publish(old)

	c.remove(web)
	n.Pause()
	c.binds(pods.Pinned("web", 6))
	c.publish(old)
	c.waits(pods.Pinned("too-much", 4), noZone)
}

// offByOne returns counts with one CPU in use that no pod explains, so that they do not give away
// which pods they show.
func offByOne(n *node) *v1alpha2.NodeResourceTopology {
	topology := n.counts()
	topology.Zones[len(topology.Zones)-1].Resources[0].Available.Sub(resource.MustParse("1"))
	return topology
}

func TestWithNoEvidenceAChargeEndsOnAWriteWellAfterTheAdmission(t *testing.T) {
	c := parallel(t)
	n := c.bareNode(harness.Zones(8, 8))
	c.publish(n.counts())
	c.start(sandbox.SchedulerOptions{})
	c.runs(pods.Pinned("p", 6))
	c.publish(offByOne(n))
	q := c.Create(pods.Pinned("q", 7))
	// The publisher writes periodically, as they all do.
	c.Must(wait.PollUntilContextTimeout(t.Context(), 500*time.Millisecond, c.Timeout, false, func(context.Context) (bool, error) {
		c.publish(offByOne(n))
		return c.Get(q).Spec.NodeName != "", nil
	}))
	c.WaitRunning(q)
}

func TestResyncMethodPicksThePodsOfAFingerprint(t *testing.T) {
	for _, test := range []struct {
		name, method, attribute string
		exclusiveOnly           bool
	}{
		{"Autodetect follows the topology", "Autodetect", podfingerprint.MethodWithExclusiveResources, true},
		{"All overrules the topology", "All", podfingerprint.MethodWithExclusiveResources, false},
		{"OnlyExclusiveResources overrules the topology", "OnlyExclusiveResources", podfingerprint.MethodAll, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := parallel(t)
			n := c.bareNode(harness.Zones(8, 8))
			// So old a pod cannot pass for one that the publisher has yet to see.
			unpinned := c.runs(bestEffort("unpinned", pods.OnNode(n.Name)))
			c.patch(unpinned, `{"status": {"startTime": "2020-01-01T00:00:00Z"}}`, "status")
			c.publish(n.counts())
			c.start(sandbox.SchedulerOptions{Args: object{"cache": object{"resyncMethod": test.method}}})

			listed := []*v1.Pod{c.runs(pods.Pinned("p", 6))}
			if !test.exclusiveOnly {
				listed = append(listed, unpinned)
			}
			topology := c.fingerprinted(offByOne(n), listed...)
			topology.Attributes = append(topology.Attributes, v1alpha2.AttributeInfo{Name: podfingerprint.AttributeMethod, Value: test.attribute})
			c.publish(topology)
			c.runs(pods.Pinned("fits-if-p-counts-once", 7))
		})
	}
}
