package intervals

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/numafit/numafit/internal/model/numa"
)

// interval is the numbers from lo to hi, both included.
type interval struct{ lo, hi int64 }

func exactly(n int64) interval { return interval{n, n} }

func (i interval) plus(o interval) interval  { return interval{i.lo + o.lo, i.hi + o.hi} }
func (i interval) minus(o interval) interval { return interval{i.lo - o.hi, i.hi - o.lo} }

// narrow keeps the part of i that is also in o.
func (i *interval) narrow(o interval) { i.lo, i.hi = max(i.lo, o.lo), min(i.hi, o.hi) }

// straddles reports whether "at least n" is true of some numbers in i and false of others.
func (i interval) straddles(n int64) bool { return i.lo < n && n <= i.hi }

// gauge names an amount: that of one resource, summed over some slots. The
// slots of CPUs and memory are the zones, and those of a device are its pools.
type gauge struct {
	resource int // the machine's index, or Explorer.blockResource
	slots    numa.Mask
}

// reading is one of the four intervals that a bound keeps for its gauge.
type reading int

const (
	// available is the amount that a container can get. During an admission it
	// includes the CPUs and devices of the pod's init containers.
	available reading = iota
	// released is what the leaving pods have given back.
	released
	// base is what would be available if they had given back nothing. It is
	// negative if later pods have taken some of what they gave.
	base
	// reusable is the part of available that the pod's init containers hold.
	reusable

	numReadings
)

// bound is what is known of one gauge.
type bound struct {
	gauge
	is [numReadings]interval
}

// reconcile applies the rule that available is base plus released.
func (b *bound) reconcile() {
	b.is[available].narrow(b.is[base].plus(b.is[released]))
	b.is[base].narrow(b.is[available].minus(b.is[released]))
}

// Bounds stands for many states of a machine at once: all those whose free
// amounts lie within some intervals. It has meaning only with the Explorer that
// made it. Assignment shares storage: use CopyFrom for a copy.
type Bounds struct {
	// bounds has an entry for each slot of each resource. After those come sums
	// over several slots, which may be known better than their parts.
	bounds []bound
	// cells is each zone's memory group, for as long as the zone has a block.
	cells []numa.Mask
	// overlapping is set once memory blocks on different masks share a zone. A
	// release may then give back less than the size of its block.
	overlapping bool
	// unsure is set if numa.State.Unsure may be true of some of the states.
	unsure bool
}

// CopyFrom makes b equal to other, reusing the storage of b.
func (b *Bounds) CopyFrom(other *Bounds) {
	b.bounds = append(b.bounds[:0], other.bounds...)
	b.cells = append(b.cells[:0], other.cells...)
	b.overlapping, b.unsure = other.overlapping, other.unsure
}

// AppendKey appends bytes that are the same only for bounds from which any
// further admission has the same cases.
func (b *Bounds) AppendKey(key []byte) []byte {
	key = binary.AppendUvarint(key, uint64(len(b.bounds)))
	for i := range b.bounds {
		one := &b.bounds[i]
		key = binary.AppendUvarint(key, uint64(one.resource))
		key = binary.AppendUvarint(key, uint64(one.slots))
		for _, n := range [...]int64{one.is[available].lo, one.is[base].lo, one.is[base].hi} {
			key = binary.AppendVarint(key, n)
		}
	}
	for _, cells := range b.cells {
		key = binary.AppendUvarint(key, uint64(cells))
	}
	return strconv.AppendBool(strconv.AppendBool(key, b.overlapping), b.unsure)
}

func (x *Explorer) single(resource, slot int) *bound {
	return &x.now.bounds[x.firstSlot[resource]+slot]
}

// sums returns the bounds on several slots.
func (x *Explorer) sums() []bound { return x.now.bounds[len(x.ceilings):] }

// allSlots returns the gauge of a resource on the whole machine.
func (x *Explorer) allSlots(resource int) gauge {
	return gauge{resource, firstSlots(x.firstSlot[resource+1] - x.firstSlot[resource])}
}

func firstSlots(n int) numa.Mask { return numa.Mask(1)<<n - 1 }

// ceiling returns what a gauge shows on an idle machine.
func (x *Explorer) ceiling(g gauge) int64 { return g.slots.Sum(x.ceilings[x.firstSlot[g.resource]:]) }

func (x *Explorer) addSlots(resource int, slots numa.Mask, r reading) (sum interval) {
	for ; slots != 0; slots &= slots - 1 {
		sum = sum.plus(x.single(resource, slots.First()).is[r])
	}
	return sum
}

// read returns the narrowest interval that the bounds give for a gauge.
func (x *Explorer) read(g gauge, r reading) interval {
	value, sums := x.addSlots(g.resource, g.slots, r), x.sums()
	x.pod.Work.Spend(4 + g.slots.Count() + len(sums))
	for i := range sums {
		if sum := &sums[i]; sum.resource == g.resource && sum.slots&g.slots != 0 {
			x.pod.Work.Spend(4 + (sum.slots ^ g.slots).Count())
			more, less := x.addSlots(g.resource, g.slots&^sum.slots, r), x.addSlots(g.resource, sum.slots&^g.slots, r)
			value.narrow(sum.is[r].plus(more).minus(less))
		}
	}
	return value
}

