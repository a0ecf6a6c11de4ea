package snapshot

import (
	"maps"
	"slices"
	"time"
)

// How long a doubt must last before Build takes its cautious reading.
const (
	// endPatience is three times the gap between a pod's terminal phase and its leaving podresources.
	endPatience = 300 * time.Millisecond
	// lagPatience is twice what a pod's first statuses take to reach the API server.
	lagPatience = time.Second
	// startPatience gives a kubelet time to start its managers and fetch its pods.
	startPatience = 5 * time.Second
	// totalPatience bounds a run of different doubts, as on a busy node with a slow watch.
	totalPatience = 6 * time.Second
)

// AtRest is an Input.Overdue for a kubelet that is not changing, where no doubt can pass with time.
func AtRest(string, time.Duration) bool { return true }

// Patience times doubts from one scan to the next. The zero value is ready.
type Patience struct {
	now time.Time
	// refusingSince is when the present run of unsettled scans began.
	refusingSince time.Time
	doubts        map[string]*doubtState
}

type doubtState struct {
	since, lastRaised time.Time
	overdue, reported bool
}

// Begin starts a scan.
func (p *Patience) Begin(now time.Time) {
	p.now = now
	if p.refusingSince.IsZero() {
		p.refusingSince = now
	}
}

// Overdue is an Input.Overdue.
func (p *Patience) Overdue(doubt string, patience time.Duration) bool {
	if p.doubts == nil {
		p.doubts = map[string]*doubtState{}
	}
	d := p.doubts[doubt]
	if d == nil {
		d = &doubtState{since: p.now}
		p.doubts[doubt] = d
	}
	d.lastRaised = p.now
	d.overdue = d.overdue || p.now.Sub(d.since) >= patience || p.now.Sub(p.refusingSince) >= totalPatience
	return d.overdue
}

// Remainder is what a scan that gave a report left open. While there is any, a later scan may give another
// report with no event to announce it.
type Remainder struct {
	// Pending doubts are still being timed, and Lasting ones have been given up on.
	Pending, Lasting int
	// New are the lasting doubts that no earlier scan returned.
	New []string
}

// Settled ends a scan that gave a report, and forgets the doubts that it did not raise. A scan that is
// refused may have stopped before it came to a doubt, so it forgets none.
func (p *Patience) Settled() Remainder {
	p.refusingSince = time.Time{}
	var r Remainder
	for _, doubt := range slices.Sorted(maps.Keys(p.doubts)) {
		switch d := p.doubts[doubt]; {
		case !d.lastRaised.Equal(p.now):
			delete(p.doubts, doubt)
		case !d.overdue:
			r.Pending++
		default:
			r.Lasting++
			if !d.reported {
				r.New, d.reported = append(r.New, doubt), true
			}
		}
	}
	return r
}

// Reset starts every doubt anew. It is for time in which no scan was possible, which proves nothing.
func (p *Patience) Reset() { *p = Patience{} }
