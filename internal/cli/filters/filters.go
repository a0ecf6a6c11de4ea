// Package filters runs the stock scheduler's filter plugins, with no scheduler: those
// for node affinity, cordons, taints, host ports, pod affinity and topology spread.
package filters

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/util/workqueue"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeunschedulable"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"

	"github.com/numafit/numafit/internal/placement"
)

// Plugins implements placement.Plugins. It is not safe for concurrent use.
type Plugins struct {
	// barring look at the Node object alone, and crowding at the pods.
	barring, crowding []plugin
	handle            *handle
	nodes             map[string]*nodeInfo
	pods              map[*v1.Pod]*podInfo
}

// plugin is a stock plugin, with our reason for its refusals.
type plugin struct {
	stockPlugin
	reason string
}

type stockPlugin interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
}

// New makes the plugins, with their default arguments. Pod affinity selects among the namespaces.
func New(namespaces []*v1.Namespace) *Plugins {
	h := &handle{informers: informers.NewSharedInformerFactory(nil, 0)}
	var faults []error
	for _, namespace := range namespaces {
		faults = append(faults, h.informers.Core().V1().Namespaces().Informer().GetStore().Add(namespace))
	}
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	// An API server stores such a toleration only where the gate is on.
	features.EnableTaintTolerationComparisonOperators = true

	made := func(p fwk.Plugin, err error) stockPlugin {
		faults = append(faults, err)
		stock, _ := p.(stockPlugin)
		return stock
	}
	ctx := context.Background()
	p := &Plugins{
		handle: h, nodes: map[string]*nodeInfo{}, pods: map[*v1.Pod]*podInfo{},
		barring: []plugin{
			{made(nodeaffinity.New(ctx, &config.NodeAffinityArgs{}, h, features)), placement.ReasonSelector},
			{made(nodeunschedulable.New(ctx, nil, h, features)), placement.ReasonCordoned},
			{made(tainttoleration.New(ctx, nil, h, features)), placement.ReasonTaint},
		},
		crowding: []plugin{
			{made(nodeports.New(ctx, nil, h, features)), placement.ReasonPorts},
			{made(interpodaffinity.New(ctx, &config.InterPodAffinityArgs{}, h, features)), placement.ReasonPodAntiAffinity},
			// The default constraints only score, so there need be none.
			{made(podtopologyspread.New(ctx, &config.PodTopologySpreadArgs{DefaultingType: config.ListDefaulting}, h, features)), placement.ReasonSpread},
		},
	}
	if err := errors.Join(faults...); err != nil {
		panic(fmt.Sprintf("a stock plugin refuses its fixed arguments: %v", err))
	}
	return p
}

// refusal words a plugin's status for one node.
func (p plugin) refusal(status *fwk.Status) placement.Refusal {
	switch status.Message() {
	case nodeports.ErrReason:
		return placement.Refusal{Reason: p.reason, Message: "a host port that the pod asks for is in use"}
	case interpodaffinity.ErrReasonAffinityRulesNotMatch:
		return placement.Refusal{Reason: placement.ReasonPodAffinity, Message: "the node does not satisfy the pod's affinity to other pods"}
	case interpodaffinity.ErrReasonAntiAffinityRulesNotMatch:
		return placement.Refusal{Reason: p.reason, Message: "the node does not satisfy the pod's anti-affinity"}
	case interpodaffinity.ErrReasonExistingAntiAffinityRulesNotMatch:
		return placement.Refusal{Reason: p.reason, Message: "another pod's anti-affinity keeps the pod away"}
	case podtopologyspread.ErrReasonConstraintsNotMatch:
		return placement.Refusal{Reason: p.reason, Message: "the pod would exceed the maxSkew of its topology spread"}
	case podtopologyspread.ErrReasonNodeLabelNotMatch:
		return placement.Refusal{Reason: p.reason, Message: "the node lacks the label that the pod is spread by"}
	}
	return placement.Refusal{Reason: placement.ReasonInvalidRule, Message: p.Name() + ": " + status.Message()}
}

// handle is as much of a framework as the plugins use.
type handle struct {
	fwk.Handle
	fwk.SharedLister
	fwk.NodeInfoLister

	informers informers.SharedInformerFactory
	// repelling has, during a PreFilter, the nodes whose pods have an anti-affinity.
	repelling []fwk.NodeInfo
}

func (h *handle) SharedInformerFactory() informers.SharedInformerFactory { return h.informers }
func (h *handle) SnapshotSharedLister() fwk.SharedLister                 { return h }
func (h *handle) NodeInfos() fwk.NodeInfoLister                          { return h }
func (h *handle) Parallelizer() fwk.Parallelizer                         { return h }

func (h *handle) HavePodsWithRequiredAntiAffinityList() ([]fwk.NodeInfo, error) {
	return h.repelling, nil
}

// Until does the work on the caller's goroutine. The stock Parallelizer needs the scheduler's metrics.
func (h *handle) Until(_ context.Context, pieces int, work workqueue.DoWorkPieceFunc, _ string) {
	for i := range pieces {
		work(i)
	}
}
