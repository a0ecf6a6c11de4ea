package cache

import (
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/nrt"
)

// byUID tracks pods under an NRT that lists each pod with what it holds.
type byUID struct{}

func (t byUID) onNRT(n *node, _ receivedNRT) {
	for _, p := range n.pods {
		t.lookUp(n, p)
	}
}

func (t byUID) onPod(n *node, p *pod, isNew bool) bool { return isNew && t.lookUp(n, p) }

func (byUID) lookUp(n *node, p *pod) (changed bool) {
	if n.nrt.Snapshot.Pod(p.uid) != nil {
		return n.apply(p, nrtLists)
	}
	return n.apply(p, nrtOmits)
}

// needsEnded keeps a pod while the NRT lists it, since the view frees its room.
func (byUID) needsEnded(p *pod, _ int) bool { return p.report == reported }

func (t byUID) describe(n *node) []fit.Pod {
	snapshot := n.nrt.Snapshot
	pods, known := make([]fit.Pod, 0, len(snapshot.Pods)+1), 0
	for _, p := range n.pods {
		if holds := snapshot.Pod(p.uid); holds != nil {
			d := n.describe(p)
			d.Holds, d.Releases = holds, t.releases(n, p, holds)
			pods, known = append(pods, d), known+1
		} else if n.wantsZones(p) {
			pods = append(pods, n.describe(p))
		}
	}
	for i := 0; known < len(snapshot.Pods) && i < len(snapshot.Pods); i++ {
		if holds := &snapshot.Pods[i]; n.pod(holds.UID) == nil {
			pods = append(pods, t.describeUnseen(holds))
		}
	}
	return pods
}

// releases returns what a reported pod has given back, or may at any moment.
func (byUID) releases(n *node, p *pod, holds *nrt.Pod) []orders.Release {
	var releases []orders.Release
	end := p.endWindow()
	if holds.Static {
		// Only an NRT can tell that a static pod is gone. While a kubelet is down,
		// the updater marks all of its pods so.
		end.By = orders.Never
	}
	if !holds.Temporary.IsEmpty() {
		// The start of a pod's containers frees its init memory. But a restarted
		// kubelet takes that memory again, so only a start after the NRT is proof.
		by := end.By
		if p.started > n.nrt.arrived && !p.missedEvents {
			by = min(by, p.started)
		}
		releases = append(releases, orders.Release{Holding: &holds.Temporary, When: orders.Window{By: by}})
	}
	if p.isLeaving() && !holds.Holding.IsEmpty() {
		releases = append(releases, orders.Release{Holding: &holds.Holding, When: end})
	}
	return releases
}

// describeUnseen describes a pod that the NRT lists and the pod watch has never
// shown. It may have ended at any time, or may run on.
func (byUID) describeUnseen(holds *nrt.Pod) fit.Pod {
	d := fit.Pod{UID: holds.UID, Holds: holds, Static: holds.Static, Admitted: true, Unseen: true}
	anyTime := orders.Window{By: orders.Never}
	if !holds.Temporary.IsEmpty() {
		d.Releases = append(d.Releases, orders.Release{Holding: &holds.Temporary, When: anyTime})
	}
	if !holds.Static && !holds.Holding.IsEmpty() {
		d.Releases = append(d.Releases, orders.Release{Holding: &holds.Holding, When: anyTime})
	}
	return d
}
