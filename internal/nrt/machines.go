package nrt

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"github.com/numafit/numafit/internal/model/numa"
)

// machineCache finds a Machine that was built earlier. It holds machines weakly,
// so it never keeps more of them than its callers do.
type machineCache[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]weak.Pointer[numa.Machine]
}

// get returns the machine with this key, and builds it if there is none.
func (c *machineCache[K]) get(key K, build func() (*numa.Machine, error)) (*numa.Machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.byKey[key].Value(); m != nil {
		return m, nil
	}
	m, err := build()
	if err != nil {
		return nil, err
	}
	if c.byKey == nil {
		c.byKey = map[K]weak.Pointer[numa.Machine]{}
	}
	c.byKey[key] = weak.Make(m)
	runtime.AddCleanup(m, c.forget, key)
	return m, nil
}

func (c *machineCache[K]) forget(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The same machine may have been built again since this one was collected.
	if c.byKey[key].Value() == nil {
		delete(c.byKey, key)
	}
}

// machine returns the machine that spec and ls describe; ls is nil for counts only.
func (d *Decoder) machine(spec numa.Spec, ls layouts) (*numa.Machine, error) {
	return d.machines.get(keyOf(&spec, ls), func() (m *numa.Machine, err error) {
		spec.CPUs, err = ls.parse(spec.Zones)
		if err != nil {
			return nil, err
		}
		// These names are slices of a longer attribute, which they would keep alive.
		for i := range spec.Devices {
			spec.Devices[i].Resource = strings.Clone(spec.Devices[i].Resource)
		}
		return numa.NewMachine(spec)
	})
}

// machineKey is a cryptographic hash, so that one node's object cannot be made
// to stand for another's.
type machineKey [sha256.Size]byte

func keyOf(spec *numa.Spec, ls layouts) machineKey {
	// The settings go in as a whole, in Go syntax, so that a new field cannot be left out.
	k := keyBytes(fmt.Appendf(make([]byte, 0, 2048), "%#v", spec.Settings))
	k = k.ints(len(spec.Zones), len(spec.Devices), len(ls))
	for _, z := range spec.Zones {
		k = k.ints(z.ID, z.CPUCapacity, z.CPUAllocatable, len(z.Distances), len(z.Memory)).ints(z.Distances...)
		for _, name := range slices.Sorted(maps.Keys(z.Memory)) {
			k = binary.AppendVarint(k.text(name), z.Memory[name])
		}
	}
	for _, p := range spec.Devices {
		k = binary.AppendUvarint(k.text(p.Resource).ints(p.Capacity, p.Healthy, int(p.Topology)), uint64(p.Zones))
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
