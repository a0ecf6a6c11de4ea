package plugin

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/scheduler/fleet"
)

// This file has the calls of package claims that go by a pod's profile.

// anchorNominee ties a nominated pod to its devices on the node, if its own profile has it insist on them.
func (s *shared) anchorNominee(ctx context.Context, pod *v1.Pod, node *v1.Node, q fit.Question) *fit.Signature {
	own := s.profileOf(pod.Spec.SchedulerName)
	if own == nil || !own.aligner.Insists(pod, q.Signature) {
		return q.Signature
	}
	itsClaims, err := own.aligner.Read(ctx, pod, q.Signature)
	if err != nil {
		return q.Signature // It cannot be scheduled until its claims exist.
	}
	return itsClaims.AsNominee(ctx, node, s.cache.View(node.Name), q)
}

// anchorEarlierPods protects the strict pods that an earlier leader bound.
func (s *shared) anchorEarlierPods(nodes []fwk.NodeInfo) {
	for _, p := range s.profiles {
		if p.aligner == nil {
			continue
		}
		err := p.aligner.RestoreAnchors(s.cache, nodes, func(assumed *fit.Pod) *v1.Pod {
			if pod := s.currentPod(assumed.Namespace, assumed.Name, assumed.UID); pod != nil && s.profileOf(pod.Spec.SchedulerName) == p {
				return pod
			}
			return nil
		})
		if err != nil {
			s.logger.Error(err, "Cannot protect the alignment of the pods that were bound before this scheduler took over")
		}
	}
}

var auditResults = map[dra.Result]string{dra.Aligned: "aligned", dra.Apart: "split", dra.Unknown: "unknown"}

// auditClaims follows up the pods that a change to a node has made reported. It runs
// under the cache's lock. A standby leaves it to the leader.
func (s *shared) auditClaims(change cache.Change) {
	if change.Before.Assumed() == 0 || change.After.Snapshot == change.Before.Snapshot || !s.leading.Load() {
		return
	}
	for i := range change.Before.Pods {
		before := &change.Before.Pods[i]
		if !before.Assumed() {
			continue
		}
		at := slices.IndexFunc(change.After.Pods, func(p fit.Pod) bool { return p.UID == before.UID && p.Admission == nil })
		pod := s.currentPod(before.Namespace, before.Name, before.UID)
		if at < 0 || pod == nil {
			continue
		}
		if p := s.profileOf(pod.Spec.SchedulerName); p != nil && p.auditor.Concerns(pod, before.Signature) {
			var holding *numa.Holding
			if holds := change.After.Pods[at].Holds; holds != nil {
				holding = &holds.Holding
			}
			go p.audit(pod, change.After, holding)
		}
	}
}

// followUpClaims is for a pod that has just been bound. No NRT will report it unless it is pinned.
func (p *plugin) followUpClaims(c *cycle, nodeName string) {
	pod, signature, view := c.pod, c.question.Signature, p.cache.View(nodeName)
	if p.auditor.Concerns(pod, signature) && !signature.Demand.Pinned() {
		go p.audit(pod, view, &numa.Holding{})
	}
	if c.claims.Strict() {
		go p.warnIfUnlocated(pod, view)
	}
}

func (p *plugin) warnIfUnlocated(pod *v1.Pod, view *fit.NodeView) {
	if message := p.aligner.Unlocated(view, func() *v1.Pod { return p.currentPod(pod.Namespace, pod.Name, pod.UID) }); message != "" {
		p.handle.EventRecorder().WithLogger(p.logger).Eventf(pod, nil, v1.EventTypeWarning, "DeviceZoneUnknown", "Binding",
			"The pod may not be aligned on node %s: %s.", view.Name, message)
	}
}

func (p *plugin) audit(pod *v1.Pod, view *fit.NodeView, holding *numa.Holding) {
	result, message, ok := p.auditor.Audit(view, holding, func() *v1.Pod { return p.currentPod(pod.Namespace, pod.Name, pod.UID) })
	if !ok {
		return
	}
	claimPlacements.WithLabelValues(auditResults[result]).Inc()
	if result == dra.Apart {
		// The fleet's audit would come too late for a short pod, and does not know this profile's zone attributes.
		p.reportFault(context.Background(), fleet.DevicesApart(pod, view.Name, message))
	}
}
