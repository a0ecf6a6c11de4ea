package cache

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/orders"
)

// Anchor ties a pod that another process placed to the zones of its DRA devices, as
// its signature would have done if it had been reserved here.
func (c *Cache) Anchor(nodeName string, uid types.UID, anchors []orders.Anchor) {
	c.update(nodeName, func(n *node) {
		if p := n.pod(uid); p != nil && p.signature != nil {
			p.signature = p.signature.Anchored(anchors)
		}
	})
}
