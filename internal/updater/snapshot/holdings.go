package snapshot

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
)

// share is what one container holds. Its lists are sorted.
type share struct {
	cpus    cpuset.CPUSet
	memory  []checkpoint.Block
	devices []checkpoint.Device
}

func (s share) empty() bool { return s.cpus.IsEmpty() && len(s.memory) == 0 && len(s.devices) == 0 }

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

func ledgerOf(state checkpoint.State) map[types.UID]holdings {
	ledger := map[types.UID]holdings{}
	if state.CPU != nil {
		enter(ledger, state.CPU.Pods, func(s share, cpus cpuset.CPUSet) share { s.cpus = cpus; return s })
	}
	if state.Memory != nil {
		enter(ledger, state.Memory.Pods, func(s share, blocks []checkpoint.Block) share { s.memory = blocks; return s })
	}
	if state.Devices != nil {
		enter(ledger, state.Devices.Pods, func(s share, devices []checkpoint.Device) share { s.devices = devices; return s })
	}
	return ledger
}

func enter[T any](ledger map[types.UID]holdings, pods map[types.UID]map[string]T, set func(share, T) share) {
	for uid, containers := range pods {
		if ledger[uid] == nil {
			ledger[uid] = make(holdings, len(containers))
		}
		for name, value := range containers {
			ledger[uid][name] = set(ledger[uid][name], value)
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

// fit is how a pod's holdings compare with its spec. A worse fit is greater.
type fit int

const (
	complete fit = iota
	// partial holdings lack something, and are right as far as they go.
	partial
	// alien holdings have something that the spec does not ask for.
	alien
)

func fitOf(held, wanted int64) fit {
	switch held {
	case wanted:
		return complete
	case 0:
		return partial
	}
	return alien
}

func (b *builder) fit(pod *Pod, h holdings) fit {
	result := complete
	for name, s := range h {
		if name != checkpoint.WholePod && pod.container(name) == nil && !s.empty() {
			return alien
		}
	}
	if pod.podLevel && b.Kubelet.FeatureGates["PodLevelResourceManagers"] {
		// What such a pod gets is not modelled, so only its statuses can say that it has it all.
		if pod.admitted {
			return complete
		}
		return partial
	}
	for i := range pod.containers {
		result = max(result, b.containerFit(&pod.containers[i], h[pod.containers[i].name]))
	}
	return result
}

func (b *builder) containerFit(c *container, s share) fit {
	result := complete
	if b.report.Kubelet.CPUPolicy == kubeletconfig.CPUStatic && (!c.transient || b.Checkpoints.CPU != nil) {
		result = fitOf(int64(s.cpus.Size()), int64(c.cpus))
	}
	// A plain init container's memory shrinks as later containers reuse it, and goes when they start.
	if b.report.Kubelet.MemoryPolicy == kubeletconfig.MemoryStatic && !c.transient {
		var held int64
		for _, block := range s.memory {
			if block.Resource == "memory" {
				held += block.Size
			}
		}
		result = max(result, fitOf(held, c.memory))
	}
	if c.transient && b.Checkpoints.Devices == nil {
		return result
	}
	for resource, wanted := range c.devices {
		var held int64
		for _, d := range s.devices {
			if d.Resource == resource {
				held++
			}
		}
		if held > 0 || b.hasPlugin(resource) {
			result = max(result, fitOf(held, int64(wanted)))
		}
	}
	return result
}
