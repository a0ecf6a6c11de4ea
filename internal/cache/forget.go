package cache

import (
	"slices"

	"github.com/numafit/numafit/internal/model/orders"
)

// maxInfluential bounds the ended pods that are remembered only for their effect on others.
const maxInfluential = 16

// forgetEnded drops the ended pods that no longer matter.
func (n *node) forgetEnded() {
	if !slices.ContainsFunc(n.pods, (*pod).hasEnded) {
		return
	}
	// On a node with no NRT, or with a dead publisher, influential ended pods would pile up.
	// They are dropped, at the price of no longer knowing the zones of the assumed pods.
	influential := n.influentialEnded()
	if len(influential) > maxInfluential || len(influential) > 0 && n.nrt.Snapshot == nil {
		for _, p := range n.pods {
			n.apply(p, neighboursLost)
		}
		influential = nil
	}
	tracker, newer := n.tracker(), 0
	for _, p := range slices.Backward(podsThat(n.pods, (*pod).hasEnded)) {
		if slices.Contains(influential, p) {
			continue
		}
		if !tracker.needsEnded(p, newer) {
			n.forget(p)
		}
		newer++
	}
}

// influentialEnded returns the pods that ended before any NRT reported them, and
// that may have decided the zone of a pod that is still assumed.
//
// Say that A fills zone 0, so B goes to zone 1, and then A ends. A holds nothing
// any more, but without A we would expect B in zone 0. So A is kept until an NRT
// reports B. If a third pod decided A's zone, that one is kept too.
func (n *node) influentialEnded() []*pod {
	var influential []*pod
	var admissions []orders.Window
	for _, p := range n.pods {
		if p.isCharged() && !p.hasEnded() {
			admissions = append(admissions, p.admissionWindow())
		}
	}
	for i := 0; i < len(admissions); i++ {
		for _, p := range n.pods {
			wasThere := p.notAdmittedBefore <= admissions[i].By && admissions[i].From <= p.ended
			if p.isCharged() && p.hasEnded() && wasThere && !slices.Contains(influential, p) {
				influential = append(influential, p)
				admissions = append(admissions, p.admissionWindow())
			}
		}
	}
	return influential
}
