package nodes

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement/claims"
)

// DRADevice is a device that a DRA driver publishes for the node.
type DRADevice struct {
	Driver string `json:"driver"`
	Pool   string `json:"pool"`
	Name   string `json:"name"`
	// Zone is absent if the driver does not say.
	Zone    *int `json:"zone,omitempty"`
	Tainted bool `json:"tainted,omitempty"`
	// Claims hold the device. Each is namespace/name.
	Claims []string `json:"claims,omitempty"`
}

// CountDRA counts devices into their zones, by driver. It returns the counts of those that are in none of them.
func CountDRA(zones []Zone, devices []claims.Device) (elsewhere []Resource) {
	for _, device := range devices {
		counts := &elsewhere
		if z := slices.IndexFunc(zones, func(z Zone) bool { return device.Zone != nil && z.ID == *device.Zone }); z >= 0 {
			counts = &zones[z].DRADevices
		}
		// Devices come in the order of their drivers.
		if last := len(*counts) - 1; last < 0 || (*counts)[last].Name != device.Pool.Driver {
			*counts = append(*counts, Resource{Name: device.Pool.Driver})
		}
		r := &(*counts)[len(*counts)-1]
		r.Capacity++
		r.Allocatable++
		switch {
		case len(device.Claims) > 0:
		case device.Added:
			r.InFlight++
		case device.Tainted:
			r.Allocatable--
		default:
			r.Free++
		}
	}
	return elsewhere
}

func (n *Node) addDRA(devices []claims.Device) {
	n.zoneless = CountDRA(n.Zones, devices)
	for _, device := range devices {
		n.DRADevices = append(n.DRADevices, DRADevice{device.Pool.Driver, device.Pool.Name, device.Name, device.Zone, device.Tainted, device.Claims})
		held := Holding{Resource: device.Pool.Driver, Amount: 1, Zones: []int{}}
		if device.Zone != nil {
			held.Zones = []int{*device.Zone}
		}
		for _, user := range device.Pods {
			pod := n.podFor(user)
			pod.DRADevices = add(pod.DRADevices, held)
		}
	}
}

// podFor finds a pod in the list, or adds it: a pod that holds only DRA devices is not listed yet.
func (n *Node) podFor(pod *v1.Pod) *Pod {
	uid, _ := podinfo.KubeletUID(pod)
	if i := slices.IndexFunc(n.Pods, func(p Pod) bool { return p.UID == uid }); i >= 0 {
		return &n.Pods[i]
	}
	added := Pod{Namespace: pod.Namespace, Name: pod.Name, UID: uid, State: StateAdmitted, Zones: []int{}, unpinned: true}
	if pod.DeletionTimestamp != nil {
		added.State = StateTerminating
	}
	n.Pods = append(n.Pods, added)
	return &n.Pods[len(n.Pods)-1]
}

func (n *Node) printZoneless(p *term.Page) {
	var parts []string
	for _, r := range n.zoneless {
		parts = append(parts, fmt.Sprintf("%s %d/%d free", r.Name, r.Free, r.Allocatable))
	}
	if len(parts) > 0 {
		p.Linef("  other DRA devices: %s", strings.Join(parts, ", "))
	}
}
