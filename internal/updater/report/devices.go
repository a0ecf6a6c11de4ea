package report

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
)

type deviceKey struct{ resource, id string }

func keyOf(d checkpoint.Device) deviceKey { return deviceKey{d.Resource, d.ID} }

type poolKey struct {
	resource string
	zones    numa.Mask
}

func comparePools(x, y poolKey) int {
	return cmp.Or(cmp.Compare(x.resource, y.resource), cmp.Compare(x.zones, y.zones))
}

func (b *builder) hasDevicePlugins() bool {
	d := b.Checkpoints.Devices
	return d != nil && len(d.Resources)+len(d.Pods) > 0 || len(b.healthy)+len(b.SeenDevices) > 0
}

// hasPlugin reports whether the kubelet allocates a resource, or merely counts it.
func (b *builder) hasPlugin(resource string) bool {
	if d := b.Checkpoints.Devices; d != nil && slices.Contains(d.Resources, resource) {
		return true
	}
	return hasResource(b.healthy, resource) || hasResource(b.SeenDevices, resource)
}

func hasResource(devices []checkpoint.Device, resource string) bool {
	return slices.ContainsFunc(devices, func(d checkpoint.Device) bool { return d.Resource == resource })
}

func (b *builder) countDevices() {
	pools := map[poolKey]*numa.DevicePool{}
	known := map[deviceKey]bool{}
	add := func(d checkpoint.Device) poolKey {
		key := poolKey{d.Resource, b.mask(d.Zones)}
		if !known[keyOf(d)] {
			known[keyOf(d)] = true
			if pools[key] == nil {
				pools[key] = &numa.DevicePool{Resource: key.resource, Zones: key.zones}
			}
			pools[key].Capacity++
			if key.zones == 0 && len(d.Zones) > 0 {
				pools[key].Topology = numa.UnknownZone
			}
		}
		return key
	}

	free := make(map[deviceKey]poolKey, len(b.healthy))
	for _, d := range b.healthy {
		key := add(d)
		pools[key].Healthy++
		free[keyOf(d)] = key
	}
	for _, d := range b.UnlistedDevices {
		pool := pools[add(d)]
		pool.Topology = max(pool.Topology, numa.EmptyTopology)
	}
	allHealthy := b.resourcesWithNoUnhealthyDevice()
	for _, d := range b.SeenDevices {
		if !allHealthy[d.Resource] {
			add(d)
		}
	}
	shared := b.findSharedDevices()
	for _, h := range b.holders {
		held := map[poolKey]int{}
		for d := range h.holdings.devices() {
			key, isFree := free[keyOf(d)]
			delete(free, keyOf(d))
			switch {
			case isFree && !shared[keyOf(d)]:
				held[key]++
			case isFree:
				// A shared device is listed under neither pod, since it is not freed when one of them ends.
			case !h.ended && !allHealthy[d.Resource] && (b.Checkpoints.Devices == nil || b.hasPlugin(d.Resource)):
				// An unhealthy device counts as capacity, and is not freed when its pod ends.
				add(d)
			}
		}
		h.reported.Holds.Devices = deviceCounts(held)
	}

	left := map[poolKey]int{}
	for _, key := range free {
		left[key]++
	}
	b.report.Free.Devices = deviceCounts(left)
	for _, key := range slices.SortedFunc(maps.Keys(pools), comparePools) {
		b.report.Devices = append(b.report.Devices, *pools[key])
	}
	b.addEmptyPools()
}

// resourcesWithNoUnhealthyDevice returns those for which the Node's capacity, which counts unhealthy devices
// too, equals the number of healthy ones. A device of theirs that podresources no longer shows has been
// withdrawn by its plugin.
func (b *builder) resourcesWithNoUnhealthyDevice() map[string]bool {
	if b.Node == nil {
		return nil
	}
	healthy := map[string]int64{}
	for _, d := range b.healthy {
		healthy[d.Resource]++
	}
	result := map[string]bool{}
	for resource, n := range healthy {
		capacity := b.Node.Capacity[v1.ResourceName(resource)]
		result[resource] = capacity.CmpInt64(n) == 0
	}
	return result
}

// findSharedDevices returns the devices that more than one live pod holds, and adds them to the report.
func (b *builder) findSharedDevices() map[deviceKey]bool {
	holders := map[deviceKey][]*holder{}
	var twice []checkpoint.Device
	for _, h := range b.holders {
		for d := range h.holdings.devices() {
			// A pod's containers may share a device with its init containers.
			if key := keyOf(d); !h.ended && !slices.Contains(holders[key], h) {
				holders[key] = append(holders[key], h)
				if len(holders[key]) == 2 {
					twice = append(twice, d)
				}
			}
		}
	}
	slices.SortFunc(twice, checkpoint.CompareDevices)
	shared := make(map[deviceKey]bool, len(twice))
	for _, d := range twice {
		var uids []types.UID
		for _, h := range holders[keyOf(d)] {
			if uid := cmp.Or(h.reported.UID, h.entry); uid != "" {
				uids = append(uids, uid)
			}
		}
		// Without UIDs, one of the two may be a pod that has ended and that an older kubelet still lists.
		if len(uids) > 1 {
			slices.Sort(uids)
			shared[keyOf(d)] = true
			b.report.SharedDevices = append(b.report.SharedDevices, nrt.SharedDevice{Resource: d.Resource, ID: d.ID, Pods: uids})
		}
	}
	return shared
}

// addEmptyPools names the resources whose plugin has no device that we know of. The kubelet rejects a pod
// that asks for one of them, whereas it ignores a resource that has no plugin.
func (b *builder) addEmptyPools() {
	if b.Checkpoints.Devices == nil {
		return
	}
	for _, resource := range b.Checkpoints.Devices.Resources {
		if !slices.ContainsFunc(b.report.Devices, func(p numa.DevicePool) bool { return p.Resource == resource }) {
			b.report.Devices = append(b.report.Devices, numa.DevicePool{Resource: resource})
		}
	}
}

func deviceCounts(counts map[poolKey]int) []numa.DeviceCount {
	var list []numa.DeviceCount
	for _, key := range slices.SortedFunc(maps.Keys(counts), comparePools) {
		list = append(list, numa.DeviceCount{Resource: key.resource, Zones: key.zones, Count: counts[key]})
	}
	return list
}
