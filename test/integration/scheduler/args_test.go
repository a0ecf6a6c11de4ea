package scheduler

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestWrongArgsStopTheSchedulerAndSayWhatIsAllowed(t *testing.T) {
	for _, test := range []struct {
		name    string
		options sandbox.SchedulerOptions
		// Each of want lists the parts that the error must have, in order.
		want [][]string
	}{{
		name: "wrong values",
		options: sandbox.SchedulerOptions{Args: object{
			"scoringStrategy": object{"type": "Fullest"}, "cacheResyncPeriodSeconds": -1,
			"preemptionMode": "On", "nodesWithoutTopology": "allow", "mode": "DryRun",
			"cache": object{"foreignPodsDetect": "Some", "resyncMethod": "Guess", "informerMode": "Own", "resyncScope": "Few"},
		}},
		want: [][]string{
			{"scoringStrategy.type", "Fullest", "LeastAllocated", "MostAllocated", "BalancedAllocation", "LeastNUMANodes", "LeastFragmentation"},
			{"cacheResyncPeriodSeconds", "-1", "must be 0"},
			{"preemptionMode", "On", "Enabled", "Disabled"},
			{"nodesWithoutTopology", "allow", "WaitIfNew", "Allow", "Refuse"},
			{"args.mode", "DryRun", "Enforce", "Observe"},
			{"cache.foreignPodsDetect", "Some", "None", "All", "OnlyExclusiveResources"},
			{"cache.resyncMethod", "Guess", "Autodetect", "All", "OnlyExclusiveResources"},
			{"cache.informerMode", "Own", "Shared", "Dedicated"},
			{"cache.resyncScope", "Few", "All", "OnlyResources"},
		},
	}, {
		name:    "a misspelt field",
		options: sandbox.SchedulerOptions{Args: object{"cache": object{"resyncMetod": "All"}}},
		want:    [][]string{{"unknown field", "cache.resyncMetod"}},
	}, {
		name:    "a value of the wrong type",
		options: sandbox.SchedulerOptions{Args: object{"cacheResyncPeriodSeconds": "5s"}},
		want:    [][]string{{"cacheResyncPeriodSeconds", "int64"}},
	}, {
		name:    "profiles that disagree about their one cache",
		options: sandbox.SchedulerOptions{Edit: addProfiles(profile("second", object{"cacheResyncPeriodSeconds": 0}))},
		want:    [][]string{{"cacheResyncPeriodSeconds", pods.SchedulerName, "second"}},
	}} {
		t.Run(test.name, func(t *testing.T) {
			c := parallel(t)
			scheduler := c.Adopt(c.RunScheduler(test.options))
			ctx, cancel := context.WithTimeout(t.Context(), c.Timeout)
			defer cancel()
			err := scheduler.Wait(ctx)
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
				t.Fatalf("the scheduler ended with %v, want status 1", err)
			}
			for _, parts := range test.want {
				rest := scheduler.Log()
				for _, part := range parts {
					var found bool
					if _, rest, found = strings.Cut(rest, part); !found {
						t.Errorf("the error lacks %q of %q", part, parts)
						break
					}
				}
			}
		})
	}
}

func TestTheArgsOfSchedulerPluginsAreAccepted(t *testing.T) {
	c := parallel(t)
	c.frozenNodes(1, 6, 6)
	c.start(sandbox.SchedulerOptions{Args: object{
		"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": pluginName + "Args",
		"scoringStrategy": object{"type": "LeastNUMANodes", "resources": []any{
			object{"name": "cpu", "weight": 3}, object{"name": "memory", "weight": 0},
		}},
		"cacheResyncPeriodSeconds": 3600, "discardReservedNodes": false, "preemptionMode": "Disabled",
		"cache": object{"foreignPodsDetect": "OnlyExclusiveResources", "resyncMethod": "All", "informerMode": "Shared", "resyncScope": "OnlyResources"},
	}})
	c.Replicas(3, pods.Pinned("burst", 4))
	c.fills(2, 1)
}

func TestByDefaultPinnedPodsWaitForANewNodesTopology(t *testing.T) {
	c := shared(t)
	n := c.bareNode(harness.Zones(8, 8))
	c.runs(bestEffort("unpinned"))
	pinned := c.waits(pods.Pinned("pinned", 4), "no NodeResourceTopology")
	c.WaitMetric(c.scheduler, 1, "numafit_nodes", `data="none"`)
	c.StartUpdater(n.Node)
	c.WaitRunning(pinned)
}

