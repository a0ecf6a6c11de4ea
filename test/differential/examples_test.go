package differential

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// example is a pod whose fate depends on the kubelet's version.
type example struct {
	name    string
	node    setup
	running []pod
	pod     pod
	// want gives, from each minor version on, the kubelet's reason or the pod's CPUs.
	want map[int]string
}

// small is two zones of four cores with two threads each. The first core is reserved.
func small(options ...option) setup {
	return zones(0, 0).with(smt(4, 4), reserved(0, 1)).with(options...)
}

// atPodLevel makes the pod Guaranteed by its spec.resources.
func atPodLevel(p *v1.Pod) {
	all := pods.New("", app(cpu(16), memory("1Gi"))).Spec.Containers[0].Resources
	p.Spec.Resources, p.Status.QOSClass = &all, v1.PodQOSGuaranteed
}

func noMemoryRequest(p *v1.Pod) {
	delete(p.Spec.Containers[0].Resources.Requests, v1.ResourceMemory)
	delete(p.Spec.Containers[0].Resources.Limits, v1.ResourceMemory)
}

// gpusByDRA gives the pod the status that the scheduler writes when a DRA driver serves its GPUs.
func gpusByDRA(p *v1.Pod) {
	mapping := v1.ContainerExtendedResourceRequest{ContainerName: "app", ResourceName: pods.GPU}
	p.Status.ExtendedResourceClaimStatus = &v1.PodExtendedResourceClaimStatus{RequestMappings: []v1.ContainerExtendedResourceRequest{mapping}}
}

