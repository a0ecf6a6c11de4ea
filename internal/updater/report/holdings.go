package report

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/updater/checkpoint"
)

// share is what one container holds. Its lists are sorted.
type share struct {
	cpus    cpuset.CPUSet
	memory  []checkpoint.Block
	devices []checkpoint.Device
}

func (s share) empty() bool { return s.cpus.IsEmpty() && len(s.memory) == 0 && len(s.devices) == 0 }

func (s share) deviceCount(resource string) (n int64) {
	for _, d := range s.devices {
		if d.Resource == resource {
			n++
		}
	}
	return n
}

// holdings is what one pod holds, by container name.
type holdings map[string]share

func (h holdings) empty() bool {
	for _, s := range h {
		if !s.empty() {
			return false
		}
	}
	return true
}

// devices yields a device once for each container that has it.
func (h holdings) devices() iter.Seq[checkpoint.Device] {
	return func(yield func(checkpoint.Device) bool) {
		for _, s := range h {
			for _, d := range s.devices {
				if !yield(d) {
					return
				}
			}
		}
	}
}

func listedName(pod *api.PodResources) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetName()}
}

// listedHoldings has an entry for every container that podresources shows, even if it holds nothing.
func listedHoldings(pod *api.PodResources) holdings {
	whole := share{cpus: cpusOf(pod.GetCpuIds()), memory: blocksOf(pod.GetMemory())}
	h := make(holdings, len(pod.GetContainers()))
	if !whole.empty() {
		h[checkpoint.WholePod] = whole
	}
	for _, c := range pod.GetContainers() {
		s := share{devices: devicesOf(c.GetDevices())}
		if whole.cpus.IsEmpty() {
			s.cpus = cpusOf(c.GetCpuIds())
		}
		if len(whole.memory) == 0 {
			s.memory = blocksOf(c.GetMemory())
		}
		h[c.GetName()] = s
	}
	return h
}

func cpusOf(ids []int64) cpuset.CPUSet {
	if len(ids) == 0 {
		return cpuset.CPUSet{}
	}
	cpus := make([]int, len(ids))
	for i, id := range ids {
		cpus[i] = int(id)
	}
	return cpuset.New(cpus...)
}

func zonesOf(topology *api.TopologyInfo) []int {
	var ids []int
	for _, node := range topology.GetNodes() {
		ids = append(ids, int(node.GetID()))
	}
	return ids
}

func blocksOf(memory []*api.ContainerMemory) []checkpoint.Block {
	var blocks []checkpoint.Block
	for _, m := range memory {
		blocks = append(blocks, checkpoint.Block{Resource: m.GetMemoryType(), Size: max(int64(m.GetSize()), 0), Zones: zonesOf(m.GetTopology())})
	}
	checkpoint.SortBlocks(blocks)
	return blocks
}

func devicesOf(groups []*api.ContainerDevices) []checkpoint.Device {
	var devices []checkpoint.Device
	for _, g := range groups {
		zones := zonesOf(g.GetTopology())
		for _, id := range g.GetDeviceIds() {
			devices = append(devices, checkpoint.Device{Resource: g.GetResourceName(), ID: id, Zones: zones})
		}
	}
	return checkpoint.MergeDevices(devices)
}

func entriesOf(state checkpoint.State) map[types.UID]holdings {
	entries := map[types.UID]holdings{}
	if state.CPU != nil {
		enter(entries, state.CPU.Pods, func(s share, cpus cpuset.CPUSet) share { s.cpus = cpus; return s })
	}
	if state.Memory != nil {
		enter(entries, state.Memory.Pods, func(s share, blocks []checkpoint.Block) share { s.memory = blocks; return s })
	}
	if state.Devices != nil {
		enter(entries, state.Devices.Pods, func(s share, devices []checkpoint.Device) share { s.devices = devices; return s })
	}
	return entries
}

func enter[T any](entries map[types.UID]holdings, pods map[types.UID]map[string]T, set func(share, T) share) {
	for uid, containers := range pods {
		if entries[uid] == nil {
			entries[uid] = make(holdings, len(containers))
		}
		for name, value := range containers {
			entries[uid][name] = set(entries[uid][name], value)
		}
	}
}

// agree reports whether every checkpoint that we have gives the listed containers what podresources does.
func (b *builder) agree(listed, recorded holdings) bool {
	sameBlock := func(x, y checkpoint.Block) bool {
		return x.Resource == y.Resource && x.Size == y.Size && slices.Equal(x.Zones, y.Zones)
	}
	sameDevice := func(x, y checkpoint.Device) bool { return checkpoint.CompareDevices(x, y) == 0 }
	for name, l := range listed {
		r := recorded[name]
		if b.Checkpoints.CPU != nil && (l.cpus.Size() != r.cpus.Size() || !l.cpus.IsSubsetOf(r.cpus)) ||
			b.Checkpoints.Memory != nil && !slices.EqualFunc(l.memory, r.memory, sameBlock) ||
			b.Checkpoints.Devices != nil && !slices.EqualFunc(l.devices, r.devices, sameDevice) {
			return false
		}
	}
	return true
}

// withHidden adds to a pod's listed holdings those of the containers that only the checkpoints show.
func withHidden(listed, recorded holdings) holdings {
	h := make(holdings, len(listed)+1)
	for name, s := range recorded {
		h[name] = s
	}
	for name, s := range listed {
		h[name] = s
	}
	return h
}

// listingOf returns what podresources would list for a pod with these checkpoint entries.
func listingOf(pod *Pod, h holdings) *api.PodResources {
	whole := h[checkpoint.WholePod].listing(checkpoint.WholePod)
	listed := &api.PodResources{Namespace: pod.name.Namespace, Name: pod.name.Name, CpuIds: whole.CpuIds, Memory: whole.Memory}
	for _, c := range pod.containers {
		if c.Kind != podinfo.InitContainer {
			listed.Containers = append(listed.Containers, h[c.Name].listing(c.Name))
		}
	}
	return listed
}

func (s share) listing(container string) *api.ContainerResources {
	c := &api.ContainerResources{Name: container}
	for _, id := range s.cpus.UnsortedList() {
		c.CpuIds = append(c.CpuIds, int64(id))
	}
	for _, b := range s.memory {
		c.Memory = append(c.Memory, &api.ContainerMemory{MemoryType: b.Resource, Size: uint64(b.Size), Topology: topologyOf(b.Zones)})
	}
	for _, d := range s.devices {
		c.Devices = append(c.Devices, &api.ContainerDevices{ResourceName: d.Resource, DeviceIds: []string{d.ID}, Topology: topologyOf(d.Zones)})
	}
	return c
}

func topologyOf(zones []int) *api.TopologyInfo {
	info := &api.TopologyInfo{}
	for _, id := range zones {
		info.Nodes = append(info.Nodes, &api.NUMANode{ID: int64(id)})
	}
	return info
}
