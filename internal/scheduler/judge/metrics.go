package judge

import (
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// decision is a kubelet's, or the prediction of it.
type decision string

const (
	admitted decision = "admitted"
	rejected decision = "rejected"
	unknown  decision = "unknown"
)

// otherNode is the result of the search for another node.
type otherNode string

const (
	found otherNode = "found"
	// maybeFound is found for a pod with constraints that the search does not check.
	maybeFound  otherNode = "maybe"
	noneFound   otherNode = "none"
	notSearched otherNode = "unknown"
)

const (
	match    = "match"
	mismatch = "mismatch"
)

var (
	bindings = metrics.NewCounterVec(counter("bindings_total",
		"Pinned pods that another scheduler bound, by what numafit predicted and what the kubelet did."), []string{"predicted", "outcome"})
	zones = metrics.NewCounterVec(counter("zones_total",
		"Admitted pods of other schedulers, by whether they got the zones that numafit predicted."), []string{"result"})
	rejections = metrics.NewCounterVec(counter("rejections_total",
		"Rejected pods of other schedulers, by whether another node had a zone for them."), []string{"other_node"})
	dropped = metrics.NewCounter(counter("dropped_total",
		"Bindings of other schedulers that were not judged, because too many were waiting or a read failed."))
)

func counter(name, help string) *metrics.CounterOpts {
	return &metrics.CounterOpts{Name: "numafit_judged_" + name, Help: help, StabilityLevel: metrics.ALPHA}
}

// RegisterMetrics exports the counters, with every series at 0. Call it once.
func RegisterMetrics() {
	legacyregistry.MustRegister(bindings, zones, rejections, dropped)
	for _, predicted := range []decision{admitted, rejected, unknown} {
		bindings.WithLabelValues(string(predicted), string(admitted))
		bindings.WithLabelValues(string(predicted), string(rejected))
	}
	zones.WithLabelValues(match)
	zones.WithLabelValues(mismatch)
	for _, result := range []otherNode{found, maybeFound, noneFound, notSearched} {
		rejections.WithLabelValues(string(result))
	}
}
