package kubelet

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// maxPods is above the kubelet's default, so that a test can run 110 pinned pods beside others.
const maxPods = 250

// Totals returns the capacity and allocatable of the node's status.
func (k *Kubelet) Totals() (capacity, allocatable v1.ResourceList) {
	capacity = v1.ResourceList{
		v1.ResourceCPU:              *resource.NewQuantity(int64(k.info.NumCores), resource.DecimalSI),
		v1.ResourceMemory:           *resource.NewQuantity(int64(k.info.MemoryCapacity), resource.BinarySI),
		v1.ResourceEphemeralStorage: *resource.NewQuantity(500*GiB, resource.BinarySI),
		v1.ResourcePods:             *resource.NewQuantity(maxPods, resource.DecimalSI),
	}
	withheld := k.Config().reservation()
	memory := withheld[v1.ResourceMemory]
	for _, size := range k.machine.pageSizes() {
		pool := resource.NewQuantity(0, resource.BinarySI)
		for _, z := range k.machine.Zones {
			pool.Set(pool.Value() + size*int64(z.HugePages[size]))
		}
		capacity[corehelper.HugePageResourceName(*resource.NewQuantity(size, resource.BinarySI))] = *pool
		memory.Add(*pool)
	}
	withheld[v1.ResourceMemory] = memory

	allocatable = capacity.DeepCopy()
	for name, amount := range withheld {
		left := allocatable[name]
		left.Sub(amount)
		allocatable[name] = left
	}
	all, healthy, _ := k.current.Load().devices.GetCapacity(discard)
	maps.Copy(capacity, all)
	maps.Copy(allocatable, healthy)
	return capacity, allocatable
}

// AdmitOn is Admit followed by the kubelet's check against the node as a whole, which rejects
// with reasons such as OutOfcpu and NodeAffinity.
func (k *Kubelet) AdmitOn(node *v1.Node, pod *v1.Pod) Result {
	result := k.Admit(pod)
	if !result.Admit {
		return result
	}
	handler := lifecycle.NewPredicateAdmitHandler(
		func(context.Context, bool) (*v1.Node, error) { return node, nil },
		noPreemption{}, k.current.Load().devices.UpdatePluginResources)
	others := slices.DeleteFunc(k.Pods(), func(p *v1.Pod) bool { return p.UID == pod.UID })
	result = handler.Admit(quiet, &lifecycle.PodAdmitAttributes{Pod: pod, OtherPods: others, Operation: lifecycle.AddOperation})
	if !result.Admit {
		k.Remove(pod.UID)
	}
	return result
}

// noPreemption lets a failure stand, where a real kubelet would evict pods for a critical one.
type noPreemption struct{}

func (noPreemption) HandleAdmissionFailure(_ context.Context, _ *v1.Pod, reasons []lifecycle.PredicateFailureReason, _ lifecycle.Operation) ([]lifecycle.PredicateFailureReason, error) {
	return reasons, nil
}
