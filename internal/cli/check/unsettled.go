package check

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/fit"
)

// How long an NRT may lag behind a pod. Ours is published on every change,
// and other publishers' once a minute by default.
const (
	exactLag  = 30 * time.Second
	countsLag = 3 * time.Minute
)

// NeedsSecondLook tells whether some node's NRT is behind its pods. A short lag is
// normal, and a deleted pod leaves no timestamp to measure it by. So only a second
// read of the cluster shows whether the lag persists.
func NeedsSecondLook(c *cluster.Cluster) bool {
	return slices.ContainsFunc(c.NodeInfos, func(info *cluster.NodeInfo) bool { return len(overdue(info)) > 0 })
}

// overdue returns the pods that the kubelet has admitted or released, and that
// our updater has yet to report.
func overdue(info *cluster.NodeInfo) []types.UID {
	if info == nil || info.View.Snapshot == nil || !info.View.Snapshot.Exact {
		return nil
	}
	var uids []types.UID
	for _, r := range info.View.Pods {
		if r.Assumed() && r.Admitted || r.Ended && r.Holds != nil {
			uids = append(uids, r.UID)
		}
	}
	return uids
}

func (k *checker) checkUnsettled() {
	k.add(Finding{
		Check:   "unsettled",
		Message: "Nodes that stay unsettled",
		Fix:     "Read the log of the node's updater, and check that its kubelet is up. Until then the scheduler may refuse pods that would fit there.",
		Items: k.nodes(func(info *cluster.NodeInfo) (string, bool) {
			n := k.lagging(info)
			return "the topology is behind by " + term.Count(n, "pod"), n > 0
		}),
	})
}

func (k *checker) lagging(info *cluster.NodeInfo) (pods int) {
	now := overdue(info)
	var before []types.UID
	if k.Earlier != nil && len(now) > 0 {
		before = overdue(k.Earlier.NodeInfo(info.Name))
	}
	for _, r := range info.View.Pods {
		if slices.Contains(now, r.UID) && slices.Contains(before, r.UID) || k.longAssumed(info, &r) {
			pods++
		}
	}
	return pods
}

func (k *checker) longAssumed(info *cluster.NodeInfo, r *fit.Pod) bool {
	i := slices.IndexFunc(info.Pods, func(pod *v1.Pod) bool { return pod.Namespace == r.Namespace && pod.Name == r.Name })
	if !r.Assumed() || i < 0 {
		return false
	}
	lag := countsLag
	if info.View.Snapshot.Exact {
		lag = exactLag
	}
	return k.Time.Sub(boundAt(info.Pods[i])) > lag
}

func boundAt(pod *v1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodScheduled && !c.LastTransitionTime.IsZero() {
			return c.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}
