package scheduler

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// gang creates a pod group that needs all of its members, and pinned members of the given sizes.
func (c *cluster) gang(priorityClass string, sizes ...int) (members []*v1.Pod) {
	c.T.Helper()
	name := unique("gang")
	member := c.Gang(name, len(sizes), priorityClass)
	for _, cpus := range sizes {
		members = append(members, c.Create(pods.Pinned(unique(name), cpus, member)))
	}
	return members
}

func (c *cluster) allRun(members []*v1.Pod) {
	c.T.Helper()
	for _, pod := range members {
		c.WaitRunning(pod)
	}
}

// allWait expects that no member is bound and nothing is charged, and returns the refusals.
func (c *cluster) allWait(members []*v1.Pod) (messages string) {
	c.T.Helper()
	for _, pod := range members {
		messages += c.WaitUnschedulable(pod) + "\n"
	}
	c.WaitMetric(c.scheduler, 0, "numafit_pods_in_flight")
	return messages
}

// slowBackOff keeps the queue's timer from standing in for a wake-up.
func slowBackOff(config object) {
	config["podInitialBackoffSeconds"], config["podMaxBackoffSeconds"] = 600, 600
}

func TestGangs(t *testing.T) {
	for name, test := range map[string]func(*arena){
		"replicas fill the zones":                      gangOfReplicas,
		"a gang that is too large waits, holding none": gangWaitsForRoom,
		"of two rivals one runs":                       rivalGangs,
		"members are bound in the order that fits":     gangInTurns,
		"a new leader finishes a gang":                 gangAcrossLeaders,
		"a rejected member leaves nothing charged":     gangWithARejection,
		"preemption frees the zones that it needs":     gangPreempts,
		"a gang that cannot fit evicts nobody":         gangEvictsNobody,
		"bystanders are spared":                        gangSparesBystanders,
		"also if a pod arrives meanwhile":              gangSparesBystandersAsAPodArrives,
		"a doubt evicts nobody":                        gangEvictsNobodyOnADoubt,
		"a gang that lost its room closes no node":     gangLosesItsRoom,
		"two dozen replicas share a node":              denseGang,
		"members share a node that takes one pod":      gangUnderDiscardReservedNodes,
		"a member that pins nothing needs no turn":     gangInTurnsWithALauncher,
		"with the gate off, members wait and say why":  gangWithTheGateOff,
	} {
		t.Run(name, func(t *testing.T) { test(newArena(newCluster(harness.Own(t, sandbox.WithPodGroups())))) })
	}
}

func gangOfReplicas(a *arena) {
	a.frozenNodes(2, 10, 10)
	a.start(sandbox.SchedulerOptions{})
	a.allRun(a.gang("", 1, 4, 4, 4, 4, 4, 4, 4, 4))
}

func gangWaitsForRoom(a *arena) {
	n := a.zones(7, 7, 7, 7)
	a.house(n, pods.Pinned("occupant", 4))
	a.settle(n)
	a.start(sandbox.SchedulerOptions{Edit: slowBackOff, Flags: []string{"--feature-gates=SchedulerPopFromBackoffQ=false"}})
	members := a.gang("", 4, 4, 4, 4)
	a.mentions("the refusals", a.allWait(members), "with 3 other members of its pod group placed, no NUMA zone has 4 free CPUs")
	a.WaitMetric(a.scheduler, 0, "numafit_refusals_total")
	a.remove(a.runs(pods.Pinned("single", 7)))

	a.remove(a.resident("occupant"))
	a.allRun(members)
}

func rivalGangs(a *arena) {
	a.zones(7, 7, 7, 7)
	rivals := [][]*v1.Pod{a.gang("", 4, 4, 4), a.gang("", 4, 4, 4)}
	a.start(sandbox.SchedulerOptions{})
	a.fills(3, 3)
	if a.Get(rivals[0][0]).Spec.NodeName == "" {
		rivals[0], rivals[1] = rivals[1], rivals[0]
	}
	a.allRun(rivals[0])
	a.remove(rivals[0]...)
	a.allRun(rivals[1])
}

func gangInTurns(a *arena) {
	n := a.frozenNodes(1, 8, 4, 1)[0]
	a.start(sandbox.SchedulerOptions{})
	for _, sizes := range [][]int{{4, 8}, {8, 4}, {2, 8, 2}} {
		n.Pause()
		members := a.gang("", sizes...)
		first := a.WaitBound(members[slices.Index(sizes, 8)])
		other := a.waits(pods.Pinned(unique("other"), 1))
		for _, pod := range members {
			if pod.Name != first.Name && a.Get(pod).Spec.NodeName != "" {
				a.T.Fatalf("%s is bound before %s is admitted", pod.Name, first.Name)
			}
		}
		n.Resume()
		a.allRun(append(members, other))
		a.remove(append(members, other)...)
		a.WaitMetric(a.scheduler, 0, "numafit_pods_in_flight")
	}
}

func gangAcrossLeaders(a *arena) {
	n := a.zones(8, 4)
	a.start(sandbox.SchedulerOptions{})
	n.Pause()
	members := a.gang("", 4, 8)
	a.WaitBound(members[1])
	a.scheduler.Kill()
	n.Resume()
	a.restart()
	a.allRun(members)
	a.WaitMetric(a.scheduler, 0, "numafit_pods_in_flight")
}

func gangWithARejection(a *arena) {
	n := a.frozenNodes(1, 8, 4)[0]
	a.start(sandbox.SchedulerOptions{})
	a.hide(n, pods.Pinned("hidden", 6))
	members := a.gang("", 8, 4)
	a.mayBeRejected = []string{members[0].Name}
	a.WaitRejected(members[0])
	// The node is open again, and the other member has not gone ahead alone.
	a.remove(a.runs(pods.Pinned("single", 2)))
	a.WaitMetric(a.scheduler, 0, "numafit_pods_in_flight")
	if node := a.Get(members[1]).Spec.NodeName; node != "" {
		a.T.Errorf("the other member was bound to %s", node)
	}
}

// Each replica's init container frees its memory at an unknown moment.
func denseGang(a *arena) {
	a.node(server())
	a.start(sandbox.SchedulerOptions{})
	a.allRun(a.Replicas(24, pods.New("rank", pods.Init("fetch", pods.CPU(4)), pods.App("app", pods.CPU(4), pods.Memory("2Gi")), a.Gang("gang", 24, ""))))
}

func gangUnderDiscardReservedNodes(a *arena) {
	a.zones(16, 16)
	a.start(sandbox.SchedulerOptions{Args: object{"discardReservedNodes": true}})
	a.allRun(a.gang("", 2, 2))
}

func gangInTurnsWithALauncher(a *arena) {
	a.zones(8, 5)
	member := a.Gang("gang", 3, "")
	members := []*v1.Pod{
		a.Create(pods.Pinned("a", 4, member)), a.Create(pods.Pinned("b", 8, member)),
		a.Create(pods.New("launcher", pods.App("app", pods.Amount("cpu", "500m")), member)),
	}
	a.start(sandbox.SchedulerOptions{})
	a.allRun(members)
	a.WaitMetric(a.scheduler, 1, "scheduler_podgroup_schedule_attempts_total")
}

func gangWithTheGateOff(a *arena) {
	a.zones(8, 8)
	a.start(sandbox.SchedulerOptions{Flags: []string{"--feature-gates=GenericWorkload=false"}})
	a.mentions("the refusals", a.allWait(a.gang("", 2, 2)), "GenericWorkload is off")
}
