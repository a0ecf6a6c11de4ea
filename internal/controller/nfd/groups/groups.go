// Package groups keeps the status of each NodeFeatureGroup in the controller's
// namespace listing the nodes that match it.
package groups

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/validate"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/metrics"
	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
	"github.com/numafit/numafit/internal/controller/pool"
	"github.com/numafit/numafit/internal/controller/warning"
)

var (
	requests   = metrics.Counter("node_feature_group_update_requests_total", "Times that a NodeFeatureGroup was evaluated, retries included.")
	updates    = metrics.Counter("node_feature_group_updates_total", "Times that the status of a NodeFeatureGroup was changed.")
	failures   = metrics.Counter("node_feature_group_update_failures_total", "NodeFeatureGroup updates that still failed after 15 retries.")
	ruleErrors = metrics.Counter("node_feature_group_rule_errors_total", "Times that a rule of a NodeFeatureGroup failed and was skipped.")
)

type reconciler struct {
	config *config.Config
	client client.Client
	source *nodefeature.Source
	runner nodefeature.Runner
}

// Register adds the groups controller to mgr, once its caches have synced.
func Register(ctx context.Context, mgr manager.Manager, cfg *config.Config, source *nodefeature.Source) error {
	r := &reconciler{config: cfg, client: mgr.GetClient(), source: source}
	p := pool.New(pool.Options{
		Name: config.Groups, Workers: cfg.NfdAPIParallelism,
		List: r.groups, Period: cfg.ResyncPeriod.Duration, Update: r.update,
		Requests: requests, Failures: failures,
	})
	return p.Register(ctx, mgr, append(
		source.Watches(func(string) { p.AddAll() }, p.AddAll),
		pool.OnChange(pool.Metadata("Node"), func(before, after *metav1.PartialObjectMetadata) {
			if before == nil || after == nil {
				p.AddAll()
			}
		}),
		pool.OnChange(&nfd.NodeFeatureGroup{}, func(before, after *nfd.NodeFeatureGroup) {
			switch {
			case after == nil || after.Namespace != source.Namespace:
			case before != nil && pool.SameSpec(before, after):
				// Someone else may have written the status. If another controller keeps
				// doing so, the delay keeps the two from flooding the API server.
				p.AddSoon(after.Name)
			default:
				p.Add(after.Name)
			}
		}),
	)...)
}

func (r *reconciler) groups(ctx context.Context) ([]string, error) {
	var list nfd.NodeFeatureGroupList
	if err := r.client.List(ctx, &list, client.InNamespace(r.source.Namespace)); err != nil {
		return nil, fmt.Errorf("listing NodeFeatureGroups: %w", err)
	}
	names := make([]string, len(list.Items))
	for i := range list.Items {
		names[i] = list.Items[i].Name
	}
	return names, r.source.ReportUnlabelled(ctx)
}

func (r *reconciler) update(ctx context.Context, name string) error {
	group := &nfd.NodeFeatureGroup{}
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: r.source.Namespace, Name: name}, group); err != nil {
		return client.IgnoreNotFound(err)
	}
	r.checkTemplates(group)
	members, unfinished, err := r.members(ctx, group)
	if err != nil {
		return err
	}
	if err := r.writeStatus(ctx, group, members); err != nil || !unfinished {
		return err
	}
	return fmt.Errorf("running a rule: %w", nodefeature.ErrUnfinished) // The pool tries again.
}

func (r *reconciler) writeStatus(ctx context.Context, group *nfd.NodeFeatureGroup, members []nfd.FeatureGroupNode) error {
	if slices.Equal(members, group.Status.Nodes) {
		return nil
	}
	log := logr.FromContextOrDiscard(ctx).WithValues("nodes", len(members))
	if r.config.NoPublish {
		log.Info("Would update the group")
		return nil
	}
	updated := group.DeepCopy()
	updated.Status.Nodes = members
	if err := r.client.Status().Patch(ctx, updated, client.MergeFrom(group)); err != nil {
		return client.IgnoreNotFound(fmt.Errorf("writing the status: %w", err))
	}
	updates.Inc()
	log.V(1).Info("Updated the group")
	return nil
}

// checkTemplates reports a template that does not parse, even if no node matches its rule.
func (r *reconciler) checkTemplates(group *nfd.NodeFeatureGroup) {
	for _, rule := range group.Spec.Rules {
		if err := errors.Join(validate.Template(rule.VarsTemplate)...); err != nil {
			ruleErrors.Inc()
			r.source.Warnings.Warn(group, warning.RuleFailed, rule.Name, fmt.Sprintf("Rule %q: %v", rule.Name, err))
		}
	}
}

// members returns the nodes that match the group, sorted by name. If a rule is
// unfinished for a node that is a member now, that node stays one.
func (r *reconciler) members(ctx context.Context, group *nfd.NodeFeatureGroup) (members []nfd.FeatureGroupNode, unfinished bool, err error) {
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	if err := r.client.List(ctx, &nodes); err != nil {
		return nil, false, fmt.Errorf("listing nodes: %w", err)
	}
	members = []nfd.FeatureGroupNode{}
	for i := range nodes.Items {
		node := nfd.FeatureGroupNode{Name: nodes.Items[i].Name}
		objects, err := r.source.Of(ctx, node.Name)
		if err != nil {
			return nil, false, err
		}
		features := nodefeature.Merge(objects)
		if r.matches(group, node.Name, features) || features.Unfinished() && slices.Contains(group.Status.Nodes, node) {
			members = append(members, node)
		}
		unfinished = unfinished || features.Unfinished()
	}
	slices.SortFunc(members, func(a, b nfd.FeatureGroupNode) int { return strings.Compare(a.Name, b.Name) })
	return members, unfinished, nil
}

// matches reports whether any rule matches the node. It runs them all, so that every bad one is reported.
func (r *reconciler) matches(group *nfd.NodeFeatureGroup, node string, features *nodefeature.Set) bool {
	member := false
	for i := range group.Spec.Rules {
		rule := &group.Spec.Rules[i]
		matched, err := r.runner.Matches(rule, features)
		if err != nil {
			ruleErrors.Inc()
			r.source.Warnings.Warn(group, warning.RuleFailed, rule.Name, nodefeature.Explain(rule.Name, node, err))
		}
		member = member || matched
	}
	return member
}
