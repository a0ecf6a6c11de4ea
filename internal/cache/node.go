package cache

import (
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/nrt"
)

// node is what the cache knows of one node. All but view is guarded by Cache.mu.
type node struct {
	name string
	slot int
	view *atomic.Pointer[View]

	// object is nil unless the Node exists.
	object *v1.Node

	// At most one of snapshot and fault is set.
	snapshot *nrt.Snapshot
	fault    error
	arrived  orders.Tick
	written  time.Time
	// deleted is when the topology was deleted, if it was.
	deleted time.Time
	// unexplained is the use, in another publisher's counts, that no pod accounts for.
	unexplained map[string]int64

	// pods are in the order in which they came to the node.
	pods []*record

	brakes   map[string]*brake
	suspects map[types.UID]*Shape
	deadline time.Time
}

func (n *node) pod(uid types.UID) *record {
	for _, r := range n.pods {
		if r.uid == uid {
			return r
		}
	}
	return nil
}

func (n *node) drop(unwanted func(*record) bool) {
	n.pods = slices.DeleteFunc(n.pods, unwanted)
}

func (n *node) forgetTopology() {
	n.snapshot, n.fault, n.deleted, n.unexplained = nil, nil, time.Time{}, nil
}

func (n *node) empty() bool {
	return n.object == nil && n.snapshot == nil && n.fault == nil && len(n.pods) == 0 && len(n.suspects) == 0
}

// wakeAt makes sure that the node is published again no later than t.
func (n *node) wakeAt(t time.Time) {
	if n.deadline.IsZero() || t.Before(n.deadline) {
		n.deadline = t
	}
}

// publish replaces the node's view with one that follows from what is known now.
func (c *Cache) publish(n *node) { c.publishView(n, false) }

func (c *Cache) publishView(n *node, rebooked bool) {
	if !c.started {
		return
	}
	now := c.options.Clock.Now()
	n.deadline = time.Time{}
	if !n.deleted.IsZero() {
		if end := n.deleted.Add(Grace); now.Before(end) {
			n.wakeAt(end)
		} else {
			n.forgetTopology()
		}
	}
	n.prune()
	if n.empty() {
		c.remove(n)
		return
	}

	view := &View{
		Name: n.name, Slot: n.slot, Snapshot: n.snapshot, Fault: n.fault, Rebooked: rebooked,
		options: &c.options, arrived: n.arrived, braked: n.braked(now),
	}
	if n.snapshot == nil {
		view.closed = c.awaitsTopology(n, now)
	} else {
		view.populate(n)
	}
	if n.deadline.IsZero() {
		c.timed.Delete(n)
	} else {
		c.timed.Insert(n)
	}
	before := n.view.Swap(view)
	if c.options.Changed != nil {
		c.options.Changed(before, view)
	}
}

// awaitsTopology tells whether pinned pods must stay off a node that has none.
func (c *Cache) awaitsTopology(n *node, now time.Time) bool {
	if c.options.MissingTopology != WaitIfNew {
		return c.options.MissingTopology == Refuse
	}
	if n.object == nil {
		return true // Its age is not known yet.
	}
	end := n.object.CreationTimestamp.Add(Grace)
	if now.Before(end) {
		n.wakeAt(end)
	}
	return now.Before(end)
}
