package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"github.com/numafit/numafit/internal/numa"
	"github.com/numafit/numafit/internal/updater/checkpoint"
)

type deviceKey struct{ resource, id string }

type poolKey struct {
	resource string
	zones    numa.Mask
}

func comparePools(x, y poolKey) int {
	return cmp.Or(cmp.Compare(x.resource, y.resource), cmp.Compare(x.zones, y.zones))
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
		if !known[deviceKey{d.Resource, d.ID}] {
			known[deviceKey{d.Resource, d.ID}] = true
			if pools[key] == nil {
				pools[key] = &numa.DevicePool{Resource: key.resource, Zones: key.zones}
			}
			pools[key].Capacity++
		}
		return key
	}

	free := make(map[deviceKey]poolKey, len(b.healthy))
	stranded := b.strandedResources()
	for _, d := range b.healthy {
		if key := add(d); !stranded[d.Resource] {
			pools[key].Healthy++
			free[deviceKey{d.Resource, d.ID}] = key
		}
	}
	for _, d := range b.SeenDevices {
		add(d)
	}
	for _, t := range b.tenants {
		// A held device that is unhealthy counts as capacity, and does not come back when the pod ends.
		held := map[poolKey]int{}
		for _, s := range t.holdings {
			for _, d := range s.devices {
				if key, ok := free[deviceKey{d.Resource, d.ID}]; ok {
					delete(free, deviceKey{d.Resource, d.ID})
					held[key]++
				} else if b.Checkpoints.Devices == nil || b.hasPlugin(d.Resource) {
					add(d)
				}
			}
		}
		t.reported.Holds.Devices = deviceCounts(held)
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

// strandedResources returns those whose devices claim only zones that the machine lacks. The kubelet tries
// to align them and finds no hint, so a strict policy rejects every pod that asks for one.
func (b *builder) strandedResources() map[string]bool {
	if policy := numa.Policy(b.Kubelet.TopologyPolicy); policy != numa.PolicyRestricted && policy != numa.PolicySingleNUMANode {
		return nil
	}
	stranded := map[string]bool{}
	for _, d := range b.healthy {
		if was, met := stranded[d.Resource]; len(d.Zones) > 0 && (was || !met) {
			stranded[d.Resource] = b.mask(d.Zones) == 0
		}
	}
	return stranded
}

func deviceCounts(counts map[poolKey]int) []numa.DeviceCount {
	var list []numa.DeviceCount
	for _, key := range slices.SortedFunc(maps.Keys(counts), comparePools) {
		list = append(list, numa.DeviceCount{Resource: key.resource, Zones: key.zones, Count: counts[key]})
	}
	return list
}
