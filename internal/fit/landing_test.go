package fit_test

import (
	"testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/test/fixture"
)

func inZone(q fit.Question, zone int) fit.Question {
	q.Signature = q.Signature.Anchored([]orders.Anchor{{Zones: numa.MaskOf(zone)}})
	return q
}

func TestAPodWaitsUntilItsLandingIsCertain(t *testing.T) {
	n := fixture.New(t, cache.Options{}, 8, 8)
	n.Publish()
	q := n.Question(n.Pinned(6))
	step := func(what string, wantAnew, wantInZone1 bool, change func()) {
		t.Helper()
		before := n.View(fixture.NodeName)
		change()
		after := n.View(fixture.NodeName)
		if anew, verdict := after.LandsAnew(before, q), after.Check(inZone(q, 1)); anew != wantAnew || verdict.Fits() != wantInZone1 || verdict.Unresolvable {
			t.Errorf("%s: lands anew: %t; verdict for zone 1: %+v", what, anew, verdict.Finding)
		}
	}
	step("a small pod comes", false, false, func() { n.Run(n.Pinned(1)); n.Publish() })
	rival := n.Pinned(6)
	step("a pod that fills zone 0 is bound", true, false, func() { rival = n.Bind(rival) })
	step("it is admitted", true, true, func() { n.Admit(rival) })
	step("it is reported", false, true, n.Publish)
}

func TestNoLaterPodMayTakeAnAnchoredPodsZone(t *testing.T) {
	n := fixture.New(t, cache.Options{}, 8, 8)
	n.Publish()
	pod := n.Bind(n.Pinned(6))
	n.Want(fit.None, 6)

	n.Anchor(fixture.NodeName, pod.UID, inZone(n.Question(pod), 0).Signature.Anchors)
	n.Want(fit.Spoils, 6)
	n.Want(fit.None, 2)
	// A resize must not cost the pod its anchors.
	n.SetPod(fixture.Resized(pod, 5))
	n.Want(fit.Spoils, 6)

	n.Admit(pod)
	n.Want(fit.None, 6)
}
