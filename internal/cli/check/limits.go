package check

import (
	"slices"
	"time"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// waitingAfter lets a burst pass, in which a node may have too many assumed pods for a moment.
const waitingAfter = 30 * time.Second

// checkLimits finds Pending pods that some kubelet might admit, but that numafit
// refuses there because proving it would take too much work.
func (k *checker) checkLimits() {
	sim := k.sim
	limited := map[*fit.Signature][]*placement.Node{}
	var items []Item
	for _, read := range k.Pods {
		if !podinfo.Waits(read) || k.Time.Sub(read.CreationTimestamp.Time) <= waitingAfter || !k.isOurs(read) {
			continue
		}
		pod := sim.NewPod(read)
		if pod.Signature == nil {
			continue
		}
		if _, known := limited[pod.Signature]; !known {
			limited[pod.Signature] = slices.DeleteFunc(slices.Clone(sim.Nodes), func(n *placement.Node) bool {
				verdict := n.View.Check(fit.Question{Signature: pod.Signature})
				// No order of events helps a pod that the idle node would reject.
				crowded := verdict.Cause == fit.TooManyAssumed || verdict.Cause == fit.TooManyLeaving
				return !verdict.HitLimit() || crowded && verdict.Unresolvable
			})
		}
		nodes := limited[pod.Signature]
		i := slices.IndexFunc(nodes, func(n *placement.Node) bool {
			room, _ := pod.RoomInTotals(n)
			return room > 0 && pod.Check(n).Verdict != nil
		})
		if i >= 0 && !slices.ContainsFunc(sim.Nodes, pod.Fits) {
			items = append(items, Item{Name: read.Namespace + "/" + read.Name, Detail: "on " + nodes[i].Name + ": " + pod.Check(nodes[i]).Message})
		}
	}
	k.add(Finding{
		Check:   "limit_reached",
		Message: "Pods that wait because numafit reached a limit on its own work",
		Fix:     "The kubelet might admit them. Check that the node's new pods start and its terminating pods end, or give the pod fewer containers.",
		Items:   items,
	})
}
