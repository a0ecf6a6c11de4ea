package orders_test

import (
	"slices"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// naive is the definition of Check, followed to the letter. It shares only the
// model of the kubelet with the code that it checks, and takes no shortcut.
type naive struct {
	machine  *numa.Machine
	newcomer *orders.Admission
	// reached is set once some order has come to the newcomer.
	reached bool
	// calls is how many more admissions are tried before giving up.
	calls int
}

// worlds has something once for the world with the newcomer, and once for the world without it.
type worlds[T any] struct{ with, without T }

type naiveRelease struct {
	when     orders.Window
	holdings worlds[*numa.Holding]
	unplaced *numa.Demand
}

// truth is what trying every order has shown.
type truth int

const (
	safe        truth = iota
	unsafe            // some order goes wrong
	unexplained       // no order leads to what is known
	tooLong
)

func tryEveryOrder(h *orders.History, pod orders.Pod, calls int) truth {
	newcomer := &orders.Admission{Pod: pod, When: orders.Window{From: orders.Now, By: orders.Never}, InitMemoryBy: orders.Never}
	n := &naive{machine: h.Machine, calls: calls, newcomer: newcomer}
	admissions := []*orders.Admission{newcomer}
	for i := range h.Admissions {
		admissions = append(admissions, &h.Admissions[i])
	}
	var releases []naiveRelease
	for _, r := range h.Releases {
		releases = append(releases, naiveRelease{r.When, worlds[*numa.Holding]{r.Holding, r.Holding}, r.Unplaced})
	}
	switch well := n.allWell(worlds[*numa.State]{h.State, h.State}, admissions, releases, 0); {
	case n.calls <= 0:
		return tooLong
	case !well:
		return unsafe
	case !n.reached:
		return unexplained
	}
	return safe
}

// allWell tries each event that may come next. Between two admissions, it takes
// releases in the order of the list from index first on, since they commute. It
// takes them in any order where they do not: on several zones, or unplaced.
func (n *naive) allWell(states worlds[*numa.State], admissions []*orders.Admission, releases []naiveRelease, first int) bool {
	if len(admissions) == 0 {
		return true
	}
	n.calls--
	if n.calls <= 0 {
		return false
	}
	waits := func(w orders.Window) bool {
		return slices.ContainsFunc(admissions, func(a *orders.Admission) bool { return a.When.By < w.From })
	}
	if slices.ContainsFunc(releases, n.dependsOnOrder) {
		first = 0
	}
	for i := first; i < len(releases); i++ {
		if waits(releases[i].when) {
			continue
		}
		for _, next := range n.release(states, releases[i]) {
			if !n.allWell(next, admissions, slices.Delete(slices.Clone(releases), i, i+1), i) {
				return false
			}
		}
	}
	for i, a := range admissions {
		// Nothing waits for an unplaced release.
		comesFirst := func(r naiveRelease) bool { return r.unplaced == nil && r.when.By < a.When.From }
		if waits(a.When) || slices.ContainsFunc(releases, comesFirst) {
			continue
		}
		var results []worlds[*numa.Outcome]
		for _, d := range append([]*numa.Demand{a.Demand}, a.Or...) {
			more, ok := n.admit(states, a, d, !slices.Contains(admissions, n.newcomer))
			if !ok {
				return false
			}
			results = append(results, more...)
		}
		for _, result := range results {
			next, more := afterAdmission(states, a, result)
			if !n.allWell(next, slices.Delete(slices.Clone(admissions), i, i+1), slices.Concat(releases, more), 0) {
				return false
			}
		}
	}
	return true
}

func (n *naive) dependsOnOrder(r naiveRelease) bool {
	isWide := func(h *numa.Holding) bool {
		return h != nil && slices.ContainsFunc(n.machine.Allocation(h).Memory, func(b numa.MemoryBlock) bool { return b.Zones.Count() > 1 })
	}
	return r.unplaced != nil || isWide(r.holdings.with) || isWide(r.holdings.without)
}

// release returns the pairs of states that a release can lead to.
func (n *naive) release(states worlds[*numa.State], r naiveRelease) (results []worlds[*numa.State]) {
	after := func(state *numa.State, holding *numa.Holding) []numa.State {
		if r.unplaced != nil {
			return n.machine.ReleaseAnywhere(state, r.unplaced)
		}
		next := state.Clone()
		if holding != nil {
			n.machine.Release(&next, holding)
		}
		return []numa.State{next}
	}
	for _, with := range after(states.with, r.holdings.with) {
		if states.with == states.without {
			results = append(results, worlds[*numa.State]{&with, &with})
			continue
		}
		for _, without := range after(states.without, r.holdings.without) {
			results = append(results, worlds[*numa.State]{&with, &without})
		}
	}
	return results
}

// ways lists how an admission can end. nil stands for a rejection.
func (n *naive) ways(state *numa.State, d *numa.Demand, anywhere bool) (ways []*numa.Outcome) {
	var v numa.Verdict
	if anywhere {
		n.machine.AdmitAnywhere(state, d, &v)
	} else {
		n.machine.Admit(state, d, &v)
	}
	for i := range v.Outcomes {
		ways = append(ways, &v.Outcomes[i])
	}
	if !v.Admitted() {
		ways = append(ways, nil)
	}
	return ways
}

// isContent tells whether a pod is aligned as it asks, and beside all of its anchors.
func isContent(a *orders.Admission, o *numa.Outcome) bool {
	return o.Alignment >= a.MinAlignment && !slices.ContainsFunc(a.Anchors, func(anchor orders.Anchor) bool {
		home, pinned := a.Demand.Home(o.Containers, anchor.Users)
		return pinned && home|anchor.Zones != home
	})
}

// admit returns the pairs of outcomes that an admission can have, or false if one of them is wrong.
func (n *naive) admit(
	states worlds[*numa.State], a *orders.Admission, d *numa.Demand, afterNewcomer bool,
) (results []worlds[*numa.Outcome], ok bool) {
	ways := n.ways(states.with, d, false)
	switch {
	case a == n.newcomer:
		n.reached = true
		for _, is := range ways {
			if is == nil || !isContent(a, is) {
				return nil, false
			}
			results = append(results, worlds[*numa.Outcome]{with: is})
		}

	case afterNewcomer:
		for _, was := range n.ways(states.without, d, false) {
			for _, is := range ways {
				if was != nil && (is == nil || !isContent(a, is) && isContent(a, was)) {
					return nil, false
				}
				results = append(results, worlds[*numa.Outcome]{is, was})
			}
		}

	default:
		if a.Optional || slices.Contains(ways, nil) && !a.Admitted {
			results = append(results, worlds[*numa.Outcome]{})
		}
		for _, is := range n.ways(states.with, d, a.Anywhere) {
			if is != nil {
				results = append(results, worlds[*numa.Outcome]{is, is})
			}
		}
	}
	return results, true
}

// afterAdmission returns the states that follow, and what the pod will give back.
func afterAdmission(states worlds[*numa.State], a *orders.Admission, result worlds[*numa.Outcome]) (worlds[*numa.State], []naiveRelease) {
	initMemory, end := naiveRelease{when: orders.Window{By: a.InitMemoryBy}}, naiveRelease{when: a.End}
	follow := func(outcome *numa.Outcome, state **numa.State, temporary, holding **numa.Holding) {
		if outcome == nil {
			return
		}
		*state = &outcome.State
		if !outcome.Temporary.IsEmpty() {
			*temporary = &outcome.Temporary
		}
		if a.Ends {
			*holding = &outcome.Holding
		}
	}
	follow(result.with, &states.with, &initMemory.holdings.with, &end.holdings.with)
	follow(result.without, &states.without, &initMemory.holdings.without, &end.holdings.without)
	isEmpty := func(r naiveRelease) bool { return r.holdings == worlds[*numa.Holding]{} }
	return states, slices.DeleteFunc([]naiveRelease{initMemory, end}, isEmpty)
}
