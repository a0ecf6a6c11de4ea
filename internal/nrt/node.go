package nrt

import (
	"slices"
	"strings"
	"weak"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// An NRT does not say which version its kubelet has, so Decode assumes the
// default. This file corrects a snapshot by what the Node object says.

// origin is a snapshot's machine as Decode made it, with the configuration that
// it came from. Holding it keeps that machine in the decoder's cache.
type origin struct {
	machine *numa.Machine
	config  settings
}

// variantKey identifies a machine that differs from a decoded one by what a Node says.
type variantKey struct {
	decoded     weak.Pointer[numa.Machine]
	gates       gates
	version     numa.Version
	servedByDRA string
	pageSizes   string
}

// ForNode returns the snapshot under the rules of the Node's kubelet version. A nil
// Node, or an unreadable version, means the default. The Node's status also shows which
// devices have moved to DRA, and which sizes of hugepages the NRT leaves out.
//
// The snapshot may be the result of an earlier call. If nothing changes, ForNode returns
// s itself. Otherwise it returns a copy with another Machine, for which all states and
// holdings remain valid.
func (d *Decoder) ForNode(s *Snapshot, node *v1.Node) *Snapshot {
	if s == nil {
		return nil
	}
	status := &v1.NodeStatus{}
	if node != nil {
		status = &node.Status
	}
	from := s.origin
	if from.machine == nil {
		// Counts come with no gates, so the machine's settings are the whole configuration.
		from = origin{machine: s.Machine, config: settings{Settings: s.Machine.Settings()}}
	}
	version, _ := numa.ParseVersion(status.NodeInfo.KubeletVersion)
	var byDRA, unseen []string
	if from.config.gates.enabled(draExtendedResource, version.Rules().Minor) {
		byDRA, unseen = servedByDRA(from.machine, status.Allocatable), unseenDevices(from.machine, status)
	}

	machine, pageSizes := from.machine, unlistedPageSizes(from.machine, status.Allocatable)
	if version != machine.Settings().Version || len(byDRA)+len(pageSizes) > 0 {
		key := variantKey{weak.Make(machine), from.config.gates, version, strings.Join(byDRA, " "), strings.Join(pageSizes, " ")}
		// This cannot fail, since all that NewMachine checks comes from a valid machine.
		machine, _ = d.variants.get(key, func() (*numa.Machine, error) {
			spec := from.machine.Spec()
			spec.Settings = from.config.settingsFor(version)
			spec.Settings.ServedByDRA, spec.Settings.UnlistedPageSizes = byDRA, pageSizes
			return numa.NewMachine(spec)
		})
	}
	if machine == s.Machine && slices.Equal(unseen, s.unseenDevices) {
		return s
	}
	adjusted := *s
	adjusted.Machine, adjusted.origin, adjusted.unseenDevices = machine, from, unseen
	return &adjusted
}

// unlistedPageSizes returns the sizes of hugepages that the Node has and the NRT
// does not. A Node lists every size that its kernel knows. An NRT lacks those that
// its publisher was told to exclude, and other publishers leave out empty pools.
func unlistedPageSizes(m *numa.Machine, allocatable v1.ResourceList) (names []string) {
	if !m.Settings().StaticMemory {
		return nil
	}
	for name := range allocatable {
		if strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) && m.ResourceIndex(string(name)) < 0 {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return names
}

// servedByDRA returns the machine's device resources that have no healthy device
// and that the Node does not offer. The kubelet lists such a resource for minutes
// after its plugin has gone. The scheduler lets a pod that asks for it onto the
// node only if a DRA driver serves the name (DRAExtendedResource).
func servedByDRA(m *numa.Machine, allocatable v1.ResourceList) (names []string) {
	if len(allocatable) == 0 {
		return nil // The Node has no status, so nothing is known.
	}
	for i := range m.NumResources() {
		r := m.Resource(i)
		if offered := allocatable[v1.ResourceName(r.Name)]; r.Kind == numa.KindDevice && m.HealthyDevices(i) == 0 && offered.IsZero() {
			names = append(names, r.Name)
		}
	}
	return names
}

// unseenDevices returns the resources of which the Node has only unhealthy devices,
// and the machine has none: the updater started after their plugin had gone. It
// returns none if the topology policy rejects no pods.
func unseenDevices(m *numa.Machine, status *v1.NodeStatus) (names []string) {
	if !m.Settings().Policy.Strict() || len(status.Allocatable) == 0 {
		return nil
	}
	for name, capacity := range status.Capacity {
		seen := func(p numa.DevicePool) bool { return p.Resource == string(name) && p.Capacity > 0 }
		if offered := status.Allocatable[name]; podinfo.IsDevice(string(name)) && !capacity.IsZero() && offered.IsZero() && !slices.ContainsFunc(m.Spec().Devices, seen) {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return names
}

// MayRejectForUnseenDevices tells whether a pod asks for a resource that has moved to
// DRA, and whose old devices the kubelet still lists although the NRT does not. If
// those have zones, which nothing shows, the kubelet rejects the pod.
func (s *Snapshot) MayRejectForUnseenDevices(d *numa.Demand) bool {
	for i := 0; len(s.unseenDevices) > 0 && i < len(d.Resources); i++ {
		if slices.Contains(s.unseenDevices, d.Resources[i].Name) {
			return true
		}
	}
	return false
}
