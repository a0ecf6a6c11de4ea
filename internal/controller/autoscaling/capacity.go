package autoscaling

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/warning"
)

const (
	// period is the pause between two passes. With patience, it bounds the time from
	// a pod's refusal to its placeholders.
	period = 2 * time.Second
	// retryAfter is the pause after a shape's placeholders could not be made.
	retryAfter = 30 * time.Second
	// cleanUpTimeout is for deleting the placeholders at exit.
	cleanUpTimeout = 10 * time.Second
)

type controller struct {
	logger       logr.Logger
	namespace    string
	config       *config.CapacitySettings
	noPublish    bool
	watches      *watches
	configMaps   corev1client.ConfigMapInterface
	placeholders *placeholders
	events       *warning.Reporter

	// failedAt and logged are keyed by shape.key.
	failedAt map[string]time.Time
	logged   map[string]decision
}

type decision struct {
	outcome      outcome
	placeholders int
}

// Start runs while this replica leads. It deletes the placeholders when it stops, since
// there may be no next leader to keep their number right.
func (c *controller) Start(ctx context.Context) error {
	runPasses(logr.NewContext(ctx, c.logger), period, c.pass, failures, "Keeping the placeholders up to date")

	if c.noPublish {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if err := c.placeholders.removeAll(ctx); err != nil {
		c.logger.Error(err, "Deleting the placeholders; they go with their ConfigMap, or when the controller next runs")
	}
	return nil
}

func (c *controller) pass(ctx context.Context) error {
	pending, err := c.watches.pending()
	if err != nil {
		return err
	}
	now := time.Now()

	// 1. Decide. If that fails no shape is left, and every placeholder goes.
	var shapes []*shape
	var history *roundHistory
	if slices.ContainsFunc(shapesOf(pending, now), func(s *shape) bool { return s.due }) {
		shapes, history, err = c.decide(ctx, now)
	}
	c.log(ctx, shapes)
	countOutcomes(shapes)
	if c.noPublish {
		return err
	}

	// 2. Delete before creating, so that there are never too many.
	existing, removeErr := c.placeholders.removeOthers(ctx, pending, shapes)
	placeholderCount.Set(float64(len(existing)))
	if err := errors.Join(err, removeErr); err != nil {
		return err
	}

	// 3. Create. A shape whose placeholders are refused holds up no other.
	maps.DeleteFunc(c.failedAt, func(_ string, at time.Time) bool { return now.Sub(at) >= retryAfter })
	var errs []error
	for _, s := range shapes {
		var err error
		if s.placeholders > 0 {
			if _, paused := c.failedAt[s.key]; paused {
				continue
			}
			err = c.placeholders.addMissing(ctx, s, history.object, existing)
			if err != nil {
				c.failedAt[s.key], errs = now, append(errs, err)
			}
		}
		c.emitEvents(s, err)
	}
	return errors.Join(errs...)
}

// decide saves the history before it returns any shape, so that no round goes uncounted.
func (c *controller) decide(ctx context.Context, now time.Time) ([]*shape, *roundHistory, error) {
	var dryRun []string
	if c.noPublish {
		dryRun = []string{metav1.DryRunAll}
	}
	history, err := readHistory(ctx, c.configMaps, c.config.Name, dryRun, now)
	if err != nil {
		return nil, nil, err
	}
	shapes := countPlaceholders(c.watches.cluster(), history, c.config, now)
	if !c.noPublish {
		if err := history.save(ctx, c.configMaps); err != nil {
			return nil, nil, err
		}
		wastedRounds.Add(float64(history.wasted))
	}
	return shapes, history, nil
}

// log prints the decisions that have changed.
func (c *controller) log(ctx context.Context, shapes []*shape) {
	latest := map[string]decision{}
	for _, s := range shapes {
		if s.outcome == hasClaims {
			continue // It may share its key with a shape that has no claims.
		}
		latest[s.key] = decision{s.outcome, s.placeholders}
		if latest[s.key] != c.logged[s.key] {
			logr.FromContextOrDiscard(ctx).Info("Pods wait for a NUMA zone", "shape", s.key, "pods", len(s.pods),
				"oldest", s.pods[0].namespace+"/"+s.pods[0].name, "outcome", s.outcome, "placeholders", s.placeholders)
		}
	}
	c.logged = latest
}
