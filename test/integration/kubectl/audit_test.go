package kubectl_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/cli/capacity"
	"github.com/numafit/numafit/internal/cli/explain"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func waitForAudit(h *harness.Harness, scheduler *sandbox.Process, want map[string]float64) {
	h.T.Helper()
	for result, count := range want {
		h.WaitMetric(scheduler, count, "numafit_audited_pods", fmt.Sprintf("result=%q", result))
	}
}

// waitForAuditEvents waits until the audit's events are exactly these, each as a pod's name and a reason.
func waitForAuditEvents(h *harness.Harness, want ...string) {
	h.T.Helper()
	h.Eventually(func() error {
		list, err := h.Client.CoreV1().Events(h.Namespace).List(h.T.Context(), metav1.ListOptions{})
		h.Must(err)
		var got []string
		for _, e := range list.Items {
			if e.Action == "Auditing" {
				got = append(got, e.InvolvedObject.Name+" "+e.Reason)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("events %q, want %q", got, want)
		}
		return nil
	})
}

// waitForGauges waits until the scheduler's gauges say what capacity does, which must strand this much.
func waitForGauges(h *harness.Harness, scheduler *sandbox.Process, stranded capacity.Amounts) {
	h.T.Helper()
	r, _ := report[capacity.Report](h, "capacity")
	if len(r.Pools) != 1 || !maps.Equal(r.Pools[0].Stranded, stranded) {
		h.T.Fatalf("capacity = %+v, want %v stranded", r, stranded)
	}
	free := maps.Clone(r.Pools[0].Free)
	maps.Copy(free, r.Pools[0].FreeDRADevices)
	for name, amount := range stranded {
		h.WaitMetric(scheduler, float64(amount), "numafit_resource_stranded", fmt.Sprintf("resource=%q", name))
		h.WaitMetric(scheduler, float64(free[name]), "numafit_resource_free", fmt.Sprintf("resource=%q", name))
	}
}

func TestRunningPodsAreAuditedWhoeverBoundThem(t *testing.T) {
	h := harness.New(t)
	spec := harness.Zones(8, 8)
	spec.Config.TopologyPolicy = kubelet.PolicyBestEffort
	node := h.AddNode(spec)
	h.StartUpdater(node)
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{})
	asks := pods.Annotation(fit.AlignmentAnnotation, "single-numa-node")
	h.WaitRunning(h.Create(pods.Pinned("first", 6)))
	h.WaitRunning(h.Create(pods.Pinned("second", 6)))
	split := h.WaitRunning(h.Create(pods.Pinned("split", 3, pods.OnNode(node.Name))))
	small := pods.App("app", pods.Amount("cpu", "100m"))
	h.WaitRunning(h.Create(pods.New("burstable", small, pods.Burstable(), asks)))
	h.WaitRunning(h.Create(pods.New("misspelt", small, pods.Annotation("numafit.io/aligment", "restricted"))))

	waitForAudit(h, scheduler, map[string]float64{"aligned": 2, "split": 1, "not_pinned": 1, "unknown_annotation": 1})
	waitForAuditEvents(h, "burstable PodNotPinned", "misspelt UnknownAnnotation", "split PodSplit")
	waitForFindings(h, "split", "not_pinned", "unknown_annotation")
	if r, _ := report[explain.Report](h, "explain", split.Name); r.Pods[0].Bound.Alignment.Message != "it has CPUs in zones 0,1" {
		t.Errorf("explain = %+v", r.Pods[0].Bound)
	}

	// A new leader finds the same, and adds an event only for a pod that has none.
	scheduler.Kill()
	h.Delete(split)
	h.WaitRunning(h.Create(pods.New("later", small, pods.Burstable(), asks, pods.OnNode(node.Name))))
	scheduler = h.StartScheduler(sandbox.SchedulerOptions{})
	waitForAudit(h, scheduler, map[string]float64{"aligned": 2, "split": 0, "not_pinned": 2, "unknown_annotation": 1})
	waitForAuditEvents(h, "burstable PodNotPinned", "later PodNotPinned", "misspelt UnknownAnnotation", "split PodSplit")
}

func TestTheGaugesShowWhatADaemonSetsMemoryStrands(t *testing.T) {
	h := harness.New(t)
	spec := harness.Zones(8, 8)
	spec.Config.TopologyPolicy, spec.Config.MemoryPolicy = kubelet.PolicyRestricted, kubelet.MemoryStatic
	spec.Machine.Devices, spec.Labels = kubelet.DevicesPerZone(pods.GPU, 4, 4), map[string]string{"example.com/pool": "training"}
	node := h.AddNode(spec)
	h.StartUpdater(node)
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{Args: map[string]any{"poolLabel": "example.com/pool"}})
	h.WaitRunning(h.Create(pods.New("exporter", pods.App("app", pods.Amount("cpu", "200m")), func(pod *v1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "exporter", UID: "exporter", Controller: new(true)}}
	})))
	h.WaitReported(node)
	h.WaitUnschedulable(h.Create(pods.New("train", pods.App("app", pods.CPU(12), pods.Memory("100Gi"), pods.GPUs(8)))))

	waitForGauges(h, scheduler, capacity.Amounts{"cpu": 12, pods.GPU: 8})
	h.WaitMetric(scheduler, 8, "numafit_pool_resource_stranded", `pool="training"`, fmt.Sprintf("resource=%q", pods.GPU))
	waitForFindings(h, "daemonset_memory")
}
