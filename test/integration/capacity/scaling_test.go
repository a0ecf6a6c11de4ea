package capacity

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/autoscaler"
	"github.com/numafit/numafit/test/integration/harness"
)

// demo starts the three nodes and the 18 pods of `make demo`, of which six wait.
func (c *cluster) demo() *pool {
	p := c.addPool("demo", 3, sandbox.NodeSpec{
		Machine: kubelet.Machine{Zones: kubelet.UniformZones(2, 8, 64*kubelet.GiB), ThreadsPerCore: 2, Devices: kubelet.DevicesPerZone(pods.GPU, 3, 3)},
		Config: kubelet.Config{
			TopologyPolicy: kubelet.PolicySingleNUMANode, CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic, ReservedCPUs: cpuset.New(0, 1),
		},
	})
	objects, err := sandbox.ReadObjects(c.Manifest("examples/demo-workload.yaml"))
	c.Must(err)
	var workload appsv1.Deployment
	c.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(objects[0].Object, &workload))
	c.Replicas(int(*workload.Spec.Replicas), &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: workload.Name}, Spec: workload.Spec.Template.Spec})
	c.WaitTally(sandbox.Tally{Admitted: 12, Unschedulable: 6})
	return p
}

func TestTheDemosPodsAllRunOnSlowNodes(t *testing.T) {
	c := newCluster(harness.Parallel(t), autoscaler.ClusterAutoscaler)
	// The controller makes a pass or more during each step of a node's start.
	c.stage = 2500 * time.Millisecond
	controller := c.startController()
	p := c.demo()
	refused := time.Now()
	c.waitPlaceholders(3)
	t.Logf("the placeholders were there %v after the last refusal", time.Since(refused).Round(100*time.Millisecond))

	c.autoscaleUntil(sandbox.Tally{Admitted: 18})
	c.wantAdded(p, 2, 3)
	c.waitPlaceholders(0)
	c.WaitMetric(controller, 0, metric+"placeholders")
	c.WaitMetric(controller, 0, metric+"failures_total")
}

func TestTwoOfTheDemosPodsWaitUntilTheControllerRuns(t *testing.T) {
	c := newCluster(harness.Parallel(t), autoscaler.Karpenter)
	p := c.demo()
	c.autoscaleUntil(sandbox.Tally{Admitted: 16, Unschedulable: 2})
	c.wantAdded(p, 1, 1)

	c.startController()
	c.autoscaleUntil(sandbox.Tally{Admitted: 18})
	c.wantAdded(p, 2, 3)
}

func TestUnlikeShapesInTwoPools(t *testing.T) {
	c := newCluster(harness.Parallel(t), autoscaler.ClusterAutoscaler)
	withGPUs := harness.Zones(7, 7)
	withGPUs.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 2, 2)
	withGPUs.Edit = func(node *v1.Node) { node.Spec.Taints = []v1.Taint{{Key: "gpu", Effect: v1.TaintEffectNoSchedule}} }
	gpus, cpus, idle := c.addPool("gpus", 2, withGPUs), c.addPool("cpus", 2, harness.Zones(11, 11)), c.addPool("idle", 1, harness.Zones(32, 32))

	// Each zone is left with 3 CPUs in one pool and 5 in the other.
	trainer := pods.New("trainer", pods.App("app", pods.CPU(4), pods.GPUs(1)), in(gpus))
	c.Replicas(5, trainer)
	c.Replicas(4, pods.Pinned("first", 6, in(cpus)))
	c.WaitTally(sandbox.Tally{Admitted: 8, Unschedulable: 1})
	c.Replicas(1, pods.Pinned("large", 9, in(cpus)))
	c.Replicas(1, pods.Pinned("medium", 7, in(cpus)))
	c.autoscaleUntil(sandbox.Tally{Admitted: 8, Unschedulable: 3})

	// It lists in pages, as it must where the API server cannot stream.
	c.env = []string{"KUBE_FEATURE_WatchListClient=false"}
	c.startController("-informer-page-size=3")
	c.autoscaleUntil(sandbox.Tally{Admitted: 11})
	c.wantAdded(gpus, 1, 1)
	c.wantAdded(cpus, 1, 2)
	c.wantAdded(idle, 0, 0)
	c.waitPlaceholders(0)
}

func TestAGangGetsNodesForAllItsMembers(t *testing.T) {
	t.Parallel()
	c := newCluster(harness.Own(t, sandbox.WithPodGroups()), autoscaler.Karpenter)
	// The node's totals hold all three members, and its zones two.
	p := c.addPool("gang", 1, harness.Zones(7, 7))
	group := &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Name: "gang"}}
	group.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: 3}
	_, err := c.Client.SchedulingV1beta1().PodGroups(c.Namespace).Create(t.Context(), group, metav1.CreateOptions{})
	c.Must(err)
	c.Replicas(3, pods.Pinned("member", 4, func(pod *v1.Pod) { pod.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: &group.Name} }))
	c.autoscaleUntil(sandbox.Tally{Unschedulable: 3})

	c.startController()
	c.autoscaleUntil(sandbox.Tally{Admitted: 3})
	c.wantAdded(p, 1, 1)
}
