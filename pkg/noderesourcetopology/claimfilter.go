package noderesourcetopology

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/dra"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/numa"
	"github.com/numafit/numafit/internal/orders"
	"github.com/numafit/numafit/internal/score"
)

const passedOver = "another node has the pod's claimed devices in the NUMA zones of its CPUs"

// alignOn tells how close the pod's devices can get on a node, with what q supposes.
func (c *cycleState) alignOn(ctx context.Context, node *v1.Node, view *fit.NodeView, q fit.Question) alignment {
	landing, landed := view.Landing(q)
	return c.claims.align(ctx, node, landing, landed)
}

// check is the view's Check, and for a strict pod also judges its devices.
func (c *cycleState) check(ctx context.Context, node *v1.Node, view *fit.NodeView, q fit.Question) *fit.Verdict {
	return c.checkDevices(ctx, node, view, q, view.Check(q))
}

// checkDevices is check for a caller that already has the view's verdict.
func (c *cycleState) checkDevices(ctx context.Context, node *v1.Node, view *fit.NodeView, q fit.Question, verdict *fit.Verdict) *fit.Verdict {
	if verdict.Refuses() || !c.claims.isStrict() {
		return verdict
	}
	a := c.alignOn(ctx, node, view, q)
	return a.insist(q.Signature, func(anchored *fit.Signature) *fit.Verdict {
		q.Signature, q.Scorer = anchored, nil
		return view.Check(q)
	})
}

// preference is the search for one aligned node, on behalf of a pod that is not strict.
//
// A score alone would not get the pod there: the framework scores only a sample of
// the nodes, and other plugins' scores could outvote ours. So once such a node is
// known to pass every filter, Filter refuses the nodes where the pod would be apart.
type preference struct {
	// nodes are those that the attempt may choose from. It is nil if Filter must refuse none.
	nodes []fwk.NodeInfo
	// state is the cycle's own. Filter may be given a clone with some node's nominated pods.
	state   fwk.CycleState
	search  sync.Once
	aligned string
	// byView maps each *fit.NodeView that Filter saw to its *alignment, for Score.
	byView sync.Map
}

// preferOn is alignOn with nothing supposed. It works a view out once in an attempt.
func (c *cycleState) preferOn(ctx context.Context, node *v1.Node, view *fit.NodeView) *alignment {
	known, _ := c.claims.byView.Load(view)
	a, _ := known.(*alignment)
	if a == nil || a.question.Node != node { // Nodes that the cache has not heard of share a view.
		a = new(c.alignOn(ctx, node, view, c.plainQuestion()))
		if a.doubt == nil {
			c.claims.byView.Store(view, a)
		}
	}
	return a
}

// searchingKey marks the context of the Filter calls that the search itself makes.
type searchingKey struct{}

// mayPassOver tells whether Filter may refuse nodes for a preference. If the attempt
// fails all the same, PostFilter has the pod tried again, and that attempt only
// scores. Extenders and pod groups have tests that the search cannot make.
func (p *plugin) mayPassOver(c *cycleState) bool {
	return c.claims != nil && !c.claims.strict && c.trial == nil && !c.ticket.Retry && p.points.postFilter && len(p.handle.Extenders()) == 0
}

// passOver refuses a node where the pod would be apart, if it has a better one.
func (p *plugin) passOver(ctx context.Context, c *cycleState, node *v1.Node, view *fit.NodeView) *fwk.Status {
	s := c.claims
	if s == nil || s.nodes == nil || ctx.Value(searchingKey{}) != nil {
		return nil
	}
	if c.preferOn(ctx, node, view).Result != dra.Apart {
		return nil
	}
	s.search.Do(func() { s.aligned = p.findAligned(context.WithValue(ctx, searchingKey{}, true), c) })
	if s.aligned == "" || s.aligned == node.Name {
		return nil
	}
	c.ticket.Refused(node.Name, view, &fit.Verdict{})
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, passedOver)
}

// findAligned returns a node that passes every filter and aligns the pod, or "".
func (p *plugin) findAligned(ctx context.Context, c *cycleState) string {
	q := c.plainQuestion()
	q.Scorer = c.question.Scorer // The view then has the verdict that Filter will ask for.
	for _, info := range c.claims.nodes {
		node := info.Node()
		view := p.cache.View(node.Name)
		if verdict := view.Check(q); !verdict.Fits() || verdict.Zones == 0 {
			continue
		}
		if c.preferOn(ctx, node, view).holds() && p.handle.RunFilterPluginsWithNominatedPods(ctx, c.claims.state, c.pod, info).IsSuccess() {
			return node.Name
		}
	}
	return ""
}

// retryIfPassedOver follows an attempt that found no node.
func (p *plugin) retryIfPassedOver(c *cycleState) {
	if c != nil && c.claims.passedOver() {
		p.waiting.Retry(c.pod)
	}
}

// passedOver tells whether Filter has refused nodes that the pod could run on. It
// is false for a nil claimState.
func (s *claimState) passedOver() bool { return s != nil && s.aligned != "" }

// scoreAlignment lowers a node's score if the pod would be apart there, or if a pod
// that is leaving could draw its CPUs away from its devices.
func (c *cycleState) scoreAlignment(points int64, a *alignment, view *fit.NodeView) int64 {
	switch {
	case !a.holds():
		return score.Apart(points)
	case view.HasLeavingPods() && view.Check(fit.Question{Signature: c.question.Signature.Anchored(a.Anchors), Quick: true, Budget: c.question.Budget}).Cause != fit.None:
		return score.InDoubt(points)
	}
	return points
}

// nowhere is an anchor that no placement satisfies.
var nowhere = []orders.Anchor{{Zones: ^numa.Mask(0)}}

// anchorNominee ties a strict pod that is nominated for a node to its devices there.
// Until it can be aligned, it counts as not fitting yet, which keeps the node for it.
func (p *plugin) anchorNominee(ctx context.Context, pod *v1.Pod, signature *fit.Signature, nodeInfo fwk.NodeInfo) *fit.Signature {
	if !p.aligns(pod, signature) || !p.claims.isStrict(signature) {
		return signature
	}
	state, err := p.newClaimState(ctx, pod, signature)
	if err != nil {
		return signature // It cannot be scheduled until its claims exist.
	}
	node := nodeInfo.Node()
	landing, landed := p.cache.View(node.Name).Landing(fit.Question{Signature: signature})
	if a := state.align(ctx, node, landing, landed); a.holds() {
		return signature.Anchored(a.Anchors)
	}
	return signature.Anchored(nowhere)
}
