package cache

import "time"

// Data is the kind of data that a node's verdicts rest on.
type Data string

// The kinds of data.
const (
	DataExact      Data = "exact"      // numafit's updater
	DataCounts     Data = "counts"     // another publisher, or numafit's without its pods
	DataUnmodelled Data = "unmodelled" // kubelet settings that the model lacks
	DataInvalid    Data = "invalid"
	DataNone       Data = "none"
)

// Data returns the kind of data that the view rests on.
func (v *View) Data() Data {
	switch {
	case v.Fault != nil:
		return DataInvalid
	case v.Snapshot == nil:
		return DataNone
	case len(unmodelled(v.Snapshot)) > 0:
		return DataUnmodelled
	case v.Snapshot.Exact:
		return DataExact
	}
	return DataCounts
}

// Unsettled tells whether the snapshot is behind the node's pods, and since
// when. The time is zero if it is not known.
func (v *View) Unsettled() (since time.Time, unsettled bool) {
	for i := range v.pods {
		r := &v.pods[i]
		if r.uncovered() || r.hasEnded() && !r.static {
			if !unsettled || r.since.Before(since) {
				since = r.since
			}
			unsettled = true
		}
	}
	return since, unsettled || len(v.absent()) > 0
}

// Stats sums up the cache.
type Stats struct {
	// Nodes counts the nodes that exist.
	Nodes           map[Data]int
	InFlight        int
	Unsettled       int
	OldestUnsettled time.Duration
	// Retained counts every node and pod that the cache holds memory for.
	Retained int
}

// Stats returns the current sums.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.options.Clock.Now()
	stats := Stats{
		Nodes:    map[Data]int{DataExact: 0, DataCounts: 0, DataUnmodelled: 0, DataInvalid: 0, DataNone: 0},
		Retained: len(c.reserved) + len(c.timed),
	}
	c.each(func(n *node) {
		stats.Retained += 1 + len(n.pods) + len(n.brakes) + len(n.suspects)
		view := n.view.Load()
		if view == nil || n.object == nil {
			return
		}
		stats.Nodes[view.Data()]++
		stats.InFlight += view.inFlight
		if since, unsettled := view.Unsettled(); unsettled {
			stats.Unsettled++
			if !since.IsZero() {
				stats.OldestUnsettled = max(stats.OldestUnsettled, now.Sub(since))
			}
		}
	})
	return stats
}
