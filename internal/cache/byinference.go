package cache

import (
	"cmp"
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/podfingerprint"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/nrt"
)

const (
	// wellAfter is how long after a pod's admission or end another publisher's
	// write is trusted to include it, when there is no better evidence.
	wellAfter = 5 * time.Second
	// maxEnded bounds the ended pods that are remembered because the publisher's
	// next NRT may still count them.
	maxEnded = 32
)

// byInference tracks pods under an NRT that has only counts, as those of
// nfd-topology-updater and RTE do. It works out which pods the counts include
// from, best first: the pod fingerprint, the node's totals, and the time of the write.
type byInference struct{}

func (byInference) onNRT(n *node, previous receivedNRT) {
	n.noteUnexplained(previous)
	for _, p := range n.pods {
		n.apply(p, countsArrived)
		n.apply(p, mayBeOutOfCounts)
	}
	n.infer()
}

func (byInference) onPod(n *node, p *pod, isNew bool) bool {
	switch {
	case isNew && p.reservedHere:
		return false // The pod was reserved after the NRT arrived.
	case isNew:
		n.apply(p, countsArrived) // The pod watch may be behind the NRT.
	case p.hasEnded():
		n.apply(p, mayBeOutOfCounts) // The pod watch may be behind here too.
	}
	return n.infer()
}

func (byInference) needsEnded(p *pod, newer int) bool {
	return p.report != released && newer < maxEnded
}

func (byInference) describe(n *node) []fit.Pod {
	var pods []fit.Pod
	influential := n.influentialEnded()
	for _, p := range n.pods {
		// A pod that came and went since the NRT is kept to explain the next one.
		// It belongs in the view only if it may have moved a pod that is still there.
		if !n.wantsZones(p) || p.hasEnded() && p.report == unreported && !slices.Contains(influential, p) {
			continue
		}
		d := n.describe(p)
		d.InCounts, d.Lingers = p.report == reported || p.report == maybeReleased, p.hasEnded()
		if p.report != unreported && p.isLeaving() {
			d.Releases = []orders.Release{{Unplaced: p.signature.Demand, When: p.endWindow()}}
		}
		// Counts can be off. If they have no room for a pod that we know to be
		// admitted, that must not be taken for an impossible order of events.
		if d.Admission != nil {
			d.Admission.Admitted = false
		}
		pods = append(pods, d)
	}
	return pods
}

// infer works out which of the unresolved pods the counts include, and tells whether it resolved any.
func (n *node) infer() (learnt bool) {
	// Pods that ran long before we looked go first, which leaves few sets to try.
	learnt = n.inferByTime(func(p *pod) bool { return p.missedEvents })

	unresolved := podsThat(n.pods, (*pod).isUnresolved)
	if len(unresolved) == 0 {
		return learnt
	}
	switch {
	case n.inferByFingerprint(unresolved):
	case n.inferByTotals():
		n.inferByTime(func(p *pod) bool { return !n.counts().traces(p) })
	default:
		n.inferByTime(func(*pod) bool { return true })
	}
	return learnt || slices.ContainsFunc(unresolved, func(p *pod) bool { return !p.isUnresolved() })
}

// inferByFingerprint looks for the sets of pods that give the NRT's fingerprint,
// and tells whether it found one that it trusts.
func (n *node) inferByFingerprint(unresolved []*pod) bool {
	counts := n.counts()
	if counts.Fingerprint == "" {
		return false
	}
	exclusiveOnly := cmp.Or(n.cache.options.FingerprintMethod, counts.FingerprintMethod) == nrt.FingerprintExclusive
	fingerprinted := func(p *pod) bool { return !exclusiveOnly || counts.traces(p) }
	sure, unresolved := podsThat(n.reportedPods(), fingerprinted), podsThat(unresolved, fingerprinted)

	fingerprint := podfingerprint.NewFingerprint(len(n.pods))
	in, out, found := match(unresolved, inOrderOfArrival, func(set []*pod) bool {
		fingerprint.Reset(len(n.pods))
		for _, p := range slices.Concat(sure, set) {
			_ = fingerprint.Add(p.namespace, p.name) // It cannot fail.
		}
		return fingerprint.Sign() == counts.Fingerprint
	})
	if !found {
		return false
	}
	// The kubelet lists a pod before it admits it, so the fingerprint alone is no
	// proof: the counts must have room for those pods too.
	agree := !slices.ContainsFunc(counts.surplus(slices.Concat(sure, in)), func(amount int64) bool { return amount < 0 })
	if !agree && slices.ContainsFunc(in, (*pod).hasEnded) {
		return false // A kubelet before 1.34 goes on listing pods that have finished.
	}
	for _, p := range out {
		n.apply(p, inferredOut)
	}
	for _, p := range in {
		if agree || !counts.traces(p) {
			n.apply(p, inferredIn)
		}
	}
	if len(in)+len(out) < len(unresolved) {
		// A fingerprint is made of names, so it cannot tell a pod from the one that replaced it.
		n.inferByTotals()
	}
	n.inferByTime(func(p *pod) bool { return !fingerprinted(p) || !p.hasEnded() || !slices.Contains(in, p) })
	return true
}

// inferByTotals looks for the sets of pods that add up to exactly what is in use,
// and tells whether it found one.
func (n *node) inferByTotals() bool {
	counts, sure := n.counts(), n.reportedPods()
	unresolved := podsThat(n.pods, func(p *pod) bool { return p.isUnresolved() && counts.traces(p) })
	in, out, found := match(unresolved, allOrNone, func(set []*pod) bool {
		return !slices.ContainsFunc(counts.surplus(slices.Concat(sure, set)), func(amount int64) bool { return amount != 0 })
	})
	if !found {
		return false
	}
	// The unexplained use may have belonged to a pod that we never saw, which a new pod of
	// the same size has since replaced. The totals would then match without the new pod, in
	// this NRT and in every later one, and it would stay charged for good. So if the NRT is
	// recent enough to include the new pod, the unexplained use is taken to be that pod's.
	if n.inferByTime(func(p *pod) bool { return !p.hasEnded() && slices.Contains(out, p) && counts.couldBeUnexplained(p) }) {
		n.unexplained = nil
	}
	for _, p := range out {
		n.apply(p, inferredOut)
	}
	// Sums can agree by chance, so a pod counts as included only if it came before the NRT.
	for _, p := range in {
		present := p.notAdmittedBefore < n.nrt.arrived
		if p.missedEvents {
			present = !n.nrt.written.Before(p.changed)
		}
		if p.isAdmitted() && present {
			n.apply(p, inferredIn)
		}
	}
	n.inferByTime(func(p *pod) bool { return !slices.Contains(in, p) || !p.hasEnded() })
	return true
}

// inferByTime trusts an NRT that was written well after a pod's admission or end
// to include that. It tells whether it changed any of the eligible pods.
func (n *node) inferByTime(eligible func(*pod) bool) (changed bool) {
	for _, p := range n.pods {
		switch {
		case p.report == reported || !n.nrt.written.After(p.changed.Add(wellAfter)) || !eligible(p):
		case p.hasEnded():
			changed = n.apply(p, writtenAfterEnd) || changed
		case p.isAdmitted():
			changed = n.apply(p, inferredIn) || changed
		}
	}
	return changed
}

func (n *node) reportedPods() []*pod {
	return podsThat(n.pods, func(p *pod) bool { return p.report == reported })
}
