// Package warning tells the author of a faulty object about it, through an
// event and the log, without repeating itself for every node.
package warning

import (
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/numafit/numafit/internal/input/printable"
)

// Reason is the reason of a warning event.
type Reason string

// The reasons that users see.
const (
	RuleFailed      Reason = "RuleFailed"
	OutputRejected  Reason = "OutputRejected"
	NodeNameMissing Reason = "NodeNameMissing"
)

const (
	// quietPeriod is under the hour for which the API server keeps an event,
	// so the hourly resync renews the event of a fault that lasts.
	quietPeriod = 30 * time.Minute
	remembered  = 1 << 14
	maxMessage  = 1000 // characters; errors quote users' text, which has no bound
)

// Reporter emits warnings. It is safe for concurrent use.
type Reporter struct {
	log      logr.Logger
	recorder record.EventRecorder

	mu     sync.Mutex // makes looking up and adding one step
	recent *cache.LRUExpireCache
}

type fault struct {
	object     types.UID
	generation int64
	reason     Reason
	part       string
}

// NewReporter returns a Reporter that writes to log and recorder.
func NewReporter(log logr.Logger, recorder record.EventRecorder) *Reporter {
	return &Reporter{log: log, recorder: recorder, recent: cache.NewLRUExpireCache(remembered)}
}

// Warn reports a fault in one part of an object, such as a rule or a key. It
// stays quiet, and returns false, if it did so lately for the same generation.
func (r *Reporter) Warn(object client.Object, reason Reason, part, message string) bool {
	return r.report(corev1.EventTypeWarning, object, reason, part, message)
}

// Inform is Warn for something that is no fault.
func (r *Reporter) Inform(object client.Object, reason Reason, part, message string) bool {
	return r.report(corev1.EventTypeNormal, object, reason, part, message)
}

func (r *Reporter) report(eventType string, object client.Object, reason Reason, part, message string) bool {
	if !r.isNews(fault{object.GetUID(), object.GetGeneration(), reason, part}) {
		return false
	}
	if runes := []rune(message); len(runes) > maxMessage {
		message = string(runes[:maxMessage]) + "..."
	}
	message = printable.String(message) // It quotes users' text, and kubectl prints events to a terminal.
	r.log.Info(eventType, "reason", reason, "object", klog.KObj(object), "message", message)
	r.recorder.Event(object, eventType, string(reason), message)
	return true
}

func (r *Reporter) isNews(f fault) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, reported := r.recent.Get(f); reported {
		return false
	}
	r.recent.Add(f, nil, quietPeriod)
	return true
}
