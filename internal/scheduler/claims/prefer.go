package claims

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/fit/score"
)

// preference is the search for one aligned node, on behalf of a pod that is not strict.
//
// A score alone would not get the pod there: the framework scores only a sample of
// the nodes, and other plugins' scores could outvote ours. So once such a node is
// known to pass every filter, Filter refuses the nodes where the pod would be apart.
type preference struct {
	// Search is nil if Filter must refuse no node for the preference.
	Search  *Search
	search  sync.Once
	aligned string
	// byView maps each *fit.NodeView that Filter saw to its *alignment, for Score.
	byView sync.Map
}

// Search is where to look for an aligned node.
type Search struct {
	Nodes []fwk.NodeInfo
	View  func(nodeName string) *fit.NodeView
	// Passes runs every filter on a node.
	Passes func(context.Context, fwk.NodeInfo) bool
}

// searchingKey marks the context of the Filter calls that the search itself makes.
type searchingKey struct{}

// PassesOver tells whether the pod would be apart on a node, and has a better one.
func (p *Pod) PassesOver(ctx context.Context, node *v1.Node, view *fit.NodeView, q fit.Question) bool {
	if p == nil || p.Search == nil || ctx.Value(searchingKey{}) != nil || p.alignOnView(ctx, node, view, q).Result != dra.Apart {
		return false
	}
	p.search.Do(func() { p.aligned = p.findAligned(context.WithValue(ctx, searchingKey{}, true), q) })
	return p.aligned != "" && p.aligned != node.Name
}

// PassedOver tells whether Filter has refused nodes that the pod could run on.
func (p *Pod) PassedOver() bool { return p != nil && p.aligned != "" }

// findAligned returns a node that passes every filter and aligns the pod, or "".
func (p *Pod) findAligned(ctx context.Context, q fit.Question) string {
	q.Nominated, q.Quick = nil, false
	for _, info := range p.Search.Nodes {
		node := info.Node()
		view := p.Search.View(node.Name)
		if verdict := view.Check(q); verdict.Fits() && verdict.Zones != 0 && p.alignOnView(ctx, node, view, q).holds() && p.Search.Passes(ctx, info) {
			return node.Name
		}
	}
	return ""
}

// alignOnView leaves out nominated pods. It works a view out once in an attempt.
func (p *Pod) alignOnView(ctx context.Context, node *v1.Node, view *fit.NodeView, q fit.Question) *alignment {
	known, _ := p.byView.Load(view)
	a, _ := known.(*alignment)
	if a == nil || a.question.Node != node { // Nodes that the cache has not heard of share a view.
		q.Nominated = nil
		if a = new(p.align(ctx, node, view, q)); a.err == nil {
			p.byView.Store(view, a)
		}
	}
	return a
}

// Score lowers a node's points if the pod would be apart there, or if a pod that is
// leaving could draw its CPUs away from its devices. site is the view, or is derived from it.
func (p *Pod) Score(ctx context.Context, node *v1.Node, view *fit.NodeView, site Site, q fit.Question, points int64) int64 {
	if p == nil || p.strict {
		return points
	}
	var a *alignment
	if site == Site(view) {
		a = p.alignOnView(ctx, node, view, q)
	} else {
		a = new(p.align(ctx, node, site, q))
	}
	switch {
	case !a.holds():
		return score.Apart(points)
	case view.HasLeavingPods() && view.Check(fit.Question{Signature: q.Signature.Anchored(a.Anchors), Quick: true, Budget: q.Budget}).Cause != fit.None:
		return score.AtRisk(points)
	}
	return points
}
