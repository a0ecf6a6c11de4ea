package snapshot

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
)

// annotationConfigHash is a mirror pod's note of the UID under which the kubelet runs the static pod.
const annotationConfigHash = "kubernetes.io/config.hash"

// Pod is the little that a snapshot needs of an API pod. It is immutable.
type Pod struct {
	name types.NamespacedName
	// uid is the kubelet's, which for a static pod is not the API server's.
	uid    types.UID
	static bool

	admitted, terminating, ended bool

	guaranteed bool
	// podLevel says that the pod sets spec.resources, which takes its containers out of the static policies.
	podLevel   bool
	containers []container
}

// container is what the kubelet would give one container if every manager were on.
type container struct {
	name string
	// transient marks a plain init container.
	transient bool
	cpus      int
	memory    int64
	devices   map[string]int
}

// Summarize keeps what a snapshot needs of a pod.
func Summarize(pod *v1.Pod) *Pod {
	status := &pod.Status
	p := &Pod{
		name:        types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name},
		uid:         pod.UID,
		admitted:    len(status.ContainerStatuses)+len(status.InitContainerStatuses) > 0 || status.Phase == v1.PodRunning,
		terminating: pod.DeletionTimestamp != nil,
		ended:       status.Phase == v1.PodSucceeded || status.Phase == v1.PodFailed,
		guaranteed:  guaranteed(pod),
		podLevel:    resourcehelper.IsPodLevelResourcesSet(pod),
	}
	if hash, ok := pod.Annotations[v1.MirrorPodAnnotationKey]; ok {
		p.static, p.uid = true, types.UID(cmp.Or(pod.Annotations[annotationConfigHash], hash, string(pod.UID)))
	}
	for i := range pod.Spec.InitContainers {
		c := &pod.Spec.InitContainers[i]
		p.add(pod, c, c.RestartPolicy == nil || *c.RestartPolicy != v1.ContainerRestartPolicyAlways)
	}
	for i := range pod.Spec.Containers {
		p.add(pod, &pod.Spec.Containers[i], false)
	}
	return p
}

func (p *Pod) add(pod *v1.Pod, spec *v1.Container, transient bool) {
	c := container{name: spec.Name, transient: transient}
	if p.guaranteed && !p.podLevel {
		if milli := spec.Resources.Requests.Cpu().MilliValue(); milli%1000 == 0 {
			c.cpus = int(milli / 1000)
		}
		c.memory = spec.Resources.Requests.Memory().Value()
	}
	for name, limit := range spec.Resources.Limits {
		if !strings.Contains(string(name), "/") {
			continue
		}
		if c.devices == nil {
			c.devices = map[string]int{}
		}
		c.devices[string(name)] = int(limit.Value())
	}
	if claim := pod.Status.ExtendedResourceClaimStatus; claim != nil {
		// A DRA driver serves these, whatever device plugin has the same name.
		for _, m := range claim.RequestMappings {
			if _, ok := c.devices[m.ResourceName]; ok && m.ContainerName == c.name {
				c.devices[m.ResourceName] = 0
			}
		}
	}
	p.containers = append(p.containers, c)
}

func guaranteed(pod *v1.Pod) bool {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass == v1.PodQOSGuaranteed
	}
	loose := func(r *v1.ResourceRequirements) bool {
		return r.Limits.Cpu().IsZero() || !r.Limits.Cpu().Equal(*r.Requests.Cpu()) ||
			r.Limits.Memory().IsZero() || !r.Limits.Memory().Equal(*r.Requests.Memory())
	}
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		return !loose(pod.Spec.Resources)
	}
	looseContainer := func(c v1.Container) bool { return loose(&c.Resources) }
	return !slices.ContainsFunc(pod.Spec.InitContainers, looseContainer) && !slices.ContainsFunc(pod.Spec.Containers, looseContainer)
}

// aligned reports whether the scheduler waits to see the pod covered, even if it holds nothing.
func (p *Pod) aligned() bool {
	return p.guaranteed || slices.ContainsFunc(p.containers, func(c container) bool { return len(c.devices) > 0 })
}

func (p *Pod) container(name string) *container {
	for i := range p.containers {
		if p.containers[i].name == name {
			return &p.containers[i]
		}
	}
	return nil
}
