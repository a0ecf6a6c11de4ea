package orders_test

import (
	"cmp"
	"testing"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const hugePages = "hugepages-1Gi"

var (
	anyTime        = orders.Window{By: orders.Never}
	singleNUMANode = numa.Settings{Policy: numa.PolicySingleNUMANode, StaticCPU: true}
)

// hardware describes a machine. The amounts are those of each zone.
type hardware struct {
	cpus                                   []int
	memory                                 int64
	gpus                                   int
	threads, zonesPerSocket, coresPerCache int
}

func (hw hardware) spec(settings numa.Settings) numa.Spec {
	spec := numa.Spec{Settings: settings}
	for zone, count := range hw.cpus {
		memory := map[string]int64{"memory": hw.memory, hugePages: hw.memory >> 32 << 30}
		spec.Zones = append(spec.Zones, numa.Zone{ID: zone, Memory: memory, CPUCapacity: count, CPUAllocatable: count})
		spec.Devices = append(spec.Devices, numa.DevicePool{Resource: pods.GPU, Zones: numa.MaskOf(zone), Capacity: hw.gpus, Healthy: hw.gpus})
		for i := range count {
			id := len(spec.CPUs)
			spec.CPUs = append(spec.CPUs, numa.CPU{
				ID: id, Core: id - i%hw.threads, Zone: zone,
				Socket: zone / cmp.Or(hw.zonesPerSocket, 1), Uncore: zone*numa.MaxCPUs + i/hw.threads/cmp.Or(hw.coresPerCache, count),
			})
		}
	}
	return spec
}

// idle returns a history without events, on zones of 256Gi, 4 GPUs and the given CPUs, two to a core.
func idle(tb testing.TB, settings numa.Settings, cpus ...int) *orders.History {
	return idleMachine(tb, hardware{cpus: cpus, threads: 2, memory: 256 << 30, gpus: 4}.spec(settings))
}

func idleMachine(tb testing.TB, spec numa.Spec) *orders.History {
	machine, err := numa.NewMachine(spec)
	if err != nil {
		tb.Fatal(err)
	}
	state := machine.Empty()
	return &orders.History{Machine: machine, State: &state}
}

// run admits a pod into the reported state. It returns nil if the kubelet would reject it.
func run(h *orders.History, pod orders.Pod) *numa.Outcome {
	var v numa.Verdict
	h.Machine.Admit(h.State, pod.Demand, &v)
	if !v.Admitted() {
		return nil
	}
	h.State = &v.Outcomes[0].State
	return &v.Outcomes[0]
}

// terminate adds so many pods to the reported state, all of which may leave at any moment.
func terminate(tb testing.TB, h *orders.History, n int, pod orders.Pod) {
	for i := range n {
		outcome := run(h, pod)
		if outcome == nil {
			tb.Fatalf("only %d of %d pods fit", i, n)
		}
		h.Releases = append(h.Releases, orders.Release{Holding: &outcome.Holding, When: anyTime})
	}
}

func podOf(options ...pods.Option) orders.Pod {
	return orders.Pod{Demand: numa.Compile(pods.New("pod", options...))}
}

func app(cpus int) orders.Pod { return podOf(pods.App("app", pods.CPU(cpus))) }

func initAndApp(initCPUs, appCPUs int) orders.Pod {
	return podOf(pods.Init("init", pods.CPU(initCPUs)), pods.App("app", pods.CPU(appCPUs)))
}

func assume(pod orders.Pod) orders.Admission {
	return orders.Admission{Pod: pod, When: anyTime, InitMemoryBy: orders.Never}
}
