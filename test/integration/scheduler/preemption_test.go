package scheduler

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestPreemptionEvictsJustThePodsOfOneZone(t *testing.T) {
	for name, bLast := range map[string]bool{"in the order of their zones": false, "with the last pod in the first zone": true} {
		t.Run(name, func(t *testing.T) {
			a := newArena(shared(t))
			n := a.zones(8, 8)
			a.house(n, pods.Pinned("a", 4))
			if bLast {
				open := a.gap(n, pods.CPU(4))
				a.house(n, pods.Pinned("c", 4), pods.Pinned("d", 4, high))
				open()
				a.house(n, pods.Pinned("b", 4))
			} else {
				a.house(n, pods.Pinned("b", 4), pods.Pinned("c", 4), pods.Pinned("d", 4, high))
			}
			a.settle(n)
			a.evicts(pods.Pinned("urgent", 8, high), "a", "b")
		})
	}
}

// fragmented adds a node with 8 CPUs free, and no free zone but for the eviction of "victim".
func (a *arena) fragmented() *node {
	a.T.Helper()
	n := a.zones(8, 8, 2)
	a.house(n, pods.Pinned("victim", 5), pods.Pinned("peer", 5, high), bestEffort("bystander"))
	a.settle(n)
	return n
}

func TestPreemptionFreesAZoneOnANodeWhoseTotalsFit(t *testing.T) {
	a := newArena(shared(t))
	a.fragmented()
	a.evicts(pods.Pinned("urgent", 8, high), "victim")
}

func TestPreemptionUnderRestrictedFreesANarrowestSetOfZones(t *testing.T) {
	a := newArena(shared(t))
	n := a.node(zonesUnder(kubelet.PolicyRestricted, 8, 8, 8, 8))
	// Without "small" the node would have the 12 CPUs, but not in two zones.
	a.house(n, pods.Pinned("large", 8), pods.Pinned("peer-1", 6, high), pods.Pinned("peer-2", 6, high), pods.Pinned("small", 4))
	a.settle(n)
	a.evicts(pods.Pinned("urgent", 12, high), "large")
}

func TestPreemptionFreesTheDevicesOfOneZone(t *testing.T) {
	a := newArena(shared(t))
	spec := harness.Zones(8, 8)
	spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 2, 2)
	n := a.node(spec)
	gpu := pods.App("app", pods.GPUs(1))
	a.house(n, pods.New("beside-peer", gpu), pods.New("peer", gpu, high), pods.New("alone", gpu), pods.Pinned("no-gpu", 2))
	a.settle(n)
	a.evicts(pods.New("urgent", pods.App("app", pods.CPU(4), pods.GPUs(2)), high), "alone")
}

func TestPreemptionDissolvesAMemoryGroup(t *testing.T) {
	a := newArena(shared(t))
	spec := zonesUnder(kubelet.PolicyBestEffort, 8, 8)
	spec.Config.MemoryPolicy = kubelet.MemoryStatic
	n := a.node(spec)
	// However small, a pod with memory in one zone keeps that zone out of a group.
	a.house(n, pods.New("small", pods.App("app", pods.CPU(1), pods.Memory("2Gi"))), pods.Pinned("burstable", 1, pods.Burstable()))
	a.settle(n)
	a.evicts(pods.New("urgent", pods.App("app", pods.CPU(2), pods.Memory("100Gi")), high), "small")
}

func TestPreemptionRespectsDisruptionBudgets(t *testing.T) {
	for protected, other := range map[string]string{"first": "second", "second": "first"} {
		t.Run("for the "+protected+" zone", func(t *testing.T) {
			a := newArena(parallel(t))
			n := a.zones(8, 8, 2)
			a.house(n, pods.Pinned("first", 5, pods.Label("app", "first")), pods.Pinned("second", 5, pods.Label("app", "second")))
			a.settle(n)
			_, err := a.Client.PolicyV1().PodDisruptionBudgets(a.Namespace).Create(t.Context(), &policyv1.PodDisruptionBudget{
				ObjectMeta: metav1.ObjectMeta{Name: protected},
				Spec: policyv1.PodDisruptionBudgetSpec{
					MinAvailable: new(intstr.FromInt32(1)),
					Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{"app": protected}},
				},
			}, metav1.CreateOptions{})
			a.Must(err)
			a.start(sandbox.SchedulerOptions{})
			a.evicts(pods.Pinned("urgent", 8, high), other)
		})
	}
}

