package report

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// Pod is what a report needs to know of a pod in the API server. It is immutable.
type Pod struct {
	name types.NamespacedName
	// uid is the kubelet's, which for a static pod is not the API server's.
	uid    types.UID
	static bool

	admitted, terminating, ended bool

	// pinned says that the scheduler waits for the pod to be reported, even if it holds nothing.
	pinned bool
	// podLevel says that the pod sets spec.resources.
	podLevel   bool
	containers []podinfo.Container
}

// Summarize keeps what a report needs of a pod.
func Summarize(pod *v1.Pod) *Pod {
	uid, static := podinfo.KubeletUID(pod)
	return &Pod{
		name:        types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name},
		uid:         uid,
		static:      static,
		admitted:    podinfo.Admitted(pod),
		terminating: pod.DeletionTimestamp != nil,
		ended:       podinfo.Terminal(pod),
		pinned:      podinfo.Pinned(pod),
		podLevel:    podinfo.HasPodLevelResources(pod),
		containers:  podinfo.Containers(pod),
	}
}

// UID returns the UID under which the kubelet knows the pod.
func (p *Pod) UID() types.UID { return p.uid }

// Name returns the pod's namespace and name.
func (p *Pod) Name() types.NamespacedName { return p.name }

// Ended reports whether the pod's phase is terminal.
func (p *Pod) Ended() bool { return p.ended }

// dependsOnVersion reports whether kubelets of different versions give the pod different things.
func (p *Pod) dependsOnVersion() bool {
	usesDRA := func(c podinfo.Container) bool {
		return slices.ContainsFunc(c.Requests, func(r podinfo.Request) bool { return r.DRA })
	}
	return p.pinned && !p.ended && (p.podLevel || slices.ContainsFunc(p.containers, usesDRA))
}

func (p *Pod) container(name string) *podinfo.Container {
	if i := slices.IndexFunc(p.containers, func(c podinfo.Container) bool { return c.Name == name }); i >= 0 {
		return &p.containers[i]
	}
	return nil
}

// requested returns how much of a resource the kubelet's managers would give a container.
func requested(c *podinfo.Container, resource v1.ResourceName) int64 {
	if i := slices.IndexFunc(c.Requests, func(r podinfo.Request) bool { return r.Name == string(resource) }); i >= 0 {
		return c.Requests[i].Amount
	}
	return 0
}
