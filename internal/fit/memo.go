package fit

import "sync/atomic"

// memoSize is the number of signatures for which a Memo can remember a verdict.
const memoSize = 32

// Memo remembers one view's verdicts on questions with no nominated pods. The zero
// value is empty, and safe for concurrent use.
type Memo struct {
	bySignature [memoSize]atomic.Pointer[Verdict]
}

// Recall returns a verdict that answers the question, or nil.
func (m *Memo) Recall(q *Question) *Verdict {
	v := m.bySignature[q.Signature.id%memoSize].Load()
	if v == nil || v.signature != q.Signature || v.Cause == Unproven && !q.Quick {
		return nil
	}
	if q.Scorer != nil && v.scorer != q.Scorer && v.Zones != 0 {
		return nil
	}
	return v
}

// Keep remembers a verdict, perhaps in place of another signature's.
func (m *Memo) Keep(v *Verdict) { m.bySignature[v.signature.id%memoSize].Store(v) }

// Clear forgets every verdict.
func (m *Memo) Clear() {
	for i := range m.bySignature {
		m.bySignature[i].Store(nil)
	}
}
