package numa

import (
	"iter"
	"math"
	"slices"
)

// Explorer follows an admission on a machine that many pods may leave at any
// moment, without listing the subsets of those pods.
//
// It runs the kubelet's steps on Bounds in place of a State. The kubelet only
// ever asks whether some zones have some amount. Where the bounds allow both
// answers, the explorer follows each as a Case of its own. So the number of
// cases depends on the pod's containers and the machine's zones, and not on how
// many pods are leaving.
//
// The cases cover all that the kubelet can do, and may cover more: they know
// how many CPUs are free but not which. So a pod that is admitted in every case
// is safe, while a case that rejects it has to be confirmed with Machine.Admit.
//
// The zero value is ready for Start, and allocates nothing once it is warm.
type Explorer struct {
	*Machine
	state *State
	meter *Meter

	// A resource's slots are firstSlot[resource] up to firstSlot[resource+1], in
	// ceilings and in Bounds.bounds.
	firstSlot []int
	ceilings  []int64
	start     Bounds

	leaving Refund // the parts of all leavers
	leavers []leaver
	// incomplete is set if some release or expected pod could not be read.
	incomplete bool
	// emptied is the state after every release. listed is what the releases add
	// up to, by resource, and doubleBooked tells where the two disagree.
	emptied      State
	listed       []int64
	doubleBooked []bool

	// expected is the most that the pods given to Expect can take, by resource.
	expected, own []int64
	widened       Bounds

	// tallies has what may have been released of each slot, as of talliedAt.
	tallies            []interval
	talliedAt          []Timing
	talliedOverlapping bool

	// The current admission. Each case starts again from entry, and takes the
	// answers to open questions from the start of answers.
	verdict   Verdict
	work      *budget
	timings   []Timing
	entry     Bounds
	inherited []Condition
	answers   []bool
	asked     int

	// The current case.
	now       Bounds
	result    Case
	hint      hint
	used      Mask // the zones that the container, or in pod scope the pod, may be in
	lent      lentCPUs
	initRun   branch // for its Temporary blocks
	providers []provider

	portions []portion
	masks    []Mask
	parties  []provider
	kept     []Mask
}

