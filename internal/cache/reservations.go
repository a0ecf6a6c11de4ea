package cache

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
)

// ReserveIf charges a pod to a node, provided that the node still has the view against
// which the caller checked the pod. If it returns false, check the pod again.
func (c *Cache) ReserveIf(checked *fit.NodeView, obj *v1.Pod, signature *fit.Signature, nodeName string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.View(nodeName) != checked {
		return false
	}
	c.reserve(obj, signature, nodeName)
	return true
}

// Reserve charges a pod to a node, whether or not it fits. The charge lasts until
// an NRT reports the pod, the pod ends, or it is known not to be bound there.
func (c *Cache) Reserve(obj *v1.Pod, signature *fit.Signature, nodeName string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reserve(obj, signature, nodeName)
}

func (c *Cache) reserve(obj *v1.Pod, signature *fit.Signature, nodeName string) {
	if !signature.Demand.Pinned() {
		return
	}
	n := c.findOrAdd(nodeName)
	defer c.stopKeepingFor(obj.UID)
	if p := n.pod(obj.UID); p != nil {
		n.apply(p, reservedAgain)
		if n.followResize(p, obj) {
			n.publish()
		}
		return
	}
	c.reserved[obj.UID] = append(c.reserved[obj.UID], n)
	n.tracker().onPod(n, n.add(obj, signature, reserved), true)
	n.publish()
}

// IsReserved tells whether a pod is charged to some node, and not yet seen bound.
func (c *Cache) IsReserved(uid types.UID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.reserved[uid]) > 0
}

// reservation finds a pod that we placed on a node, and that the pod watch has
// not shown bound. Both results are nil if there is none.
func (c *Cache) reservation(uid types.UID, nodeName string) (*node, *pod) {
	for _, n := range c.reserved[uid] {
		if n.name == nodeName {
			return n, n.pod(uid)
		}
	}
	return nil, nil
}

// Bound records that a reserved pod was bound, ahead of the pod watch.
func (c *Cache) Bound(uid types.UID, nodeName string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n, p := c.reservation(uid, nodeName); p != nil {
		n.settle(p, bindingStored)
		c.withdrawElsewhere(n, uid)
	}
}

func (c *Cache) withdrawElsewhere(here *node, uid types.UID) {
	for _, n := range slices.Clone(c.reserved[uid]) {
		if n != here {
			n.settle(n.pod(uid), boundElsewhere)
		}
	}
}

// FailedBinding is a binding that the API server may or may not have stored. Its
// pod stays charged until the pod watch, or ConfirmBinding, tells which.
type FailedBinding struct {
	Namespace, Name string
	UID             types.UID
	Node            string
	// at distinguishes this failure from a later one of the same pod.
	at orders.Tick
}

// Unreserve records that a reserved pod was not bound, as far as the scheduler
// can tell. It leaves a pod that is known to be bound alone. The caller must
// read each returned pod from the API server, and call ConfirmBinding.
func (c *Cache) Unreserve(uid types.UID, nodeName string) []FailedBinding {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n, p := c.reservation(uid, nodeName); p != nil {
		return n.settle(p, bindingFailed)
	}
	return nil
}

// Withdraw is Unreserve for a pod whose binding is known not to have been sent.
func (c *Cache) Withdraw(uid types.UID, nodeName string) []FailedBinding {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n, p := c.reservation(uid, nodeName); p != nil {
		return n.settle(p, bindingNotSent)
	}
	return nil
}

// ConfirmBinding records what a live read found of a failed binding's pod. current
// is nil if no pod has that name.
func (c *Cache) ConfirmBinding(b FailedBinding, current *v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch n, p := c.reservation(b.UID, b.Node); {
	case p == nil || p.failed != b.at:
		// The watch was quicker, or the read may be older than a later binding.
	case current == nil || current.UID != b.UID:
		// The pod is gone, but it may have run for a moment, and so changed where other pods landed.
		c.endPod(&v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: b.UID}})
	case current.Spec.NodeName == "":
		n.settle(p, foundUnbound)
	case current.Spec.NodeName == b.Node:
		n.settle(p, bindingStored)
	default:
		n.settle(p, boundElsewhere)
	}
}

// settle records what became of a reserved pod's binding. It returns the binding
// if a live read is now needed to tell whether it was stored.
func (n *node) settle(p *pod, e event) []FailedBinding {
	c := n.cache
	c.tick()
	if !n.apply(p, e) {
		return nil
	}
	switch p.binding {
	case unconfirmed:
		return []FailedBinding{{Namespace: p.namespace, Name: p.name, UID: p.uid, Node: n.name, at: p.failed}}
	case withdrawn:
		c.reserved[p.uid] = slices.DeleteFunc(c.reserved[p.uid], func(at *node) bool { return at == n })
		if len(c.reserved[p.uid]) == 0 {
			delete(c.reserved, p.uid)
		}
		n.forget(p)
		n.publish()
	}
	return nil
}

// Anchor ties a pod that another process placed to the zones of its DRA devices, as
// its signature would have done if it had been reserved here.
func (c *Cache) Anchor(nodeName string, uid types.UID, anchors []orders.Anchor) {
	c.update(nodeName, func(n *node) {
		if p := n.pod(uid); p != nil && p.signature != nil {
			p.signature = p.signature.Anchored(anchors)
		}
	})
}
