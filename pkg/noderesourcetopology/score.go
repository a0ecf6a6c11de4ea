package noderesourcetopology

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// PreScore skips Score for a pod that can want nothing from a zone.
func (p *plugin) PreScore(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	c, err := p.cycleOf(ctx, state, pod)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if c.shape == nil || p.observe {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// Score rates the placement that the node's kubelet will choose.
func (p *plugin) Score(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeInfo fwk.NodeInfo) (int64, *fwk.Status) {
	c, err := p.cycleOf(ctx, state, pod)
	if err != nil {
		return 0, fwk.AsStatus(err)
	}
	if c.shape == nil || p.observe {
		return 0, nil
	}
	return p.cache.ViewOf(nodeInfo.Node()).Score(c.shape, &p.scorer), nil
}

func (*plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }
