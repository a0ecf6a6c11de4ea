package cache_test

import (
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func countsOnly(t *testing.T, by publisher, cpus ...int) *fixture {
	f := newFixture(t, cache.Options{}, cpus...)
	f.by = by
	f.publish()
	return f
}

func TestChargesEndAsAnotherPublisherCatchesUp(t *testing.T) {
	for _, by := range []publisher{withFingerprint, withoutFingerprint} {
		f := countsOnly(t, by, 8, 8)
		first := f.run(f.pinned(6))
		late := f.scan()
		f.run(f.pinned(5))
		f.SetTopology(f.Decode(late))
		f.wantInFlight(1)
		f.want(cache.Rejected, 4)
		f.publish()
		f.wantInFlight(0)

		f.end(first)
		f.want(cache.Rejected, 8)
		f.publish()
		f.want(cache.None, 8)
	}
}

func TestBeingInAFingerprintIsNoProofOfBeingCounted(t *testing.T) {
	f := countsOnly(t, withFingerprint, 8, 2)
	pod := f.bind(f.pinned(6))
	f.kubelet.Add(pod)
	f.running = append(f.running, pod)
	f.publish()
	f.wantInFlight(1)
	f.want(cache.Rejected, 6)
}

func TestWithNoEvidenceOnlyALateWriteEndsACharge(t *testing.T) {
	f := countsOnly(t, withoutFingerprint, 8, 8)
	f.run(f.pinned(4))
	// The counts hold a CPU that no pod explains, so no sum comes out even.
	muddled := func() *v1alpha2.NodeResourceTopology {
		topology := f.scan()
		topology.Zones[1].Resources[0].Available.Set(7)
		return topology
	}
	f.SetTopology(f.Decode(muddled()))
	f.pass(time.Hour)
	f.wantInFlight(1)
	f.want(cache.None, 7)
	f.SetTopology(f.Decode(muddled()))
	f.wantInFlight(0)
}

func TestAFinishedPodThatStaysListedDelaysNobody(t *testing.T) {
	f := countsOnly(t, withFingerprint, 8, 8)
	job := f.run(f.pinned(4))
	f.publish()
	f.run(f.pinned(6))
	listingBoth := f.scan()
	f.end(job)
	topology := f.scan()
	topology.Attributes = listingBoth.Attributes
	f.SetTopology(f.Decode(topology))
	f.wantInFlight(0)
	f.want(cache.None, 8)
}

func TestALateTopologyDoesNotShowAPodInPlaceOfItsLikeThatEnded(t *testing.T) {
	for _, by := range []publisher{withFingerprint, withoutFingerprint} {
		f := countsOnly(t, by, 4, 28)
		old := f.run(f.pinned(4))
		f.publish()
		for range 5 {
			f.run(f.pinned(4))
		}
		late := f.scan()
		f.run(f.pinned(4))
		f.end(old)
		f.SetTopology(f.Decode(late))
		if f.View(nodeName).Check(f.shape(f.pinned(8))).Fits() {
			t.Error("a pod of 8 CPUs passes with 4 free in each zone")
		}
	}
}

func TestAPodIsToldFromItsNamesakeByTheCounts(t *testing.T) {
	f := countsOnly(t, withFingerprint, 8, 8)
	old := f.run(pods.Pinned("web-0", 2))
	f.publish()
	f.end(old)
	f.run(pods.Pinned("web-0", 6))
	f.publish()
	f.want(cache.None, 8)
}

func TestAPodInThePlaceOfAnUnseenTwinIsNotChargedForGood(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 2)
	f.by = withoutFingerprint
	unseen := f.pinned(4)
	f.kubelet.Admit(unseen)
	f.kubelet.Start(unseen.UID)
	f.SetTopology(f.Decode(f.topology([]*v1.Pod{started(unseen, epoch)}, f.by)))
	f.kubelet.Remove(unseen.UID)
	f.run(f.pinned(4))
	f.publish()
	f.wantInFlight(1)

	f.pass(time.Minute)
	f.publish()
	f.wantInFlight(0)
	f.want(cache.None, 4)
}
