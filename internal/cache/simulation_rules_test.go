package cache_test

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

// checkSafe is called for each rejected pod. One of ours may be rejected only
// after something that no scheduler could have known when it reserved the pod.
func (w *world) checkSafe(pod *v1.Pod) {
	foreseen, reserved := w.foreseen[pod.UID]
	switch {
	case !reserved:
		w.tally["foreign pod rejected"]++
	case foreseen.HasAll(w.surprises...):
		w.fail("safe", "the kubelet rejected %s", fixture.Describe(pod))
	default:
		w.tally["rejected after a surprise"]++
	}
}

// proceedInOrder goes on from a settled node, one finished step at a time and
// with no new snapshot. Only one state is possible, so to be tight the cache
// must give the kubelet's own verdict.
func (w *world) proceedInOrder() {
	for step := range 6 {
		if w.violation != nil || w.publisher != fixture.Numafit && step > 0 {
			return
		}
		if w.publisher == fixture.Numafit && w.rand.IntN(3) == 0 {
			w.deletePod()
			w.drain()
		}
		pod := w.newPod()
		signature, _ := w.cache.SignatureOf(pod)
		if signature == nil {
			continue
		}
		view := w.cache.View(fixture.NodeName)
		if w.hasSeveralOutcomes(view, signature) {
			return
		}
		verdict, admitted := view.Check(fit.Question{Signature: signature}), w.admit(pod)
		w.Kubelet.Remove(pod.UID)
		if verdict.Fits() != admitted {
			w.fail("tight", "%s: the kubelet admits: %t; the cache says %q", fixture.Describe(pod), admitted, verdict.Message)
		}
		w.tally["checked against the kubelet"]++
		if view.Assumed() > 0 {
			w.tally["checked against the kubelet with pods uncovered"]++
		}
		pod.UID += "-again"
		w.attempt(pod)
		w.drain()
	}
}

// hasSeveralOutcomes tells whether the kubelet picks devices at random, or holds
// init memory that it took again at a restart and may release at any moment.
func (w *world) hasSeveralOutcomes(view *fit.NodeView, signature *fit.Signature) bool {
	if slices.ContainsFunc(view.Pods, func(p fit.Pod) bool { return p.Holds != nil && !p.Holds.Temporary.IsEmpty() }) {
		return true
	}
	var verdict numa.Verdict
	view.Snapshot.Machine.Admit(view.State(), signature.Demand, &verdict)
	return verdict.Random
}

// checkNoneWaitsInVain holds that, at rest, the kubelet would reject each pod that is still refused.
func (w *world) checkNoneWaitsInVain() {
	for _, pod := range w.waiting {
		signature, _ := w.cache.SignatureOf(pod)
		view := w.cache.View(fixture.NodeName)
		verdict := view.Check(fit.Question{Signature: signature})
		if w.publisher != fixture.Numafit || verdict.Fits() || w.hasSeveralOutcomes(view, signature) {
			continue
		}
		w.tally["waiting pod checked at rest"]++
		admitted := w.admit(pod)
		w.Kubelet.Remove(pod.UID)
		if admitted {
			w.fail("tight", "%s waits, though the kubelet admits it: %s", fixture.Describe(pod), verdict.Message)
		}
		// A rejected pod of several containers can leave a memory group changed.
		w.settle()
	}
}

// checkDecided holds that no pod is refused just because so many others are leaving.
func (w *world) checkDecided() {
	for _, template := range w.templates {
		pod := pods.New("probe", template...)
		if signature, _ := w.cache.SignatureOf(pod); signature != nil {
			w.tally["checked on a crowded node"]++
			if verdict := w.cache.View(fixture.NodeName).Check(fit.Question{Signature: signature}); verdict.HitLimit() {
				w.fail("tight", "%s: %s", fixture.Describe(pod), verdict.Message)
			}
		}
	}
}

// checkDerived compares the cache with one built afresh, which has missed the
// past and so may only be more cautious.
func (w *world) checkDerived() {
	if w.publisher != fixture.Numafit {
		return
	}
	w.drain()
	settled := w.rand.IntN(2) == 0
	if settled {
		w.settle()
	}
	for len(w.snapshots) > 0 {
		w.deliverSnapshot()
	}
	w.sweep(w.cache)
	fresh := w.freshCache(nil)
	for range 5 {
		pod := w.newPod()
		signature, _ := fresh.SignatureOf(pod)
		if signature == nil {
			continue
		}
		w.tally["compared with a fresh cache"]++
		own, _ := w.cache.SignatureOf(pod)
		fits, fitsAfresh := w.cache.View(fixture.NodeName).Check(fit.Question{Signature: own}).Fits(), fresh.View(fixture.NodeName).Check(fit.Question{Signature: signature}).Fits()
		if settled && fits != fitsAfresh {
			w.fail("derived", "%s fits: %t, but in a fresh cache: %t", fixture.Describe(pod), fits, fitsAfresh)
		}
		if fitsAfresh && !w.admit(pod) {
			w.fail("derived", "a fresh cache passes %s, which the kubelet rejects", fixture.Describe(pod))
		}
		w.Kubelet.Remove(pod.UID)
	}
}

// checkPrompt holds that a waiting pod is woken as soon as it fits, and only then.
func (w *world) checkPrompt() {
	w.waitlistClock.Step(time.Second)
	due := w.waitlist.Due()
	for _, pod := range w.waiting {
		signature, _ := w.cache.SignatureOf(pod)
		switch fits, woken := w.cache.View(fixture.NodeName).Check(fit.Question{Signature: signature}).Fits(), due[string(pod.UID)] != nil; {
		case woken && !fits:
			w.fail("prompt", "%s was woken for nothing", fixture.Describe(pod))
		case woken:
			w.tally["woken"]++
			w.woken.Insert(pod.UID)
		case fits && !w.woken.Has(pod.UID):
			w.fail("prompt", "%s fits and was not woken", fixture.Describe(pod))
		}
	}
}

func (w *world) checkNothingRetained() {
	w.drain()
	for _, pod := range slices.Clone(w.live) {
		w.terminate(pod)
	}
	w.settle()
	for _, pod := range w.waiting {
		w.waitlist.Forget(pod.UID)
	}
	if retained := w.cache.Retained(); retained != 1 || len(w.waitlist.Tickets()) > 0 {
		w.fail("derived", "%d objects are retained for an idle node, and %d pods wait", retained, len(w.waitlist.Tickets()))
	}
	w.cache.DeleteNode(fixture.NodeName)
	w.cache.DeleteNRT(fixture.NodeName)
	if retained := w.cache.Retained(); retained != 0 {
		w.fail("derived", "%d objects are retained for a deleted node", retained)
	}
}