func examples() []example {
	const affinity, unexpected = podinfo.ReasonTopologyAffinity, podinfo.ReasonUnexpectedAdmission
	none, spread, byCache := policy(kubelet.PolicyNone), cpuOption("distribute-cpus-across-numa"), cpuOption("prefer-align-cpus-by-uncorecache")
	oneGiBPage := pods.Amount("hugepages-1Gi", "1Gi")
	inPairs := func(s *setup) {
		for i := range s.machine.Zones {
			s.machine.Zones[i].Socket = i / 2
		}
	}
	return []example{
		{name: "a device limit of 0", node: small(gpus(2, 0), free(0, 8)), pod: pod{app(cpu(4), gpu(0))},
			want: map[int]string{32: "8-11", 36: affinity}},
		{name: "best-effort follows the CPUs or the device", node: small(bestEffort, gpus(0, 2), free(4, 2)), pod: pod{app(cpu(4), gpu(1))},
			want: map[int]string{32: "4-7", 36: "4-5,14-15"}},
		{name: "pod-level resources that are wider than a zone", node: small(), pod: pod{app(cpu(10)), atPodLevel},
			want: map[int]string{32: affinity, 34: ""}},
		{name: "pod-level resources that fit a zone", node: small(), pod: pod{app(cpu(4)), atPodLevel},
			want: map[int]string{32: "2-5", 34: ""}},
		{name: "no memory request and no hint", node: small(staticMemory(16)), pod: pod{app(), atPodLevel},
			want: map[int]string{32: unexpected, 34: ""}},
		{name: "no memory request on an idle machine", node: small(restricted, staticMemory(16)), pod: pod{app(), atPodLevel},
			want: map[int]string{32: ""}},
		{name: "no memory request beside a memory group", node: small(restricted, staticMemory(16)), running: []pod{{app(halfCPU)}}, pod: pod{app(), atPodLevel},
			want: map[int]string{32: unexpected, 34: ""}},
		{name: "an odd request and uncore caches", node: zones(0).with(smt(8), reserved(0, 1), byCache, free(10), func(s *setup) { s.machine.CoresPerL3 = 4 }),
			pod: pod{app(cpu(3))}, want: map[int]string{32: "6-8", 34: "8-10"}},
		{name: "an even split over a zone that lacks its share", node: zones(15, 16, 16, 16, 16, 16, 16, 16).with(none, spread, inPairs, free(4, 4, 4, 4, 4, 4, 3, 16)),
			pod: pod{app(cpu(32))}, want: map[int]string{32: unexpected, 37: "12-14,28-30,44-46,60-62,76-78,109-125", 38: "12-15,28-31,44-47,60-63,76-79,92-95,112-119"}},
		{name: "hugepages that only an init container has", node: small(podScope, staticMemory(16), hugePages(kubelet.GiB, 1)),
			running: []pod{{app(halfCPU, oneGiBPage)}}, pod: pod{first(halfCPU, oneGiBPage), app(cpu(2))},
			want: map[int]string{32: unexpected, 38: "8-9"}},
		{name: "an even split over the zones of the devices", node: small(bestEffort, spread, gpus(2, 2)), pod: pod{app(cpu(4), gpu(4))},
			want: map[int]string{32: "8-11", 38: "2-3,8-9"}},
		{name: "more GPUs from DRA than the plugin has", node: small(none, gpus(1, 1)), pod: pod{app(gpu(3)), gpusByDRA},
			want: map[int]string{32: unexpected, 36: ""}},
		{name: "GPUs in two zones of a socket", node: zones(4, 4, 4, 4).with(restricted, inPairs, gpus(1, 1, 1, 1), bySocket),
			pod: pod{app(cpu(4), gpu(2))}, want: map[int]string{32: "5-8"}},
		{name: "GPUs in two sockets", node: zones(4, 4, 4, 4).with(restricted, inPairs, gpus(0, 1, 1, 0), bySocket),
			pod: pod{app(cpu(4), gpu(2))}, want: map[int]string{32: affinity}},
		{name: "an even split within a socket", node: zones(7, 8, 8, 8).with(none, spread, bySocket, inPairs, free(3, 8, 7, 2)),
			pod: pod{app(cpu(10))}, want: map[int]string{32: "8-12,17-21", 37: "5-14"}},
		{name: "the least allocated zone", node: small(strategy("least-allocated", "")), running: []pod{{app(cpu(2))}},
			pod: pod{app(cpu(2))}, want: map[int]string{38: "8-9"}},
		{name: "the most allocated zone", node: small(strategy("most-allocated", "")), running: []pod{{app(cpu(7))}},
			pod: pod{app(cpu(1))}, want: map[int]string{38: "15"}},
		{name: "a weight for the GPUs alone", node: small(gpus(2, 2), strategy("least-allocated", pods.GPU+"=1")), running: []pod{{app(cpu(2))}},
			pod: pod{app(cpu(2), gpu(1))}, want: map[int]string{38: "4-5"}},
		{name: "too few CPUs", node: small(none), pod: pod{app(cpu(15))}, want: map[int]string{32: unexpected, 38: "OutOfcpu"}},
		{name: "too little memory", node: small(none, staticMemory(16)), pod: pod{app(halfCPU, memory("33Gi"))},
			want: map[int]string{32: unexpected, 38: "OutOfmemory"}},
	}
}

func TestExamplesOfVersions(t *testing.T) { checkExamples(t, newTwin, numa.Version{}) }

