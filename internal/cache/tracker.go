package cache

import (
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
)

// A tracker is one way of knowing which pods a node's NRT reports. There are three:
//
//   - byUID, for numafit's updater, whose NRTs list their pods;
//   - byInference, for other publishers, whose NRTs have only counts;
//   - blind, for a node that has no NRT.
//
// Trackers keep their findings in the pods' states, so a node can change from
// one to another with any NRT.
type tracker interface {
	// onNRT brings every pod's state up to date with the node's new NRT.
	onNRT(n *node, previous receivedNRT)
	// onPod follows the arrival of a pod, or a change to it. It tells whether that
	// revealed something about any pod.
	onPod(n *node, p *pod, isNew bool) (learnt bool)
	// needsEnded tells whether an ended pod must be remembered because an NRT may
	// still include it. newer is how many ended pods came to the node after it.
	needsEnded(p *pod, newer int) bool
	// describe returns the pods for the node's view.
	describe(n *node) []fit.Pod
}

func (n *node) tracker() tracker {
	var t tracker = byInference{}
	if n.nrt.Snapshot == nil {
		return blind{}
	} else if n.nrt.Snapshot.Exact {
		t = byUID{}
	}
	if n.cache.options.Passthrough {
		return passthrough{t}
	}
	return t
}

// blind is for a node without an NRT, and learns nothing. The node's pods stay unreported until it gets an NRT.
type blind struct{}

func (blind) onNRT(*node, receivedNRT)     {}
func (blind) onPod(*node, *pod, bool) bool { return false }
func (blind) needsEnded(*pod, int) bool    { return false }
func (blind) describe(*node) []fit.Pod     { return nil }

// passthrough keeps another tracker's findings out of the verdicts, so that pods
// are checked against the latest NRT alone. Preemption and the metrics still use them.
type passthrough struct{ tracker }

func (t passthrough) describe(n *node) []fit.Pod {
	pods := t.tracker.describe(n)
	for i := range pods {
		p := &pods[i]
		p.Admission, p.Releases, p.Lingers = nil, nil, p.Ended
	}
	return pods
}

// wantsZones tells whether the node's kubelet gives a pod anything from a zone,
// which the pod may still hold.
func (n *node) wantsZones(p *pod) bool {
	return p.signature != nil && p.report != released && n.nrt.Snapshot.Machine.Wants(p.signature.Demand)
}

// describe returns the part of a pod's description that is the same under every tracker.
func (n *node) describe(p *pod) fit.Pod {
	d := fit.Pod{
		UID: p.uid, Namespace: p.namespace, Name: p.name, Signature: p.signature, Priority: p.priority, Static: p.static,
		Admitted: p.isAdmitted(), Terminating: p.isTerminating(), Ended: p.hasEnded(),
	}
	if p.isCharged() || p.hasEnded() && !p.static {
		d.UnreportedSince = p.changed
	}
	if p.isCharged() && (!p.foreign || !n.cache.options.IgnoreForeign) {
		d.Admission = new(n.admission(p))
	}
	return d
}

// admission returns the kubelet's decision on an assumed pod, as an event.
func (n *node) admission(p *pod) orders.Admission {
	a := orders.Admission{
		Pod:          p.signature.Pod,
		Or:           p.otherSizes,
		When:         p.admissionWindow(),
		Admitted:     p.isAdmitted(),
		Optional:     p.report == maybeReported,
		Anywhere:     p.missedEvents,
		InitMemoryBy: orders.Never,
	}
	if n.nrt.Snapshot.Machine.Settings().StaticMemory && p.signature.HasInitContainers {
		a.InitMemoryBy = min(p.started, p.ended)
	}
	if p.isLeaving() {
		a.Ends, a.End = true, p.endWindow()
		// The pod may never have been admitted, or may have come and gone before the
		// NRT was written.
		a.Optional = a.Optional || !a.Admitted || !p.reservedHere || p.notAdmittedBefore < n.nrt.arrived
	}
	return a
}
