package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

const (
	mebibyte = 1 << 20
	// passingPerNode is how many pods come and go for each node: 200,000 on 5,000 nodes.
	passingPerNode = 40
	samples        = 4
	// Of each batch of pods that come and go, the schedulers place a few.
	podsPerBatch, placedPerBatch = 1000, 40
)

// measureMemory lets pods come and go under Go's default garbage collection. The
// baseline stays for the first quarter, by when both heaps have doubled and been collected.
func measureMemory(ctx context.Context, c *cluster, col *column) error {
	schedulers, err := c.startPair(ctx, sides(), false)
	if err != nil {
		return err
	}
	defer schedulers.kill()
	baseline, tested := schedulers[0], schedulers[1]
	baselineLive, _, errBaseline := baseline.collect(ctx)
	live, _, err := tested.collect(ctx)
	if err := errors.Join(errBaseline, err); err != nil {
		return err
	}
	col.compare("Live heap", "%.0f", "MiB", baselineLive/mebibyte, live/mebibyte)

	var heaps []string
	for running := schedulers[:]; len(heaps) < samples; running = schedulers[1:] {
		for passed := 0; passed < passingPerNode*col.nodes/samples; passed += podsPerBatch {
			if err := passBatch(ctx, c, running); err != nil {
				return err
			}
		}
		for _, s := range running {
			if err := s.settle(ctx); err != nil { // Events that it has yet to handle would count as live.
				return err
			}
		}
		if baseline.Running() {
			without, errBaseline := baseline.Usage()
			with, err := tested.Usage()
			if err := errors.Join(errBaseline, err); err != nil {
				return err
			}
			col.compare("Peak memory", "%.0f", "MiB", float64(without.PeakMemory)/mebibyte, float64(with.PeakMemory)/mebibyte)
			baseline.Kill()
		}
		if live, _, err = tested.collect(ctx); err != nil {
			return err
		}
		heaps = append(heaps, fmt.Sprintf("%.0f", live/mebibyte))
	}
	col.add("Live heap after 10, 20, 30 and 40 pods a node have come and gone", "%s MiB", strings.Join(heaps, ", "))
	return nil
}

// passBatch has pods come and go. Most are foreign, and a third of those are pinned.
func passBatch(ctx context.Context, c *cluster, schedulers []*scheduler) error {
	var batch []*pod
	for _, s := range schedulers {
		if err := c.submit(ctx, s.name, mixed.shapes, placedPerBatch); err != nil {
			return err
		}
		for range placedPerBatch {
			p, _, err := c.nextBound(ctx)
			if err != nil {
				return s.explain(err)
			}
			if _, err := c.start(ctx, p); err != nil {
				return err
			}
			batch = append(batch, p)
		}
	}
	for i := len(batch); i < podsPerBatch; i++ {
		s := unpinned
		if i%3 == 0 {
			s = smallResidents[i/3%len(smallResidents)]
		}
		p, err := c.runForeign(ctx, s)
		if err != nil {
			return err
		}
		batch = append(batch, p)
	}
	return c.end(ctx, batch...)
}
