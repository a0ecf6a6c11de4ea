package fit

import "sync/atomic"

// memoSize is for how many signatures a view's verdicts are remembered.
const memoSize = 32

// remembered is the place for one view's verdict on a question that supposes
// nothing. Signatures with the same memoIndex share it.
type remembered struct{ atomic.Pointer[Verdict] }

func (s *Signature) memoIndex() int { return int(s.id % memoSize) }

// recall returns the verdict if it will do for the question, or else nil.
func (r *remembered) recall(q *Question) *Verdict {
	v := r.Load()
	if v == nil || v.signature != q.Signature || v.Cause == Unproven && !q.Quick {
		return nil
	}
	if q.Scorer != nil && v.scorer != q.Scorer && v.Zones != 0 {
		return nil
	}
	return v
}

// MemoTable remembers verdicts for a number of rows, each of which stands for a
// view. One signature's verdicts lie side by side, since they are read together.
// It is safe for concurrent use.
type MemoTable struct {
	bySignature [memoSize][]remembered
}

// NewMemoTable returns an empty table.
func NewMemoTable(rows int) (t MemoTable) {
	for i := range t.bySignature {
		t.bySignature[i] = make([]remembered, rows)
	}
	return t
}

// Recall returns a verdict that will do for a question that supposes nothing, or nil.
func (t *MemoTable) Recall(row int, q *Question) *Verdict {
	return t.bySignature[q.Signature.memoIndex()][row].recall(q)
}

// Keep remembers a verdict, perhaps in place of another signature's.
func (t *MemoTable) Keep(row int, v *Verdict) { t.bySignature[v.signature.memoIndex()][row].Store(v) }

// Clear forgets a row's verdicts.
func (t *MemoTable) Clear(row int) {
	for _, column := range &t.bySignature {
		if column[row].Load() != nil {
			column[row].Store(nil)
		}
	}
}
