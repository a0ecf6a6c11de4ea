// Strategy measures what the kubelet's numa-allocation-strategy does for pods whose GPUs come from a DRA
// driver. The kubelet does not see those GPUs, so it chooses a pod's zone by the CPUs and memory alone.
// Seeded streams of pods are replayed through the model.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	nodes, gpusPerNode, cpusPerNode = 16, 8, 128
	load                            = 0.7 // of the GPUs
	warmUp, measured                = 500, 2000
)

func main() {
	seeds := flag.Uint64("seeds", 20, "the number of streams for each cell")
	flag.Parse()
	fmt.Println("Pods that are split from their GPUs, and in brackets the share of zones that are wholly free.")
	fmt.Println("\n| CPUs for each GPU | Strategy | 2 zones | 4 zones | 8 zones |\n|---|---|--:|--:|--:|")
	for _, cpusPerGPU := range []int{2, 14} {
		for _, strategy := range []numa.Strategy{numa.StrategyNone, numa.StrategyMostAllocated, numa.StrategyLeastAllocated} {
			fmt.Printf("| %d | %s |", cpusPerGPU, cmp.Or(strategy, "none"))
			for _, zones := range []int{2, 4, 8} {
				m, err := machine(zones, strategy)
				if err != nil {
					log.Fatal(err)
				}
				var split, free float64
				for seed := range *seeds {
					s, f := replay(m, cpusPerGPU, seed)
					split, free = split+s, free+f
				}
				fmt.Printf(" %.1f%% (%.0f%%) |", 100*split/float64(*seeds), 100*free/float64(*seeds))
			}
			fmt.Println()
		}
	}
}

// machine has two threads a core, and one more core in each zone that is reserved.
func machine(zones int, strategy numa.Strategy) (*numa.Machine, error) {
	version := numa.Version{Major: 1, Minor: 38}
	spec := numa.Spec{Settings: numa.Settings{
		Policy: numa.PolicySingleNUMANode, StaticCPU: true, Strategy: strategy, Version: version, Features: version.Features(),
	}}
	for z := range zones {
		spec.Zones = append(spec.Zones, numa.Zone{ID: z})
		for thread := range cpusPerNode/zones + 2 {
			id := len(spec.CPUs)
			spec.CPUs = append(spec.CPUs, numa.CPU{ID: id, Core: id &^ 1, Socket: 2 * z / zones, Zone: z, Uncore: z, Reserved: thread < 2})
		}
	}
	return numa.NewMachine(spec)
}

type node struct {
	state numa.State
	// gpus has the zone of each free GPU.
	gpus []int
}

type pod struct {
	node    *node
	holding numa.Holding
	gpus    []int
}

// replay keeps the cluster at its load with pods of 1, 2 and 4 GPUs, none larger than a zone. A pod goes to a
// random node on which it would be aligned, or else to any with room. It returns the two shares of a cell.
func replay(m *numa.Machine, cpusPerGPU int, seed uint64) (split, free float64) {
	random, perZone := rand.New(rand.NewPCG(seed, 0)), gpusPerNode/m.NumZones()
	cluster := make([]*node, nodes)
	for i := range cluster {
		cluster[i] = &node{state: m.Empty()}
		for gpu := range gpusPerNode {
			cluster[i].gpus = append(cluster[i].gpus, gpu/perZone)
		}
	}
	var running []pod
	for placed, inUse := 0, 0; placed < warmUp+measured; {
		gpus := min([]int{1, 1, 2, 4}[random.IntN(4)], perZone)
		random.Shuffle(nodes, func(i, j int) { cluster[i], cluster[j] = cluster[j], cluster[i] })
		p, aligned := place(m, cluster, gpus, gpus*cpusPerGPU)
		if p.node != nil {
			running, inUse, placed = append(running, p), inUse+gpus, placed+1
			if placed > warmUp && !aligned {
				split++
			}
			if placed > warmUp {
				free += freeZones(m, cluster)
			}
		}
		for refused := p.node == nil; refused || float64(inUse) > load*nodes*gpusPerNode; refused = false {
			i := random.IntN(len(running))
			gone := running[i]
			m.Release(&gone.node.state, &gone.holding)
			gone.node.gpus = append(gone.node.gpus, gone.gpus...)
			running, inUse = slices.Delete(running, i, i+1), inUse-len(gone.gpus)
		}
	}
	return split / measured, free / measured
}

// place gives the pod the first node that suits it best, and there the GPUs of its own zone before others.
func place(m *numa.Machine, cluster []*node, gpus, cpus int) (p pod, aligned bool) {
	demand := numa.Compile(pods.Pinned("pod", cpus))
	var v numa.Verdict
	for _, wantAligned := range []bool{true, false} {
		for _, n := range cluster {
			if m.Admit(&n.state, demand, &v); !v.Admitted() || len(n.gpus) < gpus {
				continue
			}
			outcome := &v.Outcomes[0]
			home := outcome.Zones.First()
			slices.SortFunc(n.gpus, func(a, b int) int { return cmp.Compare(a^home, b^home) })
			if wantAligned && n.gpus[gpus-1] != home {
				continue
			}
			p = pod{n, outcome.Holding.Clone(), slices.Clone(n.gpus[:gpus])}
			n.state.CopyFrom(&outcome.State)
			n.gpus = n.gpus[gpus:]
			return p, wantAligned
		}
	}
	return pod{}, false
}

// freeZones returns the share of the zones whose CPUs and GPUs are all free.
func freeZones(m *numa.Machine, cluster []*node) (share float64) {
	for _, n := range cluster {
		gpus := make([]int, m.NumZones())
		for _, z := range n.gpus {
			gpus[z]++
		}
		for z, count := range gpus {
			if count == gpusPerNode/m.NumZones() && m.Available(&n.state, 0, z) == m.Allocatable(0, z) {
				share++
			}
		}
	}
	return share / float64(nodes*m.NumZones())
}
