// Package fit decides whether a pod may be bound to a node.
//
// Its main question is [NodeView.Check]: does this pod fit this view of a node?
// Filter, Score, Reserve, the waitlist and kubectl numa all ask that. Preemption
// and pod groups ask it of views that they derive from the node's own.
//
// The package is pure. It has no clock, client or log, and a view never changes,
// so the same question always gets the same [Verdict]. Package cache builds the
// views, and package orders does the proofs.
//
//	view.go        a node at one moment, and the pods on it
//	signature.go   the part of a pod that decides its verdicts
//	check.go       the decision, cheapest step first
//	memo.go        verdicts that need not be worked out again
//	nominees.go    the decision beside nominated pods
//	evict.go       a node as it would be after evictions
//	certain.go     whether a refusal is certain enough to evict for
//	group.go       the decision for several members of a pod group on one node
//	forecast.go    where the node's assumed pods will land
//	room.go        what rules most waiting pods out, with no decision
//	verdict.go     the answer, with its message and its metric label
package fit
