// Package earmark keeps small pods from starving a large one. A pod that has
// waited too long is nominated for the node that is closest to fitting it. The
// rule for nominated pods then keeps others out while that node drains. Nobody
// is evicted.
package earmark

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// wakeAgainAfter is when a pod is woken once more if no Decide has followed. The
// scheduler's queue ignores some wake-ups, and an attempt can end in an error.
const wakeAgainAfter = 10 * time.Second

// maxRest is for how long a node that did not drain in time is open to every pod, if the timeout
// is not shorter. Without that, a line of large pods would keep it closed for good.
const maxRest = 30 * time.Second

// Policy says when and for how long nodes are earmarked.
type Policy struct {
	// After is how long a pod must have existed.
	After time.Duration
	// Timeout is how long one earmark lasts.
	Timeout time.Duration
	// MaxNodesPercent bounds the share of earmarked nodes. One node is always allowed.
	MaxNodesPercent int
}

// Attempt is a scheduling attempt that found no node, and nobody to preempt.
type Attempt struct {
	Pod      *v1.Pod
	Question fit.Question
	Policy   Policy
	Cluster  Cluster
}

// Result says how an earmark ended.
type Result string

// The results.
const (
	Scheduled Result = "scheduled" // the pod was bound, to that node or another
	Expired   Result = "expired"
	Cancelled Result = "cancelled" // the pod was deleted or preempted others, or the node can no longer drain far enough
)

// Options configures a Keeper. The functions must not call the keeper.
type Options struct {
	Clock clock.PassiveClock
	// Current returns the latest copy of a pod, or nil if the pod is gone.
	Current func(*v1.Pod) *v1.Pod
	// Began is told of each new earmark, and of how many pods have to end on its node.
	Began func(pod *v1.Pod, e podinfo.Earmark, inTheWay int)
	// Ended is told of the end of each earmark.
	Ended func(pod *v1.Pod, e podinfo.Earmark, result Result)
}

// Keeper has the earmarks, and the pods that wait for one. It is safe for concurrent use.
type Keeper struct {
	options Options

	mu      sync.Mutex
	waiters map[types.UID]*waiter
	// nodes has the names of the earmarked nodes.
	nodes map[string]bool
	// expired has, by node, when its last earmark expired.
	expired map[string]time.Time
}

// waiter is a pod that has found no node.
type waiter struct {
	pod *v1.Pod
	// since is when the pod was created, or when its last earmark expired.
	since time.Time
	// notBefore is the earliest time for the pod's next earmark.
	notBefore time.Time
	// wakeAt is when the pod needs another attempt.
	wakeAt time.Time
	// woken is set from then until that attempt.
	woken bool
	// inLine is set while only the bound on earmarked nodes is in the pod's way.
	inLine bool
	// maxNodes is that bound, as of the pod's last attempt.
	maxNodes int
	// tried has the nodes that did not drain in time.
	tried []string

	// earmark has no Node while the pod has none.
	earmark podinfo.Earmark
	// shown is set once the pod's status has shown the earmark's node.
	shown bool
}

// New returns an empty keeper.
func New(options Options) *Keeper {
	return &Keeper{options: options, waiters: map[types.UID]*waiter{}, nodes: map[string]bool{}, expired: map[string]time.Time{}}
}

// Len returns the number of earmarked nodes.
func (k *Keeper) Len() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.nodes)
}

// Decide returns the earmark that a pod should have from now on, if any.
func (k *Keeper) Decide(a Attempt) (podinfo.Earmark, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, w := k.options.Clock.Now(), k.waiters[a.Pod.UID]
	maxNodes := max(1, a.Cluster.Size()*a.Policy.MaxNodesPercent/100)
	if w == nil {
		created := a.Pod.CreationTimestamp.Time
		w = &waiter{since: created, notBefore: created.Add(a.Policy.After)}
		k.waiters[a.Pod.UID] = w
		// Take over from the last leader.
		if e, ok := podinfo.EarmarkOf(a.Pod); ok && !k.nodes[e.Node] && len(k.nodes) < maxNodes {
			if latest := a.deadline(now); e.Until.After(latest) {
				e.Until = latest
			}
			w.earmark, k.nodes[e.Node] = e, true
		}
	}
	w.pod, w.maxNodes, w.inLine, w.woken = a.Pod, maxNodes, false, false

	k.expire(w, now)
	switch e := w.earmark; {
	case e.Node == "":
	case !a.canDrain(e.Node):
		k.end(w, Cancelled)
	default:
		w.wakeAt = e.Until
		return e, true
	}

	switch {
	case now.Before(w.notBefore):
		w.wakeAt = w.notBefore
	case !k.hasTurn(w):
		w.inLine, w.wakeAt = true, now
	default:
		k.begin(w, &a, now)
	}
	return w.earmark, w.earmark.Node != ""
}

