package cache

import (
	"strings"

	"github.com/numafit/numafit/internal/model/orders"
)

// podState is everything about a pod on a node that changes. The cache's safety
// rests on it, so the function after is the only place that changes it.
//
// Its main part, report, says whether the node's latest NRT includes what the pod
// holds. An NRT from numafit's updater lists its pods, and answers that outright:
//
//	             nrtLists              nrtOmits, pod is leaving
//	unreported ───────────> reported ──────────────────────────> released
//	                          │   ▲
//	 nrtOmits, pod is running ▼   │ nrtLists
//	                      maybeReported
//
// Other publishers give only counts, so each step passes through an unresolved
// state, which lasts until the cache has inferred the answer:
//
//	          countsArrived               inferredIn
//	unreported ──────────> maybeReported ───────────> reported
//	     ▲                       │                        │ mayBeOutOfCounts
//	     └───────────────────────┘                        ▼
//	            inferredOut           released <──── maybeReleased
//	                                        inferredOut
//
// An ended pod also becomes released by writtenAfterEnd, unless it is reported.
//
// The pod is charged on top of the NRT, or assumed, while it is unreported or
// maybeReported. Only an NRT ends a charge; no amount of time does.
//
// The other part, binding, matters until the pod is known to be bound:
//
//	           bindingFailed               reservedAgain
//	reserved ───────────────> unconfirmed ───────────────> retried
//	                            │     ▲                       │
//	               foundUnbound │     └───────────────────────┘
//	                            ▼           bindingFailed
//	                        withdrawn
//
// From any of these, bindingStored leads to bound, and boundElsewhere to withdrawn.
// A binding that failed may have been stored all the same, with only the reply
// lost. So the pod stays charged until a watch or a live read says where it is.
type podState struct {
	report  report
	binding binding
	// missedEvents is set if we did not see what happened on the node around the
	// pod's admission. The pod may then be in any zone that it fits.
	missedEvents bool

	// notAdmittedBefore is a time at which the kubelet had yet to admit the pod.
	notAdmittedBefore orders.Tick
	// failed is when the pod last became unconfirmed.
	failed orders.Tick
	// These are when we first saw each thing in the pod's object, or orders.Never.
	admitted, started, terminating, ended orders.Tick
}

type report uint8

const (
	unreported    report = iota // the NRT does not include the pod
	maybeReported               // the NRT may include the pod
	reported                    // the NRT includes the pod
	maybeReleased               // an earlier NRT included the pod, which is leaving; this one may not
	released                    // an earlier NRT included the pod, which is leaving; this one does not
)

type binding uint8

const (
	reserved    binding = iota // we chose the node, and have yet to hear how the binding went
	unconfirmed                // the binding failed, as far as the scheduler could tell
	retried                    // the pod was reserved here again while it was unconfirmed
	bound                      // the API server has the binding
	withdrawn                  // the pod is not coming, and the cache forgets it
)

// event is something that the cache learns about a pod.
type event string

const (
	// From the scheduler, and from its live reads.
	bindingStored  event = "its binding is stored"
	bindingFailed  event = "its binding failed, or the reply was lost"
	bindingNotSent event = "its binding was not sent"
	reservedAgain  event = "it is reserved here again"
	foundUnbound   event = "a live read shows it unbound"
	boundElsewhere event = "it is bound to another node"

	// From the pod watch, or from a list of pods.
	seenAdmitted     event = "the kubelet admitted it"
	seenStarted      event = "its containers started"
	seenTerminating  event = "it is being deleted"
	seenEnded        event = "it ended"
	foundTerminating event = "a list shows that it is being deleted"
	foundLate        event = "it was on the node before we looked"
	neighboursLost   event = "we may not know of all the pods that were beside it"

	// From an NRT that lists its pods.
	nrtLists event = "the NRT lists it"
	nrtOmits event = "the NRT does not list it"

	// From an NRT that has only counts.
	countsArrived    event = "new counts may include it"
	mayBeOutOfCounts event = "the counts may show it gone"
	inferredIn       event = "the counts must include it"
	inferredOut      event = "the counts cannot include it"
	writtenAfterEnd  event = "the counts were written well after its end"
)

func newPodState(b binding, now orders.Tick) podState {
	return podState{
		binding: b, notAdmittedBefore: now,
		admitted: orders.Never, started: orders.Never, terminating: orders.Never, ended: orders.Never,
	}
}

