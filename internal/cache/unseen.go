package cache

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Unseen returns, by node, the pods that an NRT lists and the pod watch has never
// shown. Such a pod has either ended or is yet to show up, and no watch will say
// which. So its room stays taken until the caller has found out.
//
// These pods existed before the call. So if a later read from the API server
// lacks one, it has ended.
func (c *Cache) Unseen() map[string][]types.UID {
	unseen := map[string][]types.UID{}
	for n := range c.all() {
		pods := n.view.Load().Pods
		for i := range pods {
			if pods[i].MayHaveEndedUnseen() {
				unseen[n.name] = append(unseen[n.name], pods[i].UID)
			}
		}
	}
	return unseen
}

// ConfirmEnded records that some of a node's unseen pods have ended.
func (c *Cache) ConfirmEnded(nodeName string, uids []types.UID) { c.confirm(nodeName, uids, seenEnded) }

// ConfirmRunning records that some of a node's unseen pods are running.
func (c *Cache) ConfirmRunning(nodeName string, uids []types.UID) {
	c.confirm(nodeName, uids, seenAdmitted)
}

func (c *Cache) confirm(nodeName string, uids []types.UID, finding event) {
	if len(uids) == 0 {
		return
	}
	c.update(nodeName, func(n *node) {
		for _, uid := range uids {
			if n.pod(uid) == nil && n.nrt.Snapshot.Pod(uid) != nil {
				p := n.add(&v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}}, nil, bound)
				n.apply(p, nrtLists)
				n.apply(p, finding)
			}
		}
	})
}
