package nrt

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/model/numa"
)

// Encode returns the node's object. Reports of equal state give equal objects,
// in whatever order their lists are.
//
// It fails on a report that Decode would not read in full, so that a fault
// shows on the node and not as a weaker verdict in the scheduler.
func Encode(node string, r *Report) (*v1alpha2.NodeResourceTopology, error) {
	e := encoder{r}
	if err := e.check(); err != nil {
		return nil, err
	}
	pools := e.pools()
	obj := &v1alpha2.NodeResourceTopology{
		TypeMeta:         metav1.TypeMeta{APIVersion: v1alpha2.SchemeGroupVersion.String(), Kind: "NodeResourceTopology"},
		ObjectMeta:       metav1.ObjectMeta{Name: node},
		TopologyPolicies: e.topologyPolicies(),
		Attributes:       e.attributes(pools),
	}
	pci := summarisePCI(r.PCI)
	for i := range r.Zones {
		obj.Zones = append(obj.Zones, e.zone(i, pools, &pci))
	}

	s, err := new(Decoder).Decode(obj)
	if err == nil && s.Warning != "" {
		err = errors.New(s.Warning)
	}
	if err != nil {
		return nil, fmt.Errorf("inconsistent report: %w", err)
	}
	return obj, nil
}

type encoder struct{ *Report }

// check finds the faults that encoding would hide, so that decoding the object
// again could not find them.
func (e *encoder) check() error {
	if !slices.IsSortedFunc(e.Zones, func(a, b numa.Zone) int { return cmp.Compare(a.ID, b.ID) }) {
		return errors.New("the zones are not in ascending order")
	}
	for _, cpu := range e.CPUs {
		if cpu.Zone < 0 || cpu.Zone >= len(e.Zones) {
			return fmt.Errorf("CPU %d is in no zone", cpu.ID)
		}
	}
	for _, p := range e.Devices {
		if p.Zones>>len(e.Zones) != 0 {
			return fmt.Errorf("devices of %s are in a zone that does not exist", p.Resource)
		}
	}
	if slices.ContainsFunc(e.Pods, func(p ReportedPod) bool { return p.UID == "" }) {
		return errors.New("a pod has no UID")
	}
	return nil
}

func (e *encoder) excluded(name string) bool { return slices.Contains(e.Exclude, name) }

func (e *encoder) policy() string { return cmp.Or(e.Kubelet.TopologyPolicy, string(numa.PolicyNone)) }

func (e *encoder) scope() string { return cmp.Or(e.Kubelet.TopologyScope, string(numa.ScopeContainer)) }

// topologyPolicies fills the deprecated field, for readers that know no other.
func (e *encoder) topologyPolicies() []string {
	for _, p := range deprecatedPolicies {
		if string(p.policy) == e.policy() && (string(p.scope) == e.scope() || p.policy == numa.PolicyNone) {
			return []string{string(p.name)}
		}
	}
	return nil
}

type attributes v1alpha2.AttributeList

func (a *attributes) add(name, value string) {
	*a = append(*a, v1alpha2.AttributeInfo{Name: name, Value: value})
}

func (a *attributes) addIfSet(name, value string) {
	if value != "" {
		a.add(name, value)
	}
}

func (e *encoder) attributes(pools []pool) v1alpha2.AttributeList {
	var a attributes
	a.add(attrPolicy, e.policy())
	a.add(attrScope, e.scope())
	a.addIfSet(attrMaxZones, e.Kubelet.TopologyOptions[optionMaxZones])
	a.addIfSet(attrFingerprint, e.Fingerprint)

	a.add(attrFormat, strconv.Itoa(formatVersion))
	a.add(attrCPUPolicy, cmp.Or(e.Kubelet.CPUPolicy, cpuPolicyNone))
	a.addIfSet(attrCPUOptions, formatOptions(e.Kubelet.CPUOptions))
	a.add(attrMemoryPolicy, cmp.Or(e.Kubelet.MemoryPolicy, memoryPolicyNone))
	a.addIfSet(attrTopologyOptions, formatOptions(e.Kubelet.TopologyOptions))
	a.addIfSet(attrFeatureGates, formatOptions(relevantGates(e.Kubelet.FeatureGates)))
	a.addIfSet(attrDevices, e.formatPools(pools))
	a.addIfSet(attrConfigSource, url.QueryEscape(e.ConfigSource))
	a.addIfSet(attrSharedDevices, e.formatSharedDevices())
	if e.DevicesLost && len(pools) > 0 {
		a.add(attrDevicesLost, "true")
	}
	if !e.CountsOnly {
		a.add(attrPods, e.formatPods())
	}
	return v1alpha2.AttributeList(a)
}

