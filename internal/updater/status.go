package updater

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/report"
)

// source is something that can fail. Its value is a metric label.
type source string

const (
	sourcePodResources source = "podresources"
	sourceConfig       source = "kubelet_config"
	sourceSysfs        source = "sysfs"
	sourceCheckpoints  source = "checkpoints"
	sourcePods         source = "pods"
	sourceEncoding     source = "encoding"
	sourceTopology     source = "noderesourcetopology"
	sourceFeature      source = "nodefeature"
)

// topic names a shortcoming that the updater lives with, and logs once.
type topic int

const (
	topicPods topic = iota
	topicNode
	topicEvents
	topicFiles
	topicPodList
	topicOtherWriter
	topicTopologyWatch
	topicFeatureWatch
	topicUnreadableCheckpoint
	topicCPUCheckpoint
	topicMemoryCheckpoint
	topicDeviceCheckpoint
	topicUnguardedList
	topicPolicies
	topicFallback
	topicPCI
)

// status collects the outcomes of scans and writes for the log, /readyz and the metrics. One goroutine
// reports to it, and any may serve it.
type status struct {
	metrics *metrics
	clock   clock.PassiveClock
	// silent keeps faults out of the log, for a caller that is handed them.
	silent bool
	logged map[topic]bool

	mu        sync.Mutex
	faults    map[source]string
	published bool
}

func newStatus(clk clock.PassiveClock) *status {
	return &status{metrics: newMetrics(), clock: clk, logged: map[topic]bool{}, faults: map[source]string{}}
}

// record takes the outcome of using a source, and returns err. It logs a fault when it begins, changes or ends.
func (s *status) record(ctx context.Context, from source, err error) error {
	if ctx.Err() != nil {
		return err
	}
	s.countIf(from, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	last, failing := s.faults[from]
	switch logger := klog.FromContext(ctx); {
	case s.silent:
	case err == nil && failing:
		delete(s.faults, from)
		logger.Info("Working again", "source", from)
	case err != nil:
		// Ports and times make one fault read differently at each attempt.
		if withoutDigits(err.Error()) != withoutDigits(last) {
			logger.Error(err, "Not ready, and will keep trying", "source", from)
		}
		s.faults[from] = err.Error()
	}
	return err
}

func withoutDigits(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsDigit), "")
}

func (s *status) countIf(from source, err error) {
	if err != nil {
		s.metrics.errors.WithLabelValues(string(from)).Inc()
	}
}

// logOnce logs a message, unless one on the same topic has been logged since the last forget.
func (s *status) logOnce(ctx context.Context, t topic, message string, err error) {
	if s.logged[t] {
		return
	}
	s.logged[t] = true
	logger := klog.FromContext(ctx).WithCallDepth(1)
	if err != nil {
		logger = logger.WithValues("err", err)
	}
	logger.Info(message)
}

func (s *status) forget(t topic) { delete(s.logged, t) }

func (s *status) scanned(start time.Time, err error) {
	result := resultError
	switch {
	case err == nil:
		result = resultOK
		s.metrics.lastGoodScan.Set(float64(s.clock.Now().UnixNano()) / 1e9)
	case errors.Is(err, report.ErrConflict):
		result = resultConflict
	}
	s.metrics.scans.WithLabelValues(result).Inc()
	s.metrics.scanTime.Observe(s.clock.Since(start).Seconds())
}

func (s *status) setReportedPods(r *nrt.Report) {
	countsOnly, reported := 0, len(r.Pods)
	if r.CountsOnly {
		countsOnly, reported = 1, 0
	}
	s.metrics.countsOnly.Set(float64(countsOnly))
	s.metrics.reportedPods.Set(float64(reported))
}

func (s *status) wrote(object source) {
	s.metrics.writes.WithLabelValues(string(object)).Inc()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.published = s.published || object == sourceTopology
}

// unready returns the reasons why the published objects may not be true.
func (s *status) unready() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reasons []string
	for _, from := range slices.Sorted(maps.Keys(s.faults)) {
		reasons = append(reasons, fmt.Sprintf("%s: %s", from, s.faults[from]))
	}
	if len(reasons) == 0 && !s.published {
		return []string{"nothing is published yet"}
	}
	return reasons
}
