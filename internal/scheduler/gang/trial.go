package gang

import (
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/scheduler/preemption"
)

// trial lives in the pod group's cycle state. Its members come one after another, and
// Filter runs for many nodes at once.
type trial struct {
	*attempt
	// preempts is set for an attempt's second trial.
	preempts bool
	// nodes maps the name of each node that was tried to its *node.
	nodes    sync.Map
	reserved int
	// err is set once the choice of victims has to end with no eviction.
	err error
}

// Clone implements fwk.StateData. All members share the one trial.
func (t *trial) Clone() fwk.StateData { return t }

// node is a node as one trial sees it. Its view is the one that the trial first met.
type node struct {
	object *v1.Node
	live   *fit.NodeView
	// top has the members that are on the node.
	top *place
	// choice is set in the second trial.
	choice *preemption.Choice
	// final is top as it was when the last member came.
	final *place
}

// place is a node with some members on it.
type place struct {
	node *node
	// member came last, and before is the place without it. Both are nil on a node with no members.
	member *Member
	before *place
	group  *fit.Group
	// next is the latest answer for one more member. The one after it is most likely equivalent.
	next struct {
		signature *fit.Signature
		group     *fit.Group
		verdict   *fit.Verdict
	}
}

func (p *place) with(q fit.Question) (*fit.Group, *fit.Verdict) {
	if len(q.Nominated) > 0 {
		return p.group.With(q)
	}
	if next := &p.next; next.signature != q.Signature {
		next.signature = q.Signature
		next.group, next.verdict = p.group.With(q)
	}
	return p.next.group, p.next.verdict
}

// Check implements claims.Site.
func (p *place) Check(q fit.Question) *fit.Verdict {
	if p.member == nil {
		return p.group.Start().Check(q) // Views remember their verdicts from one attempt to the next.
	}
	_, verdict := p.with(q)
	return verdict
}

// Landing implements claims.Site.
func (p *place) Landing(q fit.Question) (fit.Landing, bool) { return p.group.Landing(q) }

// members returns the members in the order in which they came.
func (p *place) members() (members []*Member) {
	for ; p.member != nil; p = p.before {
		members = append(members, p.member)
	}
	slices.Reverse(members)
	return members
}

func (t *trial) find(nodeName string) *node {
	value, _ := t.nodes.Load(nodeName)
	n, _ := value.(*node)
	return n
}

func (m *Member) nodeOf(ctx context.Context, info fwk.NodeInfo) *node {
	n := m.find(info.Node().Name)
	if n != nil {
		return n
	}
	n = &node{object: info.Node(), live: m.Cache.View(info.Node().Name)}
	view := m.seenByMembers(n.live)
	if m.preempts {
		n.choice = m.choose(ctx, n.live, info)
		view = m.seenByMembers(n.choice.Emptied())
	}
	n.top = &place{node: n, group: fit.NewGroup(view)}
	m.nodes.Store(n.object.Name, n)
	return n
}

// seenByMembers opens a node that is kept for one of the group's members.
func (a *attempt) seenByMembers(view *fit.NodeView) *fit.NodeView {
	if len(view.KeptFor) > 0 && slices.ContainsFunc(a.waitingPods, func(pod *v1.Pod) bool { return slices.Contains(view.KeptFor, pod.UID) }) {
		return view.Reopened()
	}
	return view
}

// Filter checks the member on a node, beside those that the trial has put there. Its
// refusals count in no metric, since one attempt can ask once for every possible victim.
func (m *Member) Filter(ctx context.Context, q fit.Question, info fwk.NodeInfo) *fwk.Status {
	if m.placed && m.preempts {
		return m.reprieve(ctx, q)
	}
	n := m.nodeOf(ctx, info)
	verdict := m.claims.Check(ctx, n.object, n.top, q, n.top.Check(q))
	if verdict.Fits() {
		return nil
	}
	if !m.preempts && len(q.Nominated) == 0 {
		m.mu.Lock()
		m.refusals = append(m.refusals, refusal{n.top, verdict})
		m.mu.Unlock()
	}
	switch m.reserved {
	case 0:
		return fwk.NewStatus(fwk.Unschedulable, verdict.Message)
	case 1:
		return fwk.NewStatus(fwk.Unschedulable, "with 1 other member of its pod group placed, "+verdict.Message)
	}
	return fwk.NewStatus(fwk.Unschedulable, fmt.Sprintf("with %d other members of its pod group placed, %s", m.reserved, verdict.Message))
}

// Score rates the member's place on a node.
func (m *Member) Score(ctx context.Context, q fit.Question, info fwk.NodeInfo) int64 {
	n := m.nodeOf(ctx, info)
	return m.claims.Score(ctx, n.object, n.live, n.top, q, n.top.Check(q))
}

// Place is Reserve in a trial. Filter has just passed the node.
func (m *Member) Place(ctx context.Context, state fwk.CycleState, q fit.Question, nodeName string) *fwk.Status {
	m.reserved++
	switch {
	case m.placed:
		// The framework reserves the members again for each pod that it puts back.
	case m.claims == nil && (m.signature == nil || !m.signature.Demand.Pinned()):
		m.placed = true
	default:
		if status := m.takePlace(ctx, state, q, nodeName); status != nil {
			return status
		}
	}
	if m.place != nil {
		m.place.node.top = m.place
	}
	return nil
}

func (m *Member) takePlace(ctx context.Context, state fwk.CycleState, q fit.Question, nodeName string) *fwk.Status {
	info, err := m.Handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	n := m.nodeOf(ctx, info)
	if m.claims != nil {
		var verdict *fit.Verdict
		if q.Signature, verdict, err = m.claims.Choose(ctx, state, info, n.top, q); err != nil {
			return fwk.AsStatus(err)
		}
		if !verdict.Fits() {
			return fwk.NewStatus(fwk.Unschedulable, verdict.Message)
		}
	}
	if m.placed = !m.signature.Demand.Pinned(); m.placed {
		return nil // It has its devices, and needs no place in the zones.
	}
	group, verdict := n.top.with(q)
	if group == nil {
		return fwk.NewStatus(fwk.Unschedulable, verdict.Message)
	}
	m.placed, m.charge, m.refusals = true, q.Signature, nil
	m.place = &place{node: n, member: m, before: n.top, group: group}
	n.final = m.place
	return nil
}

// Unplace is Unreserve in a trial. The framework takes the members out last to first.
func (m *Member) Unplace() {
	m.reserved--
	if m.place != nil {
		m.place.node.top = m.place.before
	}
}
