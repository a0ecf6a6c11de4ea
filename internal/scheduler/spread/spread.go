// Package spread is a scheduler plugin that gives PodTopologySpread's built-in default constraints to
// the pods that are not pinned.
//
// Those constraints spread a workload's replicas evenly over hosts and availability zones, which works
// against packing. So the shipped profile takes them from PodTopologySpread and enables this plugin,
// which leaves pinned pods alone.
package spread

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// Name is the plugin's name in a profile. It takes no arguments.
const Name = "UnpinnedPodSpread"

// plugin only scores, since the default constraints are all ScheduleAnyway.
type plugin struct {
	stock *podtopologyspread.PodTopologySpread
}

var (
	_ fwk.PreScorePlugin = plugin{}
	_ fwk.ScorePlugin    = plugin{}
	_ fwk.SignPlugin     = plugin{}
)

// New is the plugin's factory.
func New(ctx context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	args := &config.PodTopologySpreadArgs{DefaultingType: config.SystemDefaulting}
	stock, err := podtopologyspread.New(ctx, args, handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	return plugin{stock.(*podtopologyspread.PodTopologySpread)}, nil
}

func (plugin) Name() string { return Name }

// spreads is false for a pinned pod, and for one with constraints of its own, which PodTopologySpread applies.
func spreads(pod *v1.Pod) bool {
	return len(pod.Spec.TopologySpreadConstraints) == 0 && !podinfo.Pinned(pod)
}

// SignPod keeps the pods that this plugin scores out of batches, as PodTopologySpread would.
func (p plugin) SignPod(ctx context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	if !spreads(pod) {
		return nil, nil
	}
	return p.stock.SignPod(ctx, pod)
}

func (p plugin) PreScore(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) *fwk.Status {
	if !spreads(pod) {
		return fwk.NewStatus(fwk.Skip)
	}
	return p.stock.PreScore(ctx, ownState{state}, pod, nodes)
}

func (p plugin) Score(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) (int64, *fwk.Status) {
	return p.stock.Score(ctx, ownState{state}, pod, node)
}

func (p plugin) ScoreExtensions() fwk.ScoreExtensions { return p }

func (p plugin) NormalizeScore(ctx context.Context, state fwk.CycleState, pod *v1.Pod, scores fwk.NodeScoreList) *fwk.Status {
	return p.stock.NormalizeScore(ctx, ownState{state}, pod, scores)
}

// ownState stores the wrapped plugin's one entry under this plugin's name, so that it does not
// overwrite the entry of the profile's own PodTopologySpread.
type ownState struct{ fwk.CycleState }

func (s ownState) Read(fwk.StateKey) (fwk.StateData, error) { return s.CycleState.Read(Name) }

func (s ownState) Write(_ fwk.StateKey, data fwk.StateData) { s.CycleState.Write(Name, data) }
