package main

import (
	"context"
	"errors"
	"time"
)

// meter measures the CPU that some work costs a scheduler.
//
// One garbage collection of a full cluster takes seconds, so a figure would depend
// on how many fell into its run. The meter therefore collects between pieces of
// work, before the runtime would, and each piece is charged its share. Under Go's
// default setting a collection comes each time that the heap has doubled, so that
// share is the bytes allocated times the cost per live byte.
type meter struct {
	last map[*scheduler]collection
	// These are sums over all collections. The two heaps differ too little for a rate each.
	collectedCPU  time.Duration
	collectedLive float64
}

// collection is when a scheduler's garbage was collected, and the bytes that were left.
type collection struct {
	at   time.Time
	live float64
}

const (
	// meteredGC lets a heap grow to four times its live size. With the collector off
	// altogether, a scheduler's start would scatter its objects over several times the
	// pages that they really take.
	meteredGC = "GOGC=300"
	// collectionPeriod is well short of the two minutes after which the runtime collects anyway.
	collectionPeriod = 80 * time.Second
)

// cost is what a scheduler has used.
type cost struct {
	cpu       time.Duration
	allocated float64
}

func (c cost) plus(other cost) cost { return cost{c.cpu + other.cpu, c.allocated + other.allocated} }

func newMeter() *meter { return &meter{last: map[*scheduler]collection{}} }

// measure adds the cost of some work, and of all that follows from it, to a sum for each scheduler.
func (m *meter) measure(ctx context.Context, sums map[*scheduler]*cost, work func() error) error {
	for s, sum := range sums {
		allocated, err := m.prepare(ctx, s)
		if err != nil {
			return err
		}
		sum.allocated -= allocated
	}
	for s, sum := range sums {
		cpu, _, err := s.activity()
		if err != nil {
			return err
		}
		sum.cpu -= cpu
	}
	if err := work(); err != nil {
		return err
	}
	for s, sum := range sums {
		errSettle := s.settle(ctx)
		cpu, _, errCPU := s.activity()
		allocated, err := s.memStat(ctx, "TotalAlloc")
		if err := errors.Join(errSettle, errCPU, err); err != nil {
			return err
		}
		*sum = sum.plus(cost{cpu, allocated})
	}
	return nil
}

// prepare collects a scheduler's garbage if that is due, and returns what it has allocated so far.
func (m *meter) prepare(ctx context.Context, s *scheduler) (allocated float64, err error) {
	if err := s.settle(ctx); err != nil {
		return 0, err
	}
	heap, err := s.memStat(ctx, "HeapAlloc")
	if err != nil {
		return 0, err
	}
	if last := m.last[s]; heap >= 2*last.live || time.Since(last.at) > collectionPeriod {
		live, cpu, err := s.collect(ctx)
		if err != nil {
			return 0, err
		}
		m.last[s] = collection{time.Now(), live}
		m.collectedLive, m.collectedCPU = m.collectedLive+live, m.collectedCPU+cpu
	}
	return s.memStat(ctx, "TotalAlloc")
}

// millis returns a cost in milliseconds of CPU for each of so many pods.
func (m *meter) millis(c cost, pods int) float64 {
	return (c.cpu.Seconds() + c.allocated*m.collectedCPU.Seconds()/m.collectedLive) * 1000 / float64(pods)
}
