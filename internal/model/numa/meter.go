package numa

// MaxSteps bounds the work for one admission, whatever the machine and the pod.
// A step is a few instructions, such as adding one zone's amount to a sum.
const MaxSteps = 1 << 21

// Account pays for steps. Many meters may draw on one at the same time.
type Account interface {
	// Draw returns at least the steps asked for, or 0 if it has run out.
	Draw(steps int) int
}

// Meter counts the steps that go into answering one question, which may take
// many admissions. It is for one goroutine.
type Meter struct {
	account     Account
	used        int
	free, drawn int // the steps that are paid for
	limit       int
	unpaid      bool
}

// A meter draws steps in advance, within these limits.
const minAdvance, maxAdvance = 1 << 9, 1 << 15

// NewMeter returns a meter that stops after limit steps. The first free steps
// cost nothing, and the account pays for the rest. With no account all are free.
func NewMeter(account Account, free, limit int) Meter {
	if account == nil {
		free = limit
	}
	return Meter{account: account, free: free, limit: limit}
}

// Spend counts steps, and reports whether the work may go on.
func (m *Meter) Spend(steps int) bool {
	m.used += steps
	return m.credit() >= 0 || m.draw()
}

func (m *Meter) credit() int { return min(m.free+m.drawn, m.limit) - m.used }

// draw takes a little more than is owed, so that the account is seldom touched.
func (m *Meter) draw() bool {
	if m.unpaid || m.used > m.limit {
		return false
	}
	drawn := m.account.Draw(m.used - m.free - m.drawn + min(minAdvance+m.drawn/4, maxAdvance))
	m.drawn, m.unpaid = m.drawn+drawn, drawn == 0
	return !m.unpaid
}

// Used returns the number of steps counted so far.
func (m *Meter) Used() int { return m.used }

// Stopped reports whether the meter has reached its limit, or its account has run out.
func (m *Meter) Stopped() bool { return m.credit() < 0 }

// Unpaid reports whether the meter stopped because its account ran out.
func (m *Meter) Unpaid() bool { return m.unpaid }

// ChargeTo makes every later admission into v count on the meter, or on none if
// it is nil. An admission during which the meter stops ends with RuleTooComplex.
func (v *Verdict) ChargeTo(meter *Meter) { v.scratch.Work.ChargeTo(meter) }

// Size returns the steps that it takes to read the demand once.
func (m *Machine) Size(d *Demand) int {
	if d == nil {
		return 0
	}
	requests := len(m.podRequests(d))
	for i := range d.Containers {
		requests += 1 + len(d.Containers[i].Requests)
	}
	return requests * (4 + len(m.resources))
}

// Work is the steps that one admission has left. Loops that could run long
// stop once it is exhausted, and whatever they were computing is thrown away.
type Work struct {
	left  int
	meter *Meter // may be nil
	// billed is the value of left at the last call of Bill. The meter has paid
	// in advance, so Bill need not run again until left falls below floor.
	billed, floor int
}

func (w *Work) start() {
	w.left, w.billed, w.floor = MaxSteps, MaxSteps, 0
	w.Bill()
}

// ChargeTo makes later steps count on the meter too, or on none if it is nil.
func (w *Work) ChargeTo(meter *Meter) { w.meter = meter }

// Spend counts steps.
func (w *Work) Spend(steps int) { w.left -= steps }

// Exhausted reports whether the admission must stop.
func (w *Work) Exhausted() bool { return w.left < w.floor && !w.Bill() }

// Bill passes the latest steps on to the meter, and reports whether the admission may go on.
func (w *Work) Bill() bool {
	if w.meter == nil {
		return w.left >= 0
	}
	// Code that gives up spends MaxSteps+1 at once, without doing that work.
	steps := (w.billed - w.left) % (MaxSteps + 1)
	if !w.meter.Spend(steps) || w.left < 0 {
		w.left, w.billed, w.floor = -1, -1, 0
		return false
	}
	w.billed, w.floor = w.left, max(w.left-w.meter.credit(), 0)
	return true
}
