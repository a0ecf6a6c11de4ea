package fit

import (
	"slices"

	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/nrt"
)

// Landing is where the kubelet puts each of a pod's containers, in the likeliest
// order of events. It is what a pod's DRA devices are aligned with.
type Landing struct {
	// Snapshot is nil if the node has no NRT.
	Snapshot *nrt.Snapshot
	Demand   *numa.Demand
	// Containers is empty if the node has no NRT, or pins nothing for the pod.
	Containers []numa.Placement
}

// Home is [numa.Demand.Home] for this landing.
func (l *Landing) Home(users numa.ContainerSet) (zones numa.Mask, pinned bool) {
	return l.Demand.Home(l.Containers, users)
}

// Layout is all of a snapshot that tells which zone a DRA device counts as in. It is comparable.
type Layout struct {
	machine  *numa.Machine
	cpuZones numa.Mask
	pci      string
}

// Layout is the zero value on a node with no NRT.
func (l *Landing) Layout() Layout {
	if l.Snapshot == nil {
		return Layout{}
	}
	return Layout{l.Snapshot.Machine, l.Snapshot.CPUZones, l.Snapshot.PCI.Key}
}

// Landing tells where a pod lands, after the question's nominated pods. It returns
// false if the kubelet would reject the pod, or if that is too much work to tell.
func (v *NodeView) Landing(q Question) (Landing, bool) {
	landing := Landing{Snapshot: v.Snapshot, Demand: q.Signature.Demand}
	if !v.pinsFor(q.Signature) {
		return landing, true
	}
	v, cause := v.withNominees(q)
	if cause != None {
		return Landing{}, false
	}
	state, _ := v.likelyState(q.Budget)
	admission, _ := admissions.Get().(*numa.Verdict)
	defer admissions.Put(admission)
	if state == nil || !q.Budget.Admit(v.Snapshot.Machine, state, landing.Demand, admission) || !admission.Admitted() || len(admission.Outcomes) == 0 {
		return Landing{}, false
	}
	landing.Containers = slices.Clone(admission.Outcomes[0].Containers)
	return landing, true
}

func (v *NodeView) pinsFor(s *Signature) bool {
	return v.Snapshot != nil && v.Snapshot.Machine.Wants(s.Demand)
}

// LandsAnew is for a pod that waits because its CPUs would not be beside its DRA devices.
// It tells whether the pod has a new chance since an earlier view: it fits now, it lands
// elsewhere, or its landing has become certain.
// Given the same view twice, it tells whether the pod fits.
func (v *NodeView) LandsAnew(earlier *NodeView, q Question) bool {
	if fits := v.Check(q).Fits(); !fits || v == earlier || !earlier.Check(q).Fits() {
		return fits
	}
	now, _ := v.Landing(q)
	before, _ := earlier.Landing(q)
	if now.Layout() != before.Layout() || !slices.Equal(now.Containers, before.Containers) {
		return true
	}
	anchors := make([]orders.Anchor, len(now.Containers))
	for i := range anchors {
		anchors[i].Users = anchors[i].Users.With(i)
		anchors[i].Zones, _ = now.Home(anchors[i].Users)
	}
	q.Signature, q.Scorer = q.Signature.Anchored(anchors), nil
	return v.Check(q).Fits() && !earlier.Check(q).Fits()
}

// ScoreWithClaims returns the most that a pod with DRA devices can score on the node, given its verdict.
func (v *NodeView) ScoreWithClaims(verdict *Verdict) int64 {
	if verdict.Zones == 0 && v.Snapshot != nil {
		return score.Unpinned
	}
	return verdict.Score
}

// HasLeavingPods tells whether room on the node may become free at any moment.
func (v *NodeView) HasLeavingPods() bool {
	return v.hasPod(func(p *Pod) bool { return !p.Ended && (p.Terminating || len(p.Releases) > 0) })
}

// AwaitsAdmission tells whether the kubelet has yet to admit the pod.
func (p *Pod) AwaitsAdmission() bool { return p.Assumed() && p.Admission.When.By == orders.Never }
