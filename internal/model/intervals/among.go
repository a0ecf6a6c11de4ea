package intervals

import (
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// Expect adds a pod to those that Among allows for.
func (x *Explorer) Expect(d *numa.Demand) { x.countRequests(d, x.expected) }

// countRequests adds up, by resource, the most that a pod can take: what its
// containers ask for if none reuses anything.
func (x *Explorer) countRequests(d *numa.Demand, sums []int64) {
	x.pod.Start(x.machine, d)
	for i := range x.pod.Demand.Containers {
		x.pod.Load(i)
		sums[x.blockResource] += int64(len(x.pod.Requested.Memory))
		for _, requests := range [...][]numa.MachineRequest{{x.pod.Requested.CPUs}, x.pod.Requested.Memory, x.pod.Requested.Devices} {
			for _, req := range requests {
				if req.Amount > 0 {
					sums[req.Index] = min(sums[req.Index]+req.Amount, podinfo.MaxAmount)
				}
			}
		}
	}
	x.incomplete = x.incomplete || !x.pod.Work.Bill() || slices.Contains(sums, podinfo.MaxAmount)
}

// Among returns bounds on every state that one of the expected pods can meet,
// whichever of the others came before it and wherever they went. That holds
// only if none of them does more than take room: see OnlyTakesRoom. The result
// is valid until the next call.
func (x *Explorer) Among(d *numa.Demand) *Bounds {
	x.own = zeroed(x.own, len(x.expected))
	x.countRequests(d, x.own)
	b := &x.widened
	b.CopyFrom(&x.start)
	for resource, expected := range x.expected {
		others := interval{0, expected - x.own[resource]}
		if others.hi == 0 {
			continue
		}
		// Any one slot may lose all that the others ask for, but the slots together lose no more than that.
		whole := bound{gauge: x.allSlots(resource)}
		for i := x.firstSlot[resource]; i < x.firstSlot[resource+1]; i++ {
			whole.is[base] = whole.is[base].plus(b.bounds[i].is[base])
			b.bounds[i].mayLose(others)
		}
		if whole.slots.Count() > 1 && resource != x.blockResource {
			whole.mayLose(others)
			b.bounds = append(b.bounds, whole)
		}
	}
	x.meter.Spend(16 * len(b.bounds))
	return b
}

// OnlyTakesRoom reports whether a case changes no memory group, and places
// nothing in a way that an unmodelled setting leaves uncertain.
func (x *Explorer) OnlyTakesRoom(c *Case) bool {
	return c.After.unsure == x.start.unsure && c.After.overlapping == x.start.overlapping && slices.Equal(c.After.cells, x.start.cells)
}

// mayLose widens a bound by what other pods may take. Call it before any release is applied.
func (b *bound) mayLose(amount interval) {
	b.is[base] = b.is[base].minus(amount)
	b.is[available] = interval{max(b.is[base].lo, 0), b.is[base].hi}
}
