package cache

import (
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache/orders"
)

// SetPod records a pod as listed or watched. Feed pods in the order of their
// watch: that order is the evidence for what happened before what.
func (c *Cache) SetPod(pod *v1.Pod) {
	if pod.Spec.NodeName == "" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if isTerminal(pod) {
		c.endPod(pod, false)
		return
	}
	uid, _ := kubeletUID(pod)
	n := c.node(pod.Spec.NodeName)
	if at := c.reserved[uid]; at != nil && at != n {
		c.unreserve(uid, at) // Someone else bound it elsewhere.
	}
	delete(c.reserved, uid)

	r := n.pod(uid)
	changed := r == nil || r.hasEnded() // A mirror pod can come back.
	if changed {
		n.drop(func(other *record) bool { return other == r })
		r = c.discover(pod)
		n.pods = append(n.pods, r)
		n.cover(r)
	} else {
		if !r.isAdmitted() && pod.Generation > 1 {
			// Until the kubelet has admitted it, a resize changes what it takes.
			shape, _ := c.Shape(pod)
			changed, r.shape = shape != r.shape, shape
		}
		r.bound = true
		changed = r.advance(progressOf(pod), c.tick(), c.options.Clock.Now()) || changed
	}
	if changed {
		c.podChanged(n, r)
	}
}

// discover makes the record of a bound pod that this cache did not place.
func (c *Cache) discover(pod *v1.Pod) *record {
	// An invalid alignment stops only our own scheduling; the pod is charged all the same.
	shape, _ := c.Shape(pod)
	now, p := c.options.Clock.Now(), progressOf(pod)

	// Whatever the watch showed before the binding happened before the admission.
	r := newRecord(pod, shape, c.tick(), now)
	r.bound = true
	r.foreign = c.options.Ours == nil || !c.options.Ours(pod.Spec.SchedulerName) || !wasScheduled(pod)
	r.advance(p, c.tick(), now)
	if c.started && !p.admitted && !p.leaving {
		return r
	}
	r.missed, r.from = true, 0
	if r.isLeaving() {
		r.leaving = 0
	}
	if p.admitted && pod.Status.StartTime != nil {
		r.since = pod.Status.StartTime.Time
	}
	return r
}

// DeletePod records that a pod was deleted or reached a terminal phase.
//
// It returns true for a pod of ours that left without being admitted or
// deleted, which the kubelet may have rejected. Its twins then stay off the
// node until the caller has found out, and has called Resolve.
func (c *Cache) DeletePod(pod *v1.Pod) (suspect bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.endPod(pod, true)
}

func (c *Cache) endPod(pod *v1.Pod, canResolve bool) (suspect bool) {
	uid, _ := kubeletUID(pod)
	n := c.reserved[uid]
	delete(c.reserved, uid)
	if n == nil {
		n = c.find(pod.Spec.NodeName)
	}
	if n == nil {
		return false
	}
	r := n.pod(uid)
	if r == nil || r.hasEnded() {
		return false
	}
	suspect = canResolve && r.shape != nil && !r.foreign && !r.isAdmitted() && !r.isLeaving() &&
		n.name == pod.Spec.NodeName && pod.DeletionTimestamp == nil && !progressOf(pod).admitted
	if suspect {
		n.suspect(r)
	}
	r.ended, r.since = c.tick(), c.options.Clock.Now()
	c.podChanged(n, r)
	return suspect
}

// podChanged publishes the node if the change to r can have touched its view.
func (c *Cache) podChanged(n *node, r *record) {
	if !c.started {
		return
	}
	inferred := false
	if n.snapshot != nil && !n.snapshot.Exact {
		if r.coverage == shown && r.ended != orders.Never {
			r.coverage = fading
		}
		inferred = c.infer(n)
	}
	if r.shape != nil || inferred || n.listed(r.uid) != nil || n.view.Load() == nil {
		c.publish(n)
		return
	}
	if n.prune(); n.empty() {
		c.remove(n)
	}
}
