package nrt

import (
	"cmp"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// With the CPU manager off a Machine has no CPUs, since no verdict depends on them.
// A snapshot keeps what the NRT says of them, so that a user can ask what turning it on would do.

// unmanagedZone is one zone's CPUs. Its layout is empty if only their count is known.
type unmanagedZone struct {
	layout string
	count  int
}

func (zs zones) unmanaged() []unmanagedZone {
	unmanaged := make([]unmanagedZone, len(zs))
	for i, z := range zs {
		unmanaged[i].layout, _ = attribute(z.raw.Attributes, attrCPUs)
		unmanaged[i].count = int(z.count(resourceCPU).capacity)
	}
	return unmanaged
}

// UnmanagedCPUs returns the CPUs of a node whose CPU manager is off, with none reserved.
// If the NRT has only their counts, each is a core of its own and exact is false. If it
// lacks those too, there are none.
func (s *Snapshot) UnmanagedCPUs() (cpus []numa.CPU, exact bool) {
	exact = true
	for zone, z := range s.unmanaged {
		more, err := appendLayout(cpus, z.layout, zone)
		exact = err == nil && len(more)-len(cpus) == z.count
		if !exact {
			break
		}
		cpus = more
	}
	if exact {
		slices.SortFunc(cpus, func(a, b numa.CPU) int { return cmp.Compare(a.ID, b.ID) })
		return cpus, true
	}
	cpus = nil
	for zone, z := range s.unmanaged {
		for range z.count {
			cpus = append(cpus, numa.CPU{ID: len(cpus), Core: len(cpus), Zone: zone})
		}
	}
	return cpus, false
}
