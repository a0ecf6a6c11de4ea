package noderesourcetopology

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/cache/waitlist"
)

const stateKey fwk.StateKey = Name

// attempt is what one scheduling cycle knows of its pod.
type attempt struct {
	// shape is nil if the plugin has nothing to say about the pod.
	shape *cache.Shape
	// invalid is set if the pod's alignment annotation is wrong.
	invalid error
	ticket  *waitlist.Ticket
	// evicted tells whether the pod's last evictions have yet to take effect.
	evicted func() bool
}

// cycle is the plugin's cycle state. The framework clones it to try out one
// node with nominated pods added or victims removed.
type cycle struct {
	*attempt
	trial cache.Trial
	// dryRun is set once a victim was removed, and view is then fixed, so that
	// every step of choosing victims sees the same node.
	dryRun bool
	view   *cache.View
	// outdated is set if that view has room that Filter did not see.
	outdated bool
}

func (c *cycle) Clone() fwk.StateData {
	clone := *c
	clone.trial = cache.Trial{Evicted: slices.Clone(c.trial.Evicted), Nominees: slices.Clip(c.trial.Nominees)}
	return &clone
}

// cycleOf returns the cycle state. It makes it if PreFilter is not enabled.
func (p *plugin) cycleOf(ctx context.Context, state fwk.CycleState, pod *v1.Pod) (*cycle, error) {
	if c := readCycle(state); c != nil {
		return c, nil
	}
	if err := p.await(ctx); err != nil {
		return nil, err
	}
	p.beginning.Lock()
	defer p.beginning.Unlock()
	c := readCycle(state)
	if c == nil {
		// Without PreFilter, the framework may clone the state before it has ours.
		// It copies the pod anew for each attempt.
		if p.lastPod != pod {
			p.lastPod, p.lastAttempt = pod, p.begin(pod)
		}
		c = &cycle{attempt: p.lastAttempt}
		state.Write(stateKey, c)
	}
	return c, nil
}

func readCycle(state fwk.CycleState) *cycle {
	data, err := state.Read(stateKey)
	if err != nil {
		return nil
	}
	c, _ := data.(*cycle)
	return c
}

func (p *plugin) begin(pod *v1.Pod) *attempt {
	p.leading.Store(true)
	a := &attempt{}
	// A bound pod comes back only for a resize, which never moves it between zones.
	if pod.Spec.NodeName != "" {
		return a
	}
	a.shape, a.invalid = p.cache.Shape(pod)
	if a.shape != nil {
		a.ticket = p.waiting.Begin(p.cache, pod, a.shape, p.preemption)
		a.evicted = sync.OnceValue(func() bool { return p.awaitsEvictions(pod, a) })
	}
	return a
}
