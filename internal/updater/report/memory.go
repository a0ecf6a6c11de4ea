package report

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
)

func (b *builder) countMemory() {
	if b.report.Kubelet.MemoryPolicy == kubeletconfig.MemoryNone {
		return
	}
	zones := b.report.Zones
	for i := range zones {
		// podresources omits an empty pool, which the kubelet aligns like any other.
		zones[i].Memory = map[string]int64{}
		for resource := range b.Topology.Zones[i].Memory {
			zones[i].Memory[resource] = 0
		}
	}
	for _, block := range b.blocks(blocksOf(b.Allocatable.GetMemory())) {
		zones[bits.TrailingZeros64(uint64(block.Zones))].Memory[block.Resource] += block.Size
	}

	var held []numa.MemoryBlock
	for _, h := range b.holders {
		for _, name := range slices.Sorted(maps.Keys(h.holdings)) {
			blocks := b.blocks(h.holdings[name].memory)
			held = append(held, blocks...)
			into := &h.reported.Holds
			if h.pod != nil {
				if c := h.pod.container(name); c != nil && c.Kind == podinfo.InitContainer {
					into = &h.reported.Temporary
				}
			}
			into.Memory = append(into.Memory, blocks...)
		}
	}

	if b.memoryIsRecorded() {
		b.followCheckpoint()
	} else {
		b.replay(held)
	}
}

func (b *builder) blocks(blocks []checkpoint.Block) []numa.MemoryBlock {
	var result []numa.MemoryBlock
	for _, block := range blocks {
		if mask := b.mask(block.Zones); mask != 0 {
			result = append(result, numa.MemoryBlock{Resource: block.Resource, Zones: mask, Size: block.Size})
		}
	}
	return result
}

// memoryIsRecorded reports whether the checkpoint describes this machine and has every holder's blocks.
func (b *builder) memoryIsRecorded() bool {
	state := b.Checkpoints.Memory
	if state == nil {
		return false
	}
	for i, z := range b.report.Zones {
		for resource, allocatable := range z.Memory {
			if state.Zones[b.Topology.Zones[i].KubeletID].Memory[resource].Allocatable != allocatable {
				return false
			}
		}
	}
	for _, h := range b.holders {
		for _, s := range h.holdings {
			if h.entry == "" && len(s.memory) > 0 {
				return false
			}
		}
	}
	return b.memoryAddsUp()
}

// memoryAddsUp reports whether the checkpoint's zones count its blocks. They do not in the middle of a
// change, as the kubelet writes the file once for each.
func (b *builder) memoryAddsUp() bool {
	state := b.Checkpoints.Memory
	assignments, sizes := map[int]int{}, map[string]int64{}
	for _, containers := range state.Pods {
		for _, blocks := range containers {
			for _, block := range blocks {
				sizes[block.Resource] += block.Size
				for _, id := range block.Zones {
					assignments[id]++
				}
			}
		}
	}
	ok := true
	for id, zone := range state.Zones {
		ok = ok && zone.Assignments == assignments[id]
		for resource, pool := range zone.Memory {
			sizes[resource] -= pool.Allocatable - pool.Free
		}
	}
	// The zones may count more than the blocks: the kubelet leaks memory when it releases overlapping groups.
	for _, uncounted := range sizes {
		ok = ok && uncounted <= 0
	}
	if !ok {
		b.postpone(Conflict{kind: memoryCheckpointInconsistent})
	}
	return ok
}

// followCheckpoint takes the kubelet's own split over the zones, which depends on history, and releases
// the blocks that no holder holds as the kubelet will before its next admission.
func (b *builder) followCheckpoint() {
	state := b.Checkpoints.Memory
	for i, z := range b.report.Zones {
		recorded := state.Zones[b.Topology.Zones[i].KubeletID]
		free := numa.ZoneFree{Memory: map[string]int64{}, Cells: cmp.Or(b.mask(recorded.Cells), 1<<i), Assignments: recorded.Assignments}
		for resource, allocatable := range z.Memory {
			free.Memory[resource] = min(max(recorded.Memory[resource].Free, 0), allocatable)
		}
		b.report.Free.Zones[i] = free
	}
	var grouped numa.Mask
	var released []numa.MemoryBlock
	undone := slices.Clone(b.admitting)
	for _, uid := range slices.Sorted(maps.Keys(state.Pods)) {
		stays := b.isHeld(uid)
		// An entry that seems to be an ended pod's may be the init containers of a pod that the watch has yet to deliver.
		// That holds for every such entry during an admission, whose pod may be mistaken for an earlier one of its name.
		mayBeArriving := len(b.admitting) > 0 || slices.ContainsFunc(b.arriving, func(listed holdings) bool { return b.agree(listed, b.entries[uid]) })
		if !stays && mayBeArriving {
			undone = append(undone, b.entries[uid])
		}
		for _, name := range slices.Sorted(maps.Keys(state.Pods[uid])) {
			for _, block := range b.blocks(state.Pods[uid][name]) {
				if block.Zones.Count() > 1 {
					grouped |= block.Zones
				}
				if !stays {
					released = append(released, block)
				}
			}
		}
	}
	// The kubelet releases in random order, which matters only where a narrow block lies inside a group.
	// Widest first is the order that leaves the least free.
	slices.SortStableFunc(released, func(x, y numa.MemoryBlock) int { return y.Zones.Count() - x.Zones.Count() })
	for _, block := range released {
		b.release(block)
	}
	b.postponeIfUndoneInGroup(undone, grouped)
}

// postponeIfUndoneInGroup postpones a report that leaves out a partial allocation from a group of zones. A release
// may refund other zones of the group than the allocation took from, so it cannot restore the earlier state.
func (b *builder) postponeIfUndoneInGroup(undone []holdings, grouped numa.Mask) {
	for _, h := range undone {
		for _, s := range h {
			if slices.ContainsFunc(s.memory, func(block checkpoint.Block) bool { return b.mask(block.Zones)&grouped != 0 }) {
				b.postpone(Conflict{kind: admissionInMemoryGroup})
				return
			}
		}
	}
}

func (b *builder) release(block numa.MemoryBlock) {
	for i := range block.Zones.All() {
		free := &b.report.Free.Zones[i]
		free.Assignments--
		if free.Assignments <= 0 {
			free.Assignments, free.Cells = 0, 1<<i
		}
		if refund := min(block.Size, b.report.Zones[i].Memory[block.Resource]-free.Memory[block.Resource]); refund > 0 {
			free.Memory[block.Resource] += refund
			block.Size -= refund
		}
	}
}

// replay allocates the blocks on an empty machine. Only the split within a group is then a guess.
func (b *builder) replay(blocks []numa.MemoryBlock) {
	for i, z := range b.report.Zones {
		b.report.Free.Zones[i] = numa.ZoneFree{Memory: maps.Clone(z.Memory), Cells: 1 << i}
	}
	// Narrow blocks go first, as they have nowhere else to go.
	slices.SortFunc(blocks, func(x, y numa.MemoryBlock) int {
		return cmp.Or(x.Zones.Count()-y.Zones.Count(), cmp.Compare(x.Zones, y.Zones))
	})
	for _, block := range blocks {
		for i := range block.Zones.All() {
			free := &b.report.Free.Zones[i]
			free.Assignments++
			free.Cells = block.Zones
			if taken := min(block.Size, free.Memory[block.Resource]); taken > 0 {
				free.Memory[block.Resource] -= taken
				block.Size -= taken
			}
		}
	}
}
