package snapshot

import (
	"slices"
	"time"

	"github.com/numafit/numafit/internal/updater/checkpoint"
)

// pluginGrace is how long the kubelet keeps a resource whose plugin has gone.
const pluginGrace = 5 * time.Minute

// inventory remembers devices that have been healthy. The kubelet's narrowest possible mask counts
// unhealthy devices too, and it reports them nowhere.
type inventory struct {
	// devices are sorted.
	devices     []checkpoint.Device
	lastHealthy map[string]time.Time
}

// update takes the devices that are healthy now, which are sorted.
func (v *inventory) update(healthy []checkpoint.Device, recorded *checkpoint.Devices, now time.Time) {
	if v.lastHealthy == nil {
		v.lastHealthy = map[string]time.Time{}
	}
	// A plugin that brings new IDs has been set up anew, and those that it dropped are gone, not unhealthy.
	renewed := map[string]bool{}
	for _, d := range healthy {
		v.lastHealthy[d.Resource] = now
		if _, seen := slices.BinarySearchFunc(v.devices, d, checkpoint.CompareDevices); !seen {
			renewed[d.Resource] = true
		}
	}
	missing := slices.DeleteFunc(v.devices, func(d checkpoint.Device) bool {
		_, isHealthy := slices.BinarySearchFunc(healthy, d, checkpoint.CompareDevices)
		if isHealthy || renewed[d.Resource] {
			return true
		}
		if recorded != nil && v.lastHealthy[d.Resource].Before(now) {
			return !slices.Contains(recorded.Resources, d.Resource)
		}
		return now.Sub(v.lastHealthy[d.Resource]) > pluginGrace
	})
	v.devices = slices.Concat(missing, healthy)
	slices.SortFunc(v.devices, checkpoint.CompareDevices)
}
