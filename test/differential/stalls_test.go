package differential

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// tray has so many zones, of which only the first two have CPUs, as a GB200 has.
func tray(count int, options ...option) setup {
	return zones(slices.Concat([]int{15, 16}, make([]int, count-2))...).with(manyZonesAllowed).with(options...)
}

// even has so many zones of 8 CPUs.
func even(count int, options ...option) setup {
	return zones(slices.Repeat([]int{8}, count)...).with(manyZonesAllowed).with(options...)
}

func manyZonesAllowed(s *setup) {
	s.config.TopologyOptions = map[string]string{"max-allowable-numa-nodes": "64"}
}

func gpusInEachZone(s *setup) { gpus(slices.Repeat([]int{1}, len(s.machine.Zones))...)(s) }

func TestStalls(t *testing.T) { checkStalls(t, newTwin, numa.Version{}) }

// checkStalls checks that the model refuses a pod on 34 zones exactly where the kubelet's work
// doubles with each zone. No kubelet could be asked on that machine, so it is asked on 10 and 13 zones.
func checkStalls(t *testing.T, start starter, version numa.Version) {
	none, withMemory, oldDevices := policy(kubelet.PolicyNone), staticMemory(16), version.Features().DeviceHintsOverAllZones
	pinned, oneGPU := pod{app(cpu(1))}, pod{app(halfCPU, gpu(1))}
	for _, c := range []struct {
		name    string
		machine func(int, ...option) setup
		options []option
		pod     pod
		stalls  bool
	}{
		{"CPUs in two zones", tray, nil, pinned, false},
		{"CPUs in every zone", even, nil, pinned, true},
		{"the same with no policy", even, []option{none}, pinned, false},
		{"the same for half a CPU", even, nil, pod{app(halfCPU)}, false},
		{"static memory", tray, []option{withMemory}, pinned, true},
		{"the same in pod scope", tray, []option{withMemory, podScope}, pinned, true},
		{"the same with no policy", tray, []option{withMemory, none}, pinned, true},
		{"the same for a Burstable pod", tray, []option{withMemory}, pod{app(cpu(1)), pods.Burstable()}, false},
		{"the same with spec.resources", tray, []option{withMemory}, pod{app(cpu(1)), atPodLevel}, version.Features().PinsPodLevel},
		{"devices in two zones", tray, []option{gpus(2, 2)}, oneGPU, oldDevices},
		{"the same for a limit of 0", tray, []option{gpus(2, 2)}, pod{app(halfCPU, gpu(0))}, oldDevices},
		{"the same with no policy", tray, []option{gpus(2, 2), none}, oneGPU, false},
		{"devices in every zone", tray, []option{gpusInEachZone}, oneGPU, true},
		{"devices in no zone", tray, []option{devices([]kubelet.Device{{Resource: pods.GPU, ID: "gpu"}})}, oneGPU, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := pods.New("pod", c.pod...)
			workOn := func(zones int) uint64 { return c.machine(zones, c.options...).startWith(t, start).work(p) }
			if few, more := workOn(10), workOn(13); (more > 4*few) != c.stalls {
				t.Errorf("the kubelet allocates %d objects on 10 zones and %d on 13; want that to double with each zone: %t", few, more, c.stalls)
			}
			tw := c.machine(34, c.options...).startWith(t, start)
			tw.seen.Machine.Admit(&tw.seen.State, numa.Compile(p), &tw.verdict)
			if (tw.verdict.Refusal.Rule == numa.RuleKubeletHang) != c.stalls {
				t.Errorf("the model's verdict on 34 zones is %s; want a hang: %t", tw.verdict.Refusal.Rule, c.stalls)
			}
		})
	}
}

// work admits a pod, and returns how many objects the kubelet allocated for that. Unlike
// its time, that does not depend on what else the machine is doing.
func (tw *twin) work(p *v1.Pod) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if result := tw.Admit(p); !result.Admit {
		tw.t.Fatal(result.Message)
	}
	if k, inOracle := tw.Kubelet.(*oracleKubelet); inOracle {
		return k.last.Result.Allocations
	}
	runtime.ReadMemStats(&after)
	return after.Mallocs - before.Mallocs
}

// BenchmarkHintTime measures what each kind of step costs the kubelet, for the constants in internal/model/numa/stall.go.
func BenchmarkHintTime(b *testing.B) {
	pages, onePage := hugePages(kubelet.GiB, 4), pods.Amount("hugepages-1Gi", "1Gi")
	for _, c := range []struct {
		name  string
		node  setup
		pod   pod
		steps int
	}{
		{"set, zone and type of memory", tray(19, staticMemory(16), pages), pod{app(halfCPU, onePage)}, 1 << 19 * 19 * 2},
		{"set and CPU", even(16), pod{app(cpu(1))}, 1 << 16 * 129},
		{"set and device", tray(19, gpusInEachZone), pod{app(halfCPU, gpu(1))}, 1 << 19 * 19},
		{"combination", even(6, restricted, staticMemory(16), pages, gpusInEachZone), pod{app(cpu(1), onePage, gpu(1))}, 63 * 63 * 63 * 63},
	} {
		b.Run(c.name, func(b *testing.B) {
			tw := newTwin(b, c.node.machine, c.node.config)
			for i := 0; b.Loop(); i++ {
				p := pods.New(fmt.Sprint("pod", i), c.pod...)
				tw.work(p)
				tw.Remove(p.UID)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*c.steps), "ns/step")
		})
	}
}
