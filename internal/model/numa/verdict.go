package numa

// Verdict is the answer to one admission. The zero value is ready for use. A
// caller that reuses one pays no allocation once it is warm; everything in it,
// the outcomes' states included, is valid only until that next use.
type Verdict struct {
	// Refusal is set if the kubelet would reject the pod on any of its random picks.
	Refusal Refusal
	// Outcomes holds each distinct result of the picks that admit the pod.
	Outcomes []Outcome
	// Random reports that the kubelet had a choice of devices, or one of hints that the model cannot narrow down.
	Random bool
	// Partial reports that the picks were too many to list, and that the verdict
	// is the same for all of them. Outcomes then has only some, with Zones and
	// Alignment widened to stand for the rest. Under PolicyNone no later verdict
	// depends on the pick either.
	Partial bool

	scratch admission
}

// Admitted reports whether the kubelet is sure to admit the pod.
func (v *Verdict) Admitted() bool { return v.Refusal.Rule == RuleNone }

// Outcome is one way in which an admission can end.
type Outcome struct {
	State      State       // right after admission
	Holding    Holding     // kept until the pod ends
	Temporary  Holding     // init containers' memory, freed as later containers start
	Containers []Placement // in the order of Demand.Containers
	Zones      Mask        // of all containers
	Alignment  Alignment
}

// Placement is where one container's resources are.
type Placement struct {
	Zones Mask // the three below together
	CPUs  Mask
	// Memory is the zones that the container may draw on, even if its share of some is empty.
	Memory Mask
	// Devices counts a device on several zones in just one of them, near the rest if it can.
	Devices Mask
}

// Alignment is the strictest policy that would allow a placement, whatever policy
// the machine really has. It is taken by container or by pod, following the machine's scope.
type Alignment uint8

// The alignments, from worst to best.
const (
	Split      Alignment = iota
	Restricted           // every resource needs the same number of zones, and no more are used
	SingleZone
)

// String returns the name of the policy with this standard, or "split".
func (a Alignment) String() string {
	return [...]string{Split: "split", Restricted: string(PolicyRestricted), SingleZone: string(PolicySingleNUMANode)}[a]
}