func TestPreemptionWaitsUntilAVictimsZoneIsKnown(t *testing.T) {
	for name, zones := range map[string][]int{"the node's totals fit": {8, 8, 2}, "the node's totals refuse first": {8, 8}} {
		t.Run(name, func(t *testing.T) {
			a := newArena(alone(t))
			n := a.zones(zones...)
			n.updater.Pause()
			a.house(n, pods.Pinned("victim", 5), pods.Pinned("peer", 5, high))
			// A scheduler that missed their admissions cannot tell which pod is where.
			a.start(sandbox.SchedulerOptions{})
			urgent := a.evictsNobody(pods.Pinned("urgent", 8, high))

			n.updater.Resume()
			a.WaitRunning(urgent)
			a.hasEvicted("victim")
		})
	}
}

func TestPreemptionGoesAheadOncePodsInFlightAreAdmitted(t *testing.T) {
	a := newArena(shared(t))
	n := a.zones(8, 8, 2)
	n.Pause()
	a.residents = []*v1.Pod{a.binds(pods.Pinned("victim", 5)), a.binds(pods.Pinned("peer", 6, high))}
	urgent := a.evictsNobody(pods.Pinned("urgent", 8, high), noZone)
	n.Resume()
	a.WaitRunning(urgent)
	a.hasEvicted("victim")
}

func TestPreemptionFreesAZoneForAnAlignedPod(t *testing.T) {
	a := newArena(shared(t))
	n := a.node(zonesUnder(kubelet.PolicyBestEffort, 8, 8, 2))
	a.house(n, pods.Pinned("victim", 5), pods.Pinned("peer", 5, high))
	a.settle(n)
	a.spans(n, a.Create(pods.Pinned("urgent", 8, high, aligned("single-numa-node"))), 1)
	a.hasEvicted("victim")
}

func TestPreemptionWorksInAProfileThatNamesOnlyFilterAndScore(t *testing.T) {
	a := newArena(alone(t))
	a.start(sandbox.SchedulerOptions{Edit: usePlugins(enabledAt("filter", "score"))})
	a.fragmented().updater.Pause()
	a.evicts(pods.Pinned("urgent", 8, high), "victim")
}

func TestPreemptionEvictsNobodyOnCountsAlone(t *testing.T) {
	a := newArena(shared(t))
	n := a.bareNode(harness.Zones(8, 8, 2))
	a.house(n, pods.Pinned("low", 5), pods.Pinned("peer", 5, high))
	a.publish(a.fingerprinted(n.counts(), a.residents...))
	a.evictsNobody(pods.Pinned("urgent", 8, high), noZone)
}

func TestPreemptionEvictsNobodyInVain(t *testing.T) {
	a := newArena(shared(t))
	n := a.zones(8, 8)
	a.house(n, pods.Pinned("low-1", 4), pods.Pinned("peer-1", 2, high), pods.Pinned("low-2", 4), pods.Pinned("peer-2", 3, high))
	a.settle(n)
	// The totals refuse these two first, and the stock scheduler would evict for them.
	a.evictsNobody(pods.Pinned("too-large-for-a-zone", 9, high))
	a.evictsNobody(pods.Pinned("peers-in-every-zone", 8, high))
}

func TestPreemptionDisabledEvictsNobodyForAZone(t *testing.T) {
	a := newArena(shared(t))
	a.fragmented()
	urgent := a.evictsNobody(pods.Pinned("urgent", 8, high, pods.Scheduler(notPreempting)), noZone)
	a.remove(a.resident("victim"))
	a.WaitRunning(urgent)
}

func TestPreemptionForTheNodesTotalsStillWorks(t *testing.T) {
	for _, profile := range []string{pods.SchedulerName, notPreempting} {
		t.Run(profile, func(t *testing.T) {
			a := newArena(shared(t))
			n := a.zones(8, 8)
			a.house(n, pods.Pinned("burstable", 14, pods.Burstable()))
			a.evicts(pods.Pinned("urgent", 8, high, pods.Scheduler(profile)), "burstable")
		})
	}
}
