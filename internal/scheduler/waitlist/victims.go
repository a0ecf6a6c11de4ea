package waitlist

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/fit"
)

// victimSets has, by node name, the pods whose eviction makes room for a preemptor.
type victimSets map[string][]types.UID

// ChoseVictims records the victims that preemption has settled on so far for a node.
func (t *Ticket) ChoseVictims(nodeName string, victims []types.UID) {
	t.joinList()
	t.mu.Lock()
	first := t.victims == nil
	if first {
		t.victims = victimSets{}
	}
	t.victims[nodeName] = victims
	t.mu.Unlock()
	if first && !t.setAside.Load() {
		t.list.setTimer(t, repeatPeriod, true)
	}
}

// victimsAreGone tells whether all the victims that the attempt chose on some node have ended.
func (t *Ticket) victimsAreGone() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for nodeName, victims := range t.victims {
		remains := func(p fit.Pod) bool { return !p.Ended && slices.Contains(victims, p.UID) }
		if len(victims) > 0 && !slices.ContainsFunc(t.list.options.View(nodeName).Pods, remains) {
			return true
		}
	}
	return false
}

func (t *Ticket) hasChosenVictims() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.choseBefore || t.victims != nil
}
