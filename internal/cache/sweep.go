package cache

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache/orders"
)

// Sweep settles what no watch will ever tell: whether a pod that a snapshot
// covers, and that the cache has never seen, has ended or is yet to arrive.
//
// It calls list, without the cache's lock, for each node that has such a pod.
// list must read the node's pods from the API server and not from a cache.
func (c *Cache) Sweep(ctx context.Context, list func(ctx context.Context, nodeName string) ([]v1.Pod, error)) {
	c.each(func(n *node) {
		// A pod that the view covers existed before the read starts, so it has
		// ended if the read lacks it.
		absent := n.view.Load().absent()
		if len(absent) == 0 || ctx.Err() != nil {
			return
		}
		pods, err := list(ctx, n.name)
		if err != nil {
			c.options.Logger.Error(err, "Reading a node's pods; the next sweep tries again", "node", n.name)
			return
		}
		gone := slices.DeleteFunc(absent, func(uid types.UID) bool {
			return slices.ContainsFunc(pods, func(pod v1.Pod) bool { return pod.UID == uid && !isTerminal(&pod) })
		})
		if len(gone) > 0 {
			c.update(n.name, func(n *node) { c.bury(n, gone) })
		}
	})
}

// bury records the end of covered pods that the cache never saw.
func (c *Cache) bury(n *node, uids []types.UID) {
	for _, uid := range uids {
		if n.pod(uid) == nil && n.listed(uid) != nil {
			n.pods = append(n.pods, &record{
				uid: uid, coverage: shown, bound: true, since: c.options.Clock.Now(),
				admitted: orders.Never, started: orders.Never, leaving: orders.Never, ended: c.tick(),
			})
		}
	}
}

// absent returns the covered pods that the cache has not seen. A static pod
// needs no object in the API, so it is never among them.
func (v *View) absent() []types.UID {
	if v == nil {
		return nil
	}
	var uids []types.UID
	for _, listed := range v.unseen {
		if !listed.Static {
			uids = append(uids, listed.UID)
		}
	}
	return uids
}
