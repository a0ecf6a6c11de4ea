package cache

import (
	"fmt"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/numa"
)

// Cause says why a node refuses a pod.
type Cause uint8

// The causes of a refusal.
const (
	None            Cause = iota // the pod fits
	Rejected                     // the kubelet would reject it
	Misaligned                   // it would land below the standard of its annotation
	Spoils                       // it could get a pod in flight rejected or misaligned
	Unsettled                    // too much is in flight to tell
	InFlight                     // only one pod may be in flight
	Braked                       // the kubelet has rejected its twin
	Nominated                    // the room is kept for a nominated pod
	NoTopology                   // the node has no topology
	InvalidTopology              // the node's topology is malformed
)

var causes = [...]struct{ label, message string }{
	None:            {},
	Rejected:        {},
	Misaligned:      {"misaligned", "the pod would not be aligned as " + AlignmentAnnotation + " asks"},
	Spoils:          {"spoils_pod_in_flight", "the pod could take the NUMA zone of a pod that the kubelet has yet to admit"},
	Unsettled:       {"unsettled", "waiting for a NodeResourceTopology that shows the node's recent pods"},
	InFlight:        {"pod_in_flight", "another pinned pod is in flight on the node"},
	Braked:          {"braked", "the kubelet has just rejected a pod like this one"},
	Nominated:       {"nominated_pod", "NUMA zones are kept for a nominated pod"},
	NoTopology:      {"no_topology", "node has no NodeResourceTopology"},
	InvalidTopology: {"invalid_topology", "invalid NodeResourceTopology"},
}

// Verdict is a view's answer for a shape. It is shared, and must not be changed.
type Verdict struct {
	Cause Cause
	// Refusal is the kubelet's reason when Cause is Rejected.
	Refusal numa.Refusal
	// Unproven is set when Glance has passed a pod that Check may yet refuse.
	Unproven bool
	// Hopeless is set when no eviction can help.
	Hopeless bool
	// Message explains a refusal. It leaves out the node's own numbers, so that
	// messages add up across nodes.
	Message string

	shape *Shape
}

// Fits tells whether the pod may be bound.
func (v *Verdict) Fits() bool { return v.Cause == None }

// Reason returns a short label for the refusal, from a fixed set.
func (v *Verdict) Reason() string {
	if v.Cause == Rejected {
		return v.Refusal.Rule.String()
	}
	return causes[v.Cause].label
}

// Reasons returns every label that Reason can return.
func Reasons() []string {
	var reasons []string
	for rule := numa.RuleNone + 1; rule < numa.NumRules; rule++ {
		reasons = append(reasons, rule.String())
	}
	for _, cause := range causes[Rejected+1:] {
		reasons = append(reasons, cause.label)
	}
	return reasons
}

type refusalKey struct {
	cause    Cause
	refusal  numa.Refusal
	hopeless bool
}

func (s *Shape) refuse(key refusalKey) *Verdict {
	value, known := s.refusals.Load(key)
	if !known {
		verdict := &Verdict{Cause: key.cause, Refusal: key.refusal, Hopeless: key.hopeless, Message: causes[key.cause].message, shape: s}
		if key.cause == Rejected {
			verdict.Message = key.refusal.Message(s.Demand)
		}
		value, _ = s.refusals.LoadOrStore(key, verdict)
	}
	verdict, _ := value.(*Verdict)
	return verdict
}

func (s *Shape) invalid(fault error) *Verdict {
	message := fmt.Sprintf("%s: %v", causes[InvalidTopology].message, fault)
	return &Verdict{Cause: InvalidTopology, Hopeless: true, Message: message, shape: s}
}

func (s *Shape) verdict(result orders.Result, hopeless bool) *Verdict {
	key := refusalKey{refusal: result.Refusal, hopeless: hopeless}
	switch result.Outcome {
	case orders.Fits:
		return &s.fits
	case orders.Rejected:
		key.cause = Rejected
	case orders.Misaligned:
		key.cause = Misaligned
	case orders.Spoils:
		key.cause = Spoils
	case orders.Undecided:
		key.cause = Unsettled
	}
	return s.refuse(key)
}
