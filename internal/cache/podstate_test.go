package cache

import (
	"fmt"
	"testing"

	"github.com/numafit/numafit/internal/model/orders"
)

const now orders.Tick = 7

// The stages of a pod's life that a transition of its report can depend on.
var stages = map[string][]event{
	"running":     {seenAdmitted},
	"terminating": {seenAdmitted, seenTerminating},
	"ended":       {seenAdmitted, seenEnded},
}

var allEvents = []event{
	bindingStored, bindingFailed, reservedAgain, foundUnbound, boundElsewhere,
	seenAdmitted, seenStarted, seenTerminating, seenEnded, foundTerminating, foundLate, neighboursLost,
	nrtLists, nrtOmits, countsArrived, mayBeOutOfCounts, inferredIn, inferredOut, writtenAfterEnd,
}

func stateAfter(events ...event) podState {
	s := newPodState(bound, 1)
	for _, e := range events {
		s = s.after(e, 2)
	}
	return s
}

// TestEveryTransitionOfTheReport tries every event in every state. Those that the
// table leaves out must change nothing.
func TestEveryTransitionOfTheReport(t *testing.T) {
	type cause struct {
		from  report
		stage string
		event event
	}
	want := map[cause]report{}
	always, leaving := []string{"running", "terminating", "ended"}, []string{"terminating", "ended"}
	for _, row := range []struct {
		from   []report
		stages []string
		event  event
		to     report
	}{
		{[]report{unreported, maybeReported, maybeReleased, released}, always, nrtLists, reported},
		{[]report{reported, maybeReleased}, leaving, nrtOmits, released},
		{[]report{reported, maybeReleased}, []string{"running"}, nrtOmits, maybeReported},
		{[]report{unreported}, always, countsArrived, maybeReported},
		{[]report{reported}, leaving, mayBeOutOfCounts, maybeReleased},
		{[]report{maybeReported}, always, inferredIn, reported},
		{[]report{maybeReported}, always, inferredOut, unreported},
		{[]report{maybeReleased}, always, inferredOut, released},
		{[]report{unreported, maybeReported, maybeReleased}, []string{"ended"}, writtenAfterEnd, released},
	} {
		for _, from := range row.from {
			for _, stage := range row.stages {
				want[cause{from, stage, row.event}] = row.to
			}
		}
	}

	for from := unreported; from <= released; from++ {
		for stage, events := range stages {
			for _, e := range allEvents {
				before := stateAfter(events...)
				before.report = from
				expected, listed := before, false
				expected.report, listed = want[cause{from, stage, e}]
				if !listed {
					expected.report = from
				}
				if got := before.after(e, now); got.report != expected.report {
					t.Errorf("a pod that is %v, when %s: got %v, want %v", before, e, got, expected)
				}
			}
		}
	}
}

func TestEveryTransitionOfTheBinding(t *testing.T) {
	type cause struct {
		from  binding
		event event
	}
	want := map[cause]binding{
		{reserved, bindingFailed}:    unconfirmed,
		{unconfirmed, reservedAgain}: retried,
		{unconfirmed, foundUnbound}:  withdrawn,
		{retried, bindingFailed}:     unconfirmed,
	}
	for from := reserved; from < withdrawn; from++ {
		want[cause{from, bindingStored}], want[cause{from, boundElsewhere}] = bound, withdrawn
		for _, e := range allEvents {
			before := newPodState(from, 1)
			expected, listed := want[cause{from, e}]
			if !listed {
				expected = from
			}
			if got := before.after(e, now); got.binding != expected {
				t.Errorf("a pod that is %v, when %s: got %v, want %v", before, e, got, newPodState(expected, 1))
			}
		}
	}
}

func TestWhatEventsSayOfTimeAndPlace(t *testing.T) {
	const never = orders.Never
	for _, tc := range []struct {
		name           string
		before         podState
		event          event
		admission, end orders.Window
		anyZone        bool
	}{
		{"statuses bound the admission", stateAfter(), seenAdmitted, orders.Window{From: 1, By: now}, orders.Window{By: never}, false},
		{"only the first statuses count", stateAfter(seenAdmitted), seenAdmitted, orders.Window{From: 1, By: 2}, orders.Window{By: never}, false},
		{"a start bounds neither", stateAfter(), seenStarted, orders.Window{From: 1, By: never}, orders.Window{By: never}, false},
		{"a deleted pod ends after its deletion", stateAfter(seenTerminating), seenEnded, orders.Window{From: 1, By: now}, orders.Window{From: 2, By: now}, false},
		{"a pod that exited may have done so at any time", stateAfter(seenAdmitted), seenEnded, orders.Window{From: 1, By: 2}, orders.Window{By: now}, false},
		{"a pod found late may precede everything", stateAfter(seenAdmitted), foundLate, orders.Window{By: 2}, orders.Window{By: never}, true},
		{"so may a deletion that a list shows", stateAfter(), foundTerminating, orders.Window{From: 1, By: never}, orders.Window{By: never}, false},
		{"unless the watch showed it first", stateAfter(seenTerminating), foundTerminating, orders.Window{From: 1, By: never}, orders.Window{From: 2, By: never}, false},
		{"an assumed pod loses its zone with its neighbours", stateAfter(), neighboursLost, orders.Window{From: 1, By: never}, orders.Window{By: never}, true},
		{"a reported pod does not", stateAfter(nrtLists), neighboursLost, orders.Window{From: 1, By: never}, orders.Window{By: never}, false},
		{"a running pod that drops out of the NRT may be anywhere", stateAfter(nrtLists), nrtOmits, orders.Window{From: 1, By: never}, orders.Window{By: never}, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := tc.before.after(tc.event, now)
			if got, want := fmt.Sprint(s.admissionWindow(), s.endWindow(), s.missedEvents), fmt.Sprint(tc.admission, tc.end, tc.anyZone); got != want {
				t.Errorf("admission, end and whether in any zone: got %s, want %s", got, want)
			}
		})
	}
}
