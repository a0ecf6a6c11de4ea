package waitlist

import (
	"time"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
)

// Waking a pod takes no timer, with two exceptions, and that of pod groups.
const (
	// overBudgetPause is how long a pod is set aside once an attempt has used up its budget.
	// Testing it after every change would delay the wake-ups of all other pods.
	overBudgetPause = time.Minute
	// repeatPeriod is how often a preemptor is woken, from when its room is there
	// until its next attempt begins. The scheduler's queue ignores a wake-up while it
	// is evicting for the pod. No other may follow if an API request failed, or if
	// another preemptor had evicted the last victim already.
	repeatPeriod = time.Second
)

// retestPeriod is for how long the re-tests of one pod share a budget. If
// they use it up, the pod is set aside for as long, and then gets a new attempt.
const retestPeriod = time.Second

// timer wakes a pod at a set time, unless it has begun another attempt by then.
type timer struct {
	ticket  *Ticket
	at      time.Time
	repeats bool
}

func (l *List) setTimer(t *Ticket, after time.Duration, repeats bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tickets.byUID[t.pod.UID] == t {
		l.timers[t.pod.UID] = timer{ticket: t, at: l.options.Clock.Now().Add(after), repeats: repeats}
	}
}

func (l *List) wakeTimers(due wakeUps) {
	now := l.options.Clock.Now()
	for uid, timer := range l.timers {
		switch t := timer.ticket; {
		case l.tickets.byUID[uid] != t:
			delete(l.timers, uid)
		case now.Before(timer.at):
		case timer.repeats:
			timer.at = now.Add(repeatPeriod)
			l.timers[uid] = timer
			if t.woken.Load() || t.victimsAreGone() {
				due.add(t.pod, "", "it has not been tried since its evictions made room")
			}
		default:
			delete(l.timers, uid)
			t.setAside.Store(false)
			due.add(t.pod, "", "it ran out of budget a while ago")
		}
	}
}

func (t *Ticket) repeatIfPreemptor() {
	if t.hasChosenVictims() {
		t.woken.Store(true)
		t.list.setTimer(t, repeatPeriod, true)
	}
}

// setAsideIfOverBudget stops the re-tests of a pod that is too costly to check.
func (t *Ticket) setAsideIfOverBudget(verdict *fit.Verdict, pause time.Duration) {
	if verdict.Cause == fit.OverBudget && !t.setAside.Swap(true) {
		t.list.setTimer(t, pause, false)
	}
}

// retestQuestion returns the pod's question, with the budget for the present retestPeriod.
func (t *Ticket) retestQuestion(now time.Time) fit.Question {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !now.Before(t.budgetEnds) {
		t.question.Budget, t.budgetEnds = orders.NewBudget(), now.Add(retestPeriod)
	}
	return t.question
}
