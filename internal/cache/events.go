package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/nrt"
)

// populate copies a node's pods into its view, and derives their events.
func (v *View) populate(n *node) {
	covered := 0
	for _, r := range n.pods {
		listed := n.listed(r.uid) != nil
		if listed {
			covered++
		}
		if listed || r.shape != nil && r.coverage != released && v.Snapshot.Machine.Wants(r.shape.Demand) {
			v.pods = append(v.pods, *r)
		}
	}
	for i := 0; covered < len(v.Snapshot.Pods) && i < len(v.Snapshot.Pods); i++ {
		if listed := &v.Snapshot.Pods[i]; n.pod(listed.UID) == nil {
			v.unseen = append(v.unseen, listed)
		}
	}
	if !v.Snapshot.Exact {
		// These are kept to explain the next topology, not to be replayed.
		ghosts := n.neededGhosts()
		v.pods = slices.DeleteFunc(v.pods, func(r record) bool {
			return r.hasEnded() && r.coverage == hidden && !slices.Contains(ghosts, n.pod(r.uid))
		})
	}

	v.history, v.admitted = v.events(v.pods)
	for _, admission := range v.history.Admissions {
		if !admission.Ends || admission.End.By == orders.Never {
			v.inFlight++
		}
	}
}

// events returns what the snapshot does not show of the given pods, and the
// pod of each admission.
func (v *View) events(pods []record) (h orders.History, admitted []types.UID) {
	h = orders.History{Machine: v.Snapshot.Machine, State: &v.Snapshot.State}
	if v.options.Passthrough {
		return h, nil
	}
	for i := range pods {
		r := &pods[i]
		if listed := listedIn(v.Snapshot, r.uid); listed != nil {
			h.Releases = v.appendReleases(h.Releases, r, listed)
			continue
		}
		if !v.Snapshot.Exact && r.coverage != hidden && (r.isLeaving() || r.hasEnded()) {
			h.Releases = append(h.Releases, orders.Release{Unplaced: r.shape.Demand, When: r.end()})
		}
		if r.uncovered() && (!r.foreign || !v.options.IgnoreForeign) {
			h.Admissions, admitted = append(h.Admissions, v.admission(r)), append(admitted, r.uid)
		}
	}
	anyTime := orders.Window{By: orders.Never}
	for _, listed := range v.unseen {
		if !listed.Temporary.IsEmpty() {
			h.Releases = append(h.Releases, orders.Release{Holding: &listed.Temporary, When: anyTime})
		}
		if !listed.Static && !listed.Holding.IsEmpty() {
			h.Releases = append(h.Releases, orders.Release{Holding: &listed.Holding, When: anyTime})
		}
	}
	return h, admitted
}

// appendReleases adds what a covered pod has given back, or may at any moment.
func (v *View) appendReleases(releases []orders.Release, r *record, listed *nrt.Pod) []orders.Release {
	ended := r.ended
	if listed.Static {
		ended = orders.Never // Only a snapshot can tell that a static pod is gone.
	}
	if !listed.Temporary.IsEmpty() {
		by := ended
		// A restarted kubelet takes init memory again for a running pod, so a
		// start proves its release only if it came after the snapshot.
		if r.started > v.arrived && !r.missed {
			by = min(by, r.started)
		}
		releases = append(releases, orders.Release{Holding: &listed.Temporary, When: orders.Window{By: by}})
	}
	if (r.isLeaving() || r.hasEnded()) && !listed.Holding.IsEmpty() {
		releases = append(releases, orders.Release{Holding: &listed.Holding, When: orders.Window{From: r.end().From, By: ended}})
	}
	return releases
}

func (v *View) admission(r *record) orders.Admission {
	a := orders.Admission{
		Pod:          r.shape.Pod,
		When:         r.admission(),
		Admitted:     r.isAdmitted(),
		Optional:     r.coverage == doubtful,
		Anywhere:     r.missed,
		InitMemoryBy: orders.Never,
	}
	if v.Snapshot.Machine.Settings().StaticMemory && r.shape.hasInit {
		a.InitMemoryBy = min(r.started, r.ended)
	}
	if r.isLeaving() || r.hasEnded() {
		a.Ends, a.End = true, r.end()
		// It may have come and gone before the snapshot was taken, or never come.
		a.Optional = a.Optional || !a.Admitted || !r.reservedHere || r.from < v.arrived
	}
	// Other publishers' counts can be off, which must not pass for a contradiction.
	a.Admitted = a.Admitted && v.Snapshot.Exact
	return a
}
