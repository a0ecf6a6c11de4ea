package nrtupdater

import (
	"time"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/podresources"
)

// restartWindow is how long devices stay marked as lost. A kubelet that is away for longer has had its Node
// tainted, and if it is only the updater that cannot reach it, the devices are better used.
const restartWindow = 2 * time.Minute

// outage decides what to publish from a kubelet's end until the first good scan of its successor. That one
// rejects every new pod with a device until the plugins have registered again, and meanwhile the Node still
// looks ready and offers them.
type outage struct {
	// last is the last good report, and connection the one that it was read through.
	last       *nrt.Report
	connection int
	since      time.Time
}

// report returns what stands in for a scan that has failed, or nil to leave the object alone.
func (o *outage) report(kubelet *podresources.Client, now time.Time) *nrt.Report {
	// Readers judge an object with counts only by when it was written, so old counts must not be written anew.
	if o.last == nil || len(o.last.Devices) == 0 || o.last.CountsOnly || !kubelet.Lost(o.connection) {
		return nil
	}
	if o.since.IsZero() {
		o.since = now
	}
	report := *o.last
	report.DevicesLost = now.Sub(o.since) < restartWindow
	return &report
}
