package intervals

import (
	"encoding/binary"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// Refund is what a pod gives back, as an Explorer sees it. Assignment shares
// storage: use Clone for a copy.
type Refund struct{ parts []part }

// part is an amount that returns to the slots of a gauge, in unknown shares.
type part struct {
	gauge
	amount interval
}

func (r *Refund) add(g gauge, amount interval) {
	if amount.hi > 0 {
		r.parts = append(r.parts, part{g, amount})
	}
}

// IsEmpty reports whether the refund changes nothing.
func (r *Refund) IsEmpty() bool { return len(r.parts) == 0 }

// Clone returns a copy that shares nothing with r.
func (r *Refund) Clone() Refund { return Refund{slices.Clone(r.parts)} }

// AppendKey appends bytes that are the same only for equal refunds.
func (r *Refund) AppendKey(key []byte) []byte {
	for _, p := range r.parts {
		for _, n := range [...]uint64{uint64(p.resource), uint64(p.slots), uint64(p.amount.lo), uint64(p.amount.hi)} {
			key = binary.AppendUvarint(key, n)
		}
	}
	return key
}

// shareOf returns how much of the parts a gauge gets.
func (x *Explorer) shareOf(parts []part, g gauge, overlapping bool) (share interval) {
	for i := range parts {
		p := &parts[i]
		if p.resource != g.resource || p.slots&g.slots == 0 {
			continue
		}
		share.hi = min(share.hi+p.amount.hi, podinfo.MaxAmount)
		if g.slots.Contains(p.slots) && x.returnsInFull(p.resource, overlapping) {
			share.lo += p.amount.lo
		}
	}
	return share
}

// returnsInFull reports whether a release is sure to give back all that it lists of a resource.
func (x *Explorer) returnsInFull(resource int, overlapping bool) bool {
	if x.doubleBooked[resource] {
		return false
	}
	return !overlapping || !x.isMemory(resource)
}

// Release gives back what a Case held.
func (x *Explorer) Release(b *Bounds, r *Refund) {
	for i := range b.bounds {
		one := &b.bounds[i]
		share := x.shareOf(r.parts, one.gauge, b.overlapping)
		one.is[available], one.is[base] = one.is[available].plus(share), one.is[base].plus(share)
	}
}

// leaver is a piece of a release that comes back whole or not at all. A release
// whose zones are known is one leaver.
type leaver struct {
	release  int // as the caller numbers them
	from, to int // in Explorer.leaving.parts
}

func (x *Explorer) partsOf(l leaver) []part { return x.leaving.parts[l.from:l.to] }

// closeLeaver makes a leaver of the parts that were added since the last one.
func (x *Explorer) closeLeaver(release int) {
	l := leaver{release: release, to: len(x.leaving.parts)}
	if len(x.leavers) > 0 {
		l.from = x.leavers[len(x.leavers)-1].to
	}
	if l.from < l.to {
		x.leavers = append(x.leavers, l)
	}
}

// AddRelease adds a holding that may be given back. All must be added before the first call of Cases.
func (x *Explorer) AddRelease(release int, h *numa.Holding) {
	first := len(x.leaving.parts)
	x.machine.EachPart(h, func(resource int, slots numa.Mask, amount int64) {
		if !x.isMemory(resource) {
			x.leaving.add(gauge{resource, slots}, exactly(amount))
			return
		}
		x.addBlock(&x.leaving, block{gauge{resource, slots}, amount})
		for z := range slots.All() {
			x.start.overlapping = x.start.overlapping || x.start.cells[z] != slots
		}
	})
	for _, p := range x.leaving.parts[first:] {
		x.listed[p.resource] += p.amount.lo
	}
	x.machine.Release(&x.emptied, h)
	x.closeLeaver(release)
	x.meter.Spend(24 + 2*x.numZones + 12*(len(x.leaving.parts)-first))
}

func (x *Explorer) addBlock(r *Refund, b block) {
	r.add(b.gauge, exactly(b.size))
	for z := range b.slots.All() {
		r.add(gauge{x.blockResource, 1 << z}, exactly(1))
	}
}

// findDoubleBookings marks the resources of which the releases together give
// back less than they list, as when two of them list the same CPU.
func (x *Explorer) findDoubleBookings() {
	for resource, listed := range x.listed {
		for slot := range x.allSlots(resource).slots.All() {
			listed -= x.amountIn(&x.emptied, resource, slot) - x.amountIn(x.state, resource, slot)
		}
		x.doubleBooked[resource] = listed != 0
	}
}

// AddAnyRelease adds a release that may give back any part of what is in use.
func (x *Explorer) AddAnyRelease(release int) {
	for i, b := range x.start.bounds {
		x.leaving.add(b.gauge, interval{0, x.ceilings[i] - b.is[available].lo})
	}
	x.closeLeaver(release)
}

// Meets reports whether the releases that led from the start to a state meet some conditions.
func (x *Explorer) Meets(s *numa.State, conditions []Condition) bool {
	for i := range conditions {
		c := &conditions[i]
		var released int64
		for slots := c.slots; slots != 0; slots &= slots - 1 {
			released += x.amountIn(s, c.resource, slots.First()) - x.start.bounds[x.firstSlot[c.resource]+slots.First()].is[base].lo
		}
		x.meter.Spend(4 * c.slots.Count())
		if released < c.least || released > c.most {
			return false
		}
	}
	return true
}

// AddUnplacedRelease adds a pod that may leave, and whose zones are unknown. It
// counts as leaving every zone at once, so its Timing must never be Done.
func (x *Explorer) AddUnplacedRelease(release int, d *numa.Demand) {
	x.pod.Start(x.machine, d)
	whole := x.keepsContainersWhole()
	for i := 0; i < len(x.pod.Demand.Containers) && !x.pod.Work.Exhausted(); i++ {
		x.pod.Load(i)
		if !whole {
			x.addUnplaced(x.all, 0)
			x.closeLeaver(release)
			continue
		}
		for z := range x.numZones {
			x.addUnplaced(1<<z, 1)
			x.closeLeaver(release)
		}
	}
	x.incomplete = x.incomplete || x.pod.Demand.Oversized || !x.pod.Work.Bill()
}

// keepsContainersWhole reports whether each container of the demand holds just
// what it asks for, and all of it in one zone.
func (x *Explorer) keepsContainersWhole() bool {
	if !x.settings.Policy.Strict() {
		return false
	}
	for i, c := range x.pod.Demand.Containers {
		unit := i
		if x.settings.Scope == numa.ScopePod {
			unit = numa.WholePod
		}
		if c.Kind == numa.InitContainer || x.pod.CommonWidth(unit) != 1 {
			return false
		}
		x.pod.Load(i)
		if slices.ContainsFunc(x.pod.Requested.Devices, func(req numa.MachineRequest) bool { return req.SpansZones || req.HintZones == 0 }) {
			return false
		}
	}
	return true
}

// addUnplaced adds what the current container would give back in some zones.
// sure is 1 if that is all that it asks for, and 0 if it may be any part.
func (x *Explorer) addUnplaced(zones numa.Mask, sure int64) {
	first := len(x.leaving.parts)
	add := func(req numa.MachineRequest, g gauge) {
		amount := min(req.Amount, x.ceiling(g))
		x.leaving.add(g, interval{amount * sure, amount})
	}
	if req := x.pod.Requested.CPUs; req.Amount > 0 {
		add(req, gauge{cpuResource, zones})
	}
	for _, req := range x.pod.Requested.Memory {
		add(req, gauge{req.Index, zones})
		x.leaving.add(gauge{x.blockResource, zones}, interval{0, noBlocks})
	}
	for _, req := range x.pod.Requested.Devices {
		if req.DRA {
			continue
		}
		g := x.allSlots(req.Index)
		if sure == 1 {
			g = x.gaugeOf(req, zones)
		}
		add(req, g)
	}
	x.pod.Work.Spend(24 + 12*(len(x.leaving.parts)-first))
}

// Timing tells whether a release has come by the time of an admission.
type Timing uint8

// The timings.
const (
	NotYet Timing = iota
	Maybe
	Done
)

// tally adds a leaver's share to what may have been released.
func (i *interval) tally(share interval, timing Timing) {
	if timing == Done {
		i.lo += share.lo
	}
	if timing != NotYet {
		i.hi = min(i.hi+share.hi, podinfo.MaxAmount)
	}
}

// releasedOn returns how much the leavers may have added to a gauge.
func (x *Explorer) releasedOn(g gauge) interval {
	x.pod.Work.Spend(2*len(x.leaving.parts) + 2*len(x.leavers))
	var sum interval
	for _, l := range x.leavers {
		sum.tally(x.shareOf(x.partsOf(l), g, x.entry.overlapping), x.timings[l.release])
	}
	return sum
}

// tallySlots is releasedOn for every single slot, in one pass over the leavers.
func (x *Explorer) tallySlots() {
	if len(x.tallies) > 0 && x.talliedOverlapping == x.now.overlapping && slices.Equal(x.talliedAt, x.timings) {
		return
	}
	x.talliedAt, x.talliedOverlapping = append(x.talliedAt[:0], x.timings...), x.now.overlapping
	x.tallies = zeroed(x.tallies, len(x.ceilings))
	for _, l := range x.leavers {
		parts := x.partsOf(l)
		x.pod.Work.Spend(len(parts) * (4 + len(parts)))
		for i, p := range parts {
			// Each slot gets the leaver's whole share once, at the first part that touches it.
			slots := p.slots
			for _, earlier := range parts[:i] {
				if earlier.resource == p.resource {
					slots &^= earlier.slots
				}
			}
			for ; slots != 0; slots &= slots - 1 {
				share := x.shareOf(parts[i:], gauge{p.resource, slots.Lowest()}, x.now.overlapping)
				x.tallies[x.firstSlot[p.resource]+slots.First()].tally(share, x.timings[l.release])
			}
		}
		if x.pod.Work.Exhausted() {
			x.tallies = x.tallies[:0]
			return
		}
	}
}

// applyTimings brings x.now to the moment of the admission. What an earlier
// case found to be free still is, but more may have been released since.
func (x *Explorer) applyTimings() {
	x.tallySlots()
	for i := range x.now.bounds {
		b := &x.now.bounds[i]
		if i < len(x.tallies) {
			b.is[released] = x.tallies[i]
		} else {
			b.is[released] = x.releasedOn(b.gauge)
		}
		b.is[available].hi = x.ceiling(b.gauge)
		b.reconcile()
		if b.is[available].lo-b.is[base].hi > b.is[released].lo {
			x.require(b)
		}
	}
}
