package noderesourcetopology

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/cache"
)

const (
	evictionsSettling = "waiting for the evictions on the nominated node to take effect"
	noEvictionNeeded  = "the node's NUMA zones have room by now"
)

func (p *plugin) PreFilterExtensions() fwk.PreFilterExtensions { return p }

// RemovePod supposes a victim gone.
func (p *plugin) RemovePod(_ context.Context, state fwk.CycleState, _ *v1.Pod, victim fwk.PodInfo, nodeInfo fwk.NodeInfo) *fwk.Status {
	c := readCycle(state)
	if c == nil || p.observe || nodeInfo == nil {
		return nil
	}
	if !c.dryRun && c.shape != nil {
		c.dryRun, c.view = true, p.cache.View(nodeInfo.Node().Name)
		c.outdated = c.view != nil && c.cameToFit(c.view)
	}
	c.trial.Evicted = append(c.trial.Evicted, victim.GetPod().UID)
	return nil
}

// AddPod reprieves a victim, or charges a pod that is nominated for the node.
func (p *plugin) AddPod(_ context.Context, state fwk.CycleState, _ *v1.Pod, added fwk.PodInfo, _ fwk.NodeInfo) *fwk.Status {
	c, pod := readCycle(state), added.GetPod()
	if c == nil {
		return nil
	}
	if i := slices.Index(c.trial.Evicted, pod.UID); i >= 0 {
		c.trial.Evicted = slices.Delete(c.trial.Evicted, i, i+1)
	} else if shape, err := p.cache.Shape(pod); shape != nil && err == nil && pod.Spec.NodeName == "" {
		c.trial.Nominees = append(c.trial.Nominees, shape)
	}
	return nil
}

// filterDryRun is Filter while the preemption plugin chooses victims.
func (p *plugin) filterDryRun(c *cycle, nodeName string) *fwk.Status {
	if c.evicted() {
		// Had every node been refused, the framework would drop the nomination.
		return fwk.AsStatus(errors.New(evictionsSettling))
	}
	view, trial := c.view, c.trial
	if view == nil || view.Name != nodeName {
		view = p.cache.View(nodeName) // A group's victims can be on several nodes.
	} else if c.outdated {
		return fwk.NewStatus(fwk.Unschedulable, noEvictionNeeded)
	}
	if !p.preemption {
		trial.Evicted = nil
	}
	var verdict *cache.Verdict
	if view == nil {
		verdict = p.cache.Judge(nil, c.shape)
	} else {
		verdict = view.Try(c.shape, trial)
	}
	if verdict.Fits() {
		return nil
	}
	// Another plugin may have refused the node first, so that Filter never ran.
	c.ticket.Refused(nodeName, view, verdict)
	return fwk.NewStatus(fwk.Unschedulable, verdict.Message)
}

// PreEnqueue keeps a preemptor out of the queue while its evictions settle. A
// new attempt would fail, see no terminating victim, and evict again.
func (p *plugin) PreEnqueue(_ context.Context, pod *v1.Pod) *fwk.Status {
	if pod.Status.NominatedNodeName == "" || pod.Spec.NodeName != "" || p.observe {
		return nil
	}
	shape, _ := p.cache.Shape(pod)
	if shape != nil && p.waiting.Hold(pod, func() bool {
		view := p.cache.View(pod.Status.NominatedNodeName)
		return view != nil && !view.Check(shape).Fits() && p.settling(view)
	}) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, evictionsSettling)
	}
	return nil
}

// awaitsEvictions makes PreEnqueue's test again in the middle of an attempt, for
// the victim that left just after it, and for profiles without PreEnqueue. Room
// that only awaits a slow publisher is waited for without limit: the pod stays
// free to go elsewhere, but not to evict.
func (p *plugin) awaitsEvictions(pod *v1.Pod, a *attempt) bool {
	if pod.Status.NominatedNodeName == "" {
		return false
	}
	if view := p.cache.View(pod.Status.NominatedNodeName); view != nil && view.Promises(a.shape) {
		return true
	}
	return p.waiting.Hold(pod, func() bool {
		view := p.cache.View(pod.Status.NominatedNodeName)
		return view != nil && (a.cameToFit(view) || a.ticket.RefusedBy(view) && p.settling(view))
	})
}

// cameToFit tells whether a node that refused the pod has made room since. The
// pod is then being woken, and needs no eviction.
func (a *attempt) cameToFit(view *cache.View) bool {
	return a.ticket.RefusedBy(view) && !a.ticket.YieldedToNominee() && view.Check(a.shape).Fits()
}

// settling tells whether a view has yet to show all that is known to have
// happened. The informer's store is never behind the scheduler's own cache.
func (p *plugin) settling(view *cache.View) bool {
	return view.Settling() || slices.ContainsFunc(view.Residents(), func(r cache.Resident) bool {
		if r.Ended || r.Static || r.Name == "" {
			return false
		}
		current := p.current(r.Namespace, r.Name)
		return current == nil || current.UID != r.UID
	})
}
