package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// publishSlices plays the node's DRA drivers. The Node owns the slices, so the garbage collector removes them with it.
func (n *Node) publishSlices(ctx context.Context) error {
	owner := metav1.NewControllerRef(n.object.Load(), v1.SchemeGroupVersion.WithKind("Node"))
	for _, slice := range n.Slices {
		slice = slice.DeepCopy()
		slice.OwnerReferences = []metav1.OwnerReference{*owner}
		if _, err := n.cluster.Client.ResourceV1().ResourceSlices().Create(ctx, slice, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("publishing the devices of %s on node %s: %w", slice.Spec.Driver, n.Name, err)
		}
	}
	return nil
}

// extendedClaim stands for the claim that the scheduler makes for extended resources, which has no name in the pod's spec.
const extendedClaim = ""

// reservedClaims reads a pod's claims, by their names in the pod. Like PrepareResources in the kubelet's
// pkg/kubelet/cm/dra/manager.go, it fails unless each is reserved for the pod or its group.
func (n *Node) reservedClaims(ctx context.Context, pod *v1.Pod) (map[string]*resourceapi.ResourceClaim, error) {
	objects := map[string]*string{}
	for _, c := range pod.Spec.ResourceClaims {
		objects[c.Name] = c.ResourceClaimName
	}
	for _, generated := range pod.Status.ResourceClaimStatuses {
		objects[generated.Name] = generated.ResourceClaimName
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		objects[extendedClaim] = &status.ResourceClaimName
	}
	reserved := map[string]*resourceapi.ResourceClaim{}
	for name, object := range objects {
		if object == nil {
			return nil, fmt.Errorf("the claim %q of pod %s has not been made", name, pod.Name)
		}
		claim, err := n.cluster.Client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, *object, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(claim.Status.ReservedFor, func(user resourceapi.ResourceClaimConsumerReference) bool {
			group := pod.Spec.SchedulingGroup
			return user.UID == pod.UID || user.Resource == "podgroups" && group != nil && user.Name == *group.PodGroupName
		}) {
			return nil, fmt.Errorf("the claim %s is not reserved for pod %s", claim.Name, pod.Name)
		}
		reserved[name] = claim
	}
	return reserved, nil
}

// prepareClaims waits until the pod may use its claims, and reports whether it is still to start. A real kubelet
// admits a pod whatever its claims, and then keeps it in ContainerCreating.
func (w *worker) prepareClaims() bool {
	return Poll(w.active, func(ctx context.Context) error {
		_, err := w.node.reservedClaims(ctx, w.pod)
		return err
	}) == nil
}

// Placement is where one container's CPUs and claimed devices really are.
type Placement struct {
	Container string
	// CPUZones are the IDs of the zones of its exclusive CPUs, ascending.
	CPUZones []int
	Devices  []ClaimedDevice
}

// ClaimedDevice is a device that was allocated to a claim.
type ClaimedDevice struct {
	// Request is "request/subrequest" for a choice from a prioritized list.
	Request, Driver, Name string
	// Zone is the value of its integer attribute with "numa" in the name, or else the zone of the
	// machine's PCI device that it names. It is negative if there is none.
	Zone int
}

// Split reports whether the container has exclusive CPUs, and a device in a zone where it has none.
func (p Placement) Split() bool {
	return len(p.CPUZones) > 0 && slices.ContainsFunc(p.Devices, func(d ClaimedDevice) bool {
		return d.Zone >= 0 && !slices.Contains(p.CPUZones, d.Zone)
	})
}

// Placements returns the placement of each container of a running pod, init containers first. The CPUs are the CPU
// manager's, and the devices' zones are those in NodeSpec.Slices. The pod must have been read since its binding.
func (n *Node) Placements(ctx context.Context, pod *v1.Pod) ([]Placement, error) {
	claims, err := n.reservedClaims(ctx, pod)
	if err != nil {
		return nil, err
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	placements := make([]Placement, len(containers))
	for i, holding := range n.Kubelet.Holdings(pod) {
		p := &placements[i]
		p.Container = holding.Container
		for _, core := range n.Machine.Cores() {
			if slices.ContainsFunc(core.Threads, holding.CPUs.Contains) {
				p.CPUZones = append(p.CPUZones, core.Zone)
			}
		}
		p.CPUZones = slices.Compact(p.CPUZones)
		for _, use := range claimsUsedBy(pod, &containers[i]) {
			for _, result := range claims[use.Name].Status.Allocation.Devices.Results {
				if request, _, _ := strings.Cut(result.Request, "/"); use.Request == "" || use.Request == request {
					p.Devices = append(p.Devices, ClaimedDevice{Request: result.Request, Driver: result.Driver, Name: result.Device, Zone: n.zoneOf(result)})
				}
			}
		}
	}
	return placements, nil
}

func claimsUsedBy(pod *v1.Pod, c *v1.Container) []v1.ResourceClaim {
	uses := slices.Clone(c.Resources.Claims)
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		for _, mapping := range status.RequestMappings {
			if mapping.ContainerName == c.Name {
				uses = append(uses, v1.ResourceClaim{Name: extendedClaim, Request: mapping.RequestName})
			}
		}
	}
	return uses
}

func (n *Node) zoneOf(result resourceapi.DeviceRequestAllocationResult) int {
	for _, slice := range n.Slices {
		i := slices.IndexFunc(slice.Spec.Devices, func(d resourceapi.Device) bool { return d.Name == result.Device })
		if i < 0 || slice.Spec.Driver != result.Driver || slice.Spec.Pool.Name != result.Pool {
			continue
		}
		for name, value := range slice.Spec.Devices[i].Attributes {
			if value.IntValue != nil && strings.Contains(string(name), "numa") {
				return int(*value.IntValue)
			}
		}
		return n.zoneOnPCI(&slice.Spec.Devices[i])
	}
	return -1
}

// zoneOnPCI goes by a device's address, or else by its root.
func (n *Node) zoneOnPCI(device *resourceapi.Device) int {
	zone := -1
	for _, value := range device.Attributes {
		for _, pci := range n.Machine.PCI {
			switch ptr.Deref(value.StringValue, "") {
			case pci.Address:
				return pci.Zone
			case pci.Root:
				zone = pci.Zone
			}
		}
	}
	return zone
}

// SharedDevice returns an error if two of the claims have been allocated the same exclusive device.
func SharedDevice(claims []resourceapi.ResourceClaim) error {
	owners := map[[3]string]string{}
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.ShareID != nil || result.AdminAccess != nil && *result.AdminAccess {
				continue
			}
			id := [...]string{result.Driver, result.Pool, result.Device}
			if other, taken := owners[id]; taken {
				return fmt.Errorf("the device %s is allocated to the claims %s and %s", strings.Join(id[:], "/"), other, claim.Name)
			}
			owners[id] = claim.Name
		}
	}
	return nil
}
