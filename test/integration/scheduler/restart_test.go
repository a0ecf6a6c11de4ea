package scheduler

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func TestRestartsWithEveryUpdaterDownBookNothingTwice(t *testing.T) {
	c := parallel(t)
	nodes := c.frozenNodes(3, 14, 14)
	c.start(sandbox.SchedulerOptions{})
	c.Replicas(6, pods.Pinned("admitted", 4))
	c.fills(6, 0)

	// These are bound, and not even admitted, when the next scheduler starts.
	c.restart()
	for _, n := range nodes {
		n.Pause()
	}
	for _, pod := range c.Replicas(6, pods.Pinned("bound", 4)) {
		c.WaitBound(pod)
	}

	c.restart()
	c.Replicas(9, pods.Pinned("last", 4))
	c.WaitTally(sandbox.Tally{Admitted: 6, Undecided: 12, Unschedulable: 3})
	for _, n := range nodes {
		n.Resume()
	}
	c.fills(18, 3)
}

func TestARestartDoesNotGuessWhereAnUncoveredPodWent(t *testing.T) {
	for name, covered := range map[string]bool{"its neighbour was covered": true, "its neighbour was never covered": false} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			c.start(sandbox.SchedulerOptions{})
			c.leaveSixAndFour(covered)
			c.restart()
			c.waits(pods.Pinned("q", 8), noZone)
		})
	}
}

func TestTheSweepFreesAPodThatEndedWhileAllWasDown(t *testing.T) {
	c := alone(t)
	n := c.zones(6, 6)
	deleted, completed := c.runs(pods.Pinned("deleted", 6, pods.OnNode(n.Name))), c.runs(pods.Pinned("completed", 6, pods.OnNode(n.Name)))
	c.settle(n)
	n.updater.Kill()
	c.remove(deleted)
	c.complete(n, completed)

	c.Replicas(2, pods.Pinned("waiting", 6))
	c.start(sandbox.SchedulerOptions{Args: object{"cacheResyncPeriodSeconds": 1}})
	c.fills(3, 0)
}

func TestAStandbyFinishesTheBurstOfAKilledLeader(t *testing.T) {
	const slots, burst, boundByLeader = 18, 21, 7
	c := parallel(t)
	c.frozenNodes(3, 14, 14)
	options := sandbox.SchedulerOptions{LeaderElection: true, Edit: func(config object) {
		election := config["leaderElection"].(object)
		election["retryPeriod"], election["renewDeadline"], election["leaseDuration"] = "200ms", "2m", "3m"
	}}

	// The leader dies with some pods bound, and the rest reserved.
	var bindings atomic.Int32
	proxy := c.Proxy()
	proxy.Intercept(func(r sandbox.Request) int {
		if strings.HasSuffix(r.Path, "/binding") && bindings.Add(1) > boundByLeader {
			<-t.Context().Done()
			return http.StatusServiceUnavailable
		}
		return 0
	})
	throughProxy := options
	throughProxy.Kubeconfig = proxy.Kubeconfig
	leader := c.StartScheduler(throughProxy)
	leases := c.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	c.Eventually(func() error {
		_, err := leases.Get(t.Context(), c.SchedulerName, metav1.GetOptions{})
		return err
	})
	c.start(options)

	c.Replicas(burst, pods.Pinned("burst", 4))
	c.WaitTally(sandbox.Tally{Admitted: boundByLeader, Undecided: slots - boundByLeader, Unschedulable: burst - slots})
	if attempts := c.Metric(c.scheduler, "scheduler_schedule_attempts_total"); attempts != 0 {
		t.Fatalf("the standby made %v attempts while the leader lived", attempts)
	}
	leader.Kill()
	// A lease short enough to wait out could also expire under a leader on a busy machine.
	c.Must(leases.Delete(t.Context(), c.SchedulerName, metav1.DeleteOptions{}))

	c.fills(slots, burst-slots)
	c.Eventually(func() error {
		if got := c.Metric(c.scheduler, "scheduler_schedule_attempts_total", `result="unschedulable"`); got < burst-slots {
			return fmt.Errorf("the new leader has refused %v pods, want %d", got, burst-slots)
		}
		return nil
	})
}
