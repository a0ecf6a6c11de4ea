package differential

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// situation is a node, a pod and the verdict, which the kubelet has to confirm.
type situation struct {
	name    string
	node    setup
	running []pod
	pod     pod
	want    numa.Rule // RuleNone if the pod is admitted
	says    string    // a part of the refusal's message
	in      numa.Mask // the pod's zones, if they matter
	// countsErr marks a verdict that counts per zone get wrong.
	countsErr bool
}

type pod []pods.Option

func app(resources ...v1.ResourceList) pods.Option     { return pods.App("app", resources...) }
func second(resources ...v1.ResourceList) pods.Option  { return pods.App("second", resources...) }
func first(resources ...v1.ResourceList) pods.Option   { return pods.Init("init", resources...) }
func sidecar(resources ...v1.ResourceList) pods.Option { return pods.Sidecar("sidecar", resources...) }

var (
	cpu, gpu, memory = pods.CPU, pods.GPUs, pods.Memory
	halfCPU          = pods.Amount("cpu", "500m")
	zone0, zone1     = numa.MaskOf(0), numa.MaskOf(1)
)

const vf = "example.com/vf"

func checkAll(t *testing.T, situations []situation) {
	for _, s := range situations {
		t.Run(s.name, func(t *testing.T) {
			tw := s.node.start(t)
			for i, options := range s.running {
				p := pods.New(fmt.Sprint("running", i), options...)
				if result := tw.admit(p); !result.Admit {
					t.Fatalf("admitting %s: %s", p.Name, result.Message)
				}
				tw.start(p)
			}
			p := pods.New("pod", s.pod...)
			demand := numa.Compile(p)

			counts, err := tw.ObserveCounts(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			var guess numa.Verdict
			counts.Machine.Admit(&counts.State, demand, &guess)
			if wrong := guess.Admitted() != (s.want == numa.RuleNone); wrong != s.countsErr {
				t.Errorf("counts alone give %s: wrong = %t, want %t", guess.Refusal.Rule, wrong, s.countsErr)
			}

			result, refusal := tw.admit(p), tw.verdict.Refusal
			if refusal.Rule != s.want || result.Reason != s.want.KubeletReason() {
				t.Fatalf("got %s, and %q from the kubelet; want %s", refusal.Rule, result.Reason, s.want)
			}
			if message := refusal.Message(demand); !strings.Contains(message, s.says) {
				t.Errorf("the message is %q, want %q in it", message, s.says)
			}
			if s.in != 0 && tw.verdict.Outcomes[0].Zones != s.in {
				t.Errorf("placed in %b, want %b", tw.verdict.Outcomes[0].Zones, s.in)
			}
		})
	}
}

func TestWidths(t *testing.T) {
	checkAll(t, []situation{
		{name: "more GPUs than a zone has", node: zones(8, 8).with(gpus(2, 2)), pod: pod{app(gpu(4))},
			want: numa.RuleTooLarge, says: "no NUMA zone has 4 free example.com/gpu for container app, even when idle"},
		{name: "restricted does not split what could fit one zone", node: zones(8, 8).with(restricted, free(3, 3)), pod: pod{app(cpu(4))},
			want: numa.RuleNoZone, says: "no NUMA zone has 4 free CPUs for container app"},
		{name: "restricted splits what could not", node: zones(8, 8).with(restricted), pod: pod{app(cpu(12))}, in: zone0 | zone1},
		{name: "restricted with too little in any pair", node: zones(8, 8, 8).with(restricted, free(5, 5, 5)), pod: pod{app(cpu(12))},
			want: numa.RuleNoZoneSet, says: "no 2 NUMA zones have 12 free CPUs for container app"},
		{name: "restricted with a pod that needs every zone", node: zones(8, 8).with(restricted, free(8, 6)), pod: pod{app(cpu(16))},
			want: numa.RuleNoZoneSet, says: "the node is not empty enough: container app needs all of its NUMA zones, with 16 free CPUs"},
		{name: "a pair has the CPUs and another pair the GPUs", node: zones(8, 8, 8).with(restricted, free(2, 8, 8), gpus(1, 1, 0)), pod: pod{app(cpu(12), gpu(2))},
			want: numa.RuleNoCommonZone, says: "no 2 NUMA zones have 12 free CPUs and 2 free example.com/gpu together"},
		{name: "two zones of GPUs and one of CPUs", node: zones(32, 32).with(restricted, gpus(4, 4)), pod: pod{app(gpu(8), cpu(8))},
			want: numa.RuleWidthsDiffer, says: "8 CPUs and 8 example.com/gpu of container app need different numbers of NUMA zones"},
		{name: "two zones of both", node: zones(32, 32).with(restricted, gpus(4, 4)), pod: pod{app(gpu(8), cpu(40))}, in: zone0 | zone1},
		{name: "two zones of CPUs and one GPU", node: zones(8, 8).with(restricted, gpus(1, 1)), pod: pod{app(cpu(12), gpu(1))},
			want: numa.RuleWidthsDiffer},
		{name: "two zones of CPUs and a little pinned memory", node: zones(8, 8).with(restricted, staticMemory(16)), pod: pod{app(cpu(12), memory("1Gi"))},
			want: numa.RuleWidthsDiffer, says: "12 CPUs and 1Gi of memory"},
		{name: "reserved CPUs count towards the width", node: zones(7, 8).with(restricted, reserved(0, 8)), pod: pod{app(cpu(8))},
			want: numa.RuleNoZone},
	})
}

func TestContainersAndScopes(t *testing.T) {
	twoCoresAndAThread := freeIDs(2, 3, 4, 5, 7, 10, 11, 12, 13, 14, 15, 16, 17)
	fiveThreads := freeIDs(1, 3, 5, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17)
	initThenTwo := pod{first(cpu(1)), app(cpu(4)), second(cpu(2))}
	checkAll(t, []situation{
		{name: "containers are placed one by one", node: zones(3, 1), pod: pod{app(cpu(2)), second(cpu(2))},
			want: numa.RuleNoZone, says: "container second"},
		{name: "a small init container pins the app to its zone", node: zones(4, 32), pod: pod{first(cpu(1)), app(cpu(26))},
			want: numa.RuleInitPinned, says: "an init container pins container app to a NUMA zone without 26 free CPUs"},
		{name: "an init container as large as the app does no harm", node: zones(4, 32), pod: pod{first(cpu(26)), app(cpu(26))}, in: zone1},
		{name: "nor does a small one in pod scope", node: zones(4, 32).with(podScope), pod: pod{first(cpu(1)), app(cpu(26))}, in: zone1},
		{name: "an init container pins to a nearly full zone", node: zones(8, 8).with(free(2, 8)), pod: pod{first(cpu(1)), app(cpu(4))},
			want: numa.RuleInitPinned},
		{name: "an init container's GPU pins too", node: zones(8, 8).with(gpus(1, 2)), pod: pod{first(gpu(1)), app(gpu(2))},
			want: numa.RuleInitPinned},
		{name: "the pin stays when the app passes over the init container's thread", node: zones(0, 0).with(smt(5, 4), twoCoresAndAThread),
			pod: initThenTwo, want: numa.RuleInitPinned, says: "container second", countsErr: true},
		{name: "the pin lifts when the app takes that thread", node: zones(0, 0).with(smt(5, 4), fiveThreads), pod: initThenTwo, in: zone0 | zone1},
		{name: "a finished init container's CPUs stay taken", node: zones(8, 2), running: []pod{{first(cpu(6)), app(cpu(2))}},
			pod: pod{app(cpu(4))}, want: numa.RuleNoZone, countsErr: true},
		{name: "pod scope does not add an init container to the app", node: zones(4, 4).with(podScope), pod: pod{first(cpu(4)), app(cpu(4))}, in: zone0},
		{name: "pod scope adds a sidecar to the app", node: zones(4, 4).with(podScope), pod: pod{sidecar(cpu(2)), app(cpu(4))},
			want: numa.RuleTooLarge, says: "6 free CPUs for the pod"},
		{name: "a sidecar's CPUs are not reused", node: zones(8, 8).with(free(4, 2)), pod: pod{sidecar(cpu(3)), app(cpu(3))}, want: numa.RuleNoZone},
		{name: "nor are they in pod scope", node: zones(8, 8).with(podScope, free(4, 2)), pod: pod{sidecar(cpu(3)), app(cpu(3))}, want: numa.RuleNoZone},
	})
}

func TestWhatIsNotAligned(t *testing.T) {
	overhead := func(p *v1.Pod) { p.Spec.Overhead = pods.Amount("cpu", "250m") }
	podLevel := func(p *v1.Pod) { p.Spec.Resources = p.Spec.Containers[0].Resources.DeepCopy() }
	anywhere := devices(kubelet.Devices(vf, 2))
	both := []v1.ResourceList{cpu(2), pods.Amount("ephemeral-storage", "1Gi"), pods.Count(vf, 1)}
	checkAll(t, []situation{
		{name: "fractional CPUs", node: zones(2, 2), pod: pod{app(pods.Amount("cpu", "2500m"))}},
		{name: "fractional CPUs in the pod's total", node: zones(4, 4).with(podScope), pod: pod{app(cpu(4)), second(halfCPU)}, in: zone0},
		{name: "pod overhead", node: zones(4, 4).with(podScope), pod: pod{app(cpu(4)), overhead}, in: zone0},
		{name: "a pod with pod-level resources", node: zones(4, 4), pod: pod{app(cpu(6)), podLevel}},
		{name: "a Burstable pod's CPUs", node: zones(4, 4), pod: pod{app(cpu(6)), pods.Burstable()}},
		{name: "but a BestEffort pod's devices are", node: zones(4, 4).with(devices(kubelet.DevicesPerZone(vf, 1, 1))),
			pod: pod{app(pods.Count(vf, 2))}, want: numa.RuleTooLarge},
		{name: "storage and a device with no topology", node: zones(1, 4).with(anywhere), pod: pod{app(both...)}, in: zone1},
		{name: "the same in two containers", node: zones(1, 4).with(anywhere), pod: pod{app(both...), second(both...)}, in: zone1},
		{name: "an extended resource with no plugin", node: zones(4, 4), pod: pod{app(cpu(2), pods.Count("example.com/licence", 9))}, in: zone0},
		{name: "memory with the memory manager off", node: zones(4, 4), pod: pod{app(cpu(1), memory("100Gi"))}, in: zone0},
		{name: "a Burstable pod's memory", node: zones(4, 4).with(staticMemory(16)), pod: pod{app(cpu(1), memory("20Gi")), pods.Burstable()}},
		{name: "a Burstable pod's memory with the manager off", node: zones(4, 4), pod: pod{app(cpu(1), memory("1Gi")), pods.Burstable()}},
		{name: "CPUs with the CPU manager off", node: zones(4, 4).with(noCPUManager), pod: pod{app(cpu(6))}},
	})
}

func TestWholeCores(t *testing.T) {
	checkAll(t, []situation{
		{name: "one CPU", node: zones(0, 0).with(smt(5, 4), reserved(0, 1), fullCores), pod: pod{app(cpu(1))},
			want: numa.RulePartialCore, says: "container app asks for 1 CPU", countsErr: true},
		{name: "three CPUs", node: zones(0, 0).with(smt(5, 4), reserved(0, 1), fullCores), pod: pod{app(cpu(3))},
			want: numa.RulePartialCore, countsErr: true},
		{name: "a reserved thread spoils its core", node: zones(0).with(smt(6), reserved(0, 2), fullCores), pod: pod{app(cpu(10))},
			want: numa.RuleNoWholeCores, countsErr: true},
		{name: "an init container's cores are not counted as free", node: zones(0, 0).with(smt(5, 4), reserved(0, 1), fullCores, free(6, 0)),
			pod: pod{first(cpu(4)), app(cpu(4))}, want: numa.RuleNoWholeCores, countsErr: true},
	})
}

func TestMemoryGroups(t *testing.T) {
	shared := func(size string) pod { return pod{app(halfCPU, memory(size))} }
	inEachZone := []pod{shared("1Gi"), shared("15872Mi")}
	checkAll(t, []situation{
		{name: "a small block bars its zone from a group", node: zones(8, 8).with(bestEffort, staticMemory(16)), running: []pod{shared("2Gi")},
			pod: shared("20Gi"), want: numa.RuleMemoryConflict, says: "cannot combine the NUMA zones with 20Gi of free memory for container app"},
		{name: "so do blocks in both zones", node: zones(8, 8).with(bestEffort, staticMemory(16), gpus(0, 1)),
			running: []pod{shared("1Gi"), {app(halfCPU, memory("1Gi"), gpu(1))}}, pod: shared("20Gi"), want: numa.RuleMemoryConflict},
		{name: "even with no topology policy", node: zones(8, 8).with(policy(kubelet.PolicyNone), staticMemory(16)), running: inEachZone,
			pod: shared("15616Mi"), want: numa.RuleMemoryConflict},
		{name: "a group offers no single zone", node: zones(8, 8).with(restricted, staticMemory(16)), running: []pod{shared("20Gi")},
			pod: shared("1Gi"), want: numa.RuleMemoryGroup, countsErr: true},
		{name: "no zone has the memory", node: zones(8, 8).with(staticMemory(16)), running: []pod{shared("9Gi"), shared("9Gi")},
			pod: shared("8Gi"), want: numa.RuleNoMemory, says: "no NUMA zone has 8Gi of free memory for container app"},
		{name: "pod scope overlooks hugepages that only a sidecar has", node: zones(8, 8).with(podScope, staticMemory(16), hugePages(kubelet.GiB, 2)),
			running: []pod{{app(halfCPU, pods.Amount("hugepages-1Gi", "2Gi"))}}, pod: pod{sidecar(halfCPU, pods.Amount("hugepages-1Gi", "1Gi")), app(halfCPU)},
			want: numa.RuleNoMemory, says: "1Gi of free hugepages-1Gi for container sidecar"},
		{name: "a fraction of a byte", node: zones(8, 8).with(staticMemory(16)), pod: shared("0.1Gi"), want: numa.RuleFractionalMemory},
	})
}

func TestDevices(t *testing.T) {
	checkAll(t, []situation{
		{name: "a limit of 0 confines the container to the device's zones", node: zones(8, 8).with(gpus(2, 0), free(0, 8)), pod: pod{app(cpu(4), gpu(0))},
			want: numa.RuleNoCommonZone, says: "4 free CPUs and example.com/gpu (limit 0) together"},
		{name: "a device on two zones serves either", node: zones(2, 8).with(devices(kubelet.Devices(pods.GPU, 1, 0, 1))), pod: pod{app(cpu(4), gpu(1))}, in: zone1},
		{name: "best-effort spills over", node: zones(8, 8).with(bestEffort, gpus(0, 1), free(8, 0)), pod: pod{app(cpu(4), gpu(1))}, in: zone0 | zone1},
		{name: "but not past the machine", node: zones(8, 8).with(bestEffort, gpus(1, 1)), pod: pod{app(gpu(3))}, want: numa.RuleExhausted},
	})
}

func TestUnusualMachines(t *testing.T) {
	twoOf34 := make([]int, 34)
	twoOf34[0], twoOf34[1] = 8, 8
	gpuMemoryZones := make([]int, 34)
	gpuMemoryZones[1] = 4
	checkAll(t, []situation{
		{name: "eight zones and four resources", node: zones(4, 4, 4, 4, 4, 4, 4, 8).with(staticMemory(16), hugePages(kubelet.GiB, 4), gpus(1, 1, 1, 1, 1, 1, 1, 1)),
			pod: pod{app(cpu(6), memory("4Gi"), pods.Amount("hugepages-1Gi", "2Gi"), gpu(1))}, in: numa.MaskOf(7)},
		{name: "34 zones of which two have CPUs", node: zones(twoOf34...).with(restricted, gpus(gpuMemoryZones...)), pod: pod{app(cpu(4), gpu(1))}, in: zone1},
		{name: "zones 0 and 8", node: zones(2, 8).with(zoneIDs(0, 8)), pod: pod{app(cpu(4))}, in: zone1},
		{name: "only zone 1", node: zones(8).with(zoneIDs(1), staticMemory(16)), pod: pod{app(cpu(4))}, in: zone0},
	})
}
