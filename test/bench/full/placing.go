package main

import (
	"context"
	"errors"
	"fmt"
)

const (
	podsPerRound = 250
	warmUpRounds = 2
)

type workload struct {
	name   string
	shapes []*shape
	// rewrites has a random node's NRT written again after every second binding.
	rewrites bool
}

var (
	replicas = workload{name: "replicas", shapes: []*shape{withGPU(4)}}
	mixed    = workload{name: "mixed", shapes: mixedShapes(), rewrites: true}
)

// life is the cost of pods up to their binding, and from there to their end.
type life struct{ binding, rest cost }

// measure has two schedulers take turns, in short rounds, at placing pods on the
// same cluster. The machine's speed drifts by more than the plugin costs, and this
// way it does so for both.
func (w workload) measure(ctx context.Context, c *cluster, col *column) error {
	schedulers, err := c.startPair(ctx, sides(), true)
	if err != nil {
		return err
	}
	defer schedulers.kill()
	m := newMeter()
	play := func(rounds int) (lives [2]life, err error) {
		for i := 0; i < 2*rounds && err == nil; i++ {
			side := i % 2
			schedulers[1-side].Pause()
			err = w.round(ctx, c, m, schedulers[side], &lives[side])
			schedulers[1-side].Resume()
		}
		return lives, err
	}
	if _, err := play(warmUpRounds); err != nil {
		return err
	}
	name := fmt.Sprint(w.name, "-", col.nodes)
	stopBaseline, stopTested := schedulers[0].profile(ctx, name), schedulers[1].profile(ctx, name)
	played := *rounds
	if col.onRealServer {
		played = max(played/4, 1) // A pod's life costs that server several times what it costs a scheduler.
	}
	lives, err := play(played)
	if err := errors.Join(err, stopBaseline(), stopTested()); err != nil {
		return err
	}

	baseline, tested, count := lives[0], lives[1], played*podsPerRound
	col.compare("CPU to bind a pod, *"+w.name+"*", "%.2f", "ms", m.millis(baseline.binding, count), m.millis(tested.binding, count))
	col.compare("CPU for its whole life, *"+w.name+"*", "%.2f", "ms",
		m.millis(baseline.binding.plus(baseline.rest), count), m.millis(tested.binding.plus(tested.rest), count))
	return nil
}

// round has a scheduler bind a backlog. Then the pods run, and end.
func (w workload) round(ctx context.Context, c *cluster, m *meter, s *scheduler, sum *life) error {
	var bound []*pod
	err := m.measure(ctx, map[*scheduler]*cost{s: &sum.binding}, func() error {
		// The scheduler is frozen meanwhile, so that creating pods does not set the pace.
		s.Pause()
		err := c.submit(ctx, s.name, w.shapes, podsPerRound)
		s.Resume()
		for err == nil && len(bound) < podsPerRound {
			var p *pod
			if p, _, err = c.nextBound(ctx); err != nil {
				return s.explain(err)
			}
			if bound = append(bound, p); w.rewrites && !s.withoutPlugin && len(bound)%2 == 0 {
				err = c.publish(ctx, c.randomNode())
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return m.measure(ctx, map[*scheduler]*cost{s: &sum.rest}, func() error {
		for _, p := range bound {
			if admitted, err := c.start(ctx, p); err != nil {
				return err
			} else if !admitted && !s.withoutPlugin {
				return fmt.Errorf("%s rejects %s", p.node.name, p.Name)
			}
		}
		return c.end(ctx, bound...)
	})
}
