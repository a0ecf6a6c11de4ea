package waitlist

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/model/numa"
)

// waiter is a ticket, with a copy of all that it takes to pass over it.
type waiter struct {
	*Ticket
	need     numa.Need
	priority int32
}

// inLine orders pods by priority, and then the oldest first.
func inLine(a, b waiter) int {
	if a.priority != b.priority {
		return cmp.Compare(b.priority, a.priority)
	}
	if age := a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time); age != 0 {
		return age
	}
	return cmp.Compare(a.pod.UID, b.pod.UID)
}

// tickets has the ticket of each waiting pod. The zero value is empty.
type tickets struct {
	byUID map[types.UID]*Ticket
	// line has the same in order. While shared is set, re-tests may be reading it
	// with no lock held, so a change makes a copy first.
	line   []waiter
	shared bool
}

func (ts *tickets) add(t *Ticket) {
	ts.remove(t.pod.UID)
	if ts.byUID == nil {
		ts.byUID = map[types.UID]*Ticket{}
	}
	ts.byUID[t.pod.UID] = t
	w, i := ts.placeOf(t)
	if t.signature != nil {
		w.need = t.signature.Need()
	}
	ts.line = slices.Insert(ts.unshare(), i, w)
}

func (ts *tickets) remove(uid types.UID) {
	if t := ts.byUID[uid]; t != nil {
		delete(ts.byUID, uid)
		_, i := ts.placeOf(t)
		ts.line = slices.Delete(ts.unshare(), i, i+1)
	}
}

func (ts *tickets) placeOf(t *Ticket) (waiter, int) {
	w := waiter{Ticket: t, priority: ptr.Deref(t.pod.Spec.Priority, 0)}
	i, _ := slices.BinarySearchFunc(ts.line, w, inLine)
	return w, i
}

// share returns the line, which then never changes.
func (ts *tickets) share() []waiter {
	ts.shared = true
	return ts.line
}

func (ts *tickets) unshare() []waiter {
	if ts.shared {
		ts.line, ts.shared = slices.Clone(ts.line), false
	}
	return ts.line
}
