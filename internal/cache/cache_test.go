package cache_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func TestAnEndDoesNotMoveAssumedPods(t *testing.T) {
	for _, reported := range []bool{true, false} {
		f := fixture.New(t, cache.Options{}, 6, 8)
		f.Publish()
		first := f.Run(f.Pinned(6))
		if reported {
			f.Publish()
		}
		f.Run(f.Pinned(4))
		f.End(first)
		f.Want(fit.Rejected, 8)
		f.Want(fit.None, 6)
	}
}

func TestATerminatingPodKeepsItsRoomUntilItEnds(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 2)
	occupant := f.Run(f.Pinned(8))
	f.Publish()
	f.Terminate(occupant)
	f.Want(fit.Rejected, 8)
	f.End(occupant)
	f.Want(fit.None, 8)
}

func TestManyTerminatingPodsDoNotCloseANode(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 32, 32)
	for range 60 {
		f.Run(f.Pinned(1))
	}
	f.Publish()
	for _, pod := range f.Running {
		f.Terminate(pod)
	}
	f.Want(fit.None, 4)
	f.Want(fit.Rejected, 5)
}

func TestAPodMayNotSpoilAForeignOneButADoomedOneClosesNothing(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 4)
	f.Publish()
	f.SetPod(fixture.Bound(f.Pinned(6, pods.Scheduler("another"))))
	f.Want(fit.Spoils, 4)
	f.Want(fit.None, 2)
	f.SetPod(fixture.Bound(f.Pinned(12, pods.Scheduler("another"))))
	f.Want(fit.None, 2)
}

func TestALaterPodMayNotSpoilAnAlignedOne(t *testing.T) {
	machine, config := kubelet.Simple(8, 4)
	config.TopologyPolicy = kubelet.PolicyBestEffort
	f := fixture.NewOn(t, cache.Options{}, machine, config)
	f.Publish()
	aligned := pods.Annotation(fit.AlignmentAnnotation, "single-numa-node")
	f.Want(fit.Misaligned, 10, aligned)
	f.Want(fit.None, 10)
	pod := f.Bind(f.Pinned(6, aligned))
	f.Want(fit.Spoils, 4)
	f.Admit(pod)
	f.Want(fit.None, 4)
}

func TestAMisspeltAlignmentListsTheValidOnes(t *testing.T) {
	_, err := cache.New(cache.Options{}).SignatureOf(pods.Pinned("pod", 1, pods.Annotation(fit.AlignmentAnnotation, "single\x1bnuma")))
	if want := `is "single\x1bnuma"; the valid values are "single-numa-node" and "restricted"`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %s", err, want)
	}
}

func TestNothingIsRetainedOnANodeWithoutNRT(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 8)
	f.Bind(f.Pinned(1))
	before := f.Retained()
	for range 10_000 {
		f.DeletePod(fixture.Admitted(f.Bind(f.Pinned(1)), fixture.Epoch))
	}
	if after := f.Retained(); after != before {
		t.Errorf("%d objects are retained, want %d", after, before)
	}
}

func TestOverlappingPodsUnderADeadUpdaterRetainLittle(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 8)
	f.Publish()
	previous := f.Run(f.Pinned(2))
	for range 100 {
		next := f.Run(f.Pinned(2))
		f.End(previous)
		previous = next
	}
	if retained := f.Retained(); retained > 20 {
		t.Errorf("%d objects are retained", retained)
	}
	f.Want(fit.None, 8)
}

func TestANewNodeIsAvoidedForAWhile(t *testing.T) {
	for wait, want := range map[time.Duration][2]fit.Cause{
		cache.Grace:   {fit.NoNRT, fit.None},
		0:             {fit.None, fit.None},
		cache.Forever: {fit.NoNRT, fit.NoNRT},
	} {
		f := fixture.New(t, cache.Options{WaitForNRT: &wait}, 8, 8)
		f.SetNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: fixture.NodeName, CreationTimestamp: metav1.NewTime(fixture.Epoch)}})
		f.Pass(cache.Grace - time.Second)
		f.Want(want[0], 4)
		f.Pass(time.Second)
		f.Want(want[1], 4)
	}
}

func TestANodeThatIsSlowToBecomeReadyIsNewFromThen(t *testing.T) {
	grace := 10 * time.Minute
	f := fixture.New(t, cache.Options{WaitForNRT: &grace}, 8, 8)
	f.Want(fit.None, 4)
	ready := fixture.OldNode()
	ready.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(fixture.Epoch)}}
	f.SetNode(ready)
	f.Pass(grace - time.Second)
	f.Want(fit.NoNRT, 4)
	f.Pass(time.Second)
	f.Want(fit.None, 4)
}

func TestAnAssumedPodMayGetItsDeviceThoughThePluginIsAway(t *testing.T) {
	machine, config := kubelet.Simple(8, 2)
	machine.Devices = kubelet.DevicesPerZone(pods.GPU, 1, 0)
	f := fixture.NewOn(t, cache.Options{}, machine, config)
	f.Publish()
	pod := f.Bind(pods.New("trainer", pods.App("app", pods.CPU(6), pods.GPUs(1))))
	f.SetNRT(f.Decode(f.NRTOfOutage(nil)))
	f.Want(fit.TooManyAssumed, 6)
	f.DeletePod(fixture.Admitted(pod, fixture.Epoch))
	f.Want(fit.None, 6)
}

