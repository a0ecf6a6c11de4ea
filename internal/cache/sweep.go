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
// list must return the node's pods as the API server had them at some moment
// since Sweep was called.
func (c *Cache) Sweep(ctx context.Context, list func(ctx context.Context, nodeName string) ([]v1.Pod, error)) {
	// A pod that a view covers now exists before any read starts, so it has
	// ended if the read lacks it.
	doubts := map[string][]types.UID{}
	c.each(func(n *node) {
		if absent := n.view.Load().absent(); len(absent) > 0 {
			doubts[n.name] = absent
		}
	})
	for name, absent := range doubts {
		pods, err := list(ctx, name)
		if err != nil {
			c.options.Logger.Error(err, "Reading a node's pods; the next sweep tries again", "node", name)
			return
		}
		gone := slices.DeleteFunc(absent, func(uid types.UID) bool {
			return slices.ContainsFunc(pods, func(pod v1.Pod) bool { return pod.UID == uid && !isTerminal(&pod) })
		})
		if len(gone) > 0 {
			c.update(name, func(n *node) { c.bury(n, gone) })
		}
	}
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
