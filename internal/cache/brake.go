package cache

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// The back-off of a brake doubles with each rejection, between these.
const (
	minBrake = 30 * time.Second
	maxBrake = 10 * time.Minute
)

// brake keeps the twins of a rejected pod off a node. A topology with other
// zones lifts it early.
type brake struct {
	backOff time.Duration
	until   time.Time
}

func (n *node) suspect(r *record) {
	if n.suspects == nil {
		n.suspects = map[types.UID]*Shape{}
	}
	n.suspects[r.uid] = r.shape
}

// Resolve ends the doubt over a pod for which DeletePod returned true. If the
// kubelet rejected it, its twins stay off the node until the node's zones
// change or a growing back-off ends.
func (c *Cache) Resolve(nodeName string, uid types.UID, rejected bool) {
	c.update(nodeName, func(n *node) {
		shape := n.suspects[uid]
		delete(n.suspects, uid)
		if shape == nil || !rejected {
			return
		}
		if n.brakes == nil {
			n.brakes = map[string]*brake{}
		}
		now, b := c.options.Clock.Now(), n.brakes[shape.Demand.Key()]
		if b == nil {
			b = &brake{}
			n.brakes[shape.Demand.Key()] = b
		}
		// Twins that were bound together are one mistake, not several.
		if !now.Before(b.until) {
			b.backOff = min(max(2*b.backOff, minBrake), maxBrake)
			b.until = now.Add(b.backOff)
		}
	})
}

// braked returns the keys of the demands that must stay off the node for now.
func (n *node) braked(now time.Time) []string {
	var keys []string
	for _, shape := range n.suspects {
		keys = append(keys, shape.Demand.Key())
	}
	for key, b := range n.brakes {
		switch forget := b.until.Add(maxBrake); {
		case now.Before(b.until):
			keys = append(keys, key)
			n.wakeAt(b.until)
		case now.Before(forget):
			n.wakeAt(forget)
		default:
			delete(n.brakes, key)
		}
	}
	return keys
}
