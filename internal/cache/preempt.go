package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/numa"
)

// eviction is after everything seen so far, and before the pod being tried.
const eviction = orders.Now - 1

// Trial is a change to a node that the scheduler is considering.
type Trial struct {
	// Evicted are the pods to suppose gone.
	Evicted []types.UID
	// Nominees are the pods that are waiting for this node, and come first.
	Nominees []*Shape
}

// Try is Check as it would be after the change.
//
// An eviction is credited only if the pod needs one for certain and the
// victim's zones are known. So nobody is evicted over a doubt that the next
// snapshot would clear.
func (v *View) Try(s *Shape, t Trial) *Verdict {
	if verdict := v.barrier(s); verdict != nil {
		return verdict
	}
	h := v.history
	if len(t.Evicted) > 0 && v.needsEviction(s, t.Nominees) {
		h = v.afterEvicting(t.Evicted, s)
	}
	nominees := 0
	for _, nominee := range t.Nominees {
		if !h.Machine.Wants(nominee.Demand) {
			continue
		}
		if h.Check(nominee.Pod).Outcome != orders.Fits {
			return s.refuse(refusalKey{cause: Nominated})
		}
		nominees++
		h.Admissions = append(slices.Clip(h.Admissions), orders.Admission{
			Pod: nominee.Pod, When: orders.Window{From: orders.Now, By: orders.Never}, InitMemoryBy: orders.Never,
		})
	}
	result := h.Check(s.Pod)
	if result.Outcome != orders.Fits && nominees > 0 && v.Check(s).Fits() {
		return s.refuse(refusalKey{cause: Nominated})
	}
	return s.verdict(result, false)
}

// needsEviction tells whether evictions should be credited to a pod.
func (v *View) needsEviction(s *Shape, nominees []*Shape) bool {
	if v.Check(s).Hopeless || v.Promises(s) {
		return false
	}
	for _, admission := range v.history.Admissions {
		if admission.When.By == orders.Never {
			return false
		}
	}
	// A pod that fits may evict for other plugins' sake, and must then still fit.
	if len(v.history.Admissions) == 0 || len(nominees) > 0 || v.Check(s).Fits() {
		return true
	}
	return !slices.ContainsFunc(v.outlook().States, func(state *numa.State) bool {
		return v.checkAt(state, s).Outcome == orders.Fits
	})
}

// Promises tells whether a pod that the node refuses would fit if the pods
// that are gone, or most likely are, counted as gone.
func (v *View) Promises(s *Shape) bool {
	departed := len(v.absent()) > 0 || slices.ContainsFunc(v.pods, func(r record) bool { return r.hasEnded() })
	if !departed || v.Check(s).Fits() || v.barrier(s) != nil {
		return false
	}
	h := v.afterEvicting(nil, s)
	for _, listed := range v.unseen {
		if !listed.Static {
			h.Releases = slices.DeleteFunc(h.Releases, func(r orders.Release) bool { return r.Holding == &listed.Holding })
			h.Releases = append(h.Releases, orders.Release{Holding: &listed.Holding, When: orders.Window{From: eviction, By: eviction}})
		}
	}
	return h.Check(s.Pod).Outcome == orders.Fits
}

// afterEvicting returns the node's history with the given pods ending now. It
// credits those that have ended even where the view does not.
func (v *View) afterEvicting(uids []types.UID, s *Shape) orders.History {
	if !v.Snapshot.Exact {
		return v.afterEvictingUnplaced(uids, s)
	}
	pods := slices.Clone(v.pods)
	var releases []orders.Release
	for i := range pods {
		r := &pods[i]
		if slices.Contains(uids, r.uid) && !r.hasEnded() && v.placed(r) {
			r.leaving, r.ended = min(r.leaving, eviction), eviction
		}
		if listed := listedIn(v.Snapshot, r.uid); listed != nil && r.hasEnded() && v.options.Passthrough {
			releases = v.appendReleases(releases, r, listed)
		}
	}
	h, admitted := v.events(pods)
	h.Releases = append(h.Releases, releases...)
	for i := range admitted {
		// Evicting a pod adds no doubt about whether it came.
		h.Admissions[i].Optional = v.history.Admissions[i].Optional
	}
	return h
}

// placed tells whether a pod's zones are known.
func (v *View) placed(r *record) bool {
	if r.coverage == shown {
		return true
	}
	i, zones := slices.Index(v.admitted, r.uid), v.outlook().Zones
	return i >= 0 && i < len(zones) && zones[i] != 0
}

// afterEvictingUnplaced credits victims by their counts, where the kubelet
// admits by the node's totals alone and their zones make no difference.
func (v *View) afterEvictingUnplaced(uids []types.UID, s *Shape) orders.History {
	h := v.history
	settings := h.Machine.Settings()
	if settings.Policy != numa.PolicyNone && settings.Policy != numa.PolicyBestEffort || settings.StaticMemory || s.Standard != numa.Split {
		return h
	}
	for i := range v.pods {
		if r := &v.pods[i]; (r.coverage == shown || r.coverage == fading) && (r.hasEnded() || slices.Contains(uids, r.uid)) {
			if states := h.Machine.ReleaseAnywhere(h.State, r.shape.Demand); len(states) > 0 {
				h.State = &states[0]
			}
		}
	}
	return h
}

// Preemptible tells whether evicting every pod below a priority makes room.
func (v *View) Preemptible(s *Shape, priority int32) bool {
	if v == nil {
		return false
	}
	var t Trial
	for i := range v.pods {
		if r := &v.pods[i]; r.priority < priority && !r.hasEnded() {
			t.Evicted = append(t.Evicted, r.uid)
		}
	}
	return len(t.Evicted) > 0 && v.Try(s, t).Fits()
}

// Settling tells whether a pod has come or gone that the view cannot yet
// account for exactly, so that an eviction may not show its effect.
func (v *View) Settling() bool {
	if len(v.history.Admissions) > 0 {
		return true
	}
	credited := v.Snapshot != nil && v.Snapshot.Exact && !v.options.Passthrough
	return !credited && slices.ContainsFunc(v.pods, func(r record) bool { return r.hasEnded() })
}
