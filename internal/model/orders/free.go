package orders

// FreeOnly returns a budget that allows each call its free steps and no more. It
// suits a question that is asked of every node and is fine to leave open, since it
// takes nothing from the attempt's budget, and any number of attempts may share it.
func FreeOnly() *Budget {
	b := NewBudget()
	b.lastCall.Store(true)
	return b
}
