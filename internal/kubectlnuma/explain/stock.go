package explain

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1"

	"github.com/numafit/numafit/internal/kubectlnuma/cluster"
)

// This file has the stock scheduler's plainest filters. The model leaves them
// out, and without them a pod with a GPU would fit a node that has none.

// unlimited is the room on a node where nothing known limits it.
const unlimited = math.MaxInt

// site is a node with its totals.
type site struct {
	*cluster.Member
	// left is what the node's pods have not requested. It is nil if not known.
	left map[v1.ResourceName]int64
}

func sitesOf(c *cluster.Cluster) []*site {
	var sites []*site
	for _, m := range c.Members {
		if c.Orphan(m) {
			continue
		}
		s := &site{Member: m}
		if m.Object != nil && len(m.Object.Status.Allocatable) > 0 {
			s.left = amounts(m.Object.Status.Allocatable)
			for _, pod := range m.Pods {
				for name, amount := range requestsOf(pod) {
					if _, listed := s.left[name]; listed {
						s.left[name] -= amount
					}
				}
			}
		}
		sites = append(sites, s)
	}
	return sites
}

func amounts(list v1.ResourceList) map[v1.ResourceName]int64 {
	out := make(map[v1.ResourceName]int64, len(list))
	for name, q := range list {
		scale := resource.Scale(0)
		if name == v1.ResourceCPU {
			scale = resource.Milli
		}
		// ScaledValue wraps around on an amount beyond any node.
		const most = 1 << 52
		if out[name] = most; q.AsApproximateFloat64() < most {
			out[name] = q.ScaledValue(scale)
		}
	}
	return out
}

func requestsOf(pod *v1.Pod) map[v1.ResourceName]int64 {
	requests := amounts(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
	maps.DeleteFunc(requests, func(_ v1.ResourceName, amount int64) bool { return amount <= 0 })
	requests[v1.ResourcePods] = 1
	return requests
}

// barred says why the node is out of the question, however much is free on it.
func (q *question) barred(s *site) (reason, message string) {
	if name := q.pod.Spec.NodeName; name != "" && name != s.Name {
		return "node_name", "the pod names another node"
	}
	if s.Object == nil {
		return "", ""
	}
	if matches, _ := q.affinity.Match(s.Object); !matches {
		return "node_selector", "the node does not match the pod's selector or affinity"
	}
	taints := s.Object.Spec.Taints
	if s.Object.Spec.Unschedulable {
		taints = append([]v1.Taint{{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}}, taints...)
	}
	binding := func(t *v1.Taint) bool { return t.Effect != v1.TaintEffectPreferNoSchedule }
	if taint, found := corev1.FindMatchingUntoleratedTaint(logr.Discard(), taints, q.pod.Spec.Tolerations, binding, true); found {
		if taint.Key == v1.TaintNodeUnschedulable {
			return "cordoned", "the node is cordoned"
		}
		return "taint", "the pod does not tolerate the taint " + taint.ToString()
	}
	for _, name := range slices.Sorted(maps.Keys(q.requests)) {
		if allocatable := s.Object.Status.Allocatable[name]; s.left != nil && name != v1.ResourcePods && allocatable.IsZero() {
			return "node_lacks_resource", fmt.Sprintf("the node has no %s", name)
		}
	}
	return "", ""
}

// roomInTotals returns how many such pods the node's totals hold, and the
// resource that runs out first.
func (q *question) roomInTotals(s *site) (room int, scarcest v1.ResourceName) {
	room = unlimited
	for _, name := range slices.Sorted(maps.Keys(q.requests)) {
		if left, listed := s.left[name]; listed {
			if n := int(max(left, 0) / q.requests[name]); n < room {
				room, scarcest = n, name
			}
		}
	}
	return room, scarcest
}
