package noderesourcetopology

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/orders"
	"github.com/numafit/numafit/internal/waitlist"
)

const stateKey fwk.StateKey = Name

// The reasons for which a pod may go to no node at all.
const (
	invalidAlignment = "invalid_alignment"
	draUnavailable   = "dra_unavailable"
)

// cycleState is what PreFilter works out for the other extension points. The
// framework clones it to try a node with nominated pods added or victims removed,
// and AddPod and RemovePod change only those clones.
type cycleState struct {
	pod *v1.Pod
	// barred is set if the pod may go to no node at all.
	barred *bar
	// question is put to every node. Its Signature is nil if the plugin has
	// nothing to say about the pod.
	question fit.Question
	// ticket records the nodes that refuse the pod, so that it is woken for them.
	ticket *waitlist.Ticket
	// claims is set if the pod's DRA devices are to be aligned with its CPUs.
	claims *claimState
	// verdictLog is the attempt's logger at level 5.
	verdictLog klog.Logger

	// trial is set for a member of a pod group. placed is set while the member is
	// part of it, and plan once it has been given a node.
	trial  *trial
	placed bool
	plan   *plan

	// awaitsEvictions tells whether the pod's last evictions have yet to show.
	awaitsEvictions func() bool
	// dryRun is set once the preemption plugin has removed a victim.
	dryRun *dryRun
}

// bar is a refusal that holds on every node.
type bar struct{ reason, message string }

// newState reads the pod. The caller adds the ticket.
func (p *plugin) newState(ctx context.Context, state fwk.CycleState, pod *v1.Pod) *cycleState {
	p.leading.Store(true)
	c := &cycleState{pod: pod}
	// A bound pod comes back only for a resize, which never moves it between zones.
	if pod.Spec.NodeName != "" {
		return c
	}
	signature, err := p.cache.SignatureOf(pod)
	if p.points.reserve {
		if c.trial = trialOf(state); c.trial != nil {
			p.waiting.TryMember(pod, signature)
		}
	}
	if err != nil && !p.observe {
		c.barred = &bar{invalidAlignment, err.Error()}
	}
	// With DRA off, no stock plugin looks at claims, and the pod would be bound
	// without its devices. That is worth a refusal even in mode Observe.
	if len(pod.Spec.ResourceClaims) > 0 && p.withoutDRA {
		c.barred = &bar{draUnavailable, "the pod has resource claims, and this scheduler cannot allocate them: " +
			"DynamicResourceAllocation is off, as it has to be on an API server before 1.34"}
	}
	if signature == nil {
		return c
	}
	c.question = fit.Question{Signature: signature, Budget: orders.NewBudget()}
	if !p.observe && signature.Demand.Pinned() {
		c.question.Scorer = p.scorer
	}
	for _, profile := range p.profiles {
		if profile.claims != nil {
			profile.claims.restore.Do(profile.restoreAnchors)
		}
	}
	if c.claims, err = p.newClaimState(ctx, pod, signature); err != nil {
		// The stock plugin has just read the same claims, so this passes by itself.
		c.barred = &bar{draUnavailable, err.Error()}
		p.waiting.Retry(pod)
	}
	c.verdictLog = klog.FromContext(ctx).V(5)
	c.awaitsEvictions = sync.OnceValue(func() bool { return p.awaitsEvictions(ctx, c) })
	return c
}

// judged tells whether the pod's fit depends on a node's zones.
func (c *cycleState) judged() bool { return c.question.Signature != nil }

func (p *plugin) attemptOf(c *cycleState) waitlist.Attempt {
	return waitlist.Attempt{Pod: c.pod, Question: c.question, Preemption: p.preemption}
}

// Clone implements fwk.StateData.
func (c *cycleState) Clone() fwk.StateData {
	clone := *c
	clone.question.Evicted, clone.question.Nominated = slices.Clone(c.question.Evicted), slices.Clip(c.question.Nominated)
	return &clone
}

// readState returns the cycle's state, or nil if none was written.
func readState(state fwk.CycleState) *cycleState {
	data, err := state.Read(stateKey)
	if err != nil {
		return nil
	}
	c, _ := data.(*cycleState)
	return c
}

// logVerdict logs what a node said to a question.
func (c *cycleState) logVerdict(nodeName string, q *fit.Question, verdict *fit.Verdict) {
	if !c.verdictLog.Enabled() {
		return
	}
	logger := c.verdictLog.WithValues("pod", klog.KObj(c.pod), "node", nodeName)
	if q.Supposes() {
		logger = logger.WithValues("evicted", q.Evicted, "nominated", len(q.Nominated))
	}
	switch {
	case verdict.Refuses():
		logger.Info("The node refuses the pod", "reason", verdict.Reason(), "message", verdict.Message, "unresolvable", verdict.Unresolvable)
	case verdict.Fits():
		logger.Info("The pod fits the node", "zoneIndexes", slices.Collect(verdict.Zones.All()), "score", verdict.Score)
	default:
		logger.Info("The pod may fit the node, which Reserve would have to prove", "score", verdict.Score)
	}
}
