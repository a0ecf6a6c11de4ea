package capacity

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/autoscaler"
	"github.com/numafit/numafit/test/integration/harness"
)

// fragmented starts two full nodes with a phantom slot each, and returns a pod that waits.
func (c *cluster) fragmented() (*pool, *v1.Pod) {
	spec := harness.Zones(7, 7)
	spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 2, 2)
	p := c.addPool("full", 2, spec)
	c.Replicas(4, pods.Pinned("running", 4))
	c.WaitTally(sandbox.Tally{Admitted: 4})
	waiting := c.Create(pods.New("waiting", pods.App("app", pods.CPU(4), pods.GPUs(1))))
	c.WaitUnschedulable(waiting)
	return p, waiting
}

func TestPlaceholdersAreInertAndOutliveNoNeed(t *testing.T) {
	c := newCluster(harness.Parallel(t), autoscaler.Karpenter)
	_, waiting := c.fragmented()
	api := c.Client.CoreV1().Pods(c.home)

	dryRun := c.startController("-no-publish")
	c.WaitLog(dryRun, `outcome="helped" placeholders=2`)
	c.Must(dryRun.Stop(t.Context()))
	if _, err := c.Client.CoreV1().ConfigMaps(c.home).Get(t.Context(), "numafit-capacity", metav1.GetOptions{}); err == nil || len(c.podsIn(c.home)) > 0 {
		t.Error("-no-publish created something")
	}

	controller := c.startController()
	placeholder := c.waitPlaceholders(2)[0]
	c.waitEvent(waiting, "CapacityRequested", "Placeholders in the namespace "+c.home)
	c.WaitMetric(controller, 1, metric+"waiting_pods", `outcome="helped"`)

	binding := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: placeholder.Name}, Target: v1.ObjectReference{Name: c.podsIn(c.Namespace)[0].Spec.NodeName}}
	if err := api.Bind(t.Context(), binding, metav1.CreateOptions{}); err == nil || !strings.Contains(err.Error(), "schedulingGates") {
		t.Errorf("error = %v, want the binding refused for the gate", err)
	}
	// Its exit status is about the whole cluster, which other tests share.
	output, _ := exec.CommandContext(t.Context(), filepath.Join(c.Bin, "kubectl-numa"), "check", "--kubeconfig", c.Kubeconfig, "-o", "json").CombinedOutput()
	if text := string(output); !strings.Contains(text, c.Namespace+"/waiting") || strings.Contains(text, c.home+"/") {
		t.Errorf("want the test's pods listed for their scheduler's name, and no placeholder:\n%s", text)
	}

	t.Log("a crash leaves one unmarked")
	controller.Kill()
	_, err := api.Patch(t.Context(), placeholder.Name, types.StrategicMergePatchType,
		[]byte(`{"status": {"conditions": [{"type": "PodScheduled", "reason": "SchedulingGated"}]}}`), metav1.PatchOptions{}, "status")
	c.Must(err)
	c.Must(controller.Restart())
	if after := c.waitPlaceholders(2)[0]; after.UID != placeholder.UID {
		t.Error("the placeholder was made again")
	}

	t.Log("the controller is stopped")
	c.Must(controller.Stop(t.Context()))
	c.waitPlaceholders(0)

	t.Log("the pod goes while the controller is down")
	c.Must(controller.Restart())
	c.waitPlaceholders(2)
	controller.Kill()
	c.Delete(waiting)
	c.Must(controller.Restart())
	c.waitPlaceholders(0)
}

func TestTheRoundsAreCappedAcrossACrash(t *testing.T) {
	c := newCluster(harness.Parallel(t), autoscaler.ClusterAutoscaler)
	p, waiting := c.fragmented()
	// The pool's new nodes have the same totals, in zones that are too small.
	p.spec.Machine, p.spec.Config = kubelet.Simple(3, 3, 3, 3, 2)
	p.spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 1, 1, 1, 1)
	// Rounds are told apart by the nodes' creation times, which are in whole seconds.
	c.stage = 400 * time.Millisecond
	controller := c.startController("-capacity-max-rounds=2")

	for _, slots := range []int{2, 5} {
		c.waitPlaceholders(slots)
		controller.Kill()
		c.autoscaleUntil(sandbox.Tally{Admitted: 4, Unschedulable: 1})
		c.Must(controller.Restart())
	}

	c.waitEvent(waiting, "CapacityCapped", "in 2 rounds")
	c.WaitMetric(controller, 1, metric+"waiting_pods", `outcome="max_rounds"`)
	c.waitPlaceholders(0)
	c.autoscale()
	c.wantAdded(p, 2, 2)
}

func TestPodsThatGetNoPlaceholderAreToldWhy(t *testing.T) {
	c := newCluster(harness.Parallel(t), autoscaler.ClusterAutoscaler)
	p, waiting := c.fragmented()
	large := c.Create(pods.Pinned("large", 8))
	c.addPool("empty", 1, harness.Zones(3, 3, 3))

	controller := c.startController("-capacity-max-placeholders=1")
	c.waitEvent(large, "CapacityNotRequested", "a new, empty node")
	c.waitEvent(waiting, "CapacityCapped", "more than the 1 placeholders")
	c.WaitMetric(controller, 1, metric+"waiting_pods", `outcome="too_large"`)
	c.WaitMetric(controller, 1, metric+"waiting_pods", `outcome="max_placeholders"`)
	c.waitPlaceholders(0)
	controller.Kill()

	// With this, a placeholder would be larger than its slot.
	_, err := c.Client.CoreV1().LimitRanges(c.home).Create(t.Context(), &v1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Name: "defaults"},
		Spec:       v1.LimitRangeSpec{Limits: []v1.LimitRangeItem{{Type: v1.LimitTypeContainer, Default: pods.Amount("ephemeral-storage", "1Ti")}}},
	}, metav1.CreateOptions{})
	c.Must(err)
	controller = c.startController()
	c.waitEvent(waiting, "PlaceholderFailed", "changed a placeholder's requests")
	c.WaitMetric(controller, 1, metric+"failures_total")
	c.waitPlaceholders(0)
	c.autoscale()
	c.wantAdded(p, 0, 0)
}

func TestAPodThatWaitsForAVolumeHidesNoSlot(t *testing.T) {
	c := newCluster(harness.Parallel(t), autoscaler.ClusterAutoscaler)
	c.fragmented()
	// It would fit a zone, and leave that node's totals too little for the other pod.
	c.WaitUnschedulable(c.Create(pods.Pinned("stuck", 3, func(pod *v1.Pod) {
		claim := &v1.PersistentVolumeClaimVolumeSource{ClaimName: "missing"}
		pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: claim}}}
	})))
	c.startController()
	c.waitPlaceholders(2)
}
