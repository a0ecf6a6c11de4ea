// Package controller assembles the cluster controller from the packages below
// it: the connection, the cache, the lease, the HTTP endpoints and the
// controllers that are switched on.
package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/numafit/numafit/internal/controller/autoscaling"
	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/gc"
	"github.com/numafit/numafit/internal/controller/metrics"
	"github.com/numafit/numafit/internal/controller/nfd/features"
	"github.com/numafit/numafit/internal/controller/nfd/groups"
	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
	"github.com/numafit/numafit/internal/controller/pool"
	"github.com/numafit/numafit/internal/controller/warning"
	"github.com/numafit/numafit/internal/health"
	"github.com/numafit/numafit/internal/version"
)

const component = "numafit-controller"

var buildInfo = metrics.Factory.NewGaugeVec(prometheus.GaugeOpts{
	Name: "build_info", Help: "Always 1; the label is the version of the controller.",
}, []string{"version"})

// Run runs the controllers until ctx ends and their queues have drained, or the
// lease is lost. With cfg.Prune or cfg.ReleaseHolds it cleans up the nodes instead.
func Run(ctx context.Context, log logr.Logger, cfg *config.Config) error {
	for _, w := range cfg.Warnings {
		log.Info("Ignoring part of the configuration", "cause", w)
	}
	api, namespace, err := connect(cfg.Kubeconfig)
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), nfd.AddToScheme(scheme)); err != nil {
		return fmt.Errorf("registering types: %w", err)
	}
	if cfg.Prune {
		api.Timeout = time.Minute
		direct, err := client.New(api, client.Options{Scheme: scheme})
		if err != nil {
			return fmt.Errorf("creating the client: %w", err)
		}
		return features.Prune(logr.NewContext(ctx, log), direct, cfg)
	}

	core, err := typedcorev1.NewForConfig(api)
	if err != nil {
		return fmt.Errorf("creating the client: %w", err)
	}
	if cfg.ReleaseHolds {
		return autoscaling.ReleaseAll(ctx, core.Nodes(), cfg)
	}

	log.Info("Starting", "version", version.Version, "controllers", cfg.Controllers, "namespace", namespace)
	// The manager's recorder would merge the events about two rules of one object.
	events := record.NewBroadcaster()
	defer events.Shutdown()
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: core.Events("")})
	recorder := events.NewRecorder(scheme, corev1.EventSource{Component: component})

	mgr, err := newManager(log, api, scheme, cfg, namespace)
	if err != nil {
		return fmt.Errorf("creating the manager: %w", err)
	}
	s := &starter{mgr: mgr, config: cfg, events: recorder, source: &nodefeature.Source{
		Namespace: namespace,
		Selector:  cfg.NamespaceSelector,
		Cache:     mgr.GetCache(),
		Warnings:  warning.NewReporter(log, recorder),
	}}
	if err := mgr.Add(s); err != nil {
		return fmt.Errorf("adding the controllers to the manager: %w", err)
	}
	buildInfo.WithLabelValues(version.Version).Set(1)
	return health.Serve(ctx, cfg.Ports, health.Handler(runtimemetrics.Registry, s.unready), mgr.Start)
}

func newManager(log logr.Logger, api *rest.Config, scheme *runtime.Scheme, cfg *config.Config, namespace string) (manager.Manager, error) {
	return manager.New(api, manager.Options{
		Scheme:                        scheme,
		Logger:                        log,
		Cache:                         cacheOptions(cfg.InformerPageSize),
		Client:                        client.Options{FieldOwner: component},
		Metrics:                       metricsserver.Options{BindAddress: "0"}, // Run serves them, beside the probes.
		GracefulShutdownTimeout:       new(pool.DrainTimeout + 10*time.Second),
		LeaderElection:                cfg.EnableLeaderElection,
		LeaderElectionNamespace:       namespace,
		LeaderElectionID:              leaseName(cfg),
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &cfg.LeaderElection.LeaseDuration.Duration,
		RenewDeadline:                 &cfg.LeaderElection.RenewDeadline.Duration,
		RetryPeriod:                   &cfg.LeaderElection.RetryPeriod.Duration,
	})
}

// leaseName gives a controller that does nfd-master's work the lease of nfd-master, so that the two
// never label nodes at the same time. That lease has the same name whatever the -instance.
func leaseName(cfg *config.Config) string {
	if cfg.Runs(config.Features) || cfg.Runs(config.Groups) {
		return "nfd-master.nfd.kubernetes.io"
	}
	return strings.ToLower(cfg.ForInstance(component))
}

// starter registers each controller once its own caches are full, so one that
// waits for a CRD holds up no other. It runs on every replica: a standby that
// has its caches can take over at once.
type starter struct {
	mgr    manager.Manager
	config *config.Config
	source *nodefeature.Source
	events record.EventRecorder
	done   atomic.Bool
}

func (*starter) NeedLeaderElection() bool { return false }

func (s *starter) unready() []string {
	if s.done.Load() {
		return nil
	}
	return []string{"a CRD is missing or a cache has not synced; the log says which"}
}

func (s *starter) Start(outer context.Context) error {
	group, ctx := errgroup.WithContext(logr.NewContext(outer, s.mgr.GetLogger()))
	if s.config.Runs(config.GC) {
		group.Go(func() error { return gc.Register(ctx, s.mgr, s.config) })
	}
	// Its watches must outlive the group's context, which ends with Wait.
	lasting := logr.NewContext(outer, s.mgr.GetLogger())
	group.Go(func() error {
		return autoscaling.Register(lasting, s.mgr, autoscaling.Options{Config: s.config, Namespace: s.source.Namespace, Warnings: s.source.Warnings, Events: s.events})
	})

	index := sync.OnceValue(func() error { return nodefeature.Index(ctx, s.mgr.GetCache()) })
	for name, register := range map[string]func(context.Context, manager.Manager, *config.Config, *nodefeature.Source) error{
		config.Features: features.Register,
		config.Groups:   groups.Register,
	} {
		if !s.config.Runs(name) {
			continue
		}
		group.Go(func() error {
			if err := index(); err != nil {
				return err
			}
			return register(ctx, s.mgr, s.config, s.source)
		})
	}

	if err := group.Wait(); err != nil {
		if outer.Err() != nil {
			return nil //nolint:nilerr // Being stopped while waiting is a clean exit.
		}
		return err
	}
	s.done.Store(true)
	return nil
}