func TestNoPodIsBoundIntoInitMemoryThatARestartedKubeletTakesAgain(t *testing.T) {
	machine, config := kubelet.Simple(8)
	machine.Zones[0].Memory, config.MemoryPolicy = 16*kubelet.GiB, kubelet.MemoryStatic
	f := fixture.NewOn(t, cache.Options{}, machine, config)
	f.Run(f.Pinned(1, pods.Init("init", pods.CPU(1), pods.Memory("9Gi"))))
	f.Publish()
	newcomer := pods.New("newcomer", pods.App("app", pods.CPU(1), pods.Memory("9Gi")))
	if verdict := f.Check(newcomer); !verdict.Fits() {
		t.Fatal(verdict.Message)
	}

	f.SetNRT(f.Decode(f.NRTOfOutage(f.Running)))
	rejected, err := f.Kubelet.Restart(f.Kubelet.Config(), newcomer)
	fixture.Must(t, err)
	if fits := f.Check(newcomer).Fits(); fits || len(rejected) != 1 {
		t.Errorf("during the outage the pod fits: %t; the next kubelet rejects %v", fits, rejected)
	}
}

func TestADeletedNRTHoldsForAWhile(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 2, 2)
	f.Publish()
	f.DeleteNRT(fixture.NodeName)
	f.Pass(cache.Grace - time.Second)
	f.Want(fit.Rejected, 4)
	f.Pass(time.Second)
	f.Want(fit.None, 4)
}

func TestAMalformedNRTNamesItsFault(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 8)
	f.SetNRT(cache.NRT{Node: fixture.NodeName, Fault: errors.New("zone node-0 is listed twice")})
	if got := f.Check(f.Pinned(1)); got.Cause != fit.InvalidNRT || !strings.Contains(got.Message, "listed twice") {
		t.Errorf("got %+v", got)
	}
	f.Publish()
	f.Want(fit.None, 1)
}

func TestTheRejectionBackOffGrowsAndLiftsWhenZonesChange(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 8)
	f.Publish()
	reject := func() {
		pod := f.Bind(f.Pinned(4))
		if !f.DeletePod(pod) {
			t.Fatal("a pod that left unadmitted is not suspect")
		}
		f.Want(fit.BackOff, 4)
		f.ConfirmRejection(fixture.NodeName, pod.UID, true)
	}
	for _, backOff := range []time.Duration{30 * time.Second, time.Minute} {
		reject()
		f.Publish()
		f.Pass(backOff - time.Second)
		f.Want(fit.BackOff, 4)
		f.Want(fit.None, 2)
		f.Pass(time.Second)
		f.Want(fit.None, 4)
	}
	reject()
	f.Run(f.Pinned(2))
	f.Publish()
	f.Want(fit.None, 4)
}

func TestAnUnseenPodKeepsItsRoomUntilItsEndIsConfirmed(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 8, 8)
	for range 2 {
		pod := fixture.Started(f.Pinned(8), fixture.Epoch)
		f.Kubelet.Admit(pod)
		f.Running = append(f.Running, pod)
	}
	f.Publish()
	if unseen := f.Unseen()[fixture.NodeName]; len(unseen) != 2 {
		t.Fatalf("got the unseen pods %v, want both", unseen)
	}
	f.Want(fit.Rejected, 8)
	f.ConfirmEnded(fixture.NodeName, []types.UID{f.Running[1].UID})
	f.Bind(f.Pinned(8))
	f.Want(fit.Rejected, 8)
}

func TestConcurrentReservationsNeverOverbook(t *testing.T) {
	f := fixture.New(t, cache.Options{}, 12, 12)
	topology := f.Decode(f.Scan())
	f.SetNRT(topology)
	var reserved atomic.Int32
	var group sync.WaitGroup
	for range 32 {
		pod := f.Pinned(4)
		group.Go(func() {
			for q := f.Question(pod); ; {
				view := f.View(fixture.NodeName)
				if !view.Check(q).Fits() {
					break
				}
				if f.ReserveIf(view, pod, q.Signature, fixture.NodeName) {
					reserved.Add(1)
					break
				}
			}
			f.SetNRT(topology)
			f.Stats()
			f.Dump()
		})
	}
	group.Wait()
	if got := reserved.Load(); got != 6 {
		t.Errorf("got %d reservations, want 6", got)
	}
}

func TestAfterARestartAnInitContainerMayHaveKeptAnOddThread(t *testing.T) {
	machine := kubelet.Machine{Zones: kubelet.UniformZones(1, 4, 16*kubelet.GiB), ThreadsPerCore: 2}
	f := fixture.NewOn(t, cache.Options{}, machine, kubelet.Config{
		TopologyPolicy: kubelet.PolicySingleNUMANode, CPUPolicy: kubelet.CPUStatic, ReservedCPUCount: 2,
	})
	idle := f.Scan()
	f.Publish()
	// The init container gets the other thread of this pod's core, and the app a whole core.
	halfCore := f.Run(f.Pinned(1))
	pod := f.Run(f.Pinned(2, pods.Init("init", pods.CPU(1))))
	f.End(halfCore)
	if free := f.Kubelet.FreeCPUs(); free.Size() != 3 {
		t.Fatalf("the kubelet has CPUs %s free, want 3 of 6", free)
	}

	f.Cache = cache.New(cache.Options{Clock: f.Clock, Ours: fixture.Ours})
	f.SetNode(fixture.OldNode())
	f.SetNRT(f.Decode(idle))
	f.SetPod(pod)
	f.Start()
	f.Want(fit.Rejected, 4)
	f.Want(fit.None, 3)
}
