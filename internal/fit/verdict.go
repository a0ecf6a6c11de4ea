package fit

import (
	"fmt"
	"sync"

	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// Cause says why a pod does not fit, or is None. It extends [orders.Outcome].
type Cause uint8

// The causes that a check of the node's zones can give.
const (
	None           = Cause(orders.Fits)       // the pod fits
	Rejected       = Cause(orders.Rejected)   // the kubelet would reject the pod
	Misaligned     = Cause(orders.Misaligned) // the pod would be less aligned than its annotation or its anchors ask
	Spoils         = Cause(orders.Spoils)     // the pod could get an assumed pod rejected or misaligned
	TooManyAssumed = Cause(orders.Undecided)  // only the next NRT can tell what the node's assumed pods take
	OverBudget     = Cause(orders.OverBudget) // the scheduling attempt has used up its budget
)

// The other causes. All but Unproven are refusals.
const (
	Unproven       = Cause(orders.NumOutcomes) + iota // only a long search could tell, and the Question was Quick
	DevicesApart                                      // the pod insists on being beside its DRA devices, and would not be
	TooManyLeaving                                    // too many pods are leaving to check every order of events
	NotAlone                                          // the node takes one pod at a time, and has an assumed one
	BackOff                                           // the kubelet has just rejected an equivalent pod
	Nominated                                         // the room is kept for a nominated pod
	KeptForGroup                                      // the node is kept for the rest of a gang that is bound in part
	OldDevices                                        // the kubelet still lists the devices of a plugin that DRA has replaced
	NoNRT                                             // the node has no NRT
	InvalidNRT                                        // the node's NRT cannot be read
)

// causes has each refusal's metric label and message. The model supplies those of Rejected.
var causes = [...]struct{ label, message string }{
	Misaligned:     {"misaligned", "the pod would not be aligned as " + AlignmentAnnotation + " asks"},
	DevicesApart:   {"devices_apart", "the pod's CPUs would not be in the NUMA zones of its claimed devices"},
	Spoils:         {"spoils_pod_in_flight", "the pod could take the NUMA zone of a pod that the kubelet has yet to admit"},
	TooManyAssumed: {"unsettled", "waiting for a NodeResourceTopology that shows the node's recent pods"},
	TooManyLeaving: {"too_many_leaving", "too many pods are leaving the node to predict the pod's NUMA zones"},
	OverBudget:     {"over_budget", "node not checked: this attempt reached its work limit"},
	NotAlone:       {"pod_in_flight", "the node takes one pinned pod at a time, and its NodeResourceTopology does not show the last one yet"},
	BackOff:        {"braked", "the kubelet has just rejected a pod like this one"},
	Nominated:      {"nominated_pod", "NUMA zones are kept for a nominated pod"},
	KeptForGroup:   {"pod_group_in_order", "the node is kept for a pod group that is partly bound"},
	OldDevices:     {"old_devices", "the kubelet still lists the devices of a device plugin that has gone, and may reject the pod"},
	NoNRT:          {"no_topology", "node has no NodeResourceTopology"},
	InvalidNRT:     {"invalid_topology", "invalid NodeResourceTopology"},
}

// Verdict is the answer to a Question. It is shared, and must not be changed.
type Verdict struct {
	Finding
	// Message explains a refusal. It leaves out the node's own numbers, so that
	// the scheduler can add up equal messages across nodes.
	Message string

	signature *Signature
}

// Finding is the part of a Verdict that differs from node to node.
type Finding struct {
	Cause Cause

	// Zones are where the pod lands in the likeliest order of events, and Score
	// rates that placement. They are set if Cause is None or Unproven, the node
	// pins something for the pod, and, for Score, the Question has a Scorer.
	Zones  numa.Mask
	Score  int64
	scorer *score.Scorer

	// Refusal is the kubelet's reason if Cause is Rejected.
	Refusal numa.Refusal
	// Unresolvable is set on a refusal that no eviction can change.
	Unresolvable bool
}

// Fits tells whether it has been proved that the pod may be bound.
func (f *Finding) Fits() bool { return f.Cause == None }

// Refuses tells whether the pod must stay off the node. A verdict that is
// Unproven neither fits nor refuses.
func (f *Finding) Refuses() bool { return f.Cause != None && f.Cause != Unproven }

// HitLimit tells whether the pod was refused for a limit on numafit's own work,
// so that the kubelet might well have admitted it.
func (f *Finding) HitLimit() bool {
	return f.Cause == TooManyAssumed || f.Cause == TooManyLeaving || f.Cause == OverBudget || f.Refusal.Rule == numa.RuleTooComplex
}

// Reason returns a short label for a refusal, from the fixed set of Reasons.
func (f *Finding) Reason() string {
	if f.Cause == Rejected {
		return f.Refusal.Rule.String()
	}
	return causes[f.Cause].label
}

// Reasons returns every label that a refusal can have.
func Reasons() []string {
	var reasons []string
	for rule := numa.RuleNone + 1; rule < numa.NumRules; rule++ {
		reasons = append(reasons, rule.String())
	}
	for _, cause := range causes {
		if cause.label != "" {
			reasons = append(reasons, cause.label)
		}
	}
	return reasons
}

// overBudgetFinding is Unresolvable, since evicting pods would add nothing to the budget.
var overBudgetFinding = Finding{Cause: OverBudget, Unresolvable: true}

// findingOf returns the finding for the result of a check against a history.
func findingOf(result orders.Result, h *orders.History) Finding {
	cause := Cause(result.Outcome)
	if cause == TooManyAssumed && len(h.Admissions) == 0 {
		cause = TooManyLeaving // With no assumed pod, the next NRT will not help.
	}
	return Finding{Cause: cause, Refusal: result.Refusal, Unresolvable: cause == OverBudget}
}

// maxVerdicts bounds the table of one signature. A full table starts afresh.
const maxVerdicts = 1024

// verdictTable has one Verdict for each Finding about a signature. Thousands of
// nodes give the same few findings, so checking one need not allocate a verdict
// or format a message.
type verdictTable struct {
	mu    sync.RWMutex
	known map[Finding]*Verdict
}

func (s *Signature) verdict(f Finding) *Verdict {
	t := &s.verdicts
	t.mu.RLock()
	verdict := t.known[f]
	t.mu.RUnlock()
	if verdict != nil {
		return verdict
	}

	verdict = &Verdict{Finding: f, Message: causes[f.Cause].message, signature: s}
	if f.Cause == Rejected {
		verdict.Message = f.Refusal.Message(s.Demand)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.known == nil || len(t.known) >= maxVerdicts {
		t.known = map[Finding]*Verdict{}
	}
	t.known[f] = verdict
	return verdict
}

func (s *Signature) invalidNRT(fault error) *Verdict {
	message := fmt.Sprintf("%s: %v", causes[InvalidNRT].message, fault)
	return &Verdict{Finding: Finding{Cause: InvalidNRT, Unresolvable: true}, Message: message, signature: s}
}

// OverBudget returns the refusal for a pod whose attempt has used up its budget.
func (s *Signature) OverBudget() *Verdict { return s.verdict(overBudgetFinding) }
