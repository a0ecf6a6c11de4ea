package scheduler

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func (a *arena) waitNominated(pod *v1.Pod, n *node) {
	a.T.Helper()
	a.WaitPod(pod, "nominated", func(p *v1.Pod) bool { return p.Status.NominatedNodeName == n.Name })
}

func TestAFreedZoneIsKeptForTheNominatedPod(t *testing.T) {
	a := newArena(shared(t))
	n := a.zones(8, 3, 3, 3, 3)
	a.house(n, pods.Pinned("a", 4), pods.Pinned("b", 4))
	a.settle(n)
	n.Pause()
	urgent := a.Create(pods.Pinned("urgent", 8, high))
	a.waitTerminating("a", "b")
	a.waitNominated(urgent, n)

	// Half of the zone is free, and the node's totals have room for all three.
	a.Must(a.ForceDelete(t.Context(), a.resident("a")))
	a.waits(pods.Pinned("intruder", 4), "nominated")
	small := a.waits(pods.Pinned("small", 2, high), "nominated")
	a.binds(bestEffort("unpinned"))

	n.Resume()
	a.WaitRunning(urgent)
	a.WaitRunning(small)
	a.fills(3, 1)
}

func TestANominationThatEndsReopensTheNode(t *testing.T) {
	a := newArena(shared(t))
	n := a.zones(8, 3, 3, 3, 3)
	a.house(n, pods.Pinned("victim", 8))
	a.settle(n)
	n.Pause()
	urgent := a.Create(pods.Pinned("urgent", 8, high))
	a.waitNominated(urgent, n)
	small := a.waits(pods.Pinned("small", 2), "nominated")
	a.Delete(urgent)
	a.WaitBound(small)
}

func TestPreemptionEvictsOnceThoughNoTopologyShowsIt(t *testing.T) {
	for name, grace := range map[string]int64{"victims that stop": 30, "victims that vanish at once": 0} {
		t.Run(name, func(t *testing.T) {
			a := newArena(shared(t))
			// Any one of the four pods would do.
			for range 2 {
				n := a.zones(8, 8, 2)
				for range 2 {
					a.house(n, pods.Pinned(unique("low"), 5, func(p *v1.Pod) { p.Spec.TerminationGracePeriodSeconds = &grace }))
				}
				a.settle(n)
				n.updater.Pause()
			}
			for i := 1; i <= 3; i++ {
				a.runs(pods.Pinned(unique("urgent"), 8, high))
				if evicted := a.evicted(); len(evicted) != i {
					t.Fatalf("%d urgent pods evicted %v", i, evicted)
				}
			}
		})
	}
}

func TestPassthroughPreemptsOnceWhileTheUpdaterLags(t *testing.T) {
	a := newArena(alone(t))
	n := a.zones(8, 8, 2)
	a.house(n, pods.Pinned("first", 5), pods.Pinned("second", 5))
	a.settle(n)
	a.start(sandbox.SchedulerOptions{Args: object{"cacheResyncPeriodSeconds": 0}})
	n.updater.Pause()
	urgent := a.Create(pods.Pinned("urgent", 8, high))
	a.WaitTally(sandbox.Tally{Admitted: 1, Unschedulable: 1})
	// The urgent pod's turn comes before this one's.
	a.runs(bestEffort("later"))

	n.updater.Resume()
	a.WaitRunning(urgent)
	if evicted := a.evicted(); len(evicted) != 1 {
		t.Errorf("the evicted pods are %v, want one", evicted)
	}
}

func TestPreemptorsThatComeTogetherEachEvictOnce(t *testing.T) {
	a := newArena(shared(t))
	n := a.zones(8, 8, 8, 8)
	for range 4 {
		a.house(n, pods.Pinned(unique("low"), 5))
	}
	a.settle(n)
	for _, urgent := range a.Replicas(3, pods.Pinned("urgent", 8, high)) {
		a.WaitRunning(urgent)
	}
	if evicted := a.evicted(); len(evicted) != 3 {
		t.Errorf("three urgent pods evicted %v", evicted)
	}
}

func TestARestartInMidPreemptionEvictsNoMore(t *testing.T) {
	a := newArena(alone(t))
	n := a.zones(8, 8, 2)
	a.house(n, pods.Pinned("first", 5), pods.Pinned("second", 5))
	a.settle(n)
	n.updater.Kill()
	n.Pause()
	a.start(sandbox.SchedulerOptions{Args: object{"cacheResyncPeriodSeconds": 1}})
	urgent := a.Create(pods.Pinned("urgent", 8, high))
	a.waitNominated(urgent, n)
	a.Eventually(func() error {
		if len(a.evicted()) == 0 {
			return errors.New("no pod is evicted")
		}
		return nil
	})
	victims := a.evicted()

	// The next scheduler finds a nominated pod, no terminating one, and a topology with both zones taken.
	a.scheduler.Kill()
	n.Resume()
	a.WaitGone(a.resident(victims[0]))
	a.restart()
	a.WaitRunning(urgent)
	a.hasEvicted(victims[0])
}
