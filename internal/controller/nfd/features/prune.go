package features

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/numafit/numafit/internal/controller/config"
)

// Prune removes from every node what the tracking annotations list, and those
// annotations. A node that fails does not stop the others.
func Prune(ctx context.Context, api client.Client, cfg *config.Config) error {
	log := logr.FromContextOrDiscard(ctx)
	p := &publisher{config: cfg, writer: api, live: api}
	var failed atomic.Int64
	total := 0

	for next, more := "", true; more; more = next != "" {
		var page corev1.NodeList
		if err := api.List(ctx, &page, client.Limit(cfg.InformerPageSize), client.Continue(next)); err != nil {
			return fmt.Errorf("listing nodes: %w", err)
		}
		next, total = page.Continue, total+len(page.Items)

		var workers errgroup.Group
		workers.SetLimit(cfg.NfdAPIParallelism)
		for i := range page.Items {
			workers.Go(func() error {
				log := log.WithValues("name", page.Items[i].Name)
				err := retry.OnError(retry.DefaultBackoff, func(error) bool { return ctx.Err() == nil }, func() error {
					return p.publish(logr.NewContext(ctx, log), &page.Items[i], &wanted{})
				})
				if err != nil && ctx.Err() == nil {
					log.Error(err, "Could not prune the node")
					failed.Add(1)
				}
				return ctx.Err()
			})
		}
		if err := workers.Wait(); err != nil {
			return fmt.Errorf("pruning was interrupted: %w", err)
		}
	}
	if failed.Load() > 0 {
		return fmt.Errorf("%d of %d nodes could not be pruned", failed.Load(), total)
	}
	log.Info("Finished pruning", "nodes", total)
	return nil
}
