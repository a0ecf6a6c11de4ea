package cluster

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/cli/manifest"
)

// Most of a large cluster's bytes are in fields that no answer depends on. They
// are dropped as each object is read.

// unused are those of the dropped fields that need not even be decoded from a file.
var unused = []manifest.Unused{
	manifest.FieldsOfType[[]metav1.ManagedFieldsEntry](),
	manifest.FieldsOfType[[]v1.ContainerImage](),
	manifest.FieldsOfType[[]v1.EnvVar](),
	manifest.FieldsOfType[[]v1.VolumeMount](),
	manifest.FieldsOfType[[]v1.VolumeMountStatus](),
	manifest.FieldsOfType[*v1.Probe](),
	manifest.FieldsOfType[*v1.SecurityContext](),
	manifest.FieldsOfType[*v1.ProjectedVolumeSource](),
	manifest.FieldsOfType[*v1.ContainerUser](),
	manifest.FieldsOfType[*v1.ConfigMapVolumeSource](),
	manifest.FieldsOfType[*v1.SecretVolumeSource](),
	manifest.FieldsOfType[*v1.PodSecurityContext](),
	manifest.FieldsOfType[[]v1.PodIP](),
	manifest.FieldsOfType[[]v1.HostIP](),
}

// trimmer drops the fields, and has pods share their equal maps. So a pod must be
// copied deeply before it is changed. It is safe for concurrent use.
type trimmer struct {
	amounts sharedMaps[v1.ResourceList, v1.ResourceName, resource.Quantity]
	strings sharedMaps[map[string]string, string, string]
}

func (*trimmer) trimNode(node *v1.Node) {
	node.ManagedFields, node.Status.Images = nil, nil
}

func (t *trimmer) trimPod(pod *v1.Pod) {
	pod.ManagedFields, pod.Spec.EphemeralContainers, pod.Status.EphemeralContainerStatuses = nil, nil, nil
	pod.Spec.SecurityContext, pod.Status.PodIPs, pod.Status.HostIPs = nil, nil, nil
	delete(pod.Annotations, v1.LastAppliedConfigAnnotation)
	t.strings.share(&pod.Labels)
	t.strings.share(&pod.Annotations)
	t.strings.share(&pod.Spec.NodeSelector)
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Command, c.Args, c.Env, c.VolumeMounts = nil, nil, nil, nil
			c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.SecurityContext = nil, nil, nil, nil
			t.shareResources(&c.Resources)
		}
	}
	// Only persistent volumes can limit where a pod runs.
	pod.Spec.Volumes = append([]v1.Volume(nil), slices.DeleteFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return v.PersistentVolumeClaim == nil && v.Ephemeral == nil
	})...)
	t.amounts.share(&pod.Status.AllocatedResources)
	t.shareResources(pod.Status.Resources)
	for _, statuses := range [][]v1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			s := &statuses[i]
			s.VolumeMounts, s.User, s.ImageID = nil, nil, ""
			t.amounts.share(&s.AllocatedResources)
			t.shareResources(s.Resources)
		}
	}
}

func (t *trimmer) shareResources(r *v1.ResourceRequirements) {
	if r != nil {
		t.amounts.share(&r.Requests)
		t.amounts.share(&r.Limits)
	}
}
