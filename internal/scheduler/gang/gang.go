// Package gang places the members of a pod group, and binds them together or not at all.
//
// The framework schedules a pod group by a trial: it filters, scores and reserves each
// member, and then unreserves them all. If they fitted, it reserves them again for real.
// If not, it makes a second trial with every pod of a lower priority taken out of its
// snapshot, and then puts those back one by one to choose the victims.
//
//	gang.go      an attempt, and a member's part in it
//	trial.go     the members' places in a trial, which the cache never sees
//	victims.go   the second trial, and the choice of victims
//	binding.go   the members' way from their real reservations to their bindings
package gang

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/scheduler/claims"
	"github.com/numafit/numafit/internal/scheduler/preemption"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
)

const stateKey fwk.StateKey = "numafit.io/trial"

// Options is what Gangs needs from the rest of the scheduler.
type Options struct {
	// Handle is that of any profile.
	Handle    fwk.Handle
	Cache     *cache.Cache
	Waiting   *waitlist.List
	Preemptor *preemption.Preemptor
}

// Gangs has the state of all pod groups.
type Gangs struct {
	Options
	// latest belongs to the scheduling goroutine.
	latest *attempt

	mu       sync.Mutex
	bindings map[types.NamespacedName]*binding
	// firstFailed has, by member, when a node was first kept for it.
	firstFailed map[types.UID]time.Time
}

// New returns the state for a scheduler that has tried no pod group yet.
func New(options Options) *Gangs {
	return &Gangs{Options: options, bindings: map[types.NamespacedName]*binding{}, firstFailed: map[types.UID]time.Time{}}
}

// Prune drops what no longer matters. Call it now and then.
func (g *Gangs) Prune() {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.firstFailed, func(_ types.UID, at time.Time) bool { return time.Since(at) > keepAgainAfter })
}

// attempt is one scheduling attempt of a pod group, with both of its trials.
type attempt struct {
	*Gangs
	budget *orders.Budget
	// first is the first trial, and tried has its members. The framework does not say
	// which trial is which. But it gives both the same pod objects, and each attempt new ones.
	first *trial
	tried map[*v1.Pod]*Member
	// waitingPods are the members that are not bound, by name.
	waitingPods []*v1.Pod
	owner       types.UID
	freesZones  bool
	// aligned is set if some member minds which zones it lands in.
	aligned bool
	// evictions is nil until the first trial has failed.
	evictions *preemption.Attempt
	preempted bool
}

// Member is one pod in one trial.
type Member struct {
	*trial
	pod *v1.Pod
	// signature is nil if the pod wants nothing from a zone. charge may add anchors to it.
	signature, charge *fit.Signature
	claims            *claims.Pod

	// placed is set once the trial has reserved the member. Its place is nil if it is not pinned.
	placed bool
	place  *place
	seat   *seat

	// refusals are kept for as long as the member has no place.
	mu       sync.Mutex
	refusals []refusal
}

// Join returns a pod's part in the trial that its cycle belongs to, or nil for a single
// pod. freesZones says that the pod's profile lets evictions count towards a node's zones.
func (g *Gangs) Join(state fwk.CycleState, pod *v1.Pod, signature *fit.Signature, itsClaims *claims.Pod, freesZones bool) *Member {
	if !state.IsPodGroupSchedulingCycle() {
		return nil
	}
	group := state.GetPodGroupSchedulingCycle()
	t := trialOf(group)
	if t == nil {
		t = g.beginTrial(pod, freesZones)
		group.Write(stateKey, t)
	}
	m := &Member{trial: t, pod: pod, signature: signature, charge: signature, claims: itsClaims}
	if t == t.first {
		t.tried[pod] = m
	}
	t.aligned = t.aligned || itsClaims.Strict()
	t.budget.AddMember()
	g.Waiting.TryMember(pod, signature)
	return m
}

// trialOf returns nil until a member has joined the trial.
func trialOf(state fwk.PodGroupCycleState) *trial {
	data, _ := state.Read(stateKey) // The only error is that there is none.
	t, _ := data.(*trial)
	return t
}

func (g *Gangs) beginTrial(pod *v1.Pod, freesZones bool) *trial {
	if a := g.latest; a != nil && a.tried[pod] != nil && !a.preempted {
		a.preempted = true
		return &trial{attempt: a, preempts: true}
	}
	name, snapshot := waitlist.GroupOf(pod), g.Handle.SnapshotSharedLister()
	a := &attempt{Gangs: g, budget: orders.NewBudget(), tried: map[*v1.Pod]*Member{}, waitingPods: []*v1.Pod{pod}, owner: pod.UID}
	if group, err := snapshot.PodGroups().Get(name.Namespace, name.Name); err == nil {
		a.owner = group.UID
	}
	if state, err := snapshot.PodGroupStates().Get(name.Namespace, name.Name); err == nil && len(state.UnscheduledPods()) > 0 {
		a.waitingPods = slices.SortedFunc(maps.Values(state.UnscheduledPods()), func(a, b *v1.Pod) int { return strings.Compare(a.Name, b.Name) })
	}
	a.aligned = slices.ContainsFunc(a.waitingPods, func(pod *v1.Pod) bool { return pod.Annotations[fit.AlignmentAnnotation] != "" })
	a.first, a.freesZones, g.latest = &trial{attempt: a}, freesZones, a
	return a.first
}

// Budget returns the budget of the member's whole attempt.
func (m *Member) Budget() *orders.Budget { return m.budget }

// Preempts tells whether this is the second trial, which supposes every pod of a lower priority gone. m may be nil.
func (m *Member) Preempts() bool { return m != nil && m.preempts }
