package dra

import (
	"context"
	"errors"

	"github.com/numafit/numafit/internal/model/numa"
)

// A claim can be written so that the stock allocator takes minutes to find that it
// fails. Its search is charged to the attempt's budget, in steps like all other work.
const (
	// stepsPerTry is what it costs the allocator to try one more device for a request.
	stepsPerTry = 1 << 8
	// freeSteps covers the search for an ordinary pod on one node.
	freeSteps = 256 * stepsPerTry
)

var (
	// ErrTooComplex ends a search that has reached the limit for one node, as it would in any attempt.
	ErrTooComplex = errors.New("the search for devices in the pod's NUMA zones is too long")
	// ErrOverBudget ends a search that the attempt's budget does not cover.
	ErrOverBudget = errors.New("the attempt's budget does not cover the search for devices")
)

// metered is the allocator's context. The allocator calls Err once for each device
// that it tries, which is the only hook that it has.
type metered struct {
	context.Context
	meter  *numa.Meter
	cancel context.CancelCauseFunc
}

func withMeter(ctx context.Context, meter numa.Meter) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	return metered{ctx, &meter, cancel}, cancel
}

func (m metered) Err() error {
	switch {
	case m.meter.Spend(stepsPerTry):
	case m.meter.Unpaid():
		m.cancel(ErrOverBudget)
	default:
		m.cancel(ErrTooComplex)
	}
	return m.Context.Err()
}
