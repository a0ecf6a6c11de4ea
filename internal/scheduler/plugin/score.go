package plugin

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// PreScore skips Score for a pod that is not pinned.
func (p *plugin) PreScore(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	if cycleOf(state).question.Scorer == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// Score rates the placement that the node's kubelet will choose. The view
// remembers the verdict that Filter got, which has the score.
func (p *plugin) Score(ctx context.Context, state fwk.CycleState, _ *v1.Pod, nodeInfo fwk.NodeInfo) (int64, *fwk.Status) {
	c, node := cycleOf(state), nodeInfo.Node()
	q := c.question
	switch {
	case q.Scorer == nil:
		return 0, nil
	case c.member != nil:
		return c.member.Score(ctx, q, nodeInfo), nil
	}
	q.Quick = true
	view, verdict := p.cache.Check(node, q)
	return c.claims.Score(ctx, node, view, view, q, verdict.Score), nil
}

// ScoreExtensions returns nil, since the scores need no normalising.
func (*plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }
