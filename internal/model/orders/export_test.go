package orders

// Check tries several methods in turn. These run one of them alone.

func (h *History) CheckWithBounds(pod Pod) Result {
	w := newWalk(h, (*Budget)(nil).meter())
	defer w.recycle()
	return w.conclude(w.checkWithBounds(pod))
}

func (h *History) FitsAmongAll(pod Pod) bool {
	w := newWalk(h, (*Budget)(nil).meter())
	defer w.recycle()
	return w.fitsAmongAll(pod)
}

func (h *History) CheckExactly(pod Pod) Result {
	w := newWalk(h, (*Budget)(nil).meter())
	defer w.recycle()
	return w.conclude(w.checkExactly(pod))
}

// CheckWithoutIntervals is Check with only the methods that work on exact states.
func (h *History) CheckWithoutIntervals(pod Pod) Result {
	w := newWalk(h, (*Budget)(nil).meter())
	defer w.recycle()
	result, decided := w.decideAtOnce(pod)
	if !decided {
		result = w.checkWithoutReleases(pod)
		if !result.Outcome.isRefusal() {
			result = w.checkExactly(pod)
		}
	}
	return w.conclude(result)
}

// Steps returns the steps that Check takes.
func (h *History) Steps(pod Pod) int {
	w := newWalk(h, (*Budget)(nil).meter())
	defer w.recycle()
	w.decide(pod)
	return w.meter.Used()
}

// ReachesALimit tells whether the exact walk of Check runs out of steps or of states.
func (h *History) ReachesALimit(pod Pod) bool {
	w := newWalk(h, (*Budget)(nil).meter())
	defer w.recycle()
	w.decide(pod)
	return w.isOverLimit()
}

// Drawn returns the steps that the budget has paid for.
func (b *Budget) Drawn() int { return int(b.drawn.Load()) }

const (
	FreeSteps   = freeSteps
	CallSteps   = callSteps
	SharedSteps = sharedSteps
)
