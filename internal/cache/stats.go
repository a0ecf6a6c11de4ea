package cache

import (
	"time"

	"github.com/numafit/numafit/internal/fit"
)

// Stats sums up the cache.
type Stats struct {
	// Nodes counts the nodes that exist.
	Nodes   map[fit.Data]int
	Assumed int
	// Behind counts the nodes whose NRT has yet to report that a pod came or ended,
	// and LongestBehind is the age of the oldest such change.
	Behind        int
	LongestBehind time.Duration
}

// Stats returns the current sums.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.options.Clock.Now()
	stats := Stats{Nodes: map[fit.Data]int{fit.DataExact: 0, fit.DataCounts: 0, fit.DataUnmodelled: 0, fit.DataInvalid: 0, fit.DataNone: 0}}
	for n := range c.all() {
		if n.object == nil || !c.started {
			continue
		}
		view := n.view.Load()
		stats.Nodes[view.Data()]++
		stats.Assumed += view.Assumed()
		behind := false
		for i := range view.Pods {
			p := &view.Pods[i]
			behind = behind || p.MayHaveEndedUnseen()
			if !p.UnreportedSince.IsZero() {
				behind, stats.LongestBehind = true, max(stats.LongestBehind, now.Sub(p.UnreportedSince))
			}
		}
		if behind {
			stats.Behind++
		}
	}
	return stats
}
