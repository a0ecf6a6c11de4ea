package features

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/numafit/numafit/internal/controller/metrics"
)

var (
	requests = metrics.Counter("node_update_requests_total", "Times that a node was compared with what it should have, retries included.")
	updates  = metrics.Counter("node_updates_total", "Times that a node was changed.")
	failures = metrics.Counter("node_update_failures_total", "Node updates that still failed after 15 retries.")

	labelsRejected      = metrics.Counter("node_labels_rejected_total", "Times that a label was left out as invalid or not allowed.")
	annotationsRejected = metrics.Counter("node_annotations_rejected_total", "Times that an annotation was left out as invalid or not allowed.")
	resourcesRejected   = metrics.Counter("node_extendedresources_rejected_total", "Times that an extended resource was left out as invalid or not allowed.")
	taintsRejected      = metrics.Counter("node_taints_rejected_total", "Times that a taint was left out as invalid or not allowed.")

	ruleErrors   = metrics.Counter("nodefeaturerule_processing_errors_total", "Times that a rule of a NodeFeatureRule failed and was skipped.")
	ruleDuration = metrics.Factory.NewHistogram(prometheus.HistogramOpts{
		Name:    "nodefeaturerule_processing_duration_seconds",
		Help:    "Time to run all NodeFeatureRules for one node.",
		Buckets: prometheus.ExponentialBuckets(25e-6, 4, 8),
	})
)
