package cache

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// SetPod records a pod that the watch shows. Feed pods in the order of the watch:
// that order is the evidence for what happened before what.
func (c *Cache) SetPod(obj *v1.Pod) { c.setPod(obj, false) }

// SetListedPod is SetPod for a pod from the list that follows a broken watch. The list's
// order is no evidence, and the list lacks the pods that came and went
// during the gap.
func (c *Cache) SetListedPod(obj *v1.Pod) { c.setPod(obj, true) }

func (c *Cache) setPod(obj *v1.Pod, listed bool) {
	if obj.Spec.NodeName == "" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if podinfo.Terminal(obj) {
		c.endPod(obj)
		return
	}
	listed = listed || !c.started
	uid, _ := podinfo.KubeletUID(obj)
	n := c.findOrAdd(obj.Spec.NodeName)
	c.withdrawElsewhere(n, uid)
	delete(c.reserved, uid)

	p := n.pod(uid)
	if p != nil && p.hasEnded() {
		// A mirror pod can be deleted and made again while its static pod runs.
		n.forget(p)
		p = nil
	}
	if p == nil {
		n.podChanged(n.discover(obj, listed), true)
		return
	}
	n.apply(p, bindingStored)
	changed := n.followResize(p, obj)
	if listed {
		changed = n.apply(p, neighboursLost) || changed
	}
	if n.observe(p, obj, listed) || changed {
		n.podChanged(p, false)
	}
}

// discover adds a bound pod that this cache did not place.
func (n *node) discover(obj *v1.Pod, listed bool) *pod {
	c := n.cache
	p := n.add(obj, c.chargeFor(podinfo.AsAdmitted(obj)), bound)
	p.foreign = c.options.Ours == nil || !c.options.Ours(obj.Spec.SchedulerName) || !wasScheduled(obj)

	// A watch shows a binding before anything else of the pod. Whatever the watch
	// showed earlier then happened before the admission.
	if !listed && !podinfo.Admitted(obj) && obj.DeletionTimestamp == nil {
		return p
	}
	n.observe(p, obj, true)
	n.apply(p, foundLate)
	if p.isAdmitted() && obj.Status.StartTime != nil {
		p.changed = obj.Status.StartTime.Time
	}
	return p
}

// wasScheduled tells whether a scheduler bound the pod, as opposed to its being created with a node name.
func wasScheduled(obj *v1.Pod) bool {
	return slices.ContainsFunc(obj.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodScheduled && c.Status == v1.ConditionTrue
	})
}

// observe records how far a pod has come, and tells whether anything was new.
func (n *node) observe(p *pod, obj *v1.Pod, listed bool) (changed bool) {
	n.cache.tick()
	if podinfo.Admitted(obj) {
		changed = n.apply(p, seenAdmitted)
	}
	if podinfo.Started(obj) {
		changed = n.apply(p, seenStarted) || changed
	}
	switch {
	case obj.DeletionTimestamp == nil || p.static: // Deleting a mirror pod stops nothing.
	case listed:
		changed = n.apply(p, foundTerminating) || changed
	default:
		changed = n.apply(p, seenTerminating) || changed
	}
	return changed
}

// followResize keeps track of the sizes with which the kubelet may have admitted
// a pod. Pinned resources keep the size that they had then, whatever the spec says
// later. Only the pod's status or an NRT can tell which size that was.
func (n *node) followResize(p *pod, obj *v1.Pod) (changed bool) {
	if p.signature == nil || p.isAdmitted() || p.report == reported {
		return false
	}
	signature := n.cache.chargeFor(podinfo.AsAdmitted(obj))
	if signature == nil {
		return false // A resize cannot change the QoS class.
	}
	signature = signature.Anchored(p.signature.Anchors)
	isLatest := func(d *numa.Demand) bool { return d.Key() == signature.Demand.Key() }
	switch {
	case podinfo.HasAllocation(obj):
		changed = len(p.otherSizes) > 0 || !isLatest(p.signature.Demand)
		p.signature, p.otherSizes = signature, nil
	case !isLatest(p.signature.Demand):
		p.otherSizes = append(slices.DeleteFunc(slices.Clone(p.otherSizes), isLatest), p.signature.Demand)
		p.signature, changed = signature, true
	}
	return changed
}

// DeletePod records that a pod left the scheduler's watch: it was deleted, or it
// reached a terminal phase.
//
// It returns true for a pod of ours that left without being admitted or deleted,
// which the kubelet may have rejected. Equivalent pods then stay off the node
// until the caller has found out, and has called ConfirmRejection.
func (c *Cache) DeletePod(obj *v1.Pod) (maybeRejected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	uid, _ := podinfo.KubeletUID(obj)
	if n := c.find(obj.Spec.NodeName); n != nil && obj.DeletionTimestamp == nil && !podinfo.Admitted(obj) {
		if p := n.pod(uid); p != nil && p.signature != nil && !p.foreign && !p.isAdmitted() && !p.isLeaving() {
			if observes := c.options.Observes; observes == nil || !observes(obj.Spec.SchedulerName) {
				n.suspectRejection(p)
			}
			maybeRejected = true
		}
	}
	c.endPod(obj)
	return maybeRejected
}

func (c *Cache) endPod(obj *v1.Pod) {
	uid, _ := podinfo.KubeletUID(obj)
	// A reserved pod may leave the watch without ever showing up as bound.
	for _, n := range append(c.reserved[uid], c.find(obj.Spec.NodeName)) {
		if n == nil {
			continue
		}
		c.tick()
		if p := n.pod(uid); p != nil && n.apply(p, seenEnded) {
			n.podChanged(p, false)
		}
	}
	delete(c.reserved, uid)
	c.stopKeepingFor(uid)
}

// podChanged publishes the node if the change to a pod can have touched its view.
// Most pods are not pinned, so adding or removing them needs no new view.
func (n *node) podChanged(p *pod, isNew bool) {
	if !n.cache.started {
		return
	}
	learnt := n.tracker().onPod(n, p, isNew)
	if learnt || p.signature != nil || n.nrt.Snapshot.Pod(p.uid) != nil || n.object == nil {
		n.publish()
	} else {
		n.forgetEnded()
	}
}
