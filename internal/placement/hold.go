package placement

import (
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HeldAnnotation has a Hold in JSON.
const HeldAnnotation = "numafit.io/held"

// Hold records that the controller keeps autoscalers from removing a node.
type Hold struct {
	Reason HoldReason `json:"reason"`
	// Set has the autoscalers' annotations that are the controller's, and not someone else's.
	Set []string `json:"set,omitempty"`
}

// HoldReason is also a metric's label.
type HoldReason string

// The reasons for a hold.
const (
	HoldNeeded     HoldReason = "needed"
	HoldUnchecked  HoldReason = "unchecked"
	HoldNoTopology HoldReason = "no_topology"
	HoldWorkLimit  HoldReason = "work_limit"
	HoldByOthers   HoldReason = "kept_by_others"
)

// HoldMessages explains each reason.
var HoldMessages = map[HoldReason]string{
	HoldNeeded:     "without this node, some pinned pod would find no NUMA zone",
	HoldUnchecked:  "it runs a pinned pod whose claims, volumes or rules may keep it off the nodes that have room",
	HoldNoTopology: "it runs a pinned pod, and has no valid NodeResourceTopology",
	HoldWorkLimit:  "the search for other nodes for its pinned pods reached its work limit",
	HoldByOthers:   "it runs a pinned pod, and has someone else's annotation against its removal",
}

// HoldOf returns nil for a node that is not held. A record that cannot be read claims no annotation.
func HoldOf(node *v1.Node) *Hold {
	if node == nil || !metav1.HasAnnotation(node.ObjectMeta, HeldAnnotation) {
		return nil
	}
	var hold Hold
	if json.Unmarshal([]byte(node.Annotations[HeldAnnotation]), &hold) != nil {
		return &Hold{}
	}
	return &hold
}
