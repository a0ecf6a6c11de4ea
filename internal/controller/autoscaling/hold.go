package autoscaling

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/metrics"
	"github.com/numafit/numafit/internal/placement"
)

const (
	// holdPeriod leaves time for a pass within the 15 s after which Karpenter acts on a change.
	holdPeriod = 5 * time.Second
	// releaseAfter is for how long a held node must have been free to go.
	releaseAfter = time.Minute
)

var (
	heldNodes = metrics.Factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "held_nodes", Help: "Nodes that autoscalers are asked not to remove, by the reason.",
	}, []string{"reason"})
	holdFailures = metrics.Counter("hold_failures_total", "Passes of the hold controller in which a request failed.")
)

func init() { countHolds(nil) }

func countHolds(counts map[placement.HoldReason]int) {
	for reason := range placement.HoldMessages {
		heldNodes.WithLabelValues(string(reason)).Set(float64(counts[reason]))
	}
}

// holder annotates the nodes that chooseHolds picks.
type holder struct {
	logger  logr.Logger
	config  *config.Config
	watches *watches
	api     corev1client.NodeInterface
	events  record.EventRecorder
	delay   releaseDelay
}

// Start runs while this replica leads. The holds outlast it, so that a restart loses no node.
func (h *holder) Start(ctx context.Context) error {
	runPasses(logr.NewContext(ctx, h.logger), holdPeriod, h.pass, holdFailures, "Keeping the holds up to date")
	return nil
}

func (h *holder) pass(ctx context.Context) error {
	nodes := h.watches.allNodes()
	if !slices.ContainsFunc(nodes, func(n *v1.Node) bool { return n.Spec.ProviderID != "" || placement.HoldOf(n) != nil }) {
		countHolds(nil)
		return nil
	}
	if err := h.watches.followPods(ctx); err != nil {
		return err
	}
	c := h.watches.cluster()
	c.drifted = h.watches.drifted(nodes)
	holds := h.delay.apply(c.nodes, chooseHolds(c), time.Now())

	counts := map[placement.HoldReason]int{}
	var group errgroup.Group
	group.SetLimit(h.config.NfdAPIParallelism)
	for _, node := range c.nodes {
		reason := holds[node.Name]
		counts[reason]++
		if changes := annotationChanges(node, reason); len(changes) > 0 {
			group.Go(func() error { return h.change(ctx, node, reason, changes) })
		}
	}
	countHolds(counts)
	return group.Wait()
}

func (h *holder) change(ctx context.Context, node *v1.Node, reason placement.HoldReason, changes map[string]*string) error {
	h.logger.V(1).Info("Changing a hold", "node", node.Name, "reason", reason)
	if h.config.NoPublish {
		return nil
	}
	switch err := annotate(ctx, h.api, node, changes); {
	case apierrors.IsConflict(err): // The next pass has the newer node.
	case err != nil:
		return err
	case reason == "":
		h.events.Event(node, v1.EventTypeNormal, "ScaleDownAllowed", "Autoscalers may remove the node again")
	default:
		h.events.Event(node, v1.EventTypeNormal, "ScaleDownHeld", "Autoscalers are asked to keep the node: "+placement.HoldMessages[reason])
	}
	return nil
}

// releaseDelay has the time since which each held node has been free to go.
type releaseDelay map[string]time.Time

// apply adds the holds that have not been needless for long enough.
func (d *releaseDelay) apply(nodes []*v1.Node, holds map[string]placement.HoldReason, now time.Time) map[string]placement.HoldReason {
	next := releaseDelay{}
	for _, node := range nodes {
		last := placement.HoldOf(node)
		if last != nil && last.Reason == placement.HoldNeeded && holds[node.Name] == placement.HoldWorkLimit {
			holds[node.Name] = last.Reason // The limit falls elsewhere in each pass, and each change is a write.
		}
		if last == nil || holds[node.Name] != "" {
			continue
		}
		since, known := (*d)[node.Name]
		if !known {
			since = now
		}
		next[node.Name] = since
		if now.Sub(since) < releaseAfter {
			holds[node.Name] = last.Reason
		}
	}
	*d = next
	return holds
}
