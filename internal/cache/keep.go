package cache

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// KeepFor closes a node to other pinned pods, so that a gang's member whose binding
// failed finds its room again. The node opens once the pod is reserved on any node or
// deleted, at StopKeepingFor, or after the given time.
func (c *Cache) KeepFor(nodeName string, member types.UID, atMost time.Duration) {
	c.update(nodeName, func(n *node) {
		n.keptFor, n.keptUntil = append(slices.Clip(n.keptFor), member), c.options.Clock.Now().Add(atMost)
		c.kept[member] = n
	})
}

// StopKeepingFor opens the nodes that are kept for these members.
func (c *Cache) StopKeepingFor(members ...types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, uid := range members {
		c.stopKeepingFor(uid)
	}
}

func (c *Cache) stopKeepingFor(uid types.UID) {
	if n := c.kept[uid]; n != nil {
		delete(c.kept, uid)
		n.keptFor = slices.DeleteFunc(slices.Clone(n.keptFor), func(other types.UID) bool { return other == uid }) // Views share the old list.
		if c.find(n.name) == n {
			n.publish()
		}
	}
}

func (n *node) keptAt(now time.Time) []types.UID {
	if len(n.keptFor) == 0 || !n.holdsUntil(n.keptUntil, now) || n.object == nil {
		for _, uid := range n.keptFor {
			delete(n.cache.kept, uid)
		}
		n.keptFor = nil
	}
	return n.keptFor
}
