package gang

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
)

// Each member is charged to its node when it is reserved for real. It then goes through
// the other plugins' PreBind, which can take minutes to attach a device, or fail. No member
// is bound until enough are through that. Then each node's members are checked once more,
// as the node may have changed since the trial. Those that fit in only some orders of
// admission are bound in turns, each once the ones before it are admitted.

const (
	poll = 10 * time.Millisecond
	// maxAbsence is for how long the others wait for a member that failed to be placed again.
	maxAbsence = 30 * time.Second
	// maxQuorum is for how long members wait at Permit for one whose reservation failed. They
	// have no devices attached yet, and the stock limit is five minutes.
	maxQuorum = 5 * time.Second
	// maxPreBind is longer than the stock plugins wait for volumes and devices.
	maxPreBind = 15 * time.Minute
	// maxTurn is for how long a member waits for the admission of those before it.
	maxTurn = time.Minute
	// maxKeep is for how long nodes are kept for a member, from the first of its binding cycles that
	// fails. One that goes on failing gets that time again only after keepAgainAfter.
	maxKeep        = time.Minute
	keepAgainAfter = 10 * time.Minute
)

var (
	errTooFew     = errors.New("too few members of the pod group are ready to be bound")
	errNotAlone   = errors.New("a member that has to be admitted first is not on the node")
	errNoTurn     = errors.New("a member that has to come first was not admitted in time")
	errNodeFilled = errors.New("a node no longer has room for its members of the pod group")
)

// binding has one pod group's members, from their real reservations to the end of their
// binding cycles. They can come from several attempts. Gangs.mu guards it.
type binding struct {
	name  types.NamespacedName
	seats []*seat
	// sent has the members that were let go to be bound, and have not failed.
	sent sets.Set[types.UID]
	// anySent is set once a member may be bound. failed has the members that nodes are kept for.
	anySent bool
	failed  []types.UID
	// running is set while a goroutine looks after the seats.
	running bool
	// short is since when the framework has had too few members reserved.
	short time.Time
}

// seat is one member of a binding.
type seat struct {
	pod  *v1.Pod
	node string
	// signature is nil if the pod is not pinned.
	signature *fit.Signature
	// ready is when the pod came to our PreBind, and checked when it was last found to fit.
	ready, checked time.Time
	// after has the members that the kubelet must admit first.
	after []*seat

	// decided is closed once the pod may be bound, or else err says why not.
	decided chan struct{}
	err     error
	left    bool
}

func (s *seat) isOpen() bool {
	select {
	case <-s.decided:
		return false
	default:
		return true
	}
}

func (s *seat) wasSent() bool { return !s.isOpen() && s.err == nil }

func (s *seat) decide(err error) {
	if s.isOpen() {
		s.err = err
		close(s.decided)
	}
}

// Reserve charges the member to its node, after a trial in which the group fitted.
func (m *Member) Reserve(nodeName string) {
	m.seat = &seat{pod: m.pod, node: nodeName, decided: make(chan struct{})}
	if m.place != nil {
		m.seat.signature = m.charge
		m.claims.NotePredecessors(m.Cache.View(nodeName), fit.Question{Signature: m.signature, Budget: m.budget})
		m.Cache.Reserve(m.pod, m.charge, nodeName)
	}
	g, name := m.Gangs, waitlist.GroupOf(m.pod)
	g.mu.Lock()
	defer g.mu.Unlock()
	b := g.bindings[name]
	if b == nil {
		b = &binding{name: name, sent: sets.New[types.UID]()}
		g.bindings[name] = b
	}
	b.seats = append(b.seats, m.seat)
	if !b.running {
		b.running = true
		go g.run(b)
	}
}