// track returns the bound of a gauge, which it adds if there is none. The
// result is valid until the next call.
func (x *Explorer) track(g gauge) *bound {
	if g.slots.Count() == 1 {
		return x.single(g.resource, g.slots.First())
	}
	if i := slices.IndexFunc(x.sums(), func(b bound) bool { return b.gauge == g }); i >= 0 {
		return &x.sums()[i]
	}
	b := bound{gauge: g}
	for _, r := range [...]reading{available, base, reusable} {
		b.is[r] = x.read(g, r)
	}
	b.is[released] = x.releasedOn(g)
	b.reconcile()
	x.now.bounds = append(x.now.bounds, b)
	return &x.now.bounds[len(x.now.bounds)-1]
}

// has reports whether an amount is available. If the bounds allow both answers,
// each gets a case of its own, in which the bounds are narrowed to agree with it.
func (x *Explorer) has(g gauge, amount int64) bool {
	known := x.read(g, available)
	if !known.straddles(amount) {
		return known.lo >= amount
	}
	b := x.track(g)
	b.is[available].narrow(known)
	if b.is[available].straddles(amount) {
		if x.decide() {
			b.is[available].lo = amount
		} else {
			b.is[available].hi = amount - 1
		}
		x.require(b)
		b.reconcile()
	}
	return b.is[available].lo >= amount
}

// mayHave is true unless the amount is surely missing. Unlike has, it opens no case.
func (x *Explorer) mayHave(g gauge, amount int64) bool { return x.read(g, available).hi >= amount }

// hasReusable reports whether init containers hold anything in one slot. Like has, it may open a new case.
func (x *Explorer) hasReusable(resource, slot int) bool {
	held := &x.single(resource, slot).is[reusable]
	if held.hi == 0 {
		return false
	}
	held.narrow(x.read(gauge{resource, 1 << slot}, reusable))
	if held.straddles(1) {
		if x.decide() {
			held.lo = 1
		} else {
			held.hi = 0
		}
	}
	return held.lo > 0
}

// grant is what a container gets of one resource.
type grant struct {
	gauge  // the slots that it comes from, in unknown shares
	amount int64
	// drained is the slots that give all that they have.
	drained numa.Mask
	// reused is how much, at least, comes from the pod's init containers.
	reused int64
	// lent is set if later containers of the pod may have it again.
	lent bool
}

// portion is how a grant affects one bound.
type portion struct {
	taken interval
	left  interval // available afterwards
}

// give applies a grant to every bound of its resource.
func (x *Explorer) give(g grant) {
	if g.slots.Count() > 1 {
		x.track(g.gauge)
		x.track(x.allSlots(g.resource))
	}
	x.pod.Work.Spend(16 + 2*len(x.now.bounds))
	affects := func(b *bound) bool { return b.resource == g.resource && b.slots&g.slots != 0 }
	x.portions = x.portions[:0]
	for i := range x.now.bounds {
		if b := &x.now.bounds[i]; affects(b) {
			x.portions = append(x.portions, x.portionOf(g, b.slots))
		}
	}
	portions := x.portions
	for i := range x.now.bounds {
		if b := &x.now.bounds[i]; affects(b) {
			b.apply(g, portions[0])
			portions = portions[1:]
		}
	}
}

func (x *Explorer) portionOf(g grant, slots numa.Mask) portion {
	in := func(slots numa.Mask) interval { return x.read(gauge{g.resource, slots}, available) }
	before, taken := in(slots), exactly(g.amount)
	if g.slots.Count() == 1 {
		return portion{taken, before.minus(taken)}
	}
	if !slots.Contains(g.slots) {
		// These slots give what the others cannot, and no more than they have.
		taken.lo = max(in(slots&g.drained).lo, g.amount-in(g.slots&^slots).hi)
		taken.hi = min(in(slots&g.slots).hi, g.amount-in(g.drained&^slots).lo)
	}
	left := before.minus(taken)
	left.narrow(interval{in(slots &^ g.slots).lo, in(slots &^ g.drained).hi})
	return portion{taken, left}
}

func (b *bound) apply(g grant, p portion) {
	held := &b.is[reusable]
	if b.slots.Contains(g.slots) {
		held.hi -= g.reused
	}
	if g.lent {
		*held = interval{max(held.lo, p.taken.lo), min(held.hi+p.taken.hi, b.is[available].hi)}
		return
	}
	*held = interval{max(held.lo-p.taken.hi, 0), min(held.hi, p.left.hi)}
	b.is[available], b.is[base] = p.left, b.is[base].minus(p.taken)
	b.reconcile()
}

// take makes an amount unavailable that is known only as an interval.
func (b *bound) take(amount interval) {
	b.is[available], b.is[base] = b.is[available].minus(amount), b.is[base].minus(amount)
	b.is[available].lo = max(b.is[available].lo, 0)
	b.reconcile()
}
