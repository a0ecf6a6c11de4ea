// Package leader tells a plugin when its scheduler leads. The framework does not
// say, and a scheduler that gets no pods never calls a plugin. So this package
// reads what kube-scheduler serves at /configz and /metrics, within the process.
package leader

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-base/configz"
	"k8s.io/component-base/metrics/legacyregistry"
)

// period is half of the default time between a standby's attempts at the lease.
const period = time.Second

// Await returns true once this process leads, or false if ctx ends first. A
// scheduler that loses its lease exits, so the answer holds for good. Call it only
// after the scheduler has started its informers.
func Await(ctx context.Context) bool {
	return !elects() || wait.PollUntilContextCancel(ctx, period, true, func(context.Context) (bool, error) { return holdsLease(), nil }) == nil
}

// elects tells whether leader election is on.
func elects() bool {
	mux, reply := http.NewServeMux(), httptest.NewRecorder()
	configz.InstallHandler(mux)
	mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, configz.DefaultConfigzPath, nil))
	var served struct {
		ComponentConfig struct{ LeaderElection struct{ LeaderElect bool } }
	}
	return json.Unmarshal(reply.Body.Bytes(), &served) == nil && served.ComponentConfig.LeaderElection.LeaderElect
}

func holdsLease() bool {
	// Despite an error, Gather returns every metric that it could collect.
	families, _ := legacyregistry.DefaultGatherer.Gather()
	for _, family := range families {
		if family.GetName() != "leader_election_master_status" {
			continue
		}
		for _, series := range family.GetMetric() {
			if series.GetGauge().GetValue() == 1 {
				return true
			}
		}
	}
	return false
}
