package soak

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// oracle is a copy of a node's kubelet, on which pods can be tried without disturbing that.
type oracle struct {
	*kubelet.Kubelet
	c        *cluster
	node     *node
	replayed int
}

func newOracle(c *cluster, n *node) *oracle {
	return &oracle{Kubelet: newKubelet(c.T, n.NodeSpec), c: c, node: n}
}

// follow replays the node's journal up to so many steps.
func (o *oracle) follow(steps int) *oracle {
	for _, e := range o.node.steps()[o.replayed:steps] {
		_, err := o.Replay(e.Step)
		o.c.Must(err)
	}
	o.replayed = steps
	return o
}

// room returns how many replicas of a pod the node would take, up to most, beside the claims that are allocated.
func (o *oracle) room(pod *v1.Pod, most int, all []resourceapi.ResourceClaim) (count int) {
	stock := o.stockOf(all)
	for ; count < most; count++ {
		replica := pod.DeepCopy()
		replica.UID = uuid.NewUUID()
		defer o.Purge()
		defer o.Remove(replica.UID)
		if !o.Admit(replica).Admit || !stock.serve(replica, o.zonesOf(replica)) {
			break
		}
	}
	return count
}

// zonesOf returns where a pod's devices may be: for a strict pod, the zones of its CPUs.
func (o *oracle) zonesOf(pod *v1.Pod) (zones []int) {
	strict := pod.Spec.SchedulerName == strictProfile || pod.Annotations[alignmentAnnotation] != ""
	for _, core := range o.node.Machine.Cores() {
		if !strict || slices.ContainsFunc(core.Threads, o.Holdings(pod)[0].CPUs.Contains) {
			zones = append(zones, core.Zone)
		}
	}
	return zones
}

// stock is a node's DRA devices.
type stock struct {
	// free has the zone of each free device, by driver.
	free map[string][]int
	// allocated has the zone of each claim's device, by the claim's name, or -1 if it is on another node.
	allocated map[string]int
}

func (o *oracle) stockOf(all []resourceapi.ResourceClaim) stock {
	s, owners := stock{map[string][]int{}, map[string]int{}}, map[string]string{}
	for _, claim := range all {
		if claim.Status.Allocation != nil {
			result := claim.Status.Allocation.Devices.Results[0]
			s.allocated[claim.Name], owners[result.Pool+result.Device] = -1, claim.Name
		}
	}
	for _, slice := range o.node.Slices {
		for _, device := range slice.Spec.Devices {
			zone := int(*device.Attributes[claims.ZoneAttribute].IntValue)
			if owner, taken := owners[o.node.Name+device.Name]; taken {
				s.allocated[owner] = zone
			} else {
				s.free[slice.Spec.Driver] = append(s.free[slice.Spec.Driver], zone)
			}
		}
	}
	return s
}

// serve gives each of a pod's claims a device in one of the zones, if it can.
func (s stock) serve(pod *v1.Pod, zones []int) bool {
	for _, claim := range pod.Spec.ResourceClaims {
		driver, name := nic.Name, string(pod.UID)
		if claim.ResourceClaimName != nil {
			name = *claim.ResourceClaimName
		} else {
			driver = *claim.ResourceClaimTemplateName
		}
		if _, allocated := s.allocated[name]; !allocated {
			i := slices.IndexFunc(s.free[driver], func(zone int) bool { return slices.Contains(zones, zone) })
			if i < 0 {
				return false
			}
			s.allocated[name], s.free[driver] = s.free[driver][i], slices.Delete(s.free[driver], i, i+1)
		}
		if !slices.Contains(zones, s.allocated[name]) {
			return false
		}
	}
	return true
}

func (c *cluster) claims() []resourceapi.ResourceClaim {
	list, err := c.Client.ResourceV1().ResourceClaims(c.Namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	return list.Items
}

// fitsNow tells whether the nodes have room for a pod, or for all of its gang.
func (w *workload) fitsNow(pod *v1.Pod, all []resourceapi.ResourceClaim) bool {
	j, needed, found := w.jobOf(pod), 1, 0
	if j.isGang {
		needed = j.replicas
	}
	for _, n := range w.c.nodes {
		if j.sharesNIC {
			found = 0
		}
		if found += n.oracle.follow(len(n.steps())).room(pod, needed-found, all); found == needed {
			return true
		}
	}
	return false
}
