package ranking

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/numafit/numafit/internal/fit/score"
)

// Preferences are a profile's own instances of the stock plugins that score soft constraints.
type Preferences []preference

type preference struct {
	fwk.ScorePlugin
	weight int64
	// statedBy tells whether the pod itself has such a constraint. The plugins also score
	// the profile's defaults and other pods' wishes, which do not outrank packing.
	statedBy func(*Attempt) bool
}

var statedBy = map[string]func(*Attempt) bool{
	names.NodeAffinity: func(a *Attempt) bool {
		affinity := a.Pod.Spec.Affinity
		return affinity != nil && affinity.NodeAffinity != nil && len(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0
	},
	names.InterPodAffinity: func(a *Attempt) bool {
		affinity := a.Pod.Spec.Affinity
		return affinity != nil && (affinity.PodAffinity != nil && len(affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			affinity.PodAntiAffinity != nil && len(affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0)
	},
	names.PodTopologySpread: func(a *Attempt) bool {
		return slices.ContainsFunc(a.Pod.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == v1.ScheduleAnyway })
	},
	names.DynamicResources: func(a *Attempt) bool { return a.HasChoices },
}

// PreferencesOf picks those of a profile's plugins that are enabled at score.
func PreferencesOf(plugins []fwk.EnqueueExtensions, enabled schedulerconfig.PluginSet) (list Preferences) {
	for _, plugin := range plugins {
		scorer, scores := plugin.(fwk.ScorePlugin)
		i := slices.IndexFunc(enabled.Enabled, func(p schedulerconfig.Plugin) bool { return p.Name == plugin.Name() })
		if stated := statedBy[plugin.Name()]; scores && i >= 0 && stated != nil {
			list = append(list, preference{scorer, max(int64(enabled.Enabled[i].Weight), 1), stated})
		}
	}
	return list
}

// Normalize completes the ranks that Score returned. The best nodes get the full score and
// the rest none, so that the other plugins only choose among the best.
func (p *Pod) Normalize(ctx context.Context, state fwk.CycleState, ranks fwk.NodeScoreList) *fwk.Status {
	sums := make([]int64, len(ranks))
	for _, plugin := range p.Preferences {
		if state.GetSkipScorePlugins().Has(plugin.Name()) {
			continue
		}
		scores := slices.Clone(ranks)
		for i := range scores {
			var status *fwk.Status
			if scores[i].Score, status = plugin.Score(ctx, state, p.Pod, p.Nodes[p.cluster.index[scores[i].Name]]); !status.IsSuccess() {
				return status
			}
		}
		if status := plugin.ScoreExtensions().NormalizeScore(ctx, state, p.Pod, scores); !status.IsSuccess() {
			return status
		}
		for i := range scores {
			sums[i] += plugin.weight * scores[i].Score
		}
	}
	var best int64
	for i := range ranks {
		ranks[i].Score |= int64(score.Preferred(sums[i]))
		best = max(best, ranks[i].Score)
	}
	for i := range ranks {
		if ranks[i].Score == best {
			ranks[i].Score = fwk.MaxScore
		} else {
			ranks[i].Score = fwk.MinScore
		}
	}
	return nil
}
