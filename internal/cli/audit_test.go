package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/cli/check"
	"github.com/numafit/numafit/internal/cli/nodes"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

func cpuManagerOff(_ *kubelet.Machine, c *kubelet.Config) {
	*c = kubelet.Config{TopologyPolicy: kubelet.PolicySingleNUMANode}
}

// audited has a running pod of every kind.
func audited(t *testing.T) *saved {
	s, bestEffort := &saved{TB: t}, policy(kubelet.PolicyBestEffort)
	sidecar := func(pod *v1.Pod) { pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: "log"}) }
	s.node("full", spec{change: bestEffort, running: []*v1.Pod{pods.Pinned("first", 5), pods.Pinned("second", 5), pods.Pinned("split", 6)}})
	s.node("two", spec{change: bestEffort, running: []*v1.Pod{pods.New("two", pods.App("a", pods.CPU(6)), pods.App("b", pods.CPU(6)), strict)}})
	s.node("wide", spec{change: bestEffort, running: []*v1.Pod{pods.Pinned("wide", 12)}})
	s.node("wide-strict", spec{change: bestEffort, running: []*v1.Pod{pods.Pinned("wide-strict", 12, strict)}})
	s.node("gpus", spec{gpus: []int{2, 2}, running: []*v1.Pod{
		pods.New("sidecar", pods.App("app", pods.CPU(2), pods.GPUs(1)), sidecar, strict, func(pod *v1.Pod) { pod.Status.QOSClass = v1.PodQOSBurstable }),
		pods.New("only-gpus", pods.App("app", pods.CPU(1), pods.GPUs(2)), pods.Burstable(), strict),
		pods.Pinned("burstable", 1, pods.Burstable(), strict),
		pods.Pinned("ordinary", 1, pods.Burstable()),
		pods.Pinned("misspelt", 1, pods.Annotation("numafit.io/alignement", "restricted")),
	}})
	s.node("off", spec{change: cpuManagerOff, running: []*v1.Pod{pods.Pinned("off", 2, strict)}})
	return s
}

