package main

import (
	"math/rand/v2"
	"slices"

	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
)

// departures is the chance that an event is a pod's end and not an arrival.
const departures = 0.35

// event is the arrival of a pod of some shape, or the end of an earlier one.
type event struct {
	pod, shape int
	ends       bool
}

// stream returns events that raise the load until the live pods ask for all of
// the cluster's CPUs or devices. It does not depend on where pods are placed,
// so every strategy meets the same one.
func (x *mix) stream(seed uint64) []event {
	rng := rand.New(rand.NewPCG(seed, 1))
	var lottery []int
	for i, s := range x.shapes {
		lottery = append(lottery, slices.Repeat([]int{i}, s.frequency)...)
	}

	var events, live []event
	for cpus, devices := x.size(); cpus > 0 && devices > 0; {
		e, sign := event{pod: len(events), shape: lottery[rng.IntN(len(lottery))]}, -1
		if len(live) > 0 && rng.Float64() < departures {
			i := rng.IntN(len(live))
			e, sign = live[i], 1
			e.ends, live = true, slices.Delete(live, i, i+1)
		} else {
			live = append(live, e)
		}
		events = append(events, e)
		cpus += sign * x.shapes[e.shape].cpus
		devices += sign * x.shapes[e.shape].devices
	}
	return events
}

func (x *mix) size() (cpus, devices int) {
	for _, p := range x.pools {
		cpus += p.nodes * p.zones * p.cpus
		devices += p.nodes * p.zones * p.devices
	}
	return cpus, devices
}

// result has shares of the cluster's allocatable CPUs and devices.
type result struct {
	// cpus and devices are in use when a zone-sized pod is first refused, or
	// at the end if none is.
	cpus, devices float64
	// stranded devices are free at the end, in zones that no pod with a device fits.
	stranded float64
}

type node struct {
	machine *numa.Machine
	state   numa.State
}

// resident is a pod that was placed.
type resident struct {
	node    *node
	holding numa.Holding
}

// cluster is one replay in progress.
type cluster struct {
	*mix
	nodes     []*node
	demands   []*numa.Demand // by shape
	residents map[int]resident
	scorer    *score.Scorer
	// sizes counts the nodes of each size. It is nil unless the strategy packs.
	sizes   map[score.Size]int
	ties    *rand.Rand
	verdict numa.Verdict
}

// replay places a stream's pods with one strategy. Refused pods are dropped.
func (x *mix) replay(strategy string, seed uint64) (result, error) {
	scorer, err := score.New(strategy, nil)
	if err != nil {
		return result{}, err
	}
	c := &cluster{mix: x, residents: map[int]resident{}, scorer: scorer, ties: rand.New(rand.NewPCG(seed, 2))}
	for _, p := range x.pools {
		m, err := x.machine(p)
		if err != nil {
			return result{}, err
		}
		for range p.nodes {
			c.nodes = append(c.nodes, &node{m, m.Empty()})
		}
	}
	for _, s := range x.shapes {
		c.demands = append(c.demands, x.demand(s))
	}
	if score.Packs(strategy) {
		c.sizes = map[score.Size]int{}
		for _, n := range c.nodes {
			c.sizes[c.totals(n, shape{}).Size()]++
		}
	}

	var r result
	refused := false
	for _, e := range x.stream(seed) {
		if e.ends {
			if pod, placed := c.residents[e.pod]; placed {
				pod.node.machine.Release(&pod.node.state, &pod.holding)
			}
		} else if !c.place(e) && x.shapes[e.shape].zoneSized && !refused {
			r.cpus, r.devices, refused = c.inUse("cpu"), c.inUse(x.device), true
		}
	}
	if !refused {
		r.cpus, r.devices = c.inUse("cpu"), c.inUse(x.device)
	}
	r.stranded = c.stranded()
	return r, nil
}

// place binds a pod to the best node, breaking ties at random as the scheduler does.
func (c *cluster) place(e event) bool {
	demand := c.demands[e.shape]
	var best []*node
	var top int64
	for _, n := range c.nodes {
		// The model does not align a device that a node lacks. The stock filter refuses it.
		if c.shapes[e.shape].devices > 0 && n.machine.ResourceIndex(c.device) < 0 {
			continue
		}
		if n.machine.Admit(&n.state, demand, &c.verdict); !c.verdict.Admitted() {
			continue
		}
		s := c.scorer.Score(n.machine, &n.state, demand, &c.verdict.Outcomes[0])
		if c.sizes != nil {
			totals := c.totals(n, c.shapes[e.shape])
			s = int64(score.RankOf(s, totals.Unwanted(), totals.Cost(c.sizes[totals.Size()])))
		}
		if s > top {
			top, best = s, append(best[:0], n)
		} else if s == top {
			best = append(best, n)
		}
	}
	if len(best) == 0 {
		return false
	}
	n := best[c.ties.IntN(len(best))]
	n.machine.Admit(&n.state, demand, &c.verdict)
	n.state.CopyFrom(&c.verdict.Outcomes[0].State)
	c.residents[e.pod] = resident{n, c.verdict.Outcomes[0].Holding.Clone()}
	return true
}

// totals returns the node as the plugin would rank it for a pod.
func (c *cluster) totals(n *node, s shape) *score.Node {
	supply := func(name string, asked, unit int64) (sum score.Supply) {
		resource := n.machine.ResourceIndex(name)
		for z := 0; resource >= 0 && z < n.machine.NumZones(); z++ {
			sum.Allocatable += unit * n.machine.Allocatable(resource, z)
			sum.Free += unit * n.available(name, z)
		}
		sum.Asked = unit * asked
		return sum
	}
	totals := &score.Node{CPU: supply("cpu", int64(s.cpus), 1000), Memory: supply("memory", int64(s.memory)<<30, 1)}
	if devices := supply(c.device, int64(s.devices), 1); devices.Allocatable > 0 {
		totals.Devices = []score.Device{{Supply: devices, Wanted: s.devices > 0}}
	}
	return totals
}

func (n *node) available(name string, zone int) int64 {
	if resource := n.machine.ResourceIndex(name); resource >= 0 {
		return n.machine.Available(&n.state, resource, zone)
	}
	return 0
}

func (c *cluster) inUse(name string) float64 {
	var free, all int64
	for _, n := range c.nodes {
		resource := n.machine.ResourceIndex(name)
		for z := 0; resource >= 0 && z < n.machine.NumZones(); z++ {
			free += n.available(name, z)
			all += n.machine.Allocatable(resource, z)
		}
	}
	return 1 - float64(free)/float64(all)
}

func (c *cluster) stranded() float64 {
	var stranded int64
	for _, n := range c.nodes {
		for z := range n.machine.NumZones() {
			fits := func(s shape) bool {
				return s.devices > 0 && int64(s.devices) <= n.available(c.device, z) && int64(s.cpus) <= n.available("cpu", z) &&
					int64(s.memory)*gib <= n.available("memory", z) && int64(s.hugepages)*gib <= n.available(hugepages, z)
			}
			if !slices.ContainsFunc(c.shapes, fits) {
				stranded += n.available(c.device, z)
			}
		}
	}
	_, devices := c.size()
	return float64(stranded) / float64(devices)
}
