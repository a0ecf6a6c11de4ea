// Package profile puts the plugin at every extension point that it needs.
//
// Configurations written for scheduler-plugins often enable only filter and score.
// Those two are the user's choice. The rest keep the cache, pod groups and claims
// right, and so are not.
package profile

import (
	"fmt"
	"slices"
	"sync"

	configv1 "k8s.io/kube-scheduler/config/v1"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	defaults "k8s.io/kubernetes/pkg/scheduler/apis/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/numafit/numafit/apis/config"
	"github.com/numafit/numafit/internal/fit/score"
)

// Plugin is the plugin's name in a KubeSchedulerConfiguration.
const Plugin = "NodeResourceTopologyMatch"

// CompleteOnLoad makes completing the profiles a part of kube-scheduler's defaulting.
var CompleteOnLoad = sync.OnceFunc(func() {
	scheme.Scheme.AddTypeDefaultingFunc(&configv1.KubeSchedulerConfiguration{}, func(obj any) {
		if loaded, ok := obj.(*configv1.KubeSchedulerConfiguration); ok {
			defaults.SetObjectDefaults_KubeSchedulerConfiguration(loaded)
			for _, profile := range loaded.Profiles {
				complete(profile.Plugins)
				weigh(profile)
			}
		}
	})
})

func isOurs(p configv1.Plugin) bool { return p.Name == Plugin }
func isAll(p configv1.Plugin) bool  { return p.Name == "*" }

// complete rewrites a profile that names the plugin anywhere. The plugin comes last at
// each extension point, so that it sees only the nodes that the stock plugins pass.
// At reserve it comes first, to choose DRA devices before the stock plugin reserves them.
// So it does at podGroupPostFilter, where the stock preemption often lets no later plugin run.
func complete(p *configv1.Plugins) {
	needed := []*configv1.PluginSet{&p.PreEnqueue, &p.PreFilter, &p.PostFilter, &p.PreScore, &p.Permit, &p.PreBind, &p.PostBind}
	named := func(set *configv1.PluginSet) bool { return slices.ContainsFunc(set.Enabled, isOurs) }
	if !slices.ContainsFunc(append(needed, &p.MultiPoint, &p.Filter, &p.Score, &p.Reserve, &p.PodGroupPostFilter), named) {
		return
	}
	runsAt := func(set *configv1.PluginSet) bool {
		return named(set) || named(&p.MultiPoint) && !slices.ContainsFunc(set.Disabled, isOurs) && !slices.ContainsFunc(set.Disabled, isAll)
	}
	filters, scores, entry := runsAt(&p.Filter), runsAt(&p.Score), configv1.Plugin{Name: Plugin}
	ours := entry
	if i := slices.IndexFunc(p.MultiPoint.Enabled, isOurs); i >= 0 {
		ours = p.MultiPoint.Enabled[i]
	}
	p.MultiPoint.Enabled = append(slices.DeleteFunc(p.MultiPoint.Enabled, isOurs), ours)

	if filters {
		needed = append(needed, &p.Filter)
	} else {
		p.Filter.Disabled = append(slices.DeleteFunc(p.Filter.Disabled, isOurs), entry)
	}
	if !scores {
		p.Score.Disabled = append(slices.DeleteFunc(p.Score.Disabled, isOurs), entry)
	}
	for _, set := range needed {
		set.Enabled, set.Disabled = slices.DeleteFunc(set.Enabled, isOurs), slices.DeleteFunc(set.Disabled, isOurs)
		if slices.ContainsFunc(set.Disabled, isAll) { // multiPoint does not reach such a point.
			set.Enabled = append(set.Enabled, entry)
		}
	}
	for _, set := range []*configv1.PluginSet{&p.Reserve, &p.PodGroupPostFilter} {
		set.Enabled, set.Disabled = slices.Insert(slices.DeleteFunc(set.Enabled, isOurs), 0, entry), slices.DeleteFunc(set.Disabled, isOurs)
	}
}

// packingWeight outvotes the stock scores, which would spread what the plugin packs.
const packingWeight = 10

// weigh gives the plugin its weight in a profile that packs, and names none.
func weigh(profile configv1.KubeSchedulerProfile) {
	packs := slices.ContainsFunc(profile.PluginConfig, func(c configv1.PluginConfig) bool {
		args, ours := c.Args.Object.(*config.NodeResourceTopologyMatchArgs)
		return ours && args.ScoringStrategy != nil && score.Packs(string(args.ScoringStrategy.Type))
	})
	named := slices.Concat(profile.Plugins.MultiPoint.Enabled, profile.Plugins.Score.Enabled)
	if !packs || slices.ContainsFunc(named, func(p configv1.Plugin) bool { return isOurs(p) && p.Weight != nil }) {
		return
	}
	for _, enabled := range [][]configv1.Plugin{profile.Plugins.MultiPoint.Enabled, profile.Plugins.Score.Enabled} {
		if i := slices.IndexFunc(enabled, isOurs); i >= 0 {
			enabled[i].Weight = new(int32(packingWeight))
		}
	}
}

// Facts is what the plugin needs to know of the profile that it runs in.
type Facts struct {
	// Filters is set if the plugin may refuse nodes, and Scores if it rates them.
	Filters, Scores bool
	// AllocatesClaims is set if the stock plugin for DRA is enabled.
	AllocatesClaims bool
	// EvictsByPriority is set unless the profile has a PostFilter plugin that we do
	// not know. That might evict any pod, as one for quotas does.
	EvictsByPriority bool
}

// Read returns the facts about a built profile, or an error if that is not complete.
func Read(p *schedulerconfig.Plugins) (Facts, error) {
	position := func(set schedulerconfig.PluginSet, name string) int {
		return slices.IndexFunc(set.Enabled, func(p schedulerconfig.Plugin) bool { return p.Name == name })
	}
	complete := position(p.Reserve, Plugin) == 0
	for _, set := range []schedulerconfig.PluginSet{p.PreEnqueue, p.PreFilter, p.PostFilter, p.PreScore, p.Permit, p.PreBind, p.PostBind} {
		complete = complete && position(set, Plugin) >= 0
	}
	if !complete {
		return Facts{}, fmt.Errorf("the profile must enable %s under multiPoint, and also as the first plugin under reserve", Plugin)
	}
	unknown := func(p schedulerconfig.Plugin) bool {
		return !slices.Contains([]string{Plugin, names.DefaultPreemption, names.DynamicResources}, p.Name)
	}
	return Facts{
		Filters:          position(p.Filter, Plugin) >= 0,
		Scores:           position(p.Score, Plugin) >= 0,
		AllocatesClaims:  position(p.Filter, names.DynamicResources) >= 0 && position(p.Reserve, names.DynamicResources) >= 0,
		EvictsByPriority: !slices.ContainsFunc(p.PostFilter.Enabled, unknown),
	}, nil
}
