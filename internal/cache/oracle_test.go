package cache_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/snapshot"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

const nodeName = "node"

// oracle is the kubelet's real managers, with the updater's real logic beside them.
type oracle struct {
	tb       testing.TB
	kubelet  *kubelet.Kubelet
	reader   *snapshot.Reader
	hardware *sysfs.Topology
	settings nrt.Kubelet
}

func newOracle(tb testing.TB, machine kubelet.Machine, config kubelet.Config) *oracle {
	k, err := kubelet.New(machine, config)
	must(tb, err)
	hardware, err := sysfs.ReadFS(machine.Sysfs())
	must(tb, err)
	config = k.Config()
	return &oracle{
		tb: tb, kubelet: k, hardware: hardware,
		reader: &snapshot.Reader{PodResources: k.PodResources(), Checkpoints: checkpoint.Store{Dir: k.StateDir()}},
		settings: nrt.Kubelet{
			TopologyPolicy: config.TopologyPolicy, TopologyScope: config.TopologyScope, TopologyOptions: config.TopologyOptions,
			CPUPolicy: config.CPUPolicy, CPUOptions: config.CPUOptions, MemoryPolicy: config.MemoryPolicy,
		},
	}
}

// topology returns what a publisher would write now, or nil if it would wait.
func (o *oracle) topology(pods []*v1.Pod, by publisher) *v1alpha2.NodeResourceTopology {
	report, err := o.reader.Snapshot(o.tb.Context(), o.hardware, o.settings, pods)
	if errors.Is(err, snapshot.ErrUnsettled) {
		return nil
	}
	must(o.tb, err)
	if by == withoutFingerprint {
		report.Fingerprint = ""
	}
	topology, err := nrt.Encode(nodeName, report)
	must(o.tb, err)
	if by != numafit {
		topology.Attributes = slices.DeleteFunc(topology.Attributes, func(a v1alpha2.AttributeInfo) bool {
			return strings.HasPrefix(a.Name, "numafit.io/")
		})
	}
	return topology
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func oldNode() *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName, CreationTimestamp: metav1.NewTime(epoch.Add(-time.Hour))}}
}

// bound, admitted and started return a pod as the API server has it at that stage.

func bound(pod *v1.Pod) *v1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.NodeName = nodeName
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionTrue}}
	return pod
}

func admitted(pod *v1.Pod, at time.Time) *v1.Pod {
	pod = bound(pod)
	pod.Status.StartTime = &metav1.Time{Time: at}
	pod.Status.ContainerStatuses = nil
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, v1.ContainerStatus{Name: c.Name})
	}
	return pod
}

func started(pod *v1.Pod, at time.Time) *v1.Pod {
	pod = admitted(pod, at)
	pod.Status.Phase = v1.PodRunning
	for i := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[i].State.Running = &v1.ContainerStateRunning{}
	}
	return pod
}