// begin earmarks the closest node, if there is one.
func (k *Keeper) begin(w *waiter, a *Attempt, now time.Time) {
	w.wakeAt = a.deadline(now)
	maps.DeleteFunc(k.expired, func(_ string, at time.Time) bool { return now.Sub(at) >= min(maxRest, a.Policy.Timeout) })
	node, inTheWay := a.closest(func(name string) bool {
		return k.nodes[name] || !k.expired[name].IsZero() || slices.Contains(w.tried, name)
	})
	switch {
	case node != "":
		w.earmark, w.shown, k.nodes[node] = podinfo.Earmark{Node: node, Until: w.wakeAt}, false, true
		k.options.Began(w.pod, w.earmark, inTheWay)
	case len(w.tried) > 0:
		// Every node has been tried. A pause before the next round keeps the pod from
		// closing its only node for good.
		w.tried, w.notBefore = nil, w.wakeAt
	case len(k.expired) > 0:
		w.wakeAt = now.Add(min(maxRest, a.Policy.Timeout))
	}
}

// expire ends an earmark whose deadline has passed.
func (k *Keeper) expire(w *waiter, now time.Time) {
	if e := w.earmark; e.Node != "" && !now.Before(e.Until) {
		w.since, w.tried, k.expired[e.Node] = now, append(w.tried, e.Node), now
		k.end(w, Expired)
	}
}

func (k *Keeper) end(w *waiter, result Result) {
	if e := w.earmark; e.Node != "" {
		delete(k.nodes, e.Node)
		w.earmark = podinfo.Earmark{}
		k.options.Ended(w.pod, e, result)
	}
}

// hasTurn tells whether the bound leaves a node for a pod, after those ahead of it in line.
func (k *Keeper) hasTurn(w *waiter) bool {
	free := w.maxNodes - len(k.nodes)
	for _, other := range k.waiters {
		if free <= 0 {
			break
		}
		if other.inLine && lineOrder(other, w) < 0 {
			free--
		}
	}
	return free > 0
}

// lineOrder puts the highest priority first, and then the longest wait.
func lineOrder(a, b *waiter) int {
	return cmp.Or(
		cmp.Compare(ptr.Deref(b.pod.Spec.Priority, 0), ptr.Deref(a.pod.Spec.Priority, 0)),
		a.since.Compare(b.since),
		cmp.Compare(a.pod.UID, b.pod.UID),
	)
}

// Forget drops a pod that needs no earmark any more, and cancels the one it has.
func (k *Keeper) Forget(uid types.UID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if w := k.waiters[uid]; w != nil {
		k.end(w, Cancelled)
		delete(k.waiters, uid)
	}
}

// Due drops the pods that no longer wait. It returns, by UID, those that need
// another attempt because their time or their turn has come.
func (k *Keeper) Due() map[string]*v1.Pod {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, due := k.options.Clock.Now(), map[string]*v1.Pod{}
	maps.DeleteFunc(k.waiters, func(_ types.UID, w *waiter) bool { return !k.stillWaits(w) })
	wake := func(w *waiter) {
		if !now.Before(w.wakeAt) {
			// A pod that the queue holds back must not keep its place in line.
			w.inLine = w.inLine && !w.woken
			due[string(w.pod.UID)], w.wakeAt, w.woken = w.pod, now.Add(wakeAgainAfter), true
		}
	}
	var line []*waiter
	for _, w := range k.waiters {
		switch {
		case !w.inLine:
			wake(w)
		case len(k.nodes) < w.maxNodes:
			line = append(line, w)
		}
	}
	slices.SortFunc(line, lineOrder)
	for ahead, w := range line {
		if len(k.nodes)+ahead < w.maxNodes {
			wake(w)
		}
	}
	return due
}

// stillWaits compares a waiter with its pod, and ends an earmark that is over.
func (k *Keeper) stillWaits(w *waiter) bool {
	pod := k.options.Current(w.pod)
	switch {
	case pod == nil:
		k.end(w, Cancelled)
		return false
	case pod.Spec.NodeName != "":
		k.end(w, Scheduled)
		return false
	case pod.DeletionTimestamp != nil:
		// The scheduler makes no more attempts for it.
		k.end(w, Cancelled)
		return false
	case w.earmark.Node != "" && !k.options.Clock.Now().Before(w.earmark.Until):
		k.expire(w, k.options.Clock.Now())
	case w.earmark.Node == "":
		// A pod that has preempted others must not keep its place in line.
		w.inLine = w.inLine && pod.Status.NominatedNodeName == ""
	case pod.Status.NominatedNodeName == w.earmark.Node:
		w.shown = true
	case w.shown:
		// Preemption has nominated the pod elsewhere, or given the node to another pod.
		k.end(w, Cancelled)
		w.wakeAt = time.Time{}
	}
	return true
}

// deadline returns the end of an earmark that begins now, in the whole seconds that a
// pod's status can hold. A new leader must round alike, or it would shorten one.
func (a *Attempt) deadline(now time.Time) time.Time {
	return now.Add(a.Policy.Timeout + time.Second - 1).Truncate(time.Second)
}
