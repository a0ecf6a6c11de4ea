package cache

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Reserve judges a pod by the node's current view and, if it fits, charges it
// there until it is covered, ends or is unreserved.
func (c *Cache) Reserve(pod *v1.Pod, shape *Shape, nodeName string) *Verdict {
	// Make any long walk before taking the lock. The view remembers its result.
	c.Judge(c.View(nodeName), shape)

	c.mu.Lock()
	defer c.mu.Unlock()
	verdict := c.Judge(c.View(nodeName), shape)
	if verdict.Fits() {
		c.charge(pod, shape, nodeName)
	}
	return verdict
}

// Charge is Reserve without the check.
func (c *Cache) Charge(pod *v1.Pod, shape *Shape, nodeName string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.charge(pod, shape, nodeName)
}

func (c *Cache) charge(pod *v1.Pod, shape *Shape, nodeName string) {
	if at := c.reserved[pod.UID]; at != nil && at.name != nodeName {
		c.unreserve(pod.UID, at)
	}
	n := c.node(nodeName)
	if n.pod(pod.UID) != nil {
		return
	}
	r := newRecord(pod, shape, c.tick(), c.options.Clock.Now())
	r.reservedHere = true
	if n.listed(r.uid) != nil {
		r.coverage = shown
	}
	n.pods = append(n.pods, r)
	c.reserved[r.uid] = n
	c.publishView(n, true)
}

// Bound records that a reserved pod was bound. It can no longer be unreserved.
func (c *Cache) Bound(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.reserved[uid]; n != nil {
		n.pod(uid).bound = true
	}
}

// Unreserve takes back a reservation. It leaves a bound pod alone.
func (c *Cache) Unreserve(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.reserved[uid]; n != nil && !n.pod(uid).bound {
		c.unreserve(uid, n)
	}
}

func (c *Cache) unreserve(uid types.UID, n *node) {
	delete(c.reserved, uid)
	n.drop(func(r *record) bool { return r.uid == uid })
	c.publishView(n, true)
}

// Assume makes a node's reservations those of the given pods that the cache
// does not know as bound. It stands in for Reserve and Unreserve where the
// framework does not call them.
func (c *Cache) Assume(nodeName string, pods []*v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pod := range pods {
		if shape, _ := c.Shape(pod); shape != nil {
			c.charge(pod, shape, nodeName)
		}
	}
	for uid, n := range c.reserved {
		if n.name == nodeName && !n.pod(uid).bound && !slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.UID == uid }) {
			c.unreserve(uid, n)
		}
	}
}