// after returns the state that follows an event. An event that does not apply to
// the state leaves it as it is.
func (s podState) after(e event, now orders.Tick) podState {
	wasIncluded := s.report == reported || s.report == maybeReleased
	switch e {
	case bindingStored:
		s.binding = bound
	case boundElsewhere:
		s.binding = withdrawn
	case bindingFailed, bindingNotSent:
		if s.binding == reserved && e == bindingNotSent {
			s.binding = withdrawn
		} else if s.binding == reserved || s.binding == retried {
			s.binding, s.failed = unconfirmed, now
		}
	case reservedAgain:
		if s.binding == unconfirmed {
			s.binding = retried
		}
	case foundUnbound:
		if s.binding == unconfirmed {
			s.binding = withdrawn
		}

	case seenAdmitted:
		s.admitted = min(s.admitted, now)
	case seenStarted:
		s.started = min(s.started, now)
	case seenTerminating:
		s.terminating = min(s.terminating, now)
	case seenEnded:
		s.ended = min(s.ended, now)
	case foundLate:
		// The pod's admission may precede all that we have seen.
		s.missedEvents, s.notAdmittedBefore = true, 0
	case foundTerminating:
		// The pod's deletion may precede all that we have seen.
		if !s.isTerminating() {
			s.terminating = 0
		}
	case neighboursLost:
		s.missedEvents = s.missedEvents || s.isAssumed()

	case nrtLists:
		s.report = reported
	case nrtOmits:
		if wasIncluded && s.isLeaving() {
			s.report = released
		} else if wasIncluded {
			// Most likely the pod has exited, and the pod watch is about to say so. Until
			// then it may still be running, and we no longer know in which zone.
			s.report, s.missedEvents = maybeReported, true
		}

	case countsArrived:
		if s.report == unreported {
			s.report = maybeReported
		}
	case mayBeOutOfCounts:
		if s.report == reported && s.isLeaving() {
			s.report = maybeReleased
		}
	case inferredIn:
		if s.report == maybeReported {
			s.report = reported
		}
	case inferredOut:
		switch s.report {
		case maybeReported:
			s.report = unreported
		case maybeReleased:
			s.report = released
		}
	case writtenAfterEnd:
		if s.hasEnded() && s.report != reported {
			s.report = released
		}
	}
	return s
}

func (s podState) isAdmitted() bool    { return s.admitted != orders.Never }
func (s podState) isTerminating() bool { return s.terminating != orders.Never }
func (s podState) hasEnded() bool      { return s.ended != orders.Never }
func (s podState) isLeaving() bool     { return s.isTerminating() || s.hasEnded() }

// isAssumed tells whether the pod's admission may be missing from the NRT.
func (s podState) isAssumed() bool { return s.report == unreported || s.report == maybeReported }

// isUnresolved tells whether the cache has yet to infer if the NRT includes the pod.
func (s podState) isUnresolved() bool { return s.report == maybeReported || s.report == maybeReleased }

// admissionWindow is when the kubelet decided on the pod.
func (s podState) admissionWindow() orders.Window {
	return orders.Window{From: s.notAdmittedBefore, By: min(s.admitted, s.ended)}
}

// endWindow is when the kubelet released the pod. It stops a deleted pod only
// after the deletion, but a pod that exited may have done so at any time.
func (s podState) endWindow() orders.Window {
	if s.isTerminating() {
		return orders.Window{From: s.terminating, By: s.ended}
	}
	return orders.Window{By: s.ended}
}

// String describes the state for logs and dumps, as in "bound, admitted, unreported".
func (s podState) String() string {
	words := []string{[...]string{
		reserved: "reserved", unconfirmed: "maybe bound", retried: "maybe bound, reserved again", bound: "bound", withdrawn: "withdrawn",
	}[s.binding]}
	for _, fact := range []struct {
		word  string
		holds bool
	}{
		{"admitted", s.isAdmitted()}, {"started", s.started != orders.Never}, {"terminating", s.isTerminating()},
		{"ended", s.hasEnded()}, {"in any zone", s.missedEvents && s.isAssumed()},
	} {
		if fact.holds {
			words = append(words, fact.word)
		}
	}
	report := [...]string{
		unreported: "unreported", maybeReported: "maybe reported", reported: "reported", maybeReleased: "maybe released", released: "released",
	}[s.report]
	return strings.Join(append(words, report), ", ")
}
