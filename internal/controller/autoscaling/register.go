package autoscaling

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/warning"
)

// Options is what both controllers need.
type Options struct {
	Config    *config.Config
	Namespace string
	Warnings  *warning.Reporter
	Events    record.EventRecorder
}

// Register adds the controllers that are on to mgr, once their watches have synced. Those run until ctx ends.
func Register(ctx context.Context, mgr manager.Manager, o Options) error {
	cfg, settings := o.Config, &o.Config.CapacitySettings
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("creating the client for pods: %w", err)
	}
	if !cfg.Runs(config.Hold) && !cfg.InNFDsPlace {
		if err := mgr.Add(releaseLeftovers(mgr, core.Nodes(), cfg)); err != nil {
			return err
		}
	}
	if !cfg.Runs(config.Hold) && !cfg.Runs(config.Capacity) {
		return nil
	}

	w, err := startWatches(ctx, mgr.GetConfig(), core.RESTClient(), cfg.InformerPageSize, summarizer{o.Namespace, settings}.summarize)
	if err == nil && cfg.Runs(config.Hold) {
		err = mgr.Add(&holder{logger: mgr.GetLogger().WithName(config.Hold), config: cfg, watches: w, api: core.Nodes(), events: o.Events})
	}
	if err != nil || !cfg.Runs(config.Capacity) {
		return err
	}
	if err := w.followPods(ctx); err != nil {
		return err
	}
	return mgr.Add(&controller{
		logger:    mgr.GetLogger().WithName(config.Capacity),
		namespace: o.Namespace, config: settings, noPublish: cfg.NoPublish, watches: w, events: o.Warnings,
		configMaps:   core.ConfigMaps(o.Namespace),
		placeholders: &placeholders{api: core.Pods(o.Namespace), config: settings, workers: cfg.NfdAPIParallelism},
		failedAt:     map[string]time.Time{},
	})
}

// passTimeout ends a pass whose requests hang. The next one goes on from there.
const passTimeout = time.Minute

// runPasses calls pass until ctx ends, with a pause between two. It counts and logs those that fail.
func runPasses(ctx context.Context, pause time.Duration, pass func(context.Context) error, failed prometheus.Counter, doing string) {
	wait.UntilWithContext(ctx, func(running context.Context) {
		ctx, cancel := context.WithTimeout(running, passTimeout)
		defer cancel()
		if err := pass(ctx); err != nil && running.Err() == nil {
			failed.Inc()
			logr.FromContextOrDiscard(ctx).Error(err, doing)
		}
	}, pause)
}

// releaseLeftovers removes the holds from before the hold controller was turned off. A forgotten one costs money.
func releaseLeftovers(mgr manager.Manager, api corev1client.NodeInterface, cfg *config.Config) manager.RunnableFunc {
	return func(ctx context.Context) error {
		_ = wait.PollUntilContextCancel(ctx, retryAfter, true, func(ctx context.Context) (bool, error) { // It fails only when ctx ends.
			err := ReleaseAll(ctx, api, cfg)
			if err != nil && ctx.Err() == nil {
				holdFailures.Inc()
				mgr.GetLogger().Error(err, "Removing the holds, since the hold controller is off")
			}
			return err == nil, nil
		})
		return nil
	}
}
