package plugin

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/apis/config"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/scheduler/earmark"
)

// earmark keeps a node for a pod that has waited too long, and has nobody to evict. The stock
// preemption clears the pod's nomination, so an earmark is stated anew at every attempt.
func (p *plugin) earmark(ctx context.Context, state fwk.CycleState, pod *v1.Pod, statuses fwk.NodeToStatusReader) (podinfo.Earmark, bool) {
	c := cycleOf(state)
	if p.earmarkPolicy == nil || !c.mayEarmark() || p.victimsAreLeaving(pod) {
		p.earmarks.Forget(pod.UID)
		return podinfo.Earmark{}, false
	}
	return p.earmarks.Decide(earmark.Attempt{
		Pod: pod, Policy: *p.earmarkPolicy,
		Question: fit.Question{Signature: c.question.Signature, Budget: orders.NewBudget()},
		Cluster:  &attemptNodes{ctx: ctx, plugin: p, state: state, pod: pod, nodes: p.allNodes(), statuses: statuses},
	})
}

// earmarkedUntil returns the deadline of a pod's earmark. The pod's owner can write that
// annotation too, so it counts for no longer than the profile allows from a time on.
func (s *shared) earmarkedUntil(pod *v1.Pod, from time.Time) (time.Time, bool) {
	e, found := s.conditions.EarmarkOf(pod)
	own := s.profileOf(pod.Spec.SchedulerName)
	if !found || own == nil || own.earmarkPolicy == nil {
		return time.Time{}, false
	}
	if latest := from.Add(own.earmarkPolicy.Timeout + time.Second); e.Until.After(latest) {
		return latest, true
	}
	return e.Until, true
}

// mayEarmark leaves out a pod that insists on aligned
// DRA devices, since draining a node may not bring that about.
func (c *cycle) mayEarmark() bool {
	return c.ticket != nil && c.question.Signature.Demand.Pinned() && !c.claims.Strict()
}

// evictedOn returns the node on which a pod has preempted others, or "".
func (s *shared) evictedOn(pod *v1.Pod) string {
	if _, earmarked := s.conditions.EarmarkOf(pod); earmarked {
		return ""
	}
	return pod.Status.NominatedNodeName
}

// victimsAreLeaving tells whether a pod waits for those that it has preempted.
func (p *plugin) victimsAreLeaving(pod *v1.Pod) bool {
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(p.evictedOn(pod))
	return err == nil && slices.ContainsFunc(node.GetPods(), func(info fwk.PodInfo) bool {
		return preemption.PodTerminatingByPreemption(info.GetPod())
	})
}

// earmarkPolicyOf returns nil for a profile that earmarks no nodes.
func earmarkPolicyOf(args *config.NodeResourceTopologyMatchArgs) *earmark.Policy {
	if args.Earmark == nil {
		return nil
	}
	return &earmark.Policy{
		After:           time.Duration(args.Earmark.AfterSeconds) * time.Second,
		Timeout:         time.Duration(*args.Earmark.TimeoutSeconds) * time.Second,
		MaxNodesPercent: int(*args.Earmark.MaxNodesPercent),
	}
}

// newEarmarks returns a keeper that reports to events, the log and the metrics.
func (s *shared) newEarmarks() *earmark.Keeper {
	return earmark.New(earmark.Options{
		Clock:   clock.RealClock{},
		Current: func(pod *v1.Pod) *v1.Pod { return s.currentPod(pod.Namespace, pod.Name, pod.UID) },
		Began: func(pod *v1.Pod, e podinfo.Earmark, inTheWay int) {
			s.logger.V(2).Info("Earmarked a node", "pod", klog.KObj(pod), "node", e.Node, "until", e.Until, "podsInTheWay", inTheWay)
			s.earmarkEvent(pod, e, v1.EventTypeNormal, "NodeEarmarked",
				"Node %s is kept for the pod until %s. Pods that have to end there first: %d. None is evicted.", e.Node, e.Until.UTC().Format(time.RFC3339), inTheWay)
		},
		Ended: func(pod *v1.Pod, e podinfo.Earmark, result earmark.Result) {
			s.logger.V(2).Info("An earmark ended", "pod", klog.KObj(pod), "node", e.Node, "result", result)
			earmarksEnded.WithLabelValues(string(result)).Inc()
			if result == earmark.Expired {
				s.earmarkEvent(pod, e, v1.EventTypeWarning, "EarmarkExpired", "Node %s did not drain in time, and is open to other pods again.", e.Node)
			}
		},
	})
}

