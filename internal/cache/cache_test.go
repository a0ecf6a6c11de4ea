package cache_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestAnEndDoesNotMovePodsInFlight(t *testing.T) {
	for _, covered := range []bool{true, false} {
		f := newFixture(t, cache.Options{}, 6, 8)
		f.publish()
		first := f.run(f.pinned(6))
		if covered {
			f.publish()
		}
		f.run(f.pinned(4))
		f.end(first)
		f.want(cache.Rejected, 8)
		f.want(cache.None, 6)
	}
}

func TestATerminatingPodKeepsItsRoomUntilItEnds(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 2)
	occupant := f.run(f.pinned(8))
	f.publish()
	f.terminate(occupant)
	f.want(cache.Rejected, 8)
	f.end(occupant)
	f.want(cache.None, 8)
}

func TestManyTerminatingPodsDoNotCloseANode(t *testing.T) {
	f := newFixture(t, cache.Options{}, 32, 32)
	for range 60 {
		f.run(f.pinned(1))
	}
	f.publish()
	for _, pod := range f.running {
		f.terminate(pod)
	}
	f.want(cache.None, 4)
	f.want(cache.Rejected, 5)
}

func TestAPodMayNotSpoilAForeignOneButADoomedOneClosesNothing(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 4)
	f.publish()
	f.SetPod(bound(f.pinned(6, pods.Scheduler("another"))))
	f.want(cache.Spoils, 4)
	f.want(cache.None, 2)
	f.SetPod(bound(f.pinned(12, pods.Scheduler("another"))))
	f.want(cache.None, 2)
}

func TestALaterPodMayNotSpoilAnAlignedOne(t *testing.T) {
	machine, config := kubelet.Simple(8, 4)
	config.TopologyPolicy = kubelet.PolicyBestEffort
	f := newFixtureOn(t, cache.Options{}, machine, config)
	f.publish()
	aligned := pods.Annotation(cache.AlignmentAnnotation, "single-numa-node")
	f.want(cache.Misaligned, 10, aligned)
	f.want(cache.None, 10)
	pod := f.bind(f.pinned(6, aligned))
	f.want(cache.Spoils, 4)
	f.admit(pod)
	f.want(cache.None, 4)
}

func TestAMisspeltAlignmentListsTheValidOnes(t *testing.T) {
	_, err := cache.New(cache.Options{}).Shape(pods.Pinned("pod", 1, pods.Annotation(cache.AlignmentAnnotation, "single\x1bnuma")))
	if want := `is "single\x1bnuma"; the valid values are "single-numa-node" and "restricted"`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %s", err, want)
	}
}

func TestNothingIsRetainedOnANodeWithoutTopology(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 8)
	f.bind(f.pinned(1))
	before := f.Stats().Retained
	for range 10_000 {
		f.DeletePod(admitted(f.bind(f.pinned(1)), epoch))
	}
	if after := f.Stats().Retained; after != before {
		t.Errorf("%d objects are retained, want %d", after, before)
	}
}

func TestOverlappingPodsUnderADeadUpdaterRetainLittle(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 8)
	f.publish()
	previous := f.run(f.pinned(2))
	for range 100 {
		next := f.run(f.pinned(2))
		f.end(previous)
		previous = next
	}
	if retained := f.Stats().Retained; retained > 20 {
		t.Errorf("%d objects are retained", retained)
	}
	f.want(cache.None, 8)
}

func TestANewNodeIsAvoidedForAWhile(t *testing.T) {
	for policy, want := range map[cache.MissingTopology][2]cache.Cause{
		cache.WaitIfNew: {cache.NoTopology, cache.None},
		cache.Allow:     {cache.None, cache.None},
		cache.Refuse:    {cache.NoTopology, cache.NoTopology},
	} {
		f := newFixture(t, cache.Options{MissingTopology: policy}, 8, 8)
		f.SetNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName, CreationTimestamp: metav1.NewTime(epoch)}})
		f.pass(cache.Grace - time.Second)
		f.want(want[0], 4)
		f.pass(time.Second)
		f.want(want[1], 4)
	}
}

func TestADeletedTopologyHoldsForAWhile(t *testing.T) {
	f := newFixture(t, cache.Options{}, 2, 2)
	f.publish()
	f.DeleteTopology(nodeName)
	f.pass(cache.Grace - time.Second)
	f.want(cache.Rejected, 4)
	f.pass(time.Second)
	f.want(cache.None, 4)
}

