package waitlist

import (
	"github.com/numafit/numafit/internal/fit"
)

// Reason returns the label of the refusal that says best why the pod waits, or "" if no node refused it.
func (t *Ticket) Reason() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.telling == nil {
		return ""
	}
	return t.telling.Reason()
}

// MoreTelling chooses between two refusals, of which a may be nil. A node that could
// take the pod some day says more than one that never could. Apart from that the
// order is arbitrary, and only keeps the choice from depending on which came first.
func MoreTelling(a, b *fit.Verdict) *fit.Verdict {
	switch {
	case a == nil || a == b:
		return b
	case a.Unresolvable != b.Unresolvable:
		if a.Unresolvable {
			return b
		}
	case b.Cause < a.Cause || b.Cause == a.Cause && b.Refusal.Rule < a.Refusal.Rule:
		return b
	}
	return a
}
