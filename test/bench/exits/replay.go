package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	nodeCount, zoneCPUs = 20, 8
	// A job has an init container of 1 CPU, and runs for one to two seconds.
	minCPUs, meanCPUs, maxCPUs = 2, 4, 6

	step       = 10 * time.Millisecond
	admitDelay = 50 * time.Millisecond
	duration   = 5 * time.Minute
)

// result sums up replays.
type result struct{ bound, rejected, rejectedInDoubt int }

func (r result) String() string {
	return fmt.Sprintf("%d of %d (%.2f%%)", r.rejected, r.bound, 100*float64(r.rejected)/float64(r.bound))
}

type job struct {
	signature *fit.Signature
	// due is when the job is admitted or, once holds is set, when it exits.
	due     time.Duration
	holds   *nrt.Pod
	inDoubt bool
}

// node has an NRT that is never behind, and numafit's model for a kubelet.
type node struct {
	state numa.State
	jobs  []*job
	view  *fit.NodeView
}

// cluster is one replay in progress.
type cluster struct {
	machine *numa.Machine
	nodes   []*node
	scorer  *score.Scorer
	// doubts is unset to leave the running jobs out of the views, so that no exit lowers a score.
	doubts bool
	random *rand.Rand
	now    time.Duration
	sum    *result
}

// replay keeps so many jobs waiting or running, and adds the outcome to sum.
func replay(jobs int, doubts bool, seed uint64, sum *result) error {
	c, err := newCluster(doubts, seed, sum)
	if err != nil {
		return err
	}
	var table fit.Signatures
	var sizes []*fit.Signature
	for cpus := minCPUs; cpus <= maxCPUs; cpus++ {
		signature, _ := table.Of(pods.Pinned("job", cpus, pods.Init("init", pods.CPU(1))))
		sizes = append(sizes, signature)
	}

	var waiting []*job
	for missing := jobs; c.now < duration; c.now += step {
		for ; missing > 0; missing-- {
			waiting = append(waiting, &job{signature: sizes[c.random.IntN(len(sizes))]})
		}
		waiting = slices.DeleteFunc(waiting, c.bind)
		for _, n := range c.nodes {
			missing += c.advance(n)
		}
	}
	return nil
}

func newCluster(doubts bool, seed uint64, sum *result) (c *cluster, err error) {
	spec := numa.Spec{Settings: numa.Settings{Policy: numa.PolicySingleNUMANode, StaticCPU: true}}
	for z := range 2 {
		spec.Zones = append(spec.Zones, numa.Zone{ID: z})
		for i := range zoneCPUs + 1 {
			id := len(spec.CPUs)
			spec.CPUs = append(spec.CPUs, numa.CPU{ID: id, Core: id, Socket: z, Zone: z, Uncore: z, Reserved: i == 0})
		}
	}
	c = &cluster{doubts: doubts, random: rand.New(rand.NewPCG(seed, 0)), sum: sum}
	if c.machine, err = numa.NewMachine(spec); err != nil {
		return nil, fmt.Errorf("describing the machine: %w", err)
	}
	for i := range nodeCount {
		c.nodes = append(c.nodes, &node{state: c.machine.Empty()})
		c.publish(c.nodes[i])
	}
	c.scorer, err = score.New(score.LeastFragmentation, nil)
	return c, err
}

func (c *cluster) publish(n *node) {
	var list []fit.Pod
	for _, j := range n.jobs {
		if j.holds == nil {
			admission := &orders.Admission{Pod: j.signature.Pod, When: orders.Window{By: orders.Never}, InitMemoryBy: orders.Never}
			list = append(list, fit.Pod{Signature: j.signature, Admission: admission})
		} else if c.doubts {
			list = append(list, fit.Pod{Signature: j.signature, Admitted: true, Holds: j.holds})
		}
	}
	n.view = fit.NewView(fit.Node{Snapshot: &nrt.Snapshot{Machine: c.machine, State: n.state.Clone(), Exact: true}, Pods: list})
}

// bind puts a job on one of the nodes with the best score, if any takes it.
func (c *cluster) bind(j *job) bool {
	var best []*node
	var most int64
	for _, n := range c.nodes {
		switch verdict := n.view.Check(fit.Question{Signature: j.signature, Scorer: c.scorer}); {
		case !verdict.Fits():
		case verdict.Score > most:
			best, most = []*node{n}, verdict.Score
		case verdict.Score == most:
			best = append(best, n)
		}
	}
	if best == nil {
		return false
	}
	n := best[c.random.IntN(len(best))]
	j.due, j.inDoubt, n.jobs = c.now+admitDelay, most <= score.AtRisk(100), append(n.jobs, j)
	c.sum.bound++
	c.publish(n)
	return true
}

// advance does what is due on a node, and returns how many jobs have left it.
func (c *cluster) advance(n *node) (left int) {
	before := len(n.jobs)
	if !slices.ContainsFunc(n.jobs, func(j *job) bool { return j.due <= c.now }) {
		return 0
	}
	n.jobs = slices.DeleteFunc(n.jobs, func(j *job) bool {
		if j.due > c.now {
			return false
		}
		if j.holds == nil {
			return !c.admit(n, j)
		}
		c.machine.Release(&n.state, &j.holds.Holding)
		return true
	})
	c.publish(n)
	return before - len(n.jobs)
}

func (c *cluster) admit(n *node, j *job) bool {
	var verdict numa.Verdict
	if c.machine.Admit(&n.state, j.signature.Demand, &verdict); !verdict.Admitted() {
		if c.sum.rejected++; j.inDoubt {
			c.sum.rejectedInDoubt++
		}
		return false
	}
	n.state = verdict.Outcomes[0].State
	j.holds, j.due = &nrt.Pod{Holding: verdict.Outcomes[0].Holding}, c.now+time.Second+time.Duration(c.random.Int64N(int64(time.Second)))
	return true
}