func checkExamples(t *testing.T, start starter, version numa.Version) {
	for _, e := range examples() {
		t.Run(e.name, func(t *testing.T) {
			if slices.Min(slices.Collect(maps.Keys(e.want))) > version.Rules().Minor {
				t.Skip("the version lacks the option")
			}
			tw := e.node.startWith(t, start)
			tw.splitsEnd = true
			for i, options := range e.running {
				tw.admit(pods.New(fmt.Sprint("running", i), options...))
			}
			p := pods.New("pod", e.pod...)
			got := tw.admit(p).Reason
			if held := tw.reported(p); got == "" {
				got = tw.seen.Machine.Allocation(&held.Holding).CPUs.String()
			}
			var want string
			for minor := range version.Rules().Minor + 1 {
				if from, changes := e.want[minor]; changes {
					want = from
				}
			}
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestCrashes(t *testing.T) { checkCrashes(t, newTwin, numa.Version{}) }

// checkCrashes checks that the model foresees a crash exactly where the kubelet panics.
func checkCrashes(t *testing.T, start starter, version numa.Version) {
	none, pinned := policy(kubelet.PolicyNone), pod{app(cpu(2))}
	smallPages := small(staticMemory(16), hugePages(2*kubelet.MiB, 16))
	noLargePage, oneSmallPage := pods.Amount("hugepages-1Gi", "0"), pods.Amount("hugepages-2Mi", "2Mi")
	noMemoryInZone1 := func(s *setup) { s.machine.Zones[1].Memory, s.machine.Zones[1].HugePages = 0, nil }
	for _, c := range []struct {
		name    string
		node    setup
		pod     pod
		crashes bool
	}{
		{"a gap in the IDs under prefer-closest", small(restricted, closest, zoneIDs(0, 8)), pinned, true},
		{"the same under best-effort", small(bestEffort, closest, zoneIDs(1, 2)), pinned, true},
		{"the same under single-numa-node, which ignores the option", small(closest, zoneIDs(0, 8)), pinned, false},
		{"the same with no hints", small(restricted, closest, zoneIDs(0, 8)), pod{app(halfCPU)}, false},
		{"the same with one zone", zones(4).with(restricted, closest, zoneIDs(8)), pinned, false},
		{"an ID above 63", small(zoneIDs(0, 64)), pinned, true},
		{"the same with no hints at all", small(zoneIDs(0, 64)), pod{app(halfCPU)}, true},
		{"the same with no policy", small(none, zoneIDs(0, 64)), pinned, false},
		{"the same with static memory", small(none, zoneIDs(0, 64), staticMemory(16)), pinned, true},
		{"hugepages and no memory request", small(none, staticMemory(16), hugePages(kubelet.GiB, 1)),
			pod{app(cpu(1), pods.Amount("hugepages-1Gi", "1Gi")), noMemoryRequest, atPodLevel}, version.Features().PinsPodLevel},
		{"0 hugepages of a size that the machine lacks", smallPages, pod{app(cpu(1), noLargePage)}, true},
		{"the same with no policy", smallPages.with(none), pod{app(halfCPU, noLargePage)}, true},
		{"the same in an init container, in pod scope", smallPages.with(podScope), pod{first(halfCPU, noLargePage), app(cpu(1))}, true},
		{"the same in a Burstable pod", smallPages, pod{app(cpu(1), noLargePage), pods.Burstable()}, false},
		{"the same with spec.resources", smallPages, pod{app(cpu(1), noLargePage), atPodLevel}, version.Features().PinsPodLevel},
		{"the same with no memory manager", small(hugePages(2*kubelet.MiB, 16)), pod{app(cpu(1), noLargePage)}, false},
		{"0 hugepages of an empty pool", small(staticMemory(16), hugePages(kubelet.GiB, 0)), pod{app(cpu(1), noLargePage)}, false},
		{"hugepages beside a zone that has no pools", small(staticMemory(16), hugePages(2*kubelet.MiB, 16), noMemoryInZone1), pod{app(cpu(1), oneSmallPage)}, true},
		{"no hugepages there", small(staticMemory(16), hugePages(2*kubelet.MiB, 16), noMemoryInZone1), pinned, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			if version == (numa.Version{}) && c.node.machine.Zones[len(c.node.machine.Zones)-1].ID >= numa.MaxZones {
				t.Skip("the sandbox has no such machine, so only the oracles are asked")
			}
			tw, p := c.node.startWith(t, start), pods.New("pod", c.pod...)
			tw.seen.Machine.Admit(&tw.seen.State, numa.Compile(p), &tw.verdict)
			if _, cause := tw.admitOrPanic(p); (cause != nil) != c.crashes || (tw.verdict.Refusal.Rule == numa.RuleKubeletCrash) != c.crashes {
				t.Errorf("the kubelet's panic is %v and the model's verdict %s; want a crash: %t", cause, tw.verdict.Refusal.Rule, c.crashes)
			}
		})
	}
}
