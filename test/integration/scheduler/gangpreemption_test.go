package scheduler

import (
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func gangPreempts(a *arena) {
	n := a.zones(8, 8, 8, 8)
	a.house(n, pods.Pinned("low-a", 3), pods.Pinned("low-b", 3), pods.Pinned("important", 5, high), pods.Pinned("low-c", 3),
		pods.Pinned("low-d", 5), pods.Pinned("also-important", 5, high))
	a.settle(n)
	n.Pause()
	a.start(sandbox.SchedulerOptions{})
	members := a.gang("high", 8, 8)
	a.waitTerminating("low-a", "low-b", "low-d")
	for _, pod := range members {
		a.waitNominated(pod, n)
	}
	small := a.waits(pods.Pinned("small", 2))
	n.Resume()
	a.allRun(append(members, small))
	a.hasEvicted("low-a", "low-b", "low-d")
}

func gangEvictsNobody(a *arena) {
	n := a.zones(8, 8, 7, 7)
	a.house(n, pods.Pinned("low-a", 5), pods.Pinned("low-b", 5))
	a.settle(n)
	a.start(sandbox.SchedulerOptions{})
	a.allWait(a.gang("high", 8, 8, 8))
	a.hasEvicted()
}

// server has two zones of 64 CPUs and 4 GPUs, under the memory manager.
func server() sandbox.NodeSpec {
	return sandbox.NodeSpec{
		Machine: kubelet.Machine{Zones: kubelet.UniformZones(2, 32, 256*kubelet.GiB), ThreadsPerCore: 2, Devices: kubelet.DevicesPerZone(pods.GPU, 4, 4)},
		Config:  kubelet.Config{TopologyPolicy: kubelet.PolicySingleNUMANode, CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic, ReservedCPUCount: 2},
	}
}

// The framework puts back every lower-priority pod of the cluster, and runs Filter for each member after each.
func gangSparesBystanders(a *arena) {
	n, worker := a.node(server()), pods.App("app", pods.CPU(14), pods.Memory("32Gi"), pods.GPUs(1))
	for range 8 {
		a.house(n, pods.New(unique("low"), worker))
	}
	a.settle(n)
	a.AddBystanders(1000)
	members := a.Replicas(8, pods.New("member", worker, a.Gang("gang", 8, "high")))
	a.start(sandbox.SchedulerOptions{})
	a.allRun(members)
	a.WaitMetric(a.scheduler, 8, "scheduler_workload_preemption_victims_sum")
	a.SparesBystanders()
}

func gangSparesBystandersAsAPodArrives(a *arena) {
	const members = 4
	var n *node
	for range members {
		n = a.zones(8, 2)
		a.house(n, pods.Pinned(unique("low"), 8))
		a.settle(n)
	}
	a.AddBystanders(2000)
	a.start(sandbox.SchedulerOptions{Flags: []string{"--vmodule=schedule_one_podgroup=5"}})
	gang := a.gang("high", 8, 8, 8, 8)
	// The first trial tries one member. The second, with every victim gone, tries them all.
	// The choice that follows takes less time than the harness pauses between two looks.
	for a.T.Context().Err() == nil && a.scheduler.Running() && strings.Count(a.scheduler.Log(), "Attempting to schedule a pod belonging") <= members {
		continue
	}
	a.Create(pods.Pinned("arrival", 1, high, pods.OnNode(n.Name)))
	a.allRun(gang)
	a.SparesBystanders()
}

// In the order in which two unreported pods really came, a zone has 6 CPUs free.
func gangEvictsNobodyOnADoubt(a *arena) {
	n := a.zones(6, 6, 10)
	a.house(n, pods.Pinned("low", 6))
	a.settle(n)
	a.start(sandbox.SchedulerOptions{})
	a.catchUp()
	n.updater.Pause()
	n.Pause()
	arrivals := []*v1.Pod{a.Create(pods.Pinned("six", 6, high, pods.OnNode(n.Name))), a.Create(pods.Pinned("four", 4, high, pods.OnNode(n.Name)))}
	n.Resume()
	a.allRun(arrivals)

	members := a.gang("high", 6)
	a.WaitUnschedulable(members[0])
	n.updater.Resume()
	a.allRun(members)
	a.hasEvicted()
}

// A pod of a still higher priority takes part of the room, and the gang has nobody left to evict.
func gangLosesItsRoom(a *arena) {
	n := a.zones(16, 16, 12, 12)
	a.house(n, pods.Pinned("low-a", 16), pods.Pinned("low-b", 3))
	a.settle(n)
	n.Pause()
	a.start(sandbox.SchedulerOptions{})
	members := a.gang("high", 16, 16)
	for _, pod := range members {
		a.waitNominated(pod, n)
	}
	a.waitTerminating("low-a", "low-b")
	a.Must(a.ForceDelete(a.T.Context(), a.resident("low-b")))
	top := a.Create(pods.Pinned("top", 2, pods.PriorityClass("system-cluster-critical"), pods.OnNode(n.Name)))
	n.Resume()
	a.WaitRunning(top)
	a.WaitGone(a.resident("low-a"))

	a.runs(pods.Pinned("small", 1))
	for _, pod := range members {
		a.WaitPod(pod, "without a nomination", func(p *v1.Pod) bool { return p.Status.NominatedNodeName+p.Spec.NodeName == "" })
	}
}
