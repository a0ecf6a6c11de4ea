// Package cache follows nodes, NRTs and pods, and keeps one view of each node:
// its latest NRT, and the admissions and releases that the NRT does not include
// yet. It holds state and decides nothing. Package fit judges pods by the views.
//
// Feed a Cache its objects as they are watched, call Start once the first lists
// are in, and read views from any goroutine. A view follows from those objects
// and from the reservations that are not bound yet, so a cache that is built
// afresh, in a new leader or by FromObjects, arrives at the same view or at a
// more cautious one.
//
//	nodes.go, nrts.go, podwatch.go   what the watches tell
//	reservations.go, keep.go     what the scheduler itself does
//	unseen.go, backoff.go        what only a live read can tell
//	podstate.go                  the states of a pod, and every transition
//	tracker.go                   the ways of knowing which pods an NRT reports
//	forget.go                    when an ended pod stops mattering
//	view.go                      from all that to a view
//	directory.go                 from a node's object to its verdict, quickly
package cache
