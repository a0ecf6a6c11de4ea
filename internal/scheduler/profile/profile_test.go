package profile_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/kubernetes/pkg/scheduler"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/numafit/numafit/internal/scheduler/plugin"
	"github.com/numafit/numafit/internal/scheduler/profile"
)

func load(t *testing.T, plugins string) schedulerconfig.KubeSchedulerProfile {
	t.Helper()
	profile.CompleteOnLoad()
	text := fmt.Sprintf("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{plugins: %s}]}", plugins)
	obj, err := runtime.Decode(scheme.Codecs.UniversalDecoder(), []byte("---\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	return obj.(*schedulerconfig.KubeSchedulerConfiguration).Profiles[0]
}

// build makes a scheduler that is never started, and returns the plugins of its one profile.
func build(t *testing.T, p schedulerconfig.KubeSchedulerProfile) (*schedulerconfig.Plugins, error) {
	client := fake.NewClientset()
	built, err := scheduler.New(t.Context(), client, informers.NewSharedInformerFactory(client, 0), nil,
		func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		scheduler.WithProfiles(p), scheduler.WithKubeConfig(&rest.Config{Host: "never-asked.invalid"}),
		scheduler.WithFrameworkOutOfTreeRegistry(frameworkruntime.Registry{
			profile.Plugin: plugin.NewFactory().New,
		}))
	if err != nil {
		return nil, err
	}
	return built.Profiles[p.SchedulerName].ListPlugins(), nil
}

func TestAProfileIsCompletedAroundItsChoiceOfFilterAndScore(t *testing.T) {
	const ours, all = "[{name: NodeResourceTopologyMatch, weight: 7}]", "[{name: '*'}]"
	for _, tc := range []struct {
		plugins        string
		filters, score bool
	}{
		{"{multiPoint: {enabled: " + ours + "}}", true, true},
		{"{filter: {enabled: " + ours + "}, score: {enabled: " + ours + "}}", true, true},
		{"{filter: {enabled: " + ours + "}}", true, false},
		{"{score: {enabled: " + ours + "}}", false, true},
		{"{multiPoint: {enabled: " + ours + "}, filter: {disabled: " + ours + "}, reserve: {disabled: " + ours + "}}", false, true},
		{"{multiPoint: {enabled: " + ours + "}, postFilter: {disabled: " + all + "}, score: {disabled: " + all + "}}", true, false},
	} {
		plugins, err := build(t, load(t, tc.plugins))
		if err != nil {
			t.Fatalf("%s: %v", tc.plugins, err)
		}
		isLast := func(set schedulerconfig.PluginSet) bool {
			return len(set.Enabled) > 0 && set.Enabled[len(set.Enabled)-1].Name == profile.Plugin
		}
		var weight int32
		for _, p := range plugins.Score.Enabled {
			if p.Name == profile.Plugin {
				weight = p.Weight
			}
		}
		if isLast(plugins.Filter) != tc.filters || (weight == 7) != tc.score || !isLast(plugins.PreBind) || plugins.Reserve.Enabled[0].Name != profile.Plugin {
			t.Errorf("%s: got %+v", tc.plugins, plugins)
		}
	}
}

func TestAProfileWithoutThePluginIsLeftAlone(t *testing.T) {
	if reserve := load(t, "{}").Plugins.Reserve; len(reserve.Enabled) > 0 {
		t.Errorf("got %+v", reserve)
	}
}

func TestAProfileThatWasMadeInCodeHasToBeComplete(t *testing.T) {
	p := load(t, "{}")
	p.Plugins.Filter.Enabled = []schedulerconfig.Plugin{{Name: profile.Plugin}}
	if _, err := build(t, p); err == nil || !strings.Contains(err.Error(), "under multiPoint") {
		t.Errorf("got the error %v", err)
	}
}