// PreBind waits until the member may be bound.
func (m *Member) PreBind(ctx context.Context) error {
	m.Gangs.mu.Lock()
	m.seat.ready = time.Now()
	m.Gangs.mu.Unlock()
	select {
	case <-m.seat.decided:
		return m.seat.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Leave ends the member's binding cycle, and tells whether its binding was sent.
func (m *Member) Leave(failed bool) (sent bool) {
	g, s := m.Gangs, m.seat
	if s == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	b := g.bindings[waitlist.GroupOf(m.pod)]
	sent = s.wasSent()
	if failed {
		g.keepNodeFor(b, s)
		b.sent.Delete(m.pod.UID)
	}
	s.decide(errTooFew)
	s.left = failed
	b.seats = slices.DeleteFunc(b.seats, func(other *seat) bool { return other == s })
	if len(b.seats) == 0 {
		delete(g.bindings, b.name)
		if _, _, bound := g.countsOf(b); !b.anySent && len(bound) == 0 {
			g.Cache.StopKeepingFor(b.failed...) // The whole group starts again, and may go elsewhere.
		}
	}
	return sent
}

// keepNodeFor holds the room of a member that has failed, unless the group has been given up.
func (g *Gangs) keepNodeFor(b *binding, s *seat) {
	givenUp := errors.Is(s.err, errTooFew) || errors.Is(s.err, errNodeFilled) ||
		errors.Is(s.err, errNotAlone) && !slices.ContainsFunc(s.after, func(earlier *seat) bool { return earlier.left })
	if minCount, _, _ := g.countsOf(b); s.signature == nil || givenUp || minCount <= 1 {
		return
	}
	if time.Since(g.firstFailed[s.pod.UID]) > keepAgainAfter {
		g.firstFailed[s.pod.UID] = time.Now()
	}
	if left := maxKeep - time.Since(g.firstFailed[s.pod.UID]); left > 0 {
		g.Cache.KeepFor(s.node, s.pod.UID, left)
		b.failed = append(b.failed, s.pod.UID)
	}
}

// countsOf returns how many members a group needs, how many the framework has reserved or
// seen bound, and those that it has seen bound. A group that is gone never has enough.
func (g *Gangs) countsOf(b *binding) (minCount, scheduled int, bound sets.Set[types.UID]) {
	manager := g.Handle.PodGroupManager()
	group, err := manager.PodGroups().Get(b.name.Namespace, b.name.Name)
	state, stateErr := manager.PodGroupStates().Get(b.name.Namespace, b.name.Name)
	if err != nil || stateErr != nil {
		return 1, 0, nil
	}
	if gang := group.Spec.SchedulingPolicy.Gang; gang != nil {
		minCount = int(gang.MinCount)
	}
	return minCount, state.ScheduledPodsCount(), state.AssignedPods()
}

// run looks after a binding for as long as any of its seats is open.
func (g *Gangs) run(b *binding) {
	for {
		g.mu.Lock()
		waiting := slices.DeleteFunc(slices.Clone(b.seats), func(s *seat) bool { return !s.isOpen() })
		b.running = len(waiting) > 0
		running, enough := b.running, b.running && g.hasEnough(b, waiting)
		g.mu.Unlock()
		if !running {
			return
		}
		if enough {
			g.check(waiting)
			g.send(b, waiting)
		}
		time.Sleep(poll)
	}
}

// hasEnough tells whether enough members are ready or bound. It gives the group up if they are not going to be.
func (g *Gangs) hasEnough(b *binding, waiting []*seat) bool {
	minCount, scheduled, bound := g.countsOf(b)
	through, longest := bound.Union(b.sent), time.Duration(0)
	for _, s := range waiting {
		if !s.ready.IsZero() {
			through.Insert(s.pod.UID)
			longest = max(longest, time.Since(s.ready))
		}
	}
	// Once a member may be bound, the sooner the others follow the better.
	if scheduled > 0 && longest > 0 && (len(through) >= minCount || slices.ContainsFunc(waiting, func(s *seat) bool { return !s.checked.IsZero() })) {
		return true
	}
	if scheduled >= minCount {
		b.short = time.Time{}
	} else if b.short.IsZero() {
		b.short = time.Now()
	}
	limit := maxQuorum
	if slices.ContainsFunc(waiting, func(s *seat) bool { return g.Handle.GetWaitingPod(s.pod.UID) == nil }) {
		limit = maxAbsence
	}
	if longest > maxPreBind || !b.short.IsZero() && time.Since(b.short) > limit {
		b.short = time.Time{}
		for _, s := range waiting {
			s.decide(errTooFew)
			g.Handle.RejectWaitingPod(s.pod.UID)
		}
	}
	return false
}

// check tests the members that are new to the binding, node by node, and gives them their turns.
// If some no longer fit, none of them is bound. Only run's goroutine writes checked and after.
func (g *Gangs) check(waiting []*seat) {
	fresh := slices.DeleteFunc(slices.Clone(waiting), func(s *seat) bool { return !s.checked.IsZero() })
	byNode, after := map[string][]*seat{}, map[*seat][]*seat{}
	for _, s := range fresh {
		if s.signature != nil {
			byNode[s.node] = append(byNode[s.node], s)
		}
	}
	var err error
	for nodeName, seats := range byNode {
		signatures := make([]*fit.Signature, len(seats))
		for i, s := range seats {
			signatures[i] = s.signature
		}
		group, verdict := fit.GroupOf(g.Cache.View(nodeName).BeforeReserving(uidsOf(seats)...), fit.Question{}, signatures)
		if group == nil {
			err = fmt.Errorf("%w: on %s, %s", errNodeFilled, nodeName, verdict.Message)
			break
		}
		for i, own := range group.Turns {
			for k, turn := range group.Turns {
				if 0 < turn && turn < own {
					after[seats[i]] = append(after[seats[i]], seats[k])
				}
			}
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range fresh {
		s.checked, s.after = time.Now(), after[s]
		if err != nil {
			s.decide(err)
		}
	}
}

func uidsOf(seats []*seat) []types.UID {
	uids := make([]types.UID, len(seats))
	for i, s := range seats {
		uids[i] = s.pod.UID
	}
	return uids
}

// send lets each member go whose turn has come.
func (g *Gangs) send(b *binding, waiting []*seat) {
	for _, s := range waiting {
		view := g.Cache.View(s.node)
		g.mu.Lock()
		isTurn, err := s.isTurn(view)
		g.mu.Unlock()
		if isTurn && s.signature != nil && (len(s.after) > 0 || time.Since(s.checked) > time.Second) {
			// The node may have changed while the member waited. Those with later turns are not coming yet.
			later := slices.DeleteFunc(slices.Clone(waiting), func(other *seat) bool { return other != s && !slices.Contains(other.after, s) })
			if verdict := view.BeforeReserving(uidsOf(later)...).Check(fit.Question{Signature: s.signature}); !verdict.Fits() && !verdict.HitLimit() {
				err = fmt.Errorf("%w: on %s, %s", errNodeFilled, s.node, verdict.Message)
			}
		}
		if isTurn || err != nil {
			g.mu.Lock()
			if s.decide(err); s.wasSent() && !s.left {
				b.sent.Insert(s.pod.UID)
				b.anySent = true
			}
			g.mu.Unlock()
		}
	}
}

// isTurn tells whether the member is ready, and the kubelet has admitted all that come before it.
func (s *seat) isTurn(view *fit.NodeView) (bool, error) {
	if !s.isOpen() || s.ready.IsZero() {
		return false, nil
	}
	admitted := true
	for _, earlier := range s.after {
		at := slices.IndexFunc(view.Pods, func(pod fit.Pod) bool { return pod.UID == earlier.pod.UID && !pod.Ended })
		if at < 0 || earlier.left {
			// Going ahead could take the zone that it needs when it is tried again.
			return false, errNotAlone
		}
		admitted = admitted && (view.Pods[at].Admitted || view.Pods[at].Holds != nil)
	}
	if !admitted && time.Since(s.checked) > maxTurn {
		return false, errNoTurn
	}
	return admitted, nil
}
