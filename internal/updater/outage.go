package updater

import (
	"time"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/report"
)

// restartWindow is how long the NRT says that the kubelet is restarting. If the kubelet is really away for
// longer, its Node has been tainted and gets no pods anyway. If only the updater cannot reach it, the marks
// would keep pods off a healthy node.
const restartWindow = 2 * time.Minute

// outage decides what to publish from a kubelet's end until the first good scan of its successor. The Node
// still looks ready meanwhile, but the successor will reject a new pod that needs a device before the plugins
// have registered again, or that needs the room of a pod that has ended.
type outage struct {
	// last is the last good report, input what it was built from, and connection what it was read through.
	last       *nrt.Report
	input      *report.Input
	connection int
	since      time.Time
}

// report returns what stands in for a scan while the kubelet is away, or nil to leave the object alone.
func (o *outage) report(now time.Time) *nrt.Report {
	// Readers take the time of a counts-only write as the age of its counts, so old counts must not be rewritten.
	if o.last == nil || o.last.CountsOnly {
		return nil
	}
	if o.since.IsZero() {
		o.since = now
	}
	if now.Sub(o.since) >= restartWindow {
		return o.last
	}
	in := *o.input
	in.Restarting, in.Overdue = true, report.AtRest
	marked, err := report.Build(&in)
	if err != nil {
		return nil // Build fails only on a conflict that is not overdue.
	}
	marked.DevicesLost, marked.ConfigSource = true, o.last.ConfigSource
	return marked
}