// earmarkEvent names the node as the related object. Otherwise the events for
// different nodes would be folded into one, with the first one's text.
func (s *shared) earmarkEvent(pod *v1.Pod, e podinfo.Earmark, eventType, reason, note string, args ...any) {
	node := &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Node}
	s.first.EventRecorder().WithLogger(s.logger).Eventf(pod, node, eventType, reason, "Scheduling", note, args...)
}

// wakeForEarmarks gives another attempt to the pods whose time or turn has come.
func (s *shared) wakeForEarmarks() {
	if pods := s.earmarks.Due(); len(pods) > 0 {
		s.first.Activate(s.logger, pods)
	}
}

// attemptNodes implements earmark.Cluster with the framework's snapshot.
type attemptNodes struct {
	*plugin
	ctx      context.Context
	state    fwk.CycleState
	pod      *v1.Pod
	nodes    []fwk.NodeInfo
	statuses fwk.NodeToStatusReader
}

func (a *attemptNodes) Size() int { return len(a.nodes) }

// Candidates leaves out the nodes that another plugin refuses whatever pods leave,
// and those that are kept for another pod.
func (a *attemptNodes) Candidates() (names []string) {
	another := func(info fwk.PodInfo) bool { return info.GetPod().UID != a.pod.UID }
	for _, node := range a.nodes {
		name := node.Node().Name
		// With preemptionMode Disabled, all of our own refusals have the second code.
		status := a.statuses.Get(name)
		if (status.Code() == fwk.Unschedulable || status.Code() == fwk.UnschedulableAndUnresolvable && status.Plugin() == Name) &&
			!slices.ContainsFunc(a.handle.NominatedPodsForNode(name), another) {
			names = append(names, name)
		}
	}
	return names
}

func (a *attemptNodes) Node(name string) (*fit.NodeView, []*v1.Pod) {
	node, err := a.handle.SnapshotSharedLister().NodeInfos().Get(name)
	if err != nil {
		return nil, nil
	}
	pods := make([]*v1.Pod, len(node.GetPods()))
	for i, info := range node.GetPods() {
		pods[i] = info.GetPod()
	}
	return a.cache.View(name), pods
}

// AlsoInTheWay takes all the pods off a copy of the node, and puts back each of
// the others that the filters can live with.
func (a *attemptNodes) AlsoInTheWay(name string, gone, others []*v1.Pod) (count int, ok bool) {
	original, err := a.handle.SnapshotSharedLister().NodeInfos().Get(name)
	if err != nil {
		return 0, false
	}
	node, state := original.Snapshot(), a.state.Clone()
	// With no signature, our own plugin stays out of it.
	state.Write(stateKey, &cycle{pod: a.pod})
	passes := func() bool { return a.handle.RunFilterPlugins(a.ctx, state, a.pod, node).IsSuccess() }
	remove := func(info fwk.PodInfo) bool {
		return node.RemovePod(a.logger, info.GetPod()) == nil &&
			a.handle.RunPreFilterExtensionRemovePod(a.ctx, state, a.pod, info, node).IsSuccess()
	}

	var removed []fwk.PodInfo
	for _, info := range original.GetPods() {
		other := slices.Contains(others, info.GetPod())
		if (other || slices.Contains(gone, info.GetPod())) && !remove(info) {
			return 0, false
		}
		if other {
			removed = append(removed, info)
		}
	}
	if !passes() {
		return 0, false
	}
	for _, info := range removed {
		node.AddPodInfo(info)
		if a.handle.RunPreFilterExtensionAddPod(a.ctx, state, a.pod, info, node).IsSuccess() && passes() {
			continue
		}
		if count++; !remove(info) {
			return 0, false
		}
	}
	return count, true
}
