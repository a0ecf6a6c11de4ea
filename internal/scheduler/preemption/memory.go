package preemption

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/fit"
)

// remembered is for how long a memory outlasts its latest attempt. The framework
// tries every waiting pod at least twice in that time.
const remembered = 11 * time.Minute

// memory is what one pod's or pod group's attempts pass on to the next.
type memory struct {
	clock clock.PassiveClock
	// used is guarded by the Preemptor's lock.
	used time.Time

	mu sync.Mutex
	// chosen has this attempt's victims, by node. earlier has those of the last attempt that chose any.
	chosen, earlier map[string][]types.UID
	// uncertain has the views by which victims could not be chosen, by node.
	uncertain map[string]*fit.NodeView
	// mayFitSince and changesSince are when attempts began to be put off: by a node that
	// may have room, and by nodes that changed during the choice.
	mayFitSince, changesSince time.Time
}

// recall returns an owner's memory, for a new attempt.
func (p *Preemptor) recall(owner types.UID) *memory {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.memories[owner]
	if m == nil {
		m = &memory{clock: p.Clock, uncertain: map[string]*fit.NodeView{}}
		p.memories[owner] = m
	}
	m.used = p.Clock.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.chosen) > 0 {
		m.earlier = m.chosen
	}
	m.chosen = map[string][]types.UID{}
	if m.clock.Since(m.changesSince) > 4*patience {
		m.changesSince = time.Time{}
	}
	maps.DeleteFunc(m.uncertain, func(nodeName string, view *fit.NodeView) bool { return p.View(nodeName) != view })
	return m
}

// Prune drops the memories that are no longer used. Call it now and then.
func (p *Preemptor) Prune() {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.memories, func(_ types.UID, m *memory) bool { return p.Clock.Since(m.used) > remembered })
}

// isPatient tells whether there is cause to put evictions off, and has been for less than patience.
func (m *memory) isPatient(since *time.Time, cause bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !cause:
		*since = time.Time{}
	case since.IsZero():
		*since = m.clock.Now()
	}
	return cause && m.clock.Since(*since) < patience
}

func (m *memory) choose(nodeName string, victims []types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.chosen[nodeName] = victims
}

func (m *memory) earlierVictims(nodeName string) []types.UID {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.earlier[nodeName]
}

func (m *memory) noteUncertain(view *fit.NodeView) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.uncertain[view.Name] = view
}

func (m *memory) wasUncertain(view *fit.NodeView) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.uncertain[view.Name] == view
}