func (e *encoder) zone(i int, pools []pool, pci *PCIZones) v1alpha2.Zone {
	z := v1alpha2.Zone{Name: zoneName(e.Zones[i].ID), Type: zoneType}
	for to, distance := range e.Zones[i].Distances[:min(len(e.Zones[i].Distances), len(e.Zones))] {
		z.Costs = append(z.Costs, v1alpha2.CostInfo{Name: zoneName(e.Zones[to].ID), Value: int64(distance)})
	}

	var free numa.ZoneFree
	if i < len(e.Free.Zones) {
		free = e.Free.Zones[i]
	}
	var a attributes
	counts := slices.Concat(e.cpus(i, &free, &a), e.memory(i, &free, &a), deviceCounts(pools, i))
	a.addIfSet(attrPCI, pci.format(e.Zones[i].ID))
	z.Attributes = v1alpha2.AttributeList(a)
	for _, c := range counts {
		z.Resources = append(z.Resources, v1alpha2.ResourceInfo{
			Name:        c.name,
			Capacity:    *resource.NewQuantity(c.capacity, resource.DecimalSI),
			Allocatable: *resource.NewQuantity(c.allocatable, resource.DecimalSI),
			Available:   *resource.NewQuantity(c.available, resource.DecimalSI),
		})
	}
	return z
}

// cpus adds the attributes of a zone's CPUs to a, and returns their count.
func (e *encoder) cpus(zone int, free *numa.ZoneFree, a *attributes) []count {
	if e.excluded(resourceCPU) {
		a.add(attrCPUs, "")
		return nil
	}
	var cpus []numa.CPU
	var reservedIDs, freeIDs []int
	for _, cpu := range e.CPUs {
		if cpu.Zone != zone {
			continue
		}
		cpus = append(cpus, cpu)
		if cpu.Reserved {
			reservedIDs = append(reservedIDs, cpu.ID)
		} else if e.Free.CPUs.Contains(cpu.ID) {
			freeIDs = append(freeIDs, cpu.ID)
		}
	}
	a.add(attrCPUs, formatLayout(cpus))

	c := count{resourceCPU, int64(len(cpus)), int64(len(cpus) - len(reservedIDs)), int64(len(freeIDs))}
	if len(e.CPUs) == 0 {
		c = count{resourceCPU, int64(e.Zones[zone].CPUCapacity), int64(e.Zones[zone].CPUAllocatable), int64(free.CPUs)}
	}
	switch {
	case c.capacity == 0:
		return nil
	case cmp.Or(e.Kubelet.CPUPolicy, cpuPolicyNone) == cpuPolicyNone:
		return []count{{name: resourceCPU, capacity: c.capacity}}
	}
	slices.Sort(reservedIDs)
	slices.Sort(freeIDs)
	a.addIfSet(attrReservedCPUs, formatIDs(reservedIDs))
	a.addIfSet(attrFreeCPUs, formatIDs(freeIDs))
	return []count{c}
}

// memory adds a zone's memory group to a, and returns its counts.
func (e *encoder) memory(zone int, free *numa.ZoneFree, a *attributes) []count {
	if cmp.Or(e.Kubelet.MemoryPolicy, memoryPolicyNone) == memoryPolicyNone {
		return nil
	}
	var counts []count
	for _, name := range slices.Sorted(maps.Keys(e.Zones[zone].Memory)) {
		if e.excluded(name) {
			continue
		}
		c := count{name: name, allocatable: e.Zones[zone].Memory[name], available: free.Memory[name]}
		if zone < len(e.MemoryCapacity) {
			c.capacity = e.MemoryCapacity[zone][name]
		}
		c.capacity = max(c.capacity, c.allocatable)
		counts = append(counts, c)
	}
	if cells := cmp.Or(free.Cells, 1<<zone); free.Assignments > 0 || cells != 1<<zone {
		a.add(attrMemoryGroup, fmt.Sprintf("zones=%s assignments=%d", e.formatMask(cells), free.Assignments))
	}
	return counts
}

// formatMask writes a mask of indexes as a list of zone IDs.
func (e *encoder) formatMask(mask numa.Mask) string {
	var ids []int
	for i, z := range e.Zones {
		if mask&(1<<i) != 0 {
			ids = append(ids, z.ID)
		}
	}
	return formatIDs(ids)
}
