package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/scheduler/earmark"
)

const (
	nodeCount = 40
	zoneCPUs  = 32
	// step is how often ended jobs leave and waiting ones are tried.
	step     = 10 * time.Second
	duration = 8 * time.Hour
	// quietEnd is the last part of a replay, in which no more large pods come.
	quietEnd    = time.Hour
	largePeriod = 20 * time.Minute
	// meanRunTime is that of an exponential distribution.
	meanRunTime = 10 * time.Minute
	// backlog is how many small jobs are refused before a step ends. They are not tried again.
	backlog = 16
)

var smallCPUs = []int{2, 4, 8}

// result sums up replays.
type result struct {
	large int
	// waits has one entry for each large pod that ran.
	waits        []time.Duration
	idleCPUHours float64
}

type job struct {
	pod       *v1.Pod
	signature *fit.Signature
	cpus      int
	runTime   time.Duration
	// earmark is the node that is kept for the job, if any.
	earmark string

	ends  time.Time
	holds nrt.Pod
}

// node has an NRT that is never behind.
type node struct {
	name  string
	state numa.State
	jobs  []*job
	view  *fit.NodeView
}

// cluster is one replay in progress. It implements earmark.Cluster.
type cluster struct {
	machine    *numa.Machine
	nodes      []*node
	clock      *clocktesting.FakePassiveClock
	signatures fit.Signatures
	// large has the large pods that wait, oldest first.
	large []*job
}

// replay adds one stream's outcome to sum. With no policy, nothing is earmarked.
func replay(policy *earmark.Policy, seed uint64, sum *result) error {
	c, err := newCluster()
	if err != nil {
		return err
	}
	ledger := earmark.New(earmark.Options{
		Clock: c.clock, Current: func(pod *v1.Pod) *v1.Pod { return pod },
		Began: func(*v1.Pod, podinfo.Earmark, int) {}, Ended: func(*v1.Pod, podinfo.Earmark, earmark.Result) {},
	})
	smalls, larges, start := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2)), c.clock.Now()
	for elapsed := time.Duration(0); elapsed < duration; elapsed += step {
		c.clock.SetTime(start.Add(elapsed))
		c.endJobs()
		if elapsed > 0 && elapsed%largePeriod == 0 && elapsed <= duration-quietEnd {
			c.large = append(c.large, c.newJob(zoneCPUs, larges))
			sum.large++
		}

		// The large pods have waited longest, so they are tried first.
		for _, j := range slices.Clone(c.large) {
			if c.place(j) {
				c.large = slices.DeleteFunc(c.large, func(other *job) bool { return other == j })
				sum.waits = append(sum.waits, c.clock.Since(j.pod.CreationTimestamp.Time))
			} else if policy != nil {
				e, _ := ledger.Decide(earmark.Attempt{Pod: j.pod, Question: fit.Question{Signature: j.signature}, Policy: *policy, Cluster: c})
				j.earmark, j.pod.Status.NominatedNodeName = e.Node, e.Node
			}
		}
		ledger.Due()
		for refused := 0; refused < backlog; {
			if !c.place(c.newJob(smallCPUs[smalls.IntN(len(smallCPUs))], smalls)) {
				refused++
			}
		}
		sum.idleCPUHours += float64(c.idleCPUs()) * step.Hours()
	}
	return nil
}

func newCluster() (*cluster, error) {
	spec := numa.Spec{Settings: numa.Settings{Policy: numa.PolicySingleNUMANode, StaticCPU: true}}
	for z, distances := range [][]int{{10, 32}, {32, 10}} {
		spec.Zones = append(spec.Zones, numa.Zone{ID: z, Distances: distances})
		for thread := range zoneCPUs + 2 {
			id := len(spec.CPUs)
			spec.CPUs = append(spec.CPUs, numa.CPU{ID: id, Core: id &^ 1, Socket: z, Zone: z, Uncore: z, Reserved: thread < 2})
		}
	}
	machine, err := numa.NewMachine(spec)
	if err != nil {
		return nil, fmt.Errorf("describing the machine: %w", err)
	}
	c := &cluster{machine: machine, clock: clocktesting.NewFakePassiveClock(time.Unix(0, 0))}
	for i := range nodeCount {
		c.nodes = append(c.nodes, &node{name: strconv.Itoa(i), state: machine.Empty()})
		c.publish(c.nodes[i])
	}
	return c, nil
}

func (c *cluster) newJob(cpus int, r *rand.Rand) *job {
	pod := pods.Pinned("job", cpus)
	pod.CreationTimestamp, pod.Spec.RestartPolicy = metav1.NewTime(c.clock.Now()), v1.RestartPolicyNever
	signature, _ := c.signatures.Of(pod)
	return &job{pod: pod, signature: signature, cpus: cpus, runTime: time.Duration(r.ExpFloat64() * float64(meanRunTime))}
}

func (c *cluster) publish(n *node) {
	snapshot := &nrt.Snapshot{Machine: c.machine, Exact: true}
	snapshot.State.CopyFrom(&n.state)
	list := make([]fit.Pod, len(n.jobs))
	for i, j := range n.jobs {
		list[i] = fit.Pod{UID: j.pod.UID, Signature: j.signature, Admitted: true, Holds: &j.holds}
	}
	n.view = fit.NewView(fit.Node{Name: n.name, Snapshot: snapshot, Pods: list})
}

// place starts a job on the first node that takes it, after any pod that the node is earmarked for.
func (c *cluster) place(j *job) bool {
	for _, n := range c.nodes {
		q := fit.Question{Signature: j.signature}
		for _, other := range c.large {
			if other != j && other.earmark == n.name {
				q.Nominated = append(q.Nominated, fit.Nominee{Signature: other.signature, Draining: true})
			}
		}
		if !n.view.Check(q).Fits() {
			continue
		}
		var verdict numa.Verdict
		c.machine.Admit(&n.state, j.signature.Demand, &verdict)
		n.state.CopyFrom(&verdict.Outcomes[0].State)
		j.holds, j.ends = nrt.Pod{UID: j.pod.UID, Holding: verdict.Outcomes[0].Holding.Clone()}, c.clock.Now().Add(j.runTime)
		j.pod.Spec.NodeName, n.jobs = n.name, append(n.jobs, j)
		c.publish(n)
		return true
	}
	return false
}

func (c *cluster) endJobs() {
	for _, n := range c.nodes {
		var running []*job
		for _, j := range n.jobs {
			if j.ends.After(c.clock.Now()) {
				running = append(running, j)
			} else {
				c.machine.Release(&n.state, &j.holds.Holding)
			}
		}
		if len(running) < len(n.jobs) {
			n.jobs = running
			c.publish(n)
		}
	}
}

func (c *cluster) idleCPUs() int {
	idle := nodeCount * 2 * zoneCPUs
	for _, n := range c.nodes {
		for _, j := range n.jobs {
			idle -= j.cpus
		}
	}
	return idle
}

func (c *cluster) Size() int { return len(c.nodes) }

func (c *cluster) Candidates() (names []string) {
	for _, n := range c.nodes {
		names = append(names, n.name)
	}
	return names
}

func (c *cluster) Node(name string) (*fit.NodeView, []*v1.Pod) {
	n := c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name })]
	list := make([]*v1.Pod, len(n.jobs))
	for i, j := range n.jobs {
		list[i] = j.pod
	}
	return n.view, list
}

// AlsoInTheWay finds nothing: every job is pinned, so room in a zone is room in the totals too.
func (*cluster) AlsoInTheWay(string, []*v1.Pod, []*v1.Pod) (int, bool) { return 0, true }
