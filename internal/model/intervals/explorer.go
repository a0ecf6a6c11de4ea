package intervals

import (
	"iter"
	"math"
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
)

// Explorer follows the admissions of pods on one machine, in every Case.
//
// The zero value is ready for Start, and allocates nothing once it is warm.
type Explorer struct {
	machine  *numa.Machine
	settings numa.Settings
	numZones int
	all      numa.Mask
	// blockResource is a made-up resource, after the machine's own, that counts a zone's memory blocks.
	blockResource int
	state         *numa.State
	meter         *numa.Meter

	// A resource's slots are firstSlot[resource] up to firstSlot[resource+1], in
	// ceilings and in Bounds.bounds.
	firstSlot []int
	ceilings  []int64
	start     Bounds

	leaving Refund // the parts of all leavers
	leavers []leaver
	// incomplete is set if some release or expected pod could not be read.
	incomplete bool
	// emptied is the state after every release, and listed is what the releases add up
	// to, by resource. doubleBooked marks the resources of which less came back than that.
	emptied      numa.State
	listed       []int64
	doubleBooked []bool

	// expected is the most that the pods given to Expect can take, by resource, and own is the share of one.
	expected, own []int64
	widened       Bounds

	// tallies has what may have been released of each slot, as of talliedAt.
	tallies            []interval
	talliedAt          []Timing
	talliedOverlapping bool

	// The current admission. Each case starts again from entry, and takes the
	// answers to open questions from the start of answers.
	pod       numa.Outline
	anywhere  bool
	timings   []Timing
	entry     Bounds
	inherited []Condition
	answers   []bool
	asked     int

	// The current case.
	now        Bounds
	result     Case
	hint       numa.Hint
	used       numa.Mask // the zones that the container, or in pod scope the pod, may be in
	lent       lentCPUs
	initMemory []block // what the pod's init containers hold
	providers  []provider

	// The rest is working memory.
	portions []portion
	masks    []numa.Mask
	parties  []provider
	kept     []numa.Mask
	subsets  subsetSearch
}

// Case is one way in which an admission may go. It is valid until the next one.
type Case struct {
	Result CaseResult
	// Conditions say what must have been released for the case to arise.
	Conditions []Condition

	// The rest is set if the pod is admitted.
	Alignment          numa.Alignment // the worst that it may be
	After              *Bounds
	Holding, Temporary Refund // as in numa.Outcome
}

// CaseResult is the kubelet's decision in a Case.
type CaseResult uint8

// The results of a case.
const (
	CaseAdmitted CaseResult = iota
	CaseRejected
	// CaseUnknown means that the case depends on something that bounds cannot
	// express, or that the work ran out.
	CaseUnknown
)

// Condition limits how much of a resource, in some slots, the leaving pods have given back in all.
type Condition struct {
	least, most int64
	gauge
	overlapping bool
}

const (
	// cpuResource is the index of CPUs among the resources of a machine that pins them.
	cpuResource = 0
	// noBlocks is what the gauge of memory blocks shows for a zone that has none.
	// Each block takes one from it, so that a release adds to it as to any resource.
	noBlocks = 1 << 40
)

// Start returns the bounds that stand for s alone, and forgets all releases. It
// returns nil for a machine that the explorer cannot follow. All later work is
// charged to the meter.
func (x *Explorer) Start(m *numa.Machine, s *numa.State, meter *numa.Meter) *Bounds {
	resources, staticMemory := m.NumResources(), false
	for resource := range resources {
		if m.NumSlots(resource) > numa.MaxZones {
			return nil // A gauge has one bit for each slot.
		}
		staticMemory = staticMemory || m.Resource(resource).Kind == numa.KindMemory
	}
	x.machine, x.settings, x.state, x.meter = m, m.Settings(), s, meter
	x.numZones, x.all, x.blockResource = m.NumZones(), firstSlots(m.NumZones()), resources
	x.pod.Work.ChargeTo(meter)
	x.leaving.parts, x.leavers, x.incomplete = x.leaving.parts[:0], x.leavers[:0], false
	x.emptied.CopyFrom(s)
	x.listed, x.doubleBooked = zeroed(x.listed, resources+1), zeroed(x.doubleBooked, resources+1)
	x.expected, x.tallies = zeroed(x.expected, resources+1), x.tallies[:0]

	x.firstSlot, x.ceilings = append(x.firstSlot[:0], 0), x.ceilings[:0]
	x.start = Bounds{bounds: x.start.bounds[:0], cells: x.start.cells[:0], unsure: s.Unsure()}
	for resource := range resources {
		x.addResource(resource, m.NumSlots(resource))
	}
	for z := 0; staticMemory && z < x.numZones; z++ {
		group, _ := m.MemoryGroup(s, z)
		x.start.cells = append(x.start.cells, group)
	}
	x.addResource(x.blockResource, len(x.start.cells))
	meter.Spend(32 + 12*len(x.ceilings))
	return &x.start
}

// addResource gives each of a resource's slots its ceiling, and its bound at the start.
func (x *Explorer) addResource(resource, slots int) {
	for slot := range slots {
		amount := exactly(x.amountIn(x.state, resource, slot))
		x.start.bounds = append(x.start.bounds, bound{gauge{resource, 1 << slot}, [numReadings]interval{available: amount, base: amount}})
		x.ceilings = append(x.ceilings, x.amountIn(x.machine.Idle(), resource, slot))
	}
	x.firstSlot = append(x.firstSlot, len(x.ceilings))
}

