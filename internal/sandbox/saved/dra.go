package saved

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/sandbox"
)

// extendedClaim names, in a pod's copy, the claim that the scheduler made for extended resources.
const extendedClaim = "sandbox-extended-resources"

// restoreDevices publishes the node's own ResourceSlices, and creates the classes and taint rules that the cluster still lacks.
func (n *Node) restoreDevices(ctx context.Context, client kubernetes.Interface, node *sandbox.Node) {
	api, create := client.ResourceV1(), metav1.CreateOptions{}
	created := func(kind, name string, err error) bool {
		if err != nil && !apierrors.IsAlreadyExists(err) {
			n.note("the %s %s is left out: %v", kind, name, err)
		}
		return err == nil
	}
	for _, saved := range n.dra.Slices {
		if ptr.Deref(saved.Spec.NodeName, "") == n.Spec.Name {
			slice, err := api.ResourceSlices().Create(ctx, &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: saved.Name}, Spec: saved.Spec}, create)
			if created("ResourceSlice", saved.Name, err) {
				node.Slices = append(node.Slices, slice)
			}
		}
	}
	if len(node.Slices) == 0 {
		return
	}
	for _, saved := range n.dra.Classes {
		_, err := api.DeviceClasses().Create(ctx, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: saved.Name}, Spec: saved.Spec}, create)
		created("DeviceClass", saved.Name, err)
	}
	for _, saved := range n.dra.TaintRules {
		_, err := api.DeviceTaintRules().Create(ctx, &resourceapi.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: saved.Name}, Spec: saved.Spec}, create)
		created("DeviceTaintRule", saved.Name, err)
	}
}

// copyClaims points a pod's copy at the saved pod's allocated claims, and returns those. It notes a claim that the files lack.
func (n *Node) copyClaims(saved, pod *v1.Pod) (claims []*resourceapi.ResourceClaim) {
	add := func(name, object string, usesOf func(*v1.Container) []v1.ResourceClaim) {
		i := slices.IndexFunc(n.dra.Claims, func(c *resourceapi.ResourceClaim) bool { return c.Namespace == saved.Namespace && c.Name == object })
		if i < 0 || n.dra.Claims[i].Status.Allocation == nil {
			n.note("the pod %s/%s runs without its claim %s, whose allocation is not in the files", saved.Namespace, saved.Name, object)
			return
		}
		claims = append(claims, n.dra.Claims[i])
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, v1.PodResourceClaim{Name: name, ResourceClaimName: &object})
		for i := range saved.Spec.InitContainers {
			uses := &pod.Spec.InitContainers[i].Resources.Claims
			*uses = append(*uses, usesOf(&saved.Spec.InitContainers[i])...)
		}
		for i := range saved.Spec.Containers {
			uses := &pod.Spec.Containers[i].Resources.Claims
			*uses = append(*uses, usesOf(&saved.Spec.Containers[i])...)
		}
	}
	for _, ref := range saved.Spec.ResourceClaims {
		if object, _, _ := resourceclaim.Name(saved, &ref); object != nil {
			add(ref.Name, *object, func(c *v1.Container) []v1.ResourceClaim {
				return slices.DeleteFunc(slices.Clone(c.Resources.Claims), func(use v1.ResourceClaim) bool { return use.Name != ref.Name })
			})
		}
	}
	if status := saved.Status.ExtendedResourceClaimStatus; status != nil {
		add(extendedClaim, status.ResourceClaimName, func(c *v1.Container) (uses []v1.ResourceClaim) {
			for _, mapping := range status.RequestMappings {
				if mapping.ContainerName == c.Name {
					uses = append(uses, v1.ResourceClaim{Name: extendedClaim, Request: mapping.RequestName})
				}
			}
			return uses
		})
	}
	return claims
}

// reserve gives a pod a copy of a saved claim, with the devices that it had. Another pod may have made the copy.
func reserve(ctx context.Context, client kubernetes.Interface, saved *resourceapi.ResourceClaim, pod *v1.Pod) error {
	api := client.ResourceV1().ResourceClaims(saved.Namespace)
	// The claim controller deallocates only claims with the scheduler's finalizer.
	meta := metav1.ObjectMeta{Name: saved.Name, Finalizers: []string{resourceapi.Finalizer}}
	_, err := api.Create(ctx, &resourceapi.ResourceClaim{ObjectMeta: meta, Spec: saved.Spec}, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			claim, err := api.Get(ctx, saved.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			claim.Status.Allocation = saved.Status.Allocation
			claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
			_, err = api.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("restoring its claim %s: %w", saved.Name, err)
	}
	return nil
}
