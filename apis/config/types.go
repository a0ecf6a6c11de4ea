package config

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeResourceTopologyMatchArgs configures the NodeResourceTopologyMatch plugin.
//
// All profiles of one scheduler share a cache, so they must agree on
// CacheResyncPeriodSeconds, DiscardReservedNodes, Cache and
// NodesWithoutTopology. The other fields belong to each profile.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type NodeResourceTopologyMatchArgs struct {
	metav1.TypeMeta `json:",inline"`

	// ScoringStrategy ranks the nodes that pass. It defaults to LeastAllocated.
	ScoringStrategy *ScoringStrategy `json:"scoringStrategy,omitempty"`

	// CacheResyncPeriodSeconds is the period of the cache's sweep, 5 by
	// default. With 0, pods are judged by the latest NodeResourceTopology
	// alone and those in flight are not charged.
	CacheResyncPeriodSeconds *int64 `json:"cacheResyncPeriodSeconds,omitempty"`

	// DiscardReservedNodes allows one pinned pod in flight per node.
	DiscardReservedNodes bool `json:"discardReservedNodes,omitempty"`

	// Cache holds the finer settings of the cache.
	Cache *Cache `json:"cache,omitempty"`

	// PreemptionMode says whether evicting a pod counts as freeing its zone.
	// It defaults to Enabled.
	PreemptionMode PreemptionMode `json:"preemptionMode,omitempty"`

	// NodesWithoutTopology says whether pinned pods may go to a node that has
	// no NodeResourceTopology. It defaults to WaitIfNew.
	NodesWithoutTopology NodesWithoutTopology `json:"nodesWithoutTopology,omitempty"`

	// Mode says whether the plugin acts on its verdicts. It defaults to Enforce.
	Mode Mode `json:"mode,omitempty"`
}

// ScoringStrategy ranks nodes by the placement that their kubelet will choose.
type ScoringStrategy struct {
	Type ScoringStrategyType `json:"type,omitempty"`

	// Resources sets weights. It does not select: an unlisted resource weighs 1.
	Resources []ResourceWeight `json:"resources,omitempty"`
}

// ResourceWeight is the weight of one resource in a score. Below 1 counts as 1.
type ResourceWeight struct {
	Name   string `json:"name"`
	Weight int64  `json:"weight,omitempty"`
}

// ScoringStrategyType names a way to rank nodes.
type ScoringStrategyType string

const (
	// LeastAllocated prefers the node where the pod's zones keep the most room.
	LeastAllocated ScoringStrategyType = "LeastAllocated"
	// MostAllocated prefers the node where the pod's zones keep the least room.
	MostAllocated ScoringStrategyType = "MostAllocated"
	// BalancedAllocation prefers the node where the resources of the pod's zones are used evenly.
	BalancedAllocation ScoringStrategyType = "BalancedAllocation"
	// LeastNUMANodes prefers the node where the pod spans the fewest and closest zones.
	LeastNUMANodes ScoringStrategyType = "LeastNUMANodes"
	// LeastFragmentation keeps whole zones free and strands no devices.
	LeastFragmentation ScoringStrategyType = "LeastFragmentation"
)

// Cache holds the finer settings of the overreserve cache.
type Cache struct {
	// ForeignPodsDetect says whether other schedulers' pods are charged before
	// a NodeResourceTopology shows them. It defaults to All.
	ForeignPodsDetect ForeignPodsDetect `json:"foreignPodsDetect,omitempty"`

	// ResyncMethod names the pods in other publishers' fingerprints. It
	// defaults to Autodetect.
	ResyncMethod ResyncMethod `json:"resyncMethod,omitempty"`

	// InformerMode is accepted for those who migrate, and has no effect.
	InformerMode InformerMode `json:"informerMode,omitempty"`

	// ResyncScope is accepted for those who migrate, and has no effect.
	ResyncScope ResyncScope `json:"resyncScope,omitempty"`
}

// ForeignPodsDetect says which pods of other schedulers are charged.
type ForeignPodsDetect string

// A pod that holds nothing exclusive costs nothing, so the last two are the same.
const (
	ForeignPodsDetectNone                   ForeignPodsDetect = "None"
	ForeignPodsDetectAll                    ForeignPodsDetect = "All"
	ForeignPodsDetectOnlyExclusiveResources ForeignPodsDetect = "OnlyExclusiveResources"
)

// ResyncMethod names the pods that another publisher's fingerprint counts.
type ResyncMethod string

// Autodetect follows the method that the NodeResourceTopology names.
const (
	ResyncMethodAutodetect             ResyncMethod = "Autodetect"
	ResyncMethodAll                    ResyncMethod = "All"
	ResyncMethodOnlyExclusiveResources ResyncMethod = "OnlyExclusiveResources"
)

// InformerMode is a setting of scheduler-plugins that has no effect here.
type InformerMode string

// The values that scheduler-plugins knows.
const (
	InformerModeShared    InformerMode = "Shared"
	InformerModeDedicated InformerMode = "Dedicated"
)

// ResyncScope is a setting of scheduler-plugins that has no effect here.
type ResyncScope string

// The values that scheduler-plugins knows.
const (
	ResyncScopeAll           ResyncScope = "All"
	ResyncScopeOnlyResources ResyncScope = "OnlyResources"
)

// PreemptionMode says whether evicting a pod counts as freeing its zone.
type PreemptionMode string

// With Disabled, no pod is evicted for want of room in a zone.
const (
	PreemptionEnabled  PreemptionMode = "Enabled"
	PreemptionDisabled PreemptionMode = "Disabled"
)

// NodesWithoutTopology says whether pinned pods may go to a node that has no
// NodeResourceTopology.
type NodesWithoutTopology string

// WaitIfNew refuses such a node for its first two minutes, and allows it afterwards.
const (
	NodesWithoutTopologyWaitIfNew NodesWithoutTopology = "WaitIfNew"
	NodesWithoutTopologyAllow     NodesWithoutTopology = "Allow"
	NodesWithoutTopologyRefuse    NodesWithoutTopology = "Refuse"
)

// Mode says whether the plugin acts on its verdicts.
type Mode string

// Observe refuses and ranks nothing, and counts what Enforce would have refused.
const (
	ModeEnforce Mode = "Enforce"
	ModeObserve Mode = "Observe"
)
