package nrtupdater

import (
	"testing"
	"time"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/numa"
	"github.com/numafit/numafit/internal/updater/podresources"
)

func TestDevicesAreLostOnlyForARestart(t *testing.T) {
	gone, start := new(podresources.Client), time.Now()
	gpus := []numa.DevicePool{{Resource: "example.com/gpu", Zones: 1, Capacity: 1, Healthy: 1}}

	o := outage{last: &nrt.Report{Devices: gpus}}
	for _, after := range []time.Duration{0, restartWindow - time.Second, restartWindow, time.Hour} {
		if got, want := o.report(gone, start.Add(after)).DevicesLost, after < restartWindow; got != want {
			t.Errorf("after %s DevicesLost is %t, want %t", after, got, want)
		}
	}

	for name, last := range map[string]*nrt.Report{
		"no scan yet": nil,
		"no devices":  {},
		"counts only": {Devices: gpus, CountsOnly: true},
	} {
		if got := (&outage{last: last}).report(gone, start); got != nil {
			t.Errorf("%s: want the object left alone, got %+v", name, got)
		}
	}
}
