package cache

import (
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/podfingerprint"
)

// wellAfter is how long after a pod's admission or end another publisher's
// write is taken to show it, when nothing better says so.
const wellAfter = 5 * time.Second

// infer works out whom another publisher's snapshot covers, and tells whether
// it learnt anything. The evidence, best first, is the pod fingerprint, the
// node's totals, and the time of the write.
func (c *Cache) infer(n *node) bool {
	// Pods that were running long before we looked leave few sets to try.
	changed := n.inferByTime(func(r *record) bool { return r.missed })

	open := n.open()
	if len(open) == 0 {
		return changed
	}
	before := make([]coverage, len(open))
	for i, r := range open {
		before[i] = r.coverage
	}
	switch {
	case n.inferByFingerprint(open, c.exclusiveOnly(n)):
	case n.inferByTotals():
		n.inferByTime(func(r *record) bool { return !n.counted(r) })
	default:
		n.inferByTime(func(*record) bool { return true })
	}
	return changed || !slices.EqualFunc(open, before, func(r *record, c coverage) bool { return r.coverage == c })
}

// open returns the pods that the snapshot may or may not count.
func (n *node) open() []*record {
	return slices.DeleteFunc(slices.Clone(n.pods), func(r *record) bool { return r.coverage != doubtful && r.coverage != fading })
}

func (c *Cache) exclusiveOnly(n *node) bool {
	if c.options.FingerprintMethod == Autodetect {
		return n.snapshot.FingerprintMethod == podfingerprint.MethodWithExclusiveResources
	}
	return c.options.FingerprintMethod == ExclusivePods
}

// inferByFingerprint looks for the sets of pods that give the fingerprint.
func (n *node) inferByFingerprint(open []*record, exclusiveOnly bool) bool {
	if n.snapshot.Fingerprint == "" {
		return false
	}
	omitted := func(r *record) bool { return exclusiveOnly && !n.counted(r) }
	sure := slices.DeleteFunc(n.shown(), omitted)
	open = slices.DeleteFunc(slices.Clone(open), omitted)

	fingerprint := podfingerprint.NewFingerprint(len(n.pods))
	in, out, found := match(open, inOrderOfArrival, func(set []*record) bool {
		fingerprint.Reset(len(n.pods))
		for _, r := range slices.Concat(sure, set) {
			_ = fingerprint.Add(r.namespace, r.name) // It cannot fail.
		}
		return fingerprint.Sign() == n.snapshot.Fingerprint
	})
	if !found {
		return false
	}
	// The kubelet lists a pod before it admits it, so the counts must agree.
	agree := !slices.ContainsFunc(n.surplus(slices.Concat(sure, in)), func(amount int64) bool { return amount < 0 })
	if !agree && slices.ContainsFunc(in, (*record).hasEnded) {
		return false // An older kubelet goes on listing pods that have finished.
	}
	exclude(out)
	for _, r := range in {
		if r.coverage == doubtful && (agree || !n.counted(r)) {
			r.coverage = shown
		}
	}
	if len(in)+len(out) < len(open) {
		n.inferByTotals() // A name does not tell a pod from the one that replaced it.
	}
	n.inferByTime(func(r *record) bool { return omitted(r) || !r.hasEnded() || !slices.Contains(in, r) })
	return true
}

// inferByTotals looks for the sets of pods that add up to exactly what is in use.
func (n *node) inferByTotals() bool {
	open := slices.DeleteFunc(n.open(), func(r *record) bool { return !n.counted(r) })
	sure := n.shown()
	in, out, found := match(open, allOrNone, func(set []*record) bool {
		return !slices.ContainsFunc(n.surplus(slices.Concat(sure, set)), func(amount int64) bool { return amount != 0 })
	})
	if !found {
		return false
	}
	// Unexplained use may have been a pod's that went unseen. Were a twin in its
	// place taken for missing, it would be so in every later snapshot too.
	if n.inferByTime(func(r *record) bool { return !r.hasEnded() && slices.Contains(out, r) && n.couldExplain(r) }) {
		n.unexplained = nil
		out = slices.DeleteFunc(out, func(r *record) bool { return r.coverage == shown })
	}
	exclude(out)
	// Sums can agree by chance, so the pod must have been there to be counted.
	for _, r := range in {
		present := r.from < n.arrived
		if r.missed {
			present = !n.written.Before(r.since)
		}
		if r.coverage == doubtful && r.isAdmitted() && present {
			r.coverage = shown
		}
	}
	n.inferByTime(func(r *record) bool { return !slices.Contains(in, r) || !r.hasEnded() })
	return true
}

// inferByTime trusts a write made well after a pod's admission or end to show it.
func (n *node) inferByTime(eligible func(*record) bool) (changed bool) {
	for _, r := range n.pods {
		if r.coverage == shown || r.coverage == released || !n.written.After(r.since.Add(wellAfter)) || !eligible(r) {
			continue
		}
		if r.hasEnded() {
			r.coverage, changed = released, true
		} else if r.isAdmitted() && r.coverage == doubtful {
			r.coverage, changed = shown, true
		}
	}
	return changed
}

// exclude records that the snapshot does not count the pods.
func exclude(pods []*record) {
	for _, r := range pods {
		if r.coverage == fading {
			r.coverage = released
		} else {
			r.coverage = hidden
		}
	}
}
