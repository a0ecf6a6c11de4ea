package plugin

import (
	"cmp"
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/fit/score"
)

// Shortcut has a scheduler try the best nodes of the whole cluster first, in place of filtering and scoring
// a sample. Every filter still runs on the node that is chosen. If there is none, the same attempt takes the full path.
// percentage is the configuration's percentageOfNodesToScore.
func (f *Factory) Shortcut(s *scheduler.Scheduler, percentage *int32) {
	if f.common == nil || len(s.Extenders) > 0 {
		return
	}
	fullPath := s.SchedulePod
	s.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		p := f.common.profileOf(profile.ProfileName())
		// The framework tries a nominated node first, and may confine a pod group to some nodes.
		if p == nil || !p.packs || !p.enforces || info.Pod.Status.NominatedNodeName != "" || p.features.EnableTopologyAwareWorkloadScheduling && info.Pod.Spec.SchedulingGroup != nil {
			return fullPath(ctx, profile, state, info)
		}
		done := preFiltered{Framework: profile}
		done.result, done.status, done.plugins = profile.RunPreFilterPlugins(ctx, state, info.Pod)
		if done.status.IsSuccess() && done.result.AllNodes() {
			if node, tried := p.bestNode(ctx, state, ptr.Deref(cmp.Or(profile.PercentageOfNodesToScore(), percentage), 0) == 0); node != nil {
				return scheduler.ScheduleResult{SuggestedHost: node.Node().Name, EvaluatedNodes: tried, FeasibleNodes: 1}, nil
			}
		}
		return fullPath(ctx, done, state, info)
	}
}

func (p *plugin) bestNode(ctx context.Context, state fwk.CycleState, maySample bool) (best fwk.NodeInfo, tried int) {
	c := cycleOf(state)
	if c.member.Preempts() {
		return nil, 0 // The views still have its victims.
	}
	best = p.beginRanking(c).Best(maySample, func(node fwk.NodeInfo) (score.Rank, bool) {
		tried++
		if !p.handle.RunFilterPluginsWithNominatedPods(ctx, state, c.pod, node).IsSuccess() {
			return 0, false
		}
		return c.ranking.Rank(node.Node(), p.scoreZones(ctx, c, node)), true
	})
	return best, tried
}

// preFiltered is a profile whose PreFilter plugins have run.
type preFiltered struct {
	framework.Framework
	result  *fwk.PreFilterResult
	status  *fwk.Status
	plugins sets.Set[string]
}

func (p preFiltered) RunPreFilterPlugins(context.Context, fwk.CycleState, *v1.Pod) (*fwk.PreFilterResult, *fwk.Status, sets.Set[string]) {
	return p.result, p.status, p.plugins
}