func TestNodesWithoutTopologyAllow(t *testing.T) {
	c := parallel(t)
	n := c.bareNode(harness.Zones(6, 6))
	c.start(sandbox.SchedulerOptions{Args: object{"nodesWithoutTopology": "Allow"}})
	c.runs(pods.Pinned("unchecked", 4))

	// A topology that comes later is enforced, also once it is deleted.
	c.StartUpdater(n.Node).Kill()
	c.deleteTopology(n.Name)
	c.catchUp()
	c.waits(pods.Pinned("checked", 7), noZone)
}

func TestNodesWithoutTopologyRefuse(t *testing.T) {
	c := parallel(t)
	n := c.bareNode(harness.Zones(6, 6))
	c.start(sandbox.SchedulerOptions{Args: object{"nodesWithoutTopology": "Refuse"}})
	c.runs(bestEffort("unpinned"))
	pinned := c.waits(pods.Pinned("pinned", 4), "no NodeResourceTopology")
	c.StartUpdater(n.Node)
	c.WaitRunning(pinned)
}

func TestPassthroughGoesByTheLatestTopologyAndReadsNothingPerNode(t *testing.T) {
	c := parallel(t)
	n, proxy := c.zones(6, 3, 3), c.Proxy()
	c.frozenNodes(2, 3, 3)
	c.start(sandbox.SchedulerOptions{Kubeconfig: proxy.Kubeconfig, Args: object{"cacheResyncPeriodSeconds": 0}})
	proxy.Reset()

	n.updater.Pause()
	first := c.runs(pods.Pinned("first", 6))
	c.isRejected(pods.Pinned("since-nothing-is-charged", 4))
	n.updater.Resume()
	c.settle(n)
	waiting := c.waits(pods.Pinned("waiting", 5), noZone)
	c.Delete(first)
	c.WaitRunning(waiting)

	for _, r := range proxy.Requests() {
		if !r.Watch() && strings.Contains(r.Path, "/node") {
			t.Errorf("the scheduler made the request %s", r)
		}
	}
}

func TestDiscardReservedNodesAllowsOnePinnedPodInFlight(t *testing.T) {
	c := alone(t)
	n := c.zones(8, 8)
	c.start(sandbox.SchedulerOptions{Args: object{"discardReservedNodes": true}})
	n.Pause()
	c.binds(pods.Pinned("first", 2))
	c.waits(pods.Pinned("second", 2), "one pinned pod at a time")
	c.waits(pods.Pinned("third", 2), "one pinned pod at a time")
	c.binds(bestEffort("unpinned"))
	n.Resume()
	c.fills(4, 0)
}

func TestForeignPodsDetect(t *testing.T) {
	for mode, charged := range map[string]bool{"None": false, "All": true, "OnlyExclusiveResources": true} {
		t.Run(mode, func(t *testing.T) {
			c := parallel(t)
			n := c.zones(6, 3, 3)
			c.start(sandbox.SchedulerOptions{Args: object{"cache": object{"foreignPodsDetect": mode}}})
			n.updater.Pause()
			c.WaitRunning(c.bindForeign(pods.Pinned("foreign", 6), n))
			if charged {
				c.waits(pods.Pinned("before-the-snapshot", 4), noZone)
			} else {
				c.isRejected(pods.Pinned("before-the-snapshot", 4))
			}
			n.updater.Resume()
			c.settle(n)
			c.waits(pods.Pinned("after-the-snapshot", 5), noZone)
		})
	}
}

func TestObserveRefusesNothingAndCountsWhatItWouldHave(t *testing.T) {
	c := shared(t)
	c.frozenNodes(1, 6, 6)
	refused, observed := c.counter("numafit_refusals_total"), c.counter("numafit_observed_refusals_total")
	bound := c.counter("numafit_observed_bindings_total")
	observer := pods.Scheduler(observing)
	c.runs(pods.Pinned("a", 4, observer))
	c.runs(pods.Pinned("b", 4, observer))
	observed(0)

	// The second shows that a rejection starts no back-off, which would hide the real reason.
	noZone := c.counter("numafit_observed_bindings_total", `reason="no_zone"`)
	for _, name := range []string{"c", "d"} {
		event := c.event(c.isRejected(pods.Pinned(name, 4, observer)), "KubeletRejected")
		c.mentions("the event", event.Note, "mode Observe", "keeps no pod off")
	}
	observed(2)
	bound(2)
	noZone(2)
	c.runs(pods.Pinned("misspelt", 1, observer, aligned("strict")))
	refused(0)
}
