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

// NeedsSecondLook tells whether some node's NRT is behind its pods. That should
// be over in a moment, but a deleted pod leaves no timestamp that would say for how
// long it has lasted. Reading the cluster a second time shows whether it persists.
func NeedsSecondLook(c *cluster.Cluster) bool {
	return slices.ContainsFunc(c.Members, func(m *cluster.Member) bool { return len(overdue(m)) > 0 })
}

// overdue returns the pods that the kubelet has admitted or released, and that
// our updater has yet to report.
func overdue(m *cluster.Member) []types.UID {
	if m == nil || m.View.Snapshot == nil || !m.View.Snapshot.Exact {
		return nil
	}
	var uids []types.UID
	for _, r := range m.View.Pods {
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
		Fix:     "Read the log of the node's updater, and see that its kubelet is up. The scheduler is cautious there meanwhile.",
		Items: k.nodes(func(m *cluster.Member) (string, bool) {
			n := k.lagging(m)
			return "the topology is behind by " + term.Count(n, "pod"), n > 0
		}),
	})
}

func (k *checker) lagging(m *cluster.Member) (pods int) {
	now := overdue(m)
	var before []types.UID
	if k.Earlier != nil && len(now) > 0 {
		before = overdue(k.Earlier.Member(m.Name))
	}
	for _, r := range m.View.Pods {
		if slices.Contains(now, r.UID) && slices.Contains(before, r.UID) || k.longAssumed(m, &r) {
			pods++
		}
	}
	return pods
}

func (k *checker) longAssumed(m *cluster.Member, r *fit.Pod) bool {
	i := slices.IndexFunc(m.Pods, func(pod *v1.Pod) bool { return pod.Namespace == r.Namespace && pod.Name == r.Name })
	if !r.Assumed() || i < 0 {
		return false
	}
	lag := countsLag
	if m.View.Snapshot.Exact {
		lag = exactLag
	}
	return k.Time.Sub(boundAt(m.Pods[i])) > lag
}

func boundAt(pod *v1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodScheduled && !c.LastTransitionTime.IsZero() {
			return c.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}