// amountIn returns what one slot shows in a state.
func (x *Explorer) amountIn(s *numa.State, resource, slot int) int64 {
	if resource == x.blockResource {
		_, blocks := x.machine.MemoryGroup(s, slot)
		return noBlocks - blocks
	}
	return x.machine.FreeInSlot(s, resource, slot)
}

func (x *Explorer) isMemory(resource int) bool {
	return resource != x.blockResource && x.machine.Resource(resource).Kind == numa.KindMemory
}

// Cases yields every way in which the admission of a pod may go, the one with
// the least room first. timings has an entry for each release. With anywhere
// set it follows numa.Machine.AdmitAnywhere, and otherwise numa.Machine.Admit.
func (x *Explorer) Cases(from *Bounds, timings []Timing, d *numa.Demand, anywhere bool) iter.Seq[*Case] {
	return func(yield func(*Case) bool) {
		x.enter(from, timings, d, anywhere)
		for more := true; more; more = x.nextAnswers() {
			x.follow()
			if !x.pod.Work.Bill() {
				// This case stands for all that were not followed.
				x.result.Result, x.result.Conditions = CaseUnknown, x.result.Conditions[:0]
				yield(&x.result)
				return
			}
			if !yield(&x.result) {
				return
			}
		}
	}
}

func (x *Explorer) enter(from *Bounds, timings []Timing, d *numa.Demand, anywhere bool) {
	x.pod.Start(x.machine, d)
	x.anywhere = anywhere
	x.findDoubleBookings()
	x.timings, x.answers, x.result.Conditions = timings, x.answers[:0], x.result.Conditions[:0]
	x.entry.overlapping = from.overlapping
	x.now.CopyFrom(from)
	x.pod.Work.Spend(16 * len(x.now.bounds))
	x.applyTimings()
	x.entry.CopyFrom(&x.now)
	x.inherited = append(x.inherited[:0], x.result.Conditions...)
}

// decide answers a question that the bounds leave open: no in the first case
// that comes to it, and yes in a later one.
func (x *Explorer) decide() bool {
	if x.asked == len(x.answers) {
		x.answers = append(x.answers, false)
	}
	x.asked++
	return x.answers[x.asked-1]
}

// nextAnswers turns the last no into a yes, and forgets the answers after it.
func (x *Explorer) nextAnswers() bool {
	for i, answer := range slices.Backward(x.answers) {
		if !answer {
			x.answers = append(x.answers[:i], true)
			return true
		}
	}
	return false
}

// require adds a condition to the case: what the leavers must have given back for the bound to hold.
func (x *Explorer) require(b *bound) {
	conditions := &x.result.Conditions
	x.pod.Work.Spend(16 + len(*conditions))
	i := slices.IndexFunc(*conditions, func(c Condition) bool { return c.gauge == b.gauge })
	if i < 0 {
		i = len(*conditions)
		*conditions = append(*conditions, Condition{most: math.MaxInt64, gauge: b.gauge, overlapping: x.entry.overlapping})
	}
	c, needed := &(*conditions)[i], b.is[available].minus(b.is[base])
	if needed.lo > b.is[released].lo {
		c.least = max(c.least, needed.lo)
	}
	if needed.hi < b.is[released].hi {
		c.most = min(c.most, needed.hi)
	}
}

// follow runs one case. It mirrors admit in package numa.
func (x *Explorer) follow() {
	x.now.CopyFrom(&x.entry)
	x.pod.Work.Spend(32 + 4*len(x.now.bounds))
	c := &x.result
	*c = Case{
		Conditions: append(c.Conditions[:0], x.inherited...), Alignment: numa.SingleZone, After: &x.now,
		Holding: Refund{c.Holding.parts[:0]}, Temporary: Refund{c.Temporary.parts[:0]},
	}
	x.asked, x.used = 0, 0
	x.lent = lentCPUs{leading: zeroed(x.lent.leading, x.numZones)}
	x.initMemory = x.initMemory[:0]

	if x.incomplete || x.pod.MayBeRefusedUpFront() || x.settings.Caution.Includes(numa.CautionUnknown) && x.now.unsure {
		c.Result = CaseUnknown
		return
	}
	podScope := x.settings.Scope == numa.ScopePod
	if podScope {
		c.Result = x.chooseHint(numa.WholePod)
		if c.Result != CaseAdmitted {
			return
		}
	}
	for i := 0; i < len(x.pod.Demand.Containers) && !x.pod.Work.Exhausted(); i++ {
		unit := numa.WholePod
		if !podScope {
			unit, x.used = i, 0
			c.Result = x.chooseHint(i)
			if c.Result != CaseAdmitted {
				return
			}
		}
		c.Result = x.allocate(i)
		if c.Result != CaseAdmitted {
			return
		}
		if used := x.used.Count(); used > 1 && c.Alignment != numa.Split {
			c.Alignment = numa.Restricted
			if used > x.pod.CommonWidth(unit) {
				c.Alignment = numa.Split
			}
		}
	}
	x.keepLeftovers()
	x.allowForUnmodelled()
}

// allowForUnmodelled mirrors its namesake in package numa.
func (x *Explorer) allowForUnmodelled() {
	unplaced := x.now.unsure || x.settings.Policy == numa.PolicyNone
	if x.settings.Caution.Includes(numa.CautionCPUs) && unplaced && x.lent.last.amount > 0 && x.settings.Policy != numa.PolicySingleNUMANode {
		x.result.Alignment = numa.Split
	}
	x.now.unsure = x.now.unsure || x.settings.Caution.Includes(numa.CautionUnknown)
}

// zeroed returns n zeros, in the storage of s if it is large enough.
func zeroed[E any](s []E, n int) []E {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}
