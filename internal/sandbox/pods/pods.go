// Package pods builds pods for tests and benchmarks, in the form in which an API server stores them.
//
//	pods.New("trainer", pods.Init("fetch", pods.CPU(1)), pods.App("train", pods.CPU(8), pods.GPUs(2)))
package pods

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

const (
	// GPU is the extended resource that GPUs asks for.
	GPU = "example.com/gpu"
	// SchedulerName is the profile of the shipped scheduler configuration.
	SchedulerName = "topo-aware-scheduler"
)

// Option changes a pod that is being built.
type Option func(*v1.Pod)

// New returns a pod for numafit's scheduler in the default namespace. It has a fresh UID, which an
// API server replaces.
func New(name string, options ...Option) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: uuid.NewUUID()},
		Spec:       v1.PodSpec{SchedulerName: SchedulerName},
	}
	for _, option := range options {
		option(pod)
	}
	return pod
}

// Pinned returns a Guaranteed pod with one container, "app", of that many CPUs.
func Pinned(name string, cpus int, options ...Option) *v1.Pod {
	return New(name, append([]Option{App("app", CPU(cpus))}, options...)...)
}

// App adds an app container whose requests equal its limits. If it asks for CPU and not for memory
// it gets 128Mi, so that it is Guaranteed.
func App(name string, resources ...v1.ResourceList) Option {
	return func(p *v1.Pod) { p.Spec.Containers = append(p.Spec.Containers, container(name, resources)) }
}

// Init adds a plain init container, with resources as for App.
func Init(name string, resources ...v1.ResourceList) Option {
	return func(p *v1.Pod) { p.Spec.InitContainers = append(p.Spec.InitContainers, container(name, resources)) }
}

// Sidecar adds a restartable init container, with resources as for App.
func Sidecar(name string, resources ...v1.ResourceList) Option {
	return func(p *v1.Pod) {
		c := container(name, resources)
		c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		p.Spec.InitContainers = append(p.Spec.InitContainers, c)
	}
}

func container(name string, resources []v1.ResourceList) v1.Container {
	all := v1.ResourceList{}
	for _, list := range resources {
		maps.Copy(all, list)
	}
	if !all.Cpu().IsZero() && all.Memory().IsZero() {
		all[v1.ResourceMemory] = resource.MustParse("128Mi")
	}
	return v1.Container{Name: name, Image: "pause", Resources: v1.ResourceRequirements{Requests: all, Limits: all.DeepCopy()}}
}

// Burstable drops the CPU limits of the app containers added so far.
func Burstable() Option {
	return func(p *v1.Pod) {
		for _, c := range p.Spec.Containers {
			delete(c.Resources.Limits, v1.ResourceCPU)
		}
	}
}

// OnNode binds the pod beforehand, so that no scheduler sees it pending.
func OnNode(name string) Option { return func(p *v1.Pod) { p.Spec.NodeName = name } }

// Selecting confines the pod to the nodes with a label.
func Selecting(key, value string) Option {
	return func(p *v1.Pod) { p.Spec.NodeSelector = map[string]string{key: value} }
}

// Scheduler gives the pod to another scheduler.
func Scheduler(name string) Option { return func(p *v1.Pod) { p.Spec.SchedulerName = name } }

// PriorityClass sets the pod's priority class.
func PriorityClass(name string) Option { return func(p *v1.Pod) { p.Spec.PriorityClassName = name } }

// Label sets a label.
func Label(key, value string) Option {
	return func(p *v1.Pod) { metav1.SetMetaDataLabel(&p.ObjectMeta, key, value) }
}

// Annotation sets an annotation.
func Annotation(key, value string) Option {
	return func(p *v1.Pod) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, key, value) }
}

// CPU is a whole number of CPUs.
func CPU(n int) v1.ResourceList { return Count("cpu", n) }

// Memory is an amount of memory, such as "4Gi".
func Memory(amount string) v1.ResourceList { return Amount("memory", amount) }

// GPUs is a number of devices of the resource GPU.
func GPUs(n int) v1.ResourceList { return Count(GPU, n) }

// Count is a whole number of any resource.
func Count(name string, n int) v1.ResourceList {
	return v1.ResourceList{v1.ResourceName(name): *resource.NewQuantity(int64(n), resource.DecimalSI)}
}

// Amount is a quantity of any resource, such as "500m" of "cpu". It panics if that is no quantity.
func Amount(name, amount string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceName(name): resource.MustParse(amount)}
}
