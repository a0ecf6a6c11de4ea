package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

const (
	// firstSeed is above those that the scores were tuned on.
	firstSeed     = 1000
	churnLoad     = 0.85
	churnArrivals = 10000
)

// scenario is one variant of the trace.
type scenario struct {
	name, list, policy string
	fourZones          bool
}

var scenarios = []scenario{
	{"`multigpu50`", "multigpu50", kubelet.PolicyBestEffort, false},
	{"`default`", "default", kubelet.PolicyBestEffort, false},
	{"`multigpu50`, four zones", "multigpu50", kubelet.PolicyBestEffort, true},
	{"`multigpu50`, `restricted`", "multigpu50", kubelet.PolicyRestricted, false},
}

// packer is a way of choosing nodes. With no setup, it is FGD.
type packer struct {
	name  string
	setup *setup
}

// measurePacking replays the trace through each packer, and prints a table. Only the first scenario has the stock ones.
func measurePacking(ctx context.Context) error {
	t, err := readTrace()
	if err != nil {
		return err
	}
	packers := []packer{
		{"numafit", &setup{name: "tested"}}, {"FGD", nil},
		{"Stock", &setup{name: "stock", stock: true}}, {"Stock, `MostAllocated`", &setup{name: "stock", stock: true, packsGPUs: true}},
	}
	if *against != "" {
		packers = []packer{{"The other build", new(sides()[0])}}
	}
	fmt.Println("| Pods and nodes | Scheduler | GPUs allocated when 100% are asked for | 8-GPU pods placed under churn | Pods split under churn |\n|---|---|--:|--:|--:|")
	for _, s := range scenarios {
		for _, p := range packers {
			var filled, churned outcome
			for seed := range uint64(*seeds) {
				r := replay{trace: t, scenario: s, packer: p, seed: firstSeed + seed}
				if err := errors.Join(r.run(ctx, &filled, (*replay).fill), r.run(ctx, &churned, (*replay).churn)); err != nil {
					return fmt.Errorf("%s, %s: %w", s.name, p.name, err)
				}
			}
			fmt.Printf("| %s | %s | %.1f%% | %.1f%% | %.1f%% |\n", s.name, p.name,
				100*filled.allocated/float64(*seeds), 100*churned.largePlaced/churned.large, 100*churned.split/churned.placed)
		}
		packers = packers[:min(2, len(packers))]
	}
	return nil
}

// outcome is summed over seeds.
type outcome struct{ allocated, large, largePlaced, placed, split float64 }

// replay is one stream of pods on a cluster of its own. A pod that is refused or rejected is dropped.
type replay struct {
	trace
	scenario
	packer
	seed uint64

	*cluster
	*outcome
	random *rand.Rand
	free   map[*node]amounts
	// gpus is what the cluster has, and asked what the live pods ask for, dropped ones included.
	gpus, asked int
	live        []arrival
}

type arrival struct {
	*traceShape
	// pod is nil if it was dropped.
	pod *pod
}

func (r replay) run(ctx context.Context, sum *outcome, play func(*replay, context.Context) error) error {
	r.outcome, r.random = sum, rand.New(rand.NewPCG(r.seed, 0))
	return withCluster(ctx, &column{}, func(ctx context.Context, c *cluster) (err error) {
		r.cluster = c
		if r.free, err = r.addNodes(ctx, c, r.policy, r.fourZones); err != nil {
			return err
		}
		for _, all := range r.free {
			r.gpus += all.GPUs
		}
		if r.setup != nil {
			if _, err := c.startScheduler(ctx, *r.setup, false); err != nil {
				return err
			}
		}
		return play(&r, ctx)
	})
}

func (r *replay) fill(ctx context.Context) (err error) {
	for r.asked < r.gpus && err == nil {
		_, err = r.arrive(ctx)
	}
	for _, a := range r.live {
		if a.pod != nil {
			r.allocated += float64(a.GPUs) / float64(r.gpus)
		}
	}
	return err
}

// churn holds the demand at churnLoad, by ending pods at random.
func (r *replay) churn(ctx context.Context) (err error) {
	isFull := func() bool { return float64(r.asked) >= churnLoad*float64(r.gpus) }
	for !isFull() && err == nil {
		_, err = r.arrive(ctx)
	}
	for i := 0; i < churnArrivals && err == nil; i++ {
		for isFull() && err == nil {
			err = r.leave(ctx, r.random.IntN(len(r.live)))
		}
		a, arriveErr := r.arrive(ctx)
		err = errors.Join(err, arriveErr)
		count(&r.large, a.GPUs == 8)
		count(&r.largePlaced, a.GPUs == 8 && a.pod != nil)
		count(&r.placed, a.pod != nil)
		count(&r.split, a.pod != nil && r.verdict.Outcomes[0].Alignment == numa.Split)
	}
	return err
}

func count(sum *float64, is bool) {
	if is {
		*sum++
	}
}

func (r *replay) arrive(ctx context.Context) (a arrival, err error) {
	a.traceShape = draw(r.Lists[r.list], r.random)
	if a.pod, err = r.place(ctx, a.traceShape); a.pod != nil {
		var admitted bool
		if admitted, err = r.start(ctx, a.pod); admitted {
			r.free[a.pod.node] = r.free[a.pod.node].less(a.amounts)
		} else {
			a.pod, err = nil, r.end(ctx, a.pod)
		}
	}
	r.live, r.asked = append(r.live, a), r.asked+a.GPUs
	return a, err
}

func (r *replay) leave(ctx context.Context, i int) error {
	a, last := r.live[i], len(r.live)-1
	r.live[i], r.live, r.asked = r.live[last], r.live[:last], r.asked-a.GPUs
	if a.pod == nil {
		return nil
	}
	r.free[a.pod.node] = r.free[a.pod.node].less(amounts{}.less(a.amounts))
	return r.end(ctx, a.pod)
}

// place returns the pod once it is bound, or nil if its first attempt finds no node.
func (r *replay) place(ctx context.Context, s *traceShape) (*pod, error) {
	if r.setup == nil {
		if n := r.byFGD(s); n != nil {
			return r.create(ctx, s.shape, "fgd", n)
		}
		return nil, nil
	}
	p, err := r.create(ctx, s.shape, r.setup.name, nil)
	server, _ := r.server.(*standIn)
	// A pod that was dropped may have been bound or refused once more meanwhile.
	for err == nil {
		select {
		case b := <-server.bound:
			if b.pod == p.Name {
				return r.take(b), nil
			}
		case name := <-server.refused:
			if name == p.Name {
				return nil, r.end(ctx, p)
			}
		case <-time.After(patience):
			err = fmt.Errorf("%s was neither bound nor refused", p.Name)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, err
}

// byFGD is Fragmentation Gradient Descent on the nodes' totals: it picks the node on which the pod adds
// least to the GPUs that a pod drawn from the list could not use. It knows the list, which no scheduler does.
func (r *replay) byFGD(s *traceShape) (best *node) {
	fragmented := func(free amounts) (gpus float64) {
		for _, next := range r.Lists[r.list] {
			if next.GPUs == 0 || !free.holds(next.amounts) {
				gpus += next.Share * float64(free.GPUs)
			}
		}
		return gpus
	}
	least := math.Inf(1)
	for _, n := range r.nodes {
		if free := r.free[n]; free.holds(s.amounts) {
			if added := fragmented(free.less(s.amounts)) - fragmented(free); added < least {
				best, least = n, added
			}
		}
	}
	return best
}