func TestNodesSaysHowEachPodIsAligned(t *testing.T) {
	got := map[string]string{}
	for _, n := range decode[nodes.Report](audited(t), exitYes, "nodes").Nodes {
		for _, pod := range n.Pods {
			got[pod.Name] = strings.TrimSpace(pod.Alignment.State + " " + pod.Alignment.Reason)
		}
	}
	if diff := cmp.Diff(map[string]string{
		"first": "aligned", "second": "aligned", "two": "aligned", "wide": "aligned", "only-gpus": "aligned", "misspelt": "aligned",
		"split": "split across_zones", "wide-strict": "split across_zones",
		"sidecar": "not_pinned not_guaranteed", "burstable": "not_pinned not_guaranteed", "off": "not_pinned cpu_manager_off",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestCheckNamesThePodsThatAreNotAligned(t *testing.T) {
	audited(t).expect("check-running.txt", exitNo, "check")
}

func TestExplainSpeaksOfTheRunningPodFirst(t *testing.T) {
	s := &saved{TB: t}
	s.node("n", spec{change: policy(kubelet.PolicyBestEffort), running: []*v1.Pod{pods.Pinned("first", 5), pods.Pinned("second", 5)}})
	out := s.run("explain", "first", "-n", "default").out
	if !strings.Contains(out, "in zone 0.\nIt is aligned: ") || strings.Contains(out, "not aligned") || !strings.Contains(out, "the new pod would be split") {
		t.Error(out)
	}
}

func TestCheckFindsCostlySettings(t *testing.T) {
	staticMemory := func(_ *kubelet.Machine, c *kubelet.Config) {
		c.TopologyPolicy, c.MemoryPolicy = kubelet.PolicyRestricted, kubelet.MemoryStatic
	}
	gpusIn := func(zone int) func(*kubelet.Machine, *kubelet.Config) {
		return func(m *kubelet.Machine, _ *kubelet.Config) { m.Devices = kubelet.Devices(pods.GPU, 1, zone) }
	}
	train := ownedBy("Job", "train")
	withInit := func(cpus v1.ResourceList) *v1.Pod {
		return pods.New("pod", pods.Init("init", cpus), pods.App("app", pods.CPU(4)), train)
	}
	exporter := func(options ...pods.Option) []*v1.Pod {
		return []*v1.Pod{pods.New("exporter", append([]pods.Option{pods.App("app", pods.Amount("cpu", "200m")), ownedBy("DaemonSet", "exporter")}, options...)...)}
	}
	wide := func() *v1.Pod { return pods.New("pod", pods.App("app", pods.CPU(12), pods.Memory("100Gi")), train) }
	gpuPod := func() *v1.Pod { return pods.New("pod", pods.App("app", pods.CPU(1), pods.GPUs(1)), train) }
	const nic = "example.com/nic"
	for _, tc := range []struct {
		name          string
		node          spec
		waiting       *v1.Pod
		check, config string
	}{
		{"no CPU manager", spec{change: cpuManagerOff}, pods.Pinned("pod", 2, train), "managers_off", "cpuManagerPolicy: static\nreservedSystemCPUs: \"0\""},
		{"no memory manager", spec{}, pods.New("pod", pods.App("app", pods.CPU(1), pods.Amount("hugepages-1Gi", "1Gi")), train),
			"managers_off", "memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]"},
		{"no memory manager and no hugepages", spec{}, pods.Pinned("pod", 2), "", ""},
		{"a Guaranteed DaemonSet", spec{change: staticMemory, running: exporter()}, wide(), "daemonset_memory", "memoryManagerPolicy: None"},
		{"a Burstable one", spec{change: staticMemory, running: exporter(pods.Burstable())}, wide(), "", ""},
		{"no wide pod", spec{change: staticMemory, running: exporter()}, pods.Pinned("pod", 2), "", ""},
		{"a GPU in zone -1", spec{change: gpusIn(-1)}, gpuPod(), "unalignable_devices", "topologyManagerPolicy: best-effort"},
		{"a GPU with no CPUs", spec{zones: []int{8, 0}, change: gpusIn(1)}, gpuPod(), "unalignable_devices", "topologyManagerPolicy: best-effort"},
		{"a GPU and a NIC apart", spec{change: func(m *kubelet.Machine, _ *kubelet.Config) {
			m.Devices = slices.Concat(kubelet.Devices(pods.GPU, 1, 0), kubelet.Devices(nic, 1, 1))
		}}, pods.New("pod", pods.App("app", pods.CPU(1), pods.GPUs(1), pods.Count(nic, 1)), train), "unalignable_devices", "topologyManagerPolicy: best-effort"},
		{"a small init container", spec{}, withInit(pods.CPU(1)), "init_containers", "topologyManagerScope: pod"},
		{"one that is not pinned", spec{}, withInit(pods.Amount("cpu", "999m")), "", ""},
		{"one as large as the app", spec{}, withInit(pods.CPU(4)), "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := &saved{TB: t}
			n := s.node("n", tc.node)
			n.Status.Allocatable[nic] = resource.MustParse("1")
			n.Status.Capacity = n.Status.Allocatable.DeepCopy()
			n.Status.Capacity["memory"] = resource.MustParse("2049Gi") // half of it in hugepages
			s.pod(tc.waiting, "", 0)
			if tc.check == "" {
				decode[check.Report](s, exitYes, "check")
				return
			}
			got := decode[check.Report](s, exitNo, "check").Findings
			if len(got) != 1 || got[0].Check != tc.check || got[0].Items[0].Config != tc.config || !slices.Equal(got[0].Workloads, []string{"Job default/train"}) {
				t.Errorf("findings = %+v", got)
			}
		})
	}
}

func TestADeviceWithNoKnownZoneIsNotCalledAligned(t *testing.T) {
	s, pod := withDRA(t), replica("train", 2, oneGPU)
	s.node("n", spec{running: []*v1.Pod{pod}})
	s.slices("n", []resourceapi.Device{{Name: "gpu"}})
	s.allocate(pod, "gpu")
	if got := decode[check.Report](s, exitNo, "check").Findings; len(got) != 1 || got[0].Check != "unlocated_devices" {
		t.Errorf("findings = %+v", got)
	}
	if out := s.run("explain", "train").out; !strings.Contains(out, "zone 0; but the NUMA zone of the device gpu") {
		t.Error(out)
	}
}