// Case is one way in which an admission may go. It is valid until the next one.
type Case struct {
	Result CaseResult
	// Conditions say what must have been released for the case to arise.
	Conditions []Condition

	// The rest is set if the pod is admitted.
	Alignment          Alignment // the worst that it may be
	After              *Bounds
	Holding, Temporary Refund // as in Outcome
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

// Condition limits how much of something the leavers have given back in all.
// Explorer.Share tells what each adds.
type Condition struct {
	Least, Most int64

	gauge
	overlapping bool
}

const (
	// cpuResource is the index of CPUs in Machine.resources, if they are there.
	cpuResource = 0
	// noBlocks is what the gauge of memory blocks shows for a zone that has none.
	// Each block takes one from it, so that a release adds to it as to any resource.
	noBlocks = 1 << 40
)

// blockResource is the made-up resource that counts a zone's memory blocks.
func (x *Explorer) blockResource() int { return len(x.resources) }

func (x *Explorer) memoryResource(typ int) int {
	if x.cpus != nil {
		return typ + 1
	}
	return typ
}

// Start returns the bounds that stand for s alone, and forgets all releases. It
// returns nil for a machine that the explorer cannot follow. All later work is
// charged to the meter.
func (x *Explorer) Start(m *Machine, s *State, meter *Meter) *Bounds {
	if slices.ContainsFunc(m.resources, func(r resource) bool { return len(r.poolZones) > MaxZones }) {
		return nil
	}
	x.Machine, x.state, x.meter, x.work = m, s, meter, &x.verdict.scratch.work
	x.verdict.ChargeTo(meter)
	x.leaving.parts, x.leavers, x.incomplete = x.leaving.parts[:0], x.leavers[:0], false
	x.emptied.CopyFrom(s)
	x.listed, x.doubleBooked = zeroed(x.listed, len(m.resources)+1), zeroed(x.doubleBooked, len(m.resources)+1)

	x.expected, x.tallies = zeroed(x.expected, len(m.resources)+1), x.tallies[:0]

	x.firstSlot, x.ceilings = x.firstSlot[:0], x.ceilings[:0]
	x.start = Bounds{bounds: x.start.bounds[:0], cells: x.start.cells[:0], unsure: s.unsure}
	for resource := range len(m.resources) + 1 {
		first := len(x.ceilings)
		x.firstSlot = append(x.firstSlot, first)
		x.addCeilings(resource)
		for slot := range x.ceilings[first:] {
			amount := exactly(x.amountIn(s, resource, slot))
			x.start.bounds = append(x.start.bounds, bound{gauge{resource, 1 << slot}, [numReadings]interval{available: amount, base: amount}})
		}
	}
	x.firstSlot = append(x.firstSlot, len(x.ceilings))
	for z := 0; len(m.memory) > 0 && z < m.NumZones(); z++ {
		x.start.cells = append(x.start.cells, Mask(m.cells(s)[z]))
	}
	meter.Spend(32 + 12*len(x.ceilings))
	return &x.start
}

func (x *Explorer) addCeilings(resource int) {
	switch {
	case resource == x.blockResource():
		for z := 0; len(x.memory) > 0 && z < x.NumZones(); z++ {
			x.ceilings = append(x.ceilings, noBlocks)
		}
	case x.resources[resource].Kind == KindDevice:
		r := &x.resources[resource]
		for _, p := range x.pools[r.first:][:len(r.poolZones)] {
			x.ceilings = append(x.ceilings, p.healthy)
		}
	default:
		x.ceilings = append(x.ceilings, x.resources[resource].allocatable...)
	}
}

// amountIn returns what one slot shows in a state.
func (x *Explorer) amountIn(s *State, resource, slot int) int64 {
	switch {
	case resource == x.blockResource():
		return noBlocks - x.assignments(s)[slot]
	case x.resources[resource].Kind == KindDevice:
		return x.resources[resource].own(x.freeDevices(s))[slot]
	default:
		return x.Available(s, resource, slot)
	}
}

// Cases yields every way in which the admission of a pod may go, the one with
// the least room first. timings has an entry for each release. With anywhere
// set it follows AdmitAnywhere, and otherwise Admit.
func (x *Explorer) Cases(from *Bounds, timings []Timing, d *Demand, anywhere bool) iter.Seq[*Case] {
	return func(yield func(*Case) bool) {
		a := x.enter(from, timings, d, anywhere)
		for more := true; more; more = x.nextAnswers() {
			x.follow(a)
			if !x.work.bill() {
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

func (x *Explorer) enter(from *Bounds, timings []Timing, d *Demand, anywhere bool) *admission {
	a := x.verdict.begin(x.Machine, x.state, d)
	a.anywhere = anywhere
	x.findDoubleBookings()
	x.timings, x.answers, x.result.Conditions = timings, x.answers[:0], x.result.Conditions[:0]
	x.entry.overlapping = from.overlapping
	x.now.CopyFrom(from)
	x.work.spend(16 * len(x.now.bounds))
	x.applyTimings()
	x.entry.CopyFrom(&x.now)
	x.inherited = append(x.inherited[:0], x.result.Conditions...)
	return a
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

// require notes what the leavers must have given back for a bound to be right.
func (x *Explorer) require(b *bound) {
	conditions := &x.result.Conditions
	x.work.spend(16 + len(*conditions))
	i := slices.IndexFunc(*conditions, func(c Condition) bool { return c.gauge == b.gauge })
	if i < 0 {
		i = len(*conditions)
		*conditions = append(*conditions, Condition{Most: math.MaxInt64, gauge: b.gauge, overlapping: x.entry.overlapping})
	}
	c, needed := &(*conditions)[i], b.is[available].minus(b.is[base])
	if needed.lo > b.is[released].lo {
		c.Least = max(c.Least, needed.lo)
	}
	if needed.hi < b.is[released].hi {
		c.Most = min(c.Most, needed.hi)
	}
}

// follow runs one case. It mirrors admission.admit.
func (x *Explorer) follow(a *admission) {
	x.now.CopyFrom(&x.entry)
	x.work.spend(32 + 4*len(x.now.bounds))
	c := &x.result
	*c = Case{
		Conditions: append(c.Conditions[:0], x.inherited...), Alignment: SingleZone, After: &x.now,
		Holding: Refund{c.Holding.parts[:0]}, Temporary: Refund{c.Temporary.parts[:0]},
	}
	x.asked, x.used = 0, 0
	x.lent = lentCPUs{leading: zeroed(x.lent.leading, x.NumZones())}
	x.initRun.Temporary.memory = x.initRun.Temporary.memory[:0]

	if x.incomplete || x.crash.trigger != neverCrashes || x.stalls(&x.idle, a.demand) || a.refuseUpFront() || x.cautious(CautionUnknown) && x.now.unsure {
		c.Result = CaseUnknown
		return
	}
	podScope := a.settings.Scope == ScopePod
	if podScope {
		c.Result = x.chooseHint(a, wholePod)
		if c.Result != CaseAdmitted {
			return
		}
	}
	for i := 0; i < len(a.demand.Containers) && !x.work.exhausted(); i++ {
		unit := wholePod
		if !podScope {
			unit, x.used = i, 0
			c.Result = x.chooseHint(a, i)
			if c.Result != CaseAdmitted {
				return
			}
		}
		c.Result = x.allocate(a, i)
		if c.Result != CaseAdmitted {
			return
		}
		if used := x.used.Count(); used > 1 && c.Alignment != Split {
			c.Alignment = Restricted
			if used > a.commonWidth(unit) {
				c.Alignment = Split
			}
		}
	}
	x.keepLeftovers(a)
	x.doubtOutcome(a)
}

// doubtOutcome mirrors admission.doubtOutcome.
func (x *Explorer) doubtOutcome(a *admission) {
	unplaced := x.now.unsure || a.settings.Policy == PolicyNone
	if x.cautious(CautionCPUs) && unplaced && x.lent.last.amount > 0 && a.settings.Policy != PolicySingleNUMANode {
		x.result.Alignment = Split
	}
	x.now.unsure = x.now.unsure || x.cautious(CautionUnknown)
}
