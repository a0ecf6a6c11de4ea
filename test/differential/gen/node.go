// Package gen generates random nodes and pods for property tests against the
// real kubelet managers. The generators shrink towards small machines with few
// features. Outside a test, Example(seed) draws a value from any of them.
package gen

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// NIC is the second device resource, after pods.GPU.
const NIC = "example.com/nic"

// Node is what kubelet.New needs. All its devices are healthy: the updater can
// place an unhealthy one only if it has seen it healthy.
type Node struct {
	Machine kubelet.Machine
	Config  kubelet.Config
}

// GoString describes the node in a few lines, for the log of a failed test.
func (n Node) GoString() string {
	var b strings.Builder
	m := n.Machine
	fmt.Fprintf(&b, "%+v\nthreads %d, numbering %d, cores per L3 %d", n.Config, m.ThreadsPerCore, m.Numbering, m.CoresPerL3)
	for _, z := range m.Zones {
		fmt.Fprintf(&b, "\nzone %+v", z)
	}
	for _, d := range m.Devices {
		fmt.Fprintf(&b, " %s%v", d.ID, d.Zones)
	}
	return b.String()
}

// below draws a number from 0 to n-1. Unlike rapid's ranges it does not favour the ends much.
func below(t *rapid.T, n int) int { return int(rapid.Uint32().Draw(t, "") % uint32(max(n, 1))) }

// oneIn is true about once in n draws, and shrinks to false.
func oneIn(t *rapid.T, n int) bool { return below(t, n) == n-1 }

func oneOf[T any](t *rapid.T, choices ...T) T { return choices[below(t, len(choices))] }

// Nodes generates machines of one to eight zones with every modelled setting.
func Nodes() *rapid.Generator[Node] {
	return rapid.Custom(func(t *rapid.T) Node {
		var n Node
		n.Config.TopologyPolicy = oneOf(t, kubelet.PolicySingleNUMANode, kubelet.PolicyRestricted, kubelet.PolicyBestEffort,
			kubelet.PolicyNone, kubelet.PolicyRestricted, kubelet.PolicyBestEffort)
		n.Config.TopologyScope = oneOf(t, kubelet.ScopeContainer, kubelet.ScopePod)
		n.drawZones(t, oneOf(t, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 1, 5, 6, 8))

		managers := []func(*rapid.T){n.drawCPUManager, n.drawMemoryManager, n.devicesOf(pods.GPU), n.drawHugePages, n.devicesOf(NIC)}
		room := n.affordableResources()
		if room < 3 && oneIn(t, 3) {
			managers = managers[1+below(t, 2):]
		}
		for i, draw := range managers {
			if room > 0 && !oneIn(t, []int{10, 3, 3, 2, 2}[i]) {
				draw(t)
				room--
			}
		}
		return n
	})
}

// affordableResources keeps the kubelet's merge, which takes time (2^zones)^resources, to milliseconds.
func (n *Node) affordableResources() int {
	if p := n.Config.TopologyPolicy; p == kubelet.PolicyNone || p == kubelet.PolicySingleNUMANode {
		return 5
	}
	return max(13/len(n.Machine.Zones), 1)
}

func (n *Node) drawZones(t *rapid.T, count int) {
	m := &n.Machine
	m.ThreadsPerCore = oneOf(t, 1, 2, 2, 2, 2, 4)
	m.Numbering = oneOf(t, kubelet.SiblingsAdjacent, kubelet.SiblingsLast, kubelet.RoundRobin)
	m.CoresPerL3 = oneOf(t, 0, 0, 2, 3)
	cores := 2 + below(t, min(8, 40/count/m.ThreadsPerCore+1))
	perSocket := oneOf(t, 1, 1, 2, 2, count)
	uneven := oneIn(t, 4)
	// The kubelet indexes distances by zone ID, and so panics on sparse IDs.
	closest := count > 2 && oneIn(t, 2)
	sparse := !closest && oneIn(t, 5)
	id := 0
	for i := range count {
		if sparse {
			id += below(t, 5)
		}
		zone := kubelet.Zone{ID: id, Socket: i / perSocket, Cores: cores, Memory: 8 * kubelet.GiB}
		if uneven {
			zone.Cores = below(t, cores+2)
			zone.Memory = int64(4+below(t, 8)) * kubelet.GiB
		}
		m.Zones = append(m.Zones, zone)
		id++
	}
	m.Zones[0].Cores = max(m.Zones[0].Cores, 2)
	if closest {
		n.Config.TopologyOptions = map[string]string{"prefer-closest-numa-nodes": "true"}
		n.drawDistances(t)
	}
}

func (n *Node) drawDistances(t *rapid.T) {
	zones := n.Machine.Zones
	for i := range zones {
		zones[i].Distances = slices.Repeat([]int{10}, len(zones))
		for j := range i {
			distance := oneOf(t, 20, 12, 32)
			zones[i].Distances[j], zones[j].Distances[i] = distance, distance
		}
	}
}

func (n *Node) drawCPUManager(t *rapid.T) {
	c := &n.Config
	c.CPUPolicy, c.CPUOptions = kubelet.CPUStatic, map[string]string{}
	if oneIn(t, 3) {
		c.CPUOptions["full-pcpus-only"] = "true"
	}
	if oneIn(t, 5) {
		c.CPUOptions["strict-cpu-reservation"] = "true"
	}
	if option := oneOf(t, "", "", "distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache"); option != "" {
		c.CPUOptions[option] = "true"
	}
	total := n.cpus()
	c.ReservedCPUCount = 1 + below(t, min(3, total-1))
	if oneIn(t, 2) {
		ids := make([]int, c.ReservedCPUCount)
		for i := range ids {
			ids[i] = below(t, total)
		}
		c.ReservedCPUs = cpuset.New(ids...)
	}
}

func (n *Node) cpus() int {
	cores := 0
	for _, z := range n.Machine.Zones {
		cores += z.Cores
	}
	return cores * n.Machine.ThreadsPerCore
}

func (n *Node) drawMemoryManager(t *rapid.T) {
	n.Config.MemoryPolicy = kubelet.MemoryStatic
	n.Config.ReservedMemory = map[int]int64{oneOf(t, n.Machine.Zones...).ID: kubelet.GiB}
}

func (n *Node) drawHugePages(t *rapid.T) {
	size := oneOf(t, kubelet.GiB, 2*kubelet.MiB)
	for i := range n.Machine.Zones {
		n.Machine.Zones[i].HugePages = map[int64]int{size: oneOf(t, 2, 2, 1, 0) * int(kubelet.GiB/size)}
	}
}

func (n *Node) devicesOf(resource string) func(*rapid.T) {
	return func(t *rapid.T) {
		m := &n.Machine
		add := func(count int, zones ...int) {
			for range count {
				id := fmt.Sprintf("%s%d", resource[strings.Index(resource, "/")+1:], len(m.Devices))
				m.Devices = append(m.Devices, kubelet.Device{Resource: resource, ID: id, Zones: zones})
			}
		}
		if oneIn(t, 10) {
			add(1 + below(t, 6))
			return
		}
		each, uneven := 1+below(t, 6), oneIn(t, 2)
		for _, z := range m.Zones {
			if uneven {
				each = below(t, 5)
			}
			add(each, z.ID)
		}
		if oneIn(t, 6) {
			add(1 + below(t, 2))
		}
		for len(m.Zones) > 1 && oneIn(t, 4) {
			first := below(t, len(m.Zones)-1)
			add(1+below(t, 2), m.Zones[first].ID, oneOf(t, m.Zones[first+1:]...).ID)
		}
	}
}
