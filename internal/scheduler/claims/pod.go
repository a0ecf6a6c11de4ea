package claims

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/dra"
	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
)

// Pod is one pod's claims in one scheduling attempt. A nil *Pod has nothing to align.
type Pod struct {
	aligner   *Aligner
	pod       *v1.Pod
	request   *dra.Request
	inventory *dra.Inventory
	strict    bool

	reservation
}

// Strict tells whether the pod waits rather than run apart from its devices.
func (p *Pod) Strict() bool { return p != nil && p.strict }

// Site is what a pod lands in: a node's view, or that with other members of its pod group.
type Site interface {
	Check(fit.Question) *fit.Verdict
	Landing(fit.Question) (fit.Landing, bool)
}

// Check takes the site's verdict on a pod's CPUs. For a strict pod it also requires that
// they land beside the pod's devices.
func (p *Pod) Check(ctx context.Context, node *v1.Node, site Site, q fit.Question, verdict *fit.Verdict) *fit.Verdict {
	if !p.Strict() || verdict.Refuses() {
		return verdict
	}
	a := p.align(ctx, node, site, q)
	return a.insist(site, q)
}

// Score returns the points of a verdict. They are lower if the pod would be apart on the node, or if a
// pod that is leaving could draw its CPUs away from its devices. site is the view, or is derived from it.
func (p *Pod) Score(ctx context.Context, node *v1.Node, view *fit.NodeView, site Site, q fit.Question, verdict *fit.Verdict) int64 {
	if p == nil {
		return verdict.Score
	}
	points := view.ScoreWithClaims(verdict)
	if p.strict {
		return points
	}
	a := p.align(ctx, node, site, q)
	switch {
	case a.Result == dra.Apart && !a.Far:
		return score.AtRisk(points)
	case !a.holds():
		return score.Apart(points)
	case view.HasLeavingPods() && view.Check(fit.Question{Signature: q.Signature.Anchored(a.Anchors), Quick: true, Budget: q.Budget}).Cause != fit.None:
		return score.AtRisk(points)
	}
	return points
}

// alignment is how close a pod's devices can get to its CPUs on one node.
type alignment struct {
	*dra.Answer
	question dra.Question
	// err says why the alignment could not be worked out. The Answer is then Unjudged.
	err error
}

var errNoLanding = errors.New("the NUMA zones of the pod's CPUs cannot be told yet, so its claims cannot be aligned")

// ask returns the alignment with only its question, or with an error.
func (p *Pod) ask(node *v1.Node, site Site, q fit.Question) alignment {
	landing, landed := site.Landing(q)
	a := alignment{Answer: &dra.Answer{}, question: dra.Question{Request: p.request, Node: node, Landing: landing, Strict: p.strict, Budget: q.Budget}}
	if !landed {
		a.err = errNoLanding
	}
	return a
}

func (p *Pod) align(ctx context.Context, node *v1.Node, site Site, q fit.Question) alignment {
	a := p.ask(node, site, q)
	if a.err == nil {
		a.take(p.inventory.Align(ctx, a.question))
	}
	return a
}

// plan completes an alignment from ask, and also returns the devices.
func (a *alignment) plan(ctx context.Context, inventory *dra.Inventory) []dra.Pick {
	if a.err != nil || a.question.Moot() {
		return nil
	}
	answer, picks, err := inventory.PickDevices(ctx, a.question)
	a.take(answer, err)
	return picks
}

func (a *alignment) take(answer *dra.Answer, err error) {
	if a.err = err; err == nil {
		a.Answer = answer
	}
}

// holds tells whether nothing speaks against the node.
func (a *alignment) holds() bool {
	return a.err == nil && (a.Result == dra.Aligned || a.Result == dra.Unknown)
}

// insist returns the verdict on a strict pod, which has to land beside its devices in every order of events.
func (a *alignment) insist(site Site, q fit.Question) *fit.Verdict {
	if a.holds() {
		q.Signature, q.Scorer = q.Signature.Anchored(a.Anchors), nil
		if verdict := site.Check(q); verdict.Cause != fit.Misaligned {
			return verdict
		}
	}
	switch {
	case errors.Is(a.err, dra.ErrOverBudget):
		return q.Signature.OverBudget()
	case a.err != nil:
		return &fit.Verdict{Finding: fit.Finding{Cause: fit.DevicesApart, Refusal: numa.Refusal{Rule: numa.RuleTooComplex}}, Message: a.err.Error()}
	}
	return &fit.Verdict{Finding: fit.Finding{Cause: fit.DevicesApart}, Message: a.Message(a.question)}
}

// Sequence supposes that several pods get their devices on one node, one after another.
// The zero value is ready for the first pod.
type Sequence struct {
	// inventory is the first pod's, which has none of the others' devices.
	inventory *dra.Inventory
	picks     []dra.Pick
}

// Next picks one more pod's devices. It returns the signature with which the pod joins
// the site, or nil and a refusal.
func (s *Sequence) Next(ctx context.Context, p *Pod, node *v1.Node, site Site, q fit.Question) (*fit.Signature, *fit.Verdict) {
	if p == nil {
		return q.Signature, nil
	}
	if s.inventory == nil {
		s.inventory = p.inventory
	}
	a := p.ask(node, site, q)
	a.question.Request = p.request.After(s.picks)
	s.picks = append(s.picks, a.plan(ctx, s.inventory.After(node, s.picks))...)
	if !p.strict {
		return q.Signature, nil
	}
	if verdict := a.insist(site, q); !verdict.Fits() {
		return nil, verdict
	}
	return q.Signature.Anchored(a.Anchors), nil
}

// nowhere is an anchor that no placement satisfies.
var nowhere = []orders.Anchor{{Zones: ^numa.Mask(0)}}

// AsNominee returns the signature with which the pod keeps a node that it is nominated
// for. Until a strict pod can be aligned there, it counts as not fitting yet.
func (p *Pod) AsNominee(ctx context.Context, node *v1.Node, view *fit.NodeView, q fit.Question) *fit.Signature {
	if a := p.align(ctx, node, view, q); a.holds() {
		return q.Signature.Anchored(a.Anchors)
	}
	return q.Signature.Anchored(nowhere)
}
