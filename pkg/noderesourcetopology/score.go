package noderesourcetopology

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// PreScore skips Score for a pod that wants nothing from a zone, and in mode Observe.
func (p *plugin) PreScore(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	c, err := p.stateOrLate(ctx, state, pod)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if c.question.Scorer == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// Score rates the placement that the node's kubelet will choose. The view
// remembers the verdict that Filter got, which has the score.
func (p *plugin) Score(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeInfo fwk.NodeInfo) (int64, *fwk.Status) {
	c, err := p.stateOrLate(ctx, state, pod)
	if err != nil || c.question.Scorer == nil {
		return 0, fwk.AsStatus(err)
	}
	prefers := c.claims != nil && !c.claims.strict
	if c.trial != nil {
		verdict, _ := p.checkInTrial(c, c.question, nodeInfo)
		if prefers {
			return c.scoreAlignment(verdict.Score, new(p.alignInTrial(ctx, c, nodeInfo)), p.cache.View(nodeInfo.Node().Name)), nil
		}
		return verdict.Score, nil
	}
	q := c.question
	q.Quick = true
	view, verdict := p.cache.Check(nodeInfo.Node(), q)
	if prefers {
		return c.scoreAlignment(verdict.Score, c.preferOn(ctx, nodeInfo.Node(), view), view), nil
	}
	return verdict.Score, nil
}

// ScoreExtensions returns nil, since the scores need no normalising.
func (*plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }
