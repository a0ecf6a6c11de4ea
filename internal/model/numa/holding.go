package numa

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"
)

// Holding is what a pod has taken from a machine. The zero value holds nothing.
// Assignment shares storage: use Clone or CopyFrom for a copy.
type Holding struct {
	cpus    cpuSet  // trimmed
	memory  []block // sorted
	devices []share // by pool, none empty
}

// block is a compiled MemoryBlock.
type block struct {
	zones Mask
	size  int64
	typ   int // index in Machine.memory
}

// share is a number of devices from one pool.
type share struct{ pool, count int32 }

func sortBlocks(blocks []block) {
	slices.SortFunc(blocks, func(a, b block) int {
		return cmp.Or(cmp.Compare(a.zones, b.zones), a.typ-b.typ, cmp.Compare(a.size, b.size))
	})
}

// IsEmpty reports whether releasing h would change nothing.
func (h *Holding) IsEmpty() bool { return len(h.cpus)+len(h.memory)+len(h.devices) == 0 }

// Clone returns a copy that shares nothing with h.
func (h *Holding) Clone() Holding {
	var clone Holding
	clone.CopyFrom(h)
	return clone
}

// CopyFrom makes h equal to other, reusing the storage of h.
func (h *Holding) CopyFrom(other *Holding) {
	h.cpus = append(h.cpus[:0], other.cpus...)
	h.memory = append(h.memory[:0], other.memory...)
	h.devices = append(h.devices[:0], other.devices...)
}

// Equal reports whether two holdings on one machine are the same.
func (h *Holding) Equal(other *Holding) bool {
	return slices.Equal(h.cpus, other.cpus) && slices.Equal(h.memory, other.memory) && slices.Equal(h.devices, other.devices)
}

// AppendKey appends bytes that are the same exactly for equal holdings on one
// machine. No key is a prefix of another, so keys can be strung together.
func (h *Holding) AppendKey(key []byte) []byte {
	key = binary.AppendUvarint(key, uint64(len(h.cpus)))
	for _, word := range h.cpus {
		key = binary.LittleEndian.AppendUint64(key, word)
	}
	key = binary.AppendUvarint(key, uint64(len(h.memory)))
	for _, b := range h.memory {
		key = binary.AppendUvarint(key, uint64(b.zones))
		key = binary.AppendUvarint(key, uint64(b.typ))
		key = binary.AppendUvarint(key, uint64(b.size))
	}
	key = binary.AppendUvarint(key, uint64(len(h.devices)))
	for _, d := range h.devices {
		key = binary.AppendUvarint(key, uint64(d.pool))
		key = binary.AppendUvarint(key, uint64(d.count))
	}
	return key
}

// NewHolding validates and compiles the parts of an Allocation. It ignores what belongs
// to a manager that is off. The CPUs are a list of IDs: a CPUSet is a map, and building
// one for each pod would take a third of the time to decode an NRT.
func (m *Machine) NewHolding(ids []int, memory []MemoryBlock, devices []DeviceCount) (Holding, error) {
	var h Holding
	if m.cpus != nil && len(ids) > 0 {
		cpus, err := m.cpus.compile(ids)
		if err != nil {
			return Holding{}, err
		}
		h.cpus = cpus.trimmed()
	}
	if len(m.memory) > 0 {
		for _, plain := range memory {
			b, err := m.newBlock(plain)
			if err != nil {
				return Holding{}, err
			}
			h.memory = append(h.memory, b)
		}
		sortBlocks(h.memory)
	}
	if len(devices) > 0 {
		perPool := make([]int64, len(m.pools))
		if err := m.countDevices(perPool, devices); err != nil {
			return Holding{}, err
		}
		h.devices = appendShares(nil, perPool)
	}
	return h, nil
}

func (m *Machine) newBlock(b MemoryBlock) (block, error) {
	typ := m.memoryType(b.Resource)
	switch {
	case typ < 0:
		return block{}, fmt.Errorf("a block of %s, which the machine lacks", b.Resource)
	case b.Zones == 0 || !m.all.Contains(b.Zones):
		return block{}, fmt.Errorf("a block of %s on zone mask %#b, which the machine lacks", b.Resource, b.Zones)
	case b.Size < 0 || b.Size > b.Zones.Sum(m.memory[typ].allocatable):
		return block{}, fmt.Errorf("a block of %d bytes of %s does not fit its zones", b.Size, b.Resource)
	}
	return block{zones: b.Zones, size: b.Size, typ: typ}, nil
}

func appendShares(shares []share, perPool []int64) []share {
	for pool, count := range perPool {
		if count > 0 {
			shares = append(shares, share{pool: int32(pool), count: int32(count)})
		}
	}
	return shares
}

// Allocation returns the plain form of a holding.
func (m *Machine) Allocation(h *Holding) Allocation {
	a := Allocation{CPUs: cpuset.New()}
	if m.cpus != nil {
		a.CPUs = m.cpus.plain(h.cpus)
	}
	for _, b := range h.memory {
		a.Memory = append(a.Memory, MemoryBlock{Resource: m.memory[b.typ].Name, Zones: b.zones, Size: b.size})
	}
	for _, d := range h.devices {
		a.Devices = append(a.Devices, m.deviceCount(int(d.pool), int64(d.count)))
	}
	return a
}

// ZonesOf returns the zones in which h holds anything.
func (m *Machine) ZonesOf(h *Holding) Mask {
	var zones Mask
	if len(h.cpus) > 0 {
		zones = m.cpus.zonesOf(h.cpus)
	}
	for _, b := range h.memory {
		zones |= b.zones
	}
	for _, d := range h.devices {
		zones |= m.pools[d.pool].zones
	}
	return zones
}

// Release gives a holding back to s, as the kubelet does when the pod ends.
// Nothing ever becomes more free than on an idle machine.
func (m *Machine) Release(s *State, h *Holding) {
	if len(h.cpus) > 0 && m.CountsOnly() {
		for z := range m.cpus.zones {
			zone := &m.cpus.zones[z]
			if held := zone.count(h.cpus); held > 0 {
				m.cpus.setCount(s.cpus, z, zone.count(s.cpus)+held)
			}
		}
	} else {
		s.cpus.addAll(h.cpus)
	}
	for _, b := range h.memory {
		m.refundMemory(s, b)
	}
	free := m.freeDevices(s)
	for _, d := range h.devices {
		free[d.pool] = min(free[d.pool]+int64(d.count), m.pools[d.pool].healthy)
	}
}