func TestAMalformedTopologyNamesItsFault(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 8)
	f.SetTopology(cache.Malformed(nodeName, errors.New("zone node-0 is listed twice")))
	if got := f.View(nodeName).Check(f.shape(f.pinned(1))); got.Cause != cache.InvalidTopology || !strings.Contains(got.Message, "listed twice") {
		t.Errorf("got %+v", got)
	}
	f.publish()
	f.want(cache.None, 1)
}

func TestTheBrakeGrowsAndLiftsWhenZonesChange(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 8)
	f.publish()
	reject := func() {
		pod := f.bind(f.pinned(4))
		if !f.DeletePod(pod) {
			t.Fatal("a pod that left unadmitted is not suspect")
		}
		f.want(cache.Braked, 4)
		f.Resolve(nodeName, pod.UID, true)
	}
	for _, backOff := range []time.Duration{30 * time.Second, time.Minute} {
		reject()
		f.publish()
		f.pass(backOff - time.Second)
		f.want(cache.Braked, 4)
		f.want(cache.None, 2)
		f.pass(time.Second)
		f.want(cache.None, 4)
	}
	reject()
	f.run(f.pinned(2))
	f.publish()
	f.want(cache.None, 4)
}

func TestTheSweepFreesOnlyPodsThatAreGone(t *testing.T) {
	f := newFixture(t, cache.Options{}, 8, 8)
	for range 2 {
		pod := started(f.pinned(8), epoch)
		f.kubelet.Admit(pod)
		f.running = append(f.running, pod)
	}
	f.publish()
	sweep := func(err error, live ...v1.Pod) {
		f.Sweep(t.Context(), func(context.Context, string) ([]v1.Pod, error) { return live, err })
	}
	sweep(errors.New("unreachable"))
	sweep(nil, *f.running[0], *f.running[1])
	f.want(cache.Rejected, 8)
	sweep(nil, *f.running[0])
	f.bind(f.pinned(8))
	f.want(cache.Rejected, 8)
}

func TestPredictionsAreScored(t *testing.T) {
	var got []bool
	f := newFixture(t, cache.Options{Predicted: func(match bool) { got = append(got, match) }}, 8, 8)
	f.publish()
	f.run(f.pinned(2))
	f.publish()

	// A pod that nobody hears of pushes the next one into the other zone.
	intruder := f.pinned(6)
	f.kubelet.Admit(intruder)
	f.run(f.pinned(4))
	f.kubelet.Remove(intruder.UID)
	f.publish()
	if len(got) != 2 || !got[0] || got[1] {
		t.Errorf("got %v, want a match and a mismatch", got)
	}
}

func TestConcurrentReservationsNeverOverbook(t *testing.T) {
	f := newFixture(t, cache.Options{}, 12, 12)
	topology := f.Decode(f.scan())
	f.SetTopology(topology)
	var reserved atomic.Int32
	var group sync.WaitGroup
	for range 32 {
		pod := f.pinned(4)
		group.Go(func() {
			shape := f.shape(pod)
			f.View(nodeName).Check(shape)
			f.SetTopology(topology)
			if f.Reserve(pod, shape, nodeName).Fits() {
				reserved.Add(1)
			}
			f.Stats()
		})
	}
	group.Wait()
	if got := reserved.Load(); got != 6 {
		t.Errorf("got %d reservations, want 6", got)
	}
}

func TestAfterARestartAnInitContainerMayHaveKeptAnOddThread(t *testing.T) {
	machine := kubelet.Machine{Zones: kubelet.UniformZones(1, 4, 16*kubelet.GiB), ThreadsPerCore: 2}
	f := newFixtureOn(t, cache.Options{}, machine, kubelet.Config{
		TopologyPolicy: kubelet.PolicySingleNUMANode, CPUPolicy: kubelet.CPUStatic, ReservedCPUCount: 2,
	})
	idle := f.scan()
	f.publish()
	// The init container gets the other thread of this pod's core, and the app a whole core.
	halfCore := f.run(f.pinned(1))
	pod := f.run(f.pinned(2, pods.Init("init", pods.CPU(1))))
	f.end(halfCore)
	if free := f.kubelet.FreeCPUs(); free.Size() != 3 {
		t.Fatalf("the kubelet has CPUs %s free, want 3 of 6", free)
	}

	f.Cache = cache.New(cache.Options{Clock: f.clock, Ours: ours})
	f.SetNode(oldNode())
	f.SetTopology(f.Decode(idle))
	f.SetPod(pod)
	f.Start()
	f.want(cache.Rejected, 4)
	f.want(cache.None, 3)
}
