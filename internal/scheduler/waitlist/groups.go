package waitlist

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
)

// group is a pod group that is being tried, or whose last trial failed.
//
// Whether a whole group fits takes a trial to tell. So it is woken whenever some
// node gains room and could take one of its members, but not sooner than
// repeatPeriod after its last trial. The queue loses a wake-up that comes during a
// trial, so it is repeated until the next one begins.
type group struct {
	// member is the one that was tried last. Waking it wakes the group.
	member     *v1.Pod
	signatures []*fit.Signature

	notBefore time.Time
	// due is set once there is cause to wake the group, and woken once that was done.
	due, woken bool
}

// GroupOf returns the name of a pod's group. It is empty for a pod that has none.
func GroupOf(pod *v1.Pod) types.NamespacedName {
	if pod.Spec.SchedulingGroup == nil {
		return types.NamespacedName{}
	}
	return types.NamespacedName{Namespace: pod.Namespace, Name: ptr.Deref(pod.Spec.SchedulingGroup.PodGroupName, "")}
}

// TryMember notes that a trial of a pod group has come to one of its members,
// whose signature may be nil. The group waits until the last such member is forgotten.
func (l *List) TryMember(pod *v1.Pod, signature *fit.Signature) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.groups[GroupOf(pod)]
	if g == nil {
		g = &group{}
		l.groups[GroupOf(pod)] = g
	}
	if g.woken {
		g.due, g.woken = false, false
	}
	g.member, g.notBefore = pod, l.options.Clock.Now().Add(repeatPeriod)
	if signature != nil && !slices.Contains(g.signatures, signature) {
		g.signatures = append(g.signatures, signature)
	}
}

// retryGroup has a pod's group woken, and tells whether it has one that waits.
func (l *List) retryGroup(pod *v1.Pod) bool {
	g := l.groups[GroupOf(pod)]
	if g != nil {
		g.due = true
	}
	return g != nil
}

func (l *List) wakeGroups(changes []cache.Change, due wakeUps) {
	// The checks run with no lock held, on a copy of what each group asks.
	asks := map[*group][]*fit.Signature{}
	l.mu.Lock()
	for _, g := range l.groups {
		if len(changes) > 0 && !g.due {
			asks[g] = g.signatures
		}
	}
	l.mu.Unlock()
	var helped []*group
	for g, signatures := range asks {
		budget := orders.NewBudget()
		if slices.ContainsFunc(changes, func(c cache.Change) bool { return helps(c, signatures, budget) }) {
			helped = append(helped, g)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range helped {
		g.due = true
	}
	now := l.options.Clock.Now()
	for _, g := range l.groups {
		if g.due && !now.Before(g.notBefore) {
			g.woken, g.notBefore = true, now.Add(repeatPeriod)
			due.add(g.member, "", "its pod group may fit now")
		}
	}
}

// helps tells whether a change has made room for one more pod with some of the signatures.
func helps(change cache.Change, signatures []*fit.Signature, budget *orders.Budget) bool {
	return slices.ContainsFunc(signatures, func(s *fit.Signature) bool {
		q := fit.Question{Signature: s, Budget: budget}
		return change.After.Check(q).Fits() && (gainedRoom(change) || !change.Before.Check(q).Fits())
	})
}

// gainedRoom tells whether a pod has left the node, or more of anything is free there.
func gainedRoom(change cache.Change) bool {
	before, after := change.Before, change.After
	if before.Snapshot == nil || after.Snapshot == nil {
		return before.Name == "" || before.Snapshot != after.Snapshot
	}
	machine := after.Snapshot.Machine
	if len(after.Pods) < len(before.Pods) || machine != before.Snapshot.Machine {
		return true
	}
	for resource := range machine.NumResources() {
		var gain int64
		for zone := range machine.NumZones() {
			gain += machine.Available(after.State(), resource, zone) - machine.Available(before.State(), resource, zone)
		}
		if gain > 0 {
			return true
		}
	}
	return false
}
