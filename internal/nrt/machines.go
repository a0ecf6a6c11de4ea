package nrt

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"github.com/numafit/numafit/internal/numa"
)

// machineCache finds the Machine that an earlier object described. It holds
// machines weakly, so it never keeps more of them than its callers do.
type machineCache struct {
	mu    sync.Mutex
	byKey map[machineKey]weak.Pointer[numa.Machine]
}

// machineKey is a cryptographic hash, so that one node's object cannot be made
// to stand for another's.
type machineKey [sha256.Size]byte

// get returns the machine that spec and ls describe; ls is nil for counts only.
func (c *machineCache) get(spec numa.Spec, ls layouts) (*numa.Machine, error) {
	key := keyOf(&spec, ls)
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.byKey[key].Value(); m != nil {
		return m, nil
	}

	var err error
	if spec.CPUs, err = ls.parse(spec.Zones); err != nil {
		return nil, err
	}
	// These names are slices of a longer attribute, which they would keep alive.
	for i := range spec.Devices {
		spec.Devices[i].Resource = strings.Clone(spec.Devices[i].Resource)
	}
	m, err := numa.NewMachine(spec)
	if err != nil {
		return nil, err
	}
	if c.byKey == nil {
		c.byKey = map[machineKey]weak.Pointer[numa.Machine]{}
	}
	c.byKey[key] = weak.Make(m)
	runtime.AddCleanup(m, c.forget, key)
	return m, nil
}

func (c *machineCache) forget(key machineKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The same machine may have been built again since this one was collected.
	if c.byKey[key].Value() == nil {
		delete(c.byKey, key)
	}
}

func keyOf(spec *numa.Spec, ls layouts) machineKey {
	s := &spec.Settings
	k := make(keyBytes, 0, 1024).text(string(s.Policy)).text(string(s.Scope))
	for _, on := range [...]bool{s.PreferClosest, s.StaticCPU, s.StaticMemory, s.FullPCPUsOnly, s.DistributeAcrossNUMA, s.AlignByUncoreCache} {
		k = k.flag(on)
	}
	k = k.text(strings.Join(s.Unmodelled, "\n")).ints(len(spec.Zones), len(spec.Devices), len(ls))
	for _, z := range spec.Zones {
		k = k.ints(z.ID, z.CPUCapacity, z.CPUAllocatable, len(z.Distances), len(z.Memory)).ints(z.Distances...)
		for _, name := range slices.Sorted(maps.Keys(z.Memory)) {
			k = binary.AppendVarint(k.text(name), z.Memory[name])
		}
	}
	for _, p := range spec.Devices {
		k = binary.AppendUvarint(k.text(p.Resource).ints(p.Capacity, p.Healthy), uint64(p.Zones))
	}
	for _, l := range ls {
		k = k.text(l.cpus).text(l.reserved)
	}
	return sha256.Sum256(k)
}

// keyBytes is an encoding in which no two sequences of values look alike.
type keyBytes []byte

func (k keyBytes) ints(values ...int) keyBytes {
	for _, v := range values {
		k = binary.AppendVarint(k, int64(v))
	}
	return k
}

func (k keyBytes) text(s string) keyBytes { return append(k.ints(len(s)), s...) }

func (k keyBytes) flag(on bool) keyBytes {
	if on {
		return append(k, 1)
	}
	return append(k, 0)
}
