// Package fit decides whether a pod may be bound to a node.
//
// Every verdict comes from [NodeView.Check]: does this pod fit this view of a node?
// Filter, Score, Reserve, the waitlist and kubectl numa ask that of the node's own view.
// Preemption and pod groups ask it of views that they derive from that one. A view's
// other methods derive such views, or describe the node.
//
// The package is pure. It has no clock, client or log, and a view never changes,
// so the same question always gets the same [Verdict]. Package cache builds the
// views, and package orders does the proofs.
//
// The decision:
//
//	view.go        a node at one moment, and the pods on it
//	signature.go   the part of a pod that decides its verdicts
//	check.go       the steps of the decision, cheapest first
//	verdict.go     the answer, with its message and its metric label
//	memo.go        verdicts that need not be worked out again
//
// The same decision on a derived view:
//
//	nominees.go    with nominated pods added
//	group.go       with several members of a pod group added
//	evict.go       with victims removed
//	certain.go     in each state that the next NRT may show
//	drain.go       with the fewest pods ended that make room
//
// What else a view tells:
//
//	forecast.go    where the node's assumed pods will land
//	landing.go     where a new pod's containers would land
//	fate.go        what the kubelet does with a pod that is bound regardless
//	room.go        an upper bound on what fits, which rules out most waiting pods
package fit
