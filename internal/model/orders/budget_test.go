package orders_test

import (
	"sync"
	"testing"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// attempt asks so many nodes the same question, and counts the outcomes.
func attempt(q question, nodes int, budget *orders.Budget) (outcomes [orders.OverBudget + 1]int) {
	for range nodes {
		outcomes[q.history.Check(q.pod, budget).Outcome]++
	}
	return outcomes
}

func exhausted(tb testing.TB) *orders.Budget {
	budget := orders.NewBudget()
	attempt(question{history: tangled(tb), pod: app(1)}, 10, budget)
	if !budget.Exhausted() {
		tb.Fatal("ten long walks did not exhaust the budget")
	}
	return budget
}

func TestOrdinaryPodsNeverExhaustTheBudget(t *testing.T) {
	empty := exhausted(t)
	for _, q := range ordinaryQuestions(t) {
		t.Run(q.name, func(t *testing.T) {
			budget := orders.NewBudget()
			if outcomes := attempt(q, 5000, budget); outcomes[orders.Fits] != 5000 || budget.Exhausted() {
				t.Errorf("got outcomes %v, for %d paid steps", outcomes, budget.Drawn())
			}
			if len(q.history.Admissions) > 0 && !q.history.SurelyFits(q.pod, nil) {
				return // Only a walk has to be paid for.
			}
			if budget.Drawn() > 0 {
				t.Errorf("%d steps were paid for", budget.Drawn())
			}
			if got := q.history.Check(q.pod, empty).Outcome; got != orders.Fits {
				t.Errorf("on an exhausted budget: got outcome %d, want Fits", got)
			}
		})
	}
}

func TestOneBudgetBoundsAWholeAttempt(t *testing.T) {
	const nodes = 5000
	for _, q := range heavyQuestions(t) {
		t.Run(q.name, func(t *testing.T) {
			steps, want := q.history.Steps(q.pod), q.history.Check(q.pod, nil).Outcome
			if steps > orders.CallSteps+numa.MaxSteps/4 {
				t.Errorf("one call took %d steps", steps)
			}
			budget := orders.NewBudget()
			outcomes := attempt(q, nodes, budget)
			// The budget may withhold an answer, but never changes one.
			if outcomes[want] == 0 || outcomes[want]+outcomes[orders.OverBudget] != nodes {
				t.Errorf("got outcomes %v, want only %d and OverBudget", outcomes, want)
			}
			if paid := outcomes[want] * (min(steps, orders.CallSteps) - orders.FreeSteps); paid > orders.SharedSteps+orders.CallSteps {
				t.Errorf("%d nodes were answered, for %d paid steps", outcomes[want], paid)
			}
		})
	}
}

// Whatever is answered is remembered, so a pod that keeps trying gets through all nodes in the end.
func TestParallelCallsCannotAllRunOutOfBudget(t *testing.T) {
	h, budget := tangled(t), orders.NewBudget()
	var results [16]orders.Result
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i] = h.Check(app(1), budget) })
	}
	group.Wait()
	outcomes := map[orders.Outcome]int{}
	for _, result := range results {
		outcomes[result.Outcome]++
	}
	if outcomes[orders.Undecided] == 0 || outcomes[orders.OverBudget] == 0 || len(outcomes) > 2 {
		t.Errorf("got outcomes %v, want some Undecided and the rest OverBudget", outcomes)
	}
}

func TestEveryCallTellsThatTheBudgetRanOut(t *testing.T) {
	budget, huge := exhausted(t), hugePod(1000)
	h := crowded(t, allManagers, 13)
	running := holdings(h)
	var v numa.Verdict
	if !h.SurelyFits(huge, nil) || h.SurelyFits(huge, budget) {
		t.Error("SurelyFits must be true only within the budget")
	}
	if budget.Admit(h.Machine, h.State, huge.Demand, &v) {
		t.Error("Admit succeeded")
	}
	h.Machine.Admit(h.State, huge.Demand, &v)
	if !v.Admitted() {
		t.Errorf("a later plain admission into the same verdict gives %v", v.Refusal.Rule)
	}
	if got, _ := orders.SurvivesAnyExit(h.Machine, h.State, huge, running, budget); got.Outcome != orders.OverBudget {
		t.Errorf("SurvivesAnyExit gives outcome %d", got.Outcome)
	}
	h.Admissions = append(h.Admissions, assume(huge))
	if state, over := h.Likely(budget); state != nil || !over {
		t.Errorf("Likely gives %v, %t", state, over)
	}
	if forecast := h.Forecast(budget); len(forecast.States) > 0 || !forecast.OverBudget {
		t.Errorf("Forecast gives %+v", forecast)
	}
}

func TestCommonCallsDoNotAllocate(t *testing.T) {
	budget, pod := orders.NewBudget(), initAndApp(4, 4)
	settled, h := idle(t, allManagers, 32, 32), crowded(t, allManagers, 13)
	running := holdings(h)
	var v numa.Verdict
	for name, call := range map[string]func(){
		"Check with no events":      func() { settled.Check(pod, budget) },
		"Check on terminating pods": func() { h.Check(pod, budget) },
		"Admit":                     func() { budget.Admit(h.Machine, h.State, pod.Demand, &v) },
		"SurvivesAnyExit":           func() { orders.SurvivesAnyExit(h.Machine, h.State, pod, running, budget) },
	} {
		t.Run(name, func(t *testing.T) {
			// The race detector makes a sync.Pool drop a quarter of what it is given, so the best of a few runs counts.
			least := testing.AllocsPerRun(1, call)
			for range 20 {
				least = min(least, testing.AllocsPerRun(1, call))
			}
			if least > 0 {
				t.Errorf("got %v allocations", least)
			}
		})
	}
}
