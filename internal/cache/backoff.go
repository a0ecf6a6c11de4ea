package cache

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/fit"
)

// A rejection back-off doubles with each rejection, between these.
const (
	minBackOff = 30 * time.Second
	maxBackOff = 10 * time.Minute
)

// backOff keeps pods off a node whose kubelet has rejected an equivalent pod.
// Without it a controller would replace the pod, and we would bind the
// replacement to the same node, as fast as the API allows.
type backOff struct {
	period time.Duration
	until  time.Time
}

func (n *node) suspectRejection(p *pod) {
	if n.maybeRejected == nil {
		n.maybeRejected = map[types.UID]*fit.Signature{}
	}
	n.maybeRejected[p.uid] = p.signature
}

// ConfirmRejection records why a pod left for which DeletePod returned true.
// If the kubelet rejected it, equivalent pods stay off the node until the node's
// zones change or a back-off ends.
func (c *Cache) ConfirmRejection(nodeName string, uid types.UID, rejected bool) {
	c.update(nodeName, func(n *node) {
		signature := n.maybeRejected[uid]
		delete(n.maybeRejected, uid)
		if signature == nil || !rejected {
			return
		}
		if n.backOffs == nil {
			n.backOffs = map[string]*backOff{}
		}
		key := signature.Demand.Key()
		if n.backOffs[key] == nil {
			n.backOffs[key] = &backOff{}
		}
		// Equivalent pods that were bound together are one mistake, not several.
		if b, now := n.backOffs[key], c.options.Clock.Now(); !now.Before(b.until) {
			b.period = min(max(2*b.period, minBackOff), maxBackOff)
			b.until = now.Add(b.period)
		}
	})
}

// liftBackOffs ends all back-offs. Call it when the node's zones change, since the
// new NRT most likely includes whatever the scheduler had missed.
func (n *node) liftBackOffs() { n.backOffs, n.maybeRejected = nil, nil }

// activeBackOffs returns the keys of the demands that must stay off the node for now.
func (n *node) activeBackOffs(now time.Time) []string {
	var keys []string
	for _, signature := range n.maybeRejected {
		keys = append(keys, signature.Demand.Key())
	}
	for key, b := range n.backOffs {
		if n.holdsUntil(b.until, now) {
			keys = append(keys, key)
		} else if !n.holdsUntil(b.until.Add(maxBackOff), now) {
			// An ended back-off is kept this long, so that another rejection doubles it.
			delete(n.backOffs, key)
		}
	}
	return keys
}
