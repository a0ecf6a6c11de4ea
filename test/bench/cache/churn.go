package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	targetLoad = 0.65
	// Pods arrive until the cluster has filled, and then count for this long.
	measuredTime              = 18 * time.Second
	foreignEvery, foreignLife = 500 * time.Millisecond, 2 * time.Second
	sampleEvery               = 20 * time.Millisecond
)

// churn has pods of mixed sizes arrive at random, beside Guaranteed pods that name their own node.
type churn struct {
	*bench
	foreignCPU string

	// undecided counts the pods that have no verdict yet. Once there is none, over is closed.
	undecided sync.WaitGroup
	over      chan struct{}
}

// stay is one pod's time from its creation to its admission.
type stay struct {
	cpus              int
	created, admitted time.Time
}

// room is what the kubelets really had free at one moment.
type room struct {
	at                 time.Time
	largestZone, total int
}

func (c *churn) measure(ctx context.Context) (string, error) {
	sampling, stopSampling := context.WithCancel(ctx)
	var sampler sync.WaitGroup
	var rooms []room
	sampler.Go(func() { rooms = c.sampleRoom(sampling) })

	start := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	random := rand.New(rand.NewPCG(c.seed, 0))
	c.over = make(chan struct{})
	stays := c.planPods(ctx, group, random)
	c.planForeignPods(ctx, group, random)
	c.undecided.Wait()
	close(c.over)
	err := group.Wait()
	stopSampling()
	sampler.Wait()
	if err != nil {
		return "", err
	}

	var sample times
	for _, s := range stays {
		if s.created.Sub(start) >= c.warmUp() && !s.admitted.IsZero() {
			sample = append(sample, s.waitWithRoom(rooms))
		}
	}
	if len(sample) == 0 {
		return "", errors.New("no pod was admitted")
	}
	return fmt.Sprintf("p90 %.2f s, %s, at %.0f%% load and %.0f pods/s",
		sample.quantile(0.9), sample, 100*c.meanLoad(rooms, start), float64(len(sample))/measuredTime.Seconds()), nil
}

// warmUp is the longest life. The shortest is a third of it.
func (c *churn) warmUp() time.Duration { return c.life * 3 / 2 }

// planPods starts a goroutine for each pod. The stays are filled in when the group is done.
func (c *churn) planPods(ctx context.Context, group *errgroup.Group, random *rand.Rand) []*stay {
	sizes, meanSize := []int{2, 4, 8, 12, 16}, 8.4
	// By Little's law, arrivals at this mean distance keep the target load.
	gap := meanSize * float64(c.life+stopDelay) / (targetLoad * nodes * zonesPerNode * zoneCPUs)
	var stays []*stay
	// A fixed number of pods at random times keeps the load closer to it than random distances do.
	span := float64(c.warmUp() + measuredTime)
	for i := range int(span / gap) {
		at, s := time.Duration(random.Float64()*span), &stay{cpus: sizes[i%len(sizes)]}
		stays = append(stays, s)
		life := time.Duration((0.5 + random.Float64()) * float64(c.life))
		c.undecided.Add(1)
		group.Go(func() error {
			time.Sleep(at)
			pod, err := c.arrive(ctx, s)
			if err != nil {
				return err
			}
			select {
			case <-time.After(time.Until(s.admitted.Add(life))):
				return c.delete(ctx, pod)
			case <-c.over:
				return nil
			}
		})
	}
	return stays
}

// arrive creates the pod of a stay, and waits for its kubelet's verdict.
func (c *churn) arrive(ctx context.Context, s *stay) (*v1.Pod, error) {
	defer c.undecided.Done()
	s.created = time.Now()
	pod, err := c.create(ctx, pods.Pinned("mixed", s.cpus))
	if err == nil {
		s.admitted, err = c.journal.awaitVerdict(ctx, pod)
	}
	return pod, err
}

func (c *churn) planForeignPods(ctx context.Context, group *errgroup.Group, random *rand.Rand) {
	for at := time.Duration(0); at < c.warmUp()+measuredTime; at += foreignEvery {
		node := c.nodes[random.IntN(len(c.nodes))]
		group.Go(func() error {
			time.Sleep(at)
			pod, err := c.create(ctx, pods.New("foreign", pods.App("app", pods.Amount("cpu", c.foreignCPU)),
				pods.Scheduler("default-scheduler"), pods.OnNode(node.Name)))
			if err != nil {
				return err
			}
			time.Sleep(foreignLife)
			return c.delete(ctx, pod)
		})
	}
}

// sampleRoom reads the kubelets' free CPUs until the context ends.
func (c *churn) sampleRoom(ctx context.Context) []room {
	zoneOf := map[int]int{}
	for _, core := range c.nodes[0].Machine.Cores() {
		for _, cpu := range core.Threads {
			zoneOf[cpu] = core.Zone
		}
	}
	var rooms []room
	for ticks := time.Tick(sampleEvery); ctx.Err() == nil; <-ticks {
		r := room{at: time.Now()}
		for _, node := range c.nodes {
			var free [zonesPerNode]int
			for _, cpu := range node.Kubelet.FreeCPUs().UnsortedList() {
				free[zoneOf[cpu]]++
				r.largestZone = max(r.largestZone, free[zoneOf[cpu]])
				r.total++
			}
		}
		rooms = append(rooms, r)
	}
	return rooms
}

// waitWithRoom is the stay without the time between samples that both found no zone large enough.
func (s *stay) waitWithRoom(rooms []room) time.Duration {
	wait := s.admitted.Sub(s.created)
	for i := 1; i < len(rooms); i++ {
		from, to := rooms[i-1], rooms[i]
		if from.at.After(s.created) && to.at.Before(s.admitted) && max(from.largestZone, to.largestZone) < s.cpus {
			wait -= to.at.Sub(from.at)
		}
	}
	return wait
}

// meanLoad is the share of all CPUs that were pinned, during measuredTime.
func (c *churn) meanLoad(rooms []room, start time.Time) float64 {
	var free, all int
	for _, r := range rooms {
		if at := r.at.Sub(start); at >= c.warmUp() && at < c.warmUp()+measuredTime {
			free, all = free+r.total, all+nodes*zonesPerNode*zoneCPUs
		}
	}
	return 1 - float64(free)/float64(all)
}
