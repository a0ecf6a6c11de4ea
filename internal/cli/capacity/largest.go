package capacity

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// maxThreads is the most threads that any core has.
const maxThreads = 8

// Largest is the largest Guaranteed pod of one container that fits one zone: the
// one with the most devices, then CPUs, then memory.
type Largest struct {
	Requests Amounts `json:"requests"`
	Node     string  `json:"node"`
}

// largestIn tries each zone's free amounts as a pod, the largest first.
func largestIn(sim *placement.Simulator, poolNodes []*placement.Node) *Largest {
	type candidate struct {
		node     *placement.Node
		requests Amounts
		devices  int64
	}
	var candidates []candidate
	for _, n := range poolNodes {
		totals := n.Free()
		for z := range n.View.Snapshot.Machine.NumZones() {
			c := candidate{node: n, requests: freeInZone(n, z, totals)}
			for name, amount := range c.requests {
				if podinfo.IsDevice(name) {
					c.devices += amount
				}
			}
			candidates = append(candidates, c)
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.devices, a.devices), cmp.Compare(b.requests["cpu"], a.requests["cpu"]), cmp.Compare(b.requests["memory"], a.requests["memory"]))
	})

	for _, c := range candidates {
		// Under full-pcpus-only the CPUs must be whole cores.
		for most, cpus := c.requests["cpu"], c.requests["cpu"]; cpus > max(most-maxThreads, 0); cpus-- {
			c.requests["cpu"] = cpus
			if sim.NewPod(podOf(c.requests)).Fits(c.node) {
				return &Largest{c.requests, c.node.Name}
			}
		}
	}
	return nil
}

// freeInZone limits a node's totals to what one zone has. It leaves out what there is none of.
func freeInZone(n *placement.Node, zone int, totals Amounts) Amounts {
	free, m := Amounts{}, n.View.Snapshot.Machine
	for name, amount := range totals {
		if i := m.ResourceIndex(name); i >= 0 {
			amount = min(amount, m.Available(n.View.State(), i, zone))
		}
		if name == string(v1.ResourceMemory) {
			if amount == 0 {
				return Amounts{}
			}
			amount -= amount % mebibyte
		}
		if amount > 0 {
			free[name] = amount
		}
	}
	return free
}

// podOf returns a Guaranteed pod that tolerates every taint.
func podOf(requests Amounts) *v1.Pod {
	list := v1.ResourceList{v1.ResourceMemory: *resource.NewQuantity(mebibyte, resource.BinarySI)}
	for name, amount := range requests {
		list[v1.ResourceName(name)] = *resource.NewQuantity(amount, resource.BinarySI)
	}
	return &v1.Pod{Spec: v1.PodSpec{
		Containers:  []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{Requests: list, Limits: list}}},
		Tolerations: []v1.Toleration{{Operator: v1.TolerationOpExists}},
	}}
}
