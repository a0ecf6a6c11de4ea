package nrt

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// This file reads the objects of other publishers, which have counts only.
//
// nfd-topology-updater and resource-topology-exporter count what the kubelet's managers give out.
// Koordinator describes the raw hardware, and the NRI resource policies their own pools. Treating
// such counts as a kubelet manager's would refuse pods that the kubelet admits, so a manager is assumed
// only where the object shows it to be on.

const (
	koordinatorDomain = ".koordinator.sh/"
	// koordinatorCPUPolicy holds the kubelet's CPU manager policy, as {"policy": "static"}.
	koordinatorCPUPolicy = "kubelet.koordinator.sh/cpu-manager-policy"
)

// managers says which of the kubelet's managers an object's counts belong to.
type managers struct{ cpu, memory, devices bool }

func (zs zones) managersShown(obj *v1alpha2.NodeResourceTopology, k *Kubelet) managers {
	_, namesPolicy := attribute(obj.Attributes, attrPolicy)
	switch {
	case fromKoordinator(obj):
		var cpuManager struct{ Policy string }
		err := json.Unmarshal([]byte(obj.Annotations[koordinatorCPUPolicy]), &cpuManager)
		return managers{cpu: err == nil && cpuManager.Policy == cpuPolicyStatic}
	case aligns(k):
		// Only a publisher that reads the kubelet knows of such a policy. It lists a resource as
		// allocatable only if the resource's manager is on.
		return managers{cpu: true, memory: true, devices: true}
	case namesPolicy:
		// A static manager does not start unless some of its resource is reserved.
		return managers{cpu: zs.withholds(isCPU), memory: zs.withholds(podinfo.IsMemory), devices: true}
	}
	return managers{}
}

func fromKoordinator(obj *v1alpha2.NodeResourceTopology) bool {
	for key := range obj.Annotations {
		if strings.Contains(key, koordinatorDomain) {
			return true
		}
	}
	return false
}

// aligns reports whether the topology manager has a policy other than none.
func aligns(k *Kubelet) bool {
	return k.TopologyPolicy != "" && k.TopologyPolicy != string(numa.PolicyNone)
}

// withholds reports whether some zone has less available than its capacity, of a resource that matches.
func (zs zones) withholds(matches func(name string) bool) bool {
	return zs.anyCount(func(c count) bool { return matches(c.name) && c.available < c.capacity })
}

// describeCounts is the node as far as its counts show it.
func (zs zones) describeCounts(obj *v1alpha2.NodeResourceTopology) (numa.Spec, numa.Free, error) {
	k := standardSettings(obj)
	on := zs.managersShown(obj, &k)
	if len(zs) == 0 {
		if aligns(&k) && !fromKoordinator(obj) {
			return numa.Spec{}, numa.Free{}, fmt.Errorf("no zone of type %s", zoneType)
		}
		zs = zones{{raw: &v1alpha2.Zone{}}} // The model needs a zone. An empty one holds no pod back.
	}
	k.CPUPolicy, k.MemoryPolicy = cpuPolicyStatic, memoryPolicyStatic
	settings := k.Settings()
	settings.StaticCPU, settings.StaticMemory = on.cpu, on.memory

	spec, free := zs.describe(settings)
	addEmptyPools(spec.Zones)
	for i, z := range zs {
		for _, c := range z.counts {
			if on.devices && isDevice(c.name) {
				spec.Devices = append(spec.Devices, numa.DevicePool{Resource: c.name, Zones: 1 << i, Capacity: int(c.capacity), Healthy: int(c.allocatable)})
				free.Devices = append(free.Devices, numa.DeviceCount{Resource: c.name, Zones: 1 << i, Count: int(c.available)})
			}
		}
	}
	return spec, free, nil
}

// addEmptyPools gives every zone the types of memory that any zone lists. Other
// publishers leave an empty pool out, which the model would take for a size of
// hugepages that the zone lacks.
func addEmptyPools(zones []numa.Zone) {
	empty := map[string]int64{}
	for _, zone := range zones {
		for name := range zone.Memory {
			empty[name] = 0
		}
	}
	for i, zone := range zones {
		all := maps.Clone(empty)
		maps.Copy(all, zone.Memory)
		zones[i].Memory = all
	}
}
