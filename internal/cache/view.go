package cache

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/numa"
)

// memoSize is how many shapes a view remembers its answers for.
const memoSize = 32

// memo is a view's answers for the shape that last asked. Each names its shape.
type memo struct {
	verdict atomic.Pointer[Verdict]
	score   atomic.Uint64
}

// View is a node at one moment. It never changes, and is safe for concurrent use.
type View struct {
	Name string
	// Slot is a small number that no other node has while this one exists.
	Slot int
	// Snapshot is nil if the node has no topology, or if Fault is set.
	Snapshot *nrt.Snapshot
	// Fault says why the node's topology cannot be read.
	Fault error
	// Rebooked is set if the view differs from the one before it only by a
	// reservation that was made or taken back.
	Rebooked bool

	options *Options
	// closed is set if pinned pods must wait for the node to get a topology.
	closed  bool
	braked  []string
	arrived orders.Tick

	// pods has those that want or hold something; unseen, the snapshot's
	// entries for pods that the cache does not know.
	pods   []record
	unseen []*nrt.Pod

	history orders.History
	// admitted has the pod of each admission in history.
	admitted []types.UID
	inFlight int

	memos [memoSize]memo

	likelyOnce   sync.Once
	likely       *numa.State
	forecastOnce sync.Once
	forecast     orders.Forecast
}

// Judge is Check for a view that may be nil, as View returns for a node that
// the cache has not heard of.
func (c *Cache) Judge(v *View, s *Shape) *Verdict {
	if v == nil {
		v = &View{closed: c.options.MissingTopology != Allow}
	}
	return v.Check(s)
}

// Check tells whether a pod of the given shape may be bound to the node. When
// the pod fits a settled node, or was asked about before, it takes no lock and
// does not allocate.
func (v *View) Check(s *Shape) *Verdict {
	verdict := v.Glance(s)
	if verdict.Unproven {
		verdict = v.conclude(s, v.history.Check(s.Pod))
		v.memos[s.id%memoSize].verdict.Store(verdict)
	}
	return verdict
}

// Glance is Check without a long walk. Its refusals are Check's, but where only
// a long walk could tell, it passes the pod as Unproven.
func (v *View) Glance(s *Shape) *Verdict {
	memo := &v.memos[s.id%memoSize].verdict
	verdict := memo.Load()
	if verdict == nil || verdict.shape != s {
		verdict = v.glance(s)
		memo.Store(verdict)
	}
	return verdict
}

func (v *View) glance(s *Shape) *Verdict {
	if verdict := v.barrier(s); verdict != nil {
		return verdict
	}
	h := &v.history
	if len(h.Admissions)+len(h.Releases) == 0 {
		return v.conclude(s, v.admitSettled(s))
	}
	if h.SurelyFits(s.Pod) {
		return &s.fits
	}
	// A refusal in the likeliest order is quick to find, and its reason is the
	// one that will still hold when the node has settled.
	if likely := v.likelyState(); likely != nil {
		if result := v.checkAt(likely, s); result.Outcome != orders.Fits {
			return v.conclude(s, result)
		}
	}
	if !h.Short() {
		return &s.unproven
	}
	return v.conclude(s, h.Check(s.Pod))
}

func (v *View) conclude(s *Shape, result orders.Result) *Verdict {
	if result.Outcome == orders.Fits {
		return &s.fits
	}
	empty := v.Snapshot.Machine.Empty()
	return s.verdict(result, v.checkAt(&empty, s).Outcome != orders.Fits)
}

// checkAt judges a pod as if the node were settled in the given state.
func (v *View) checkAt(state *numa.State, s *Shape) orders.Result {
	settled := orders.History{Machine: v.Snapshot.Machine, State: state}
	return settled.Check(s.Pod)
}

// barrier returns the verdict if it does not depend on what is free, or else nil.
func (v *View) barrier(s *Shape) *Verdict {
	switch {
	case v.Fault != nil:
		return s.invalid(v.Fault)
	case v.Snapshot == nil && (v.closed || s.Standard != numa.Split):
		return s.refuse(refusalKey{cause: NoTopology, hopeless: true})
	case slices.Contains(v.braked, s.Demand.Key()):
		return s.refuse(refusalKey{cause: Braked})
	case v.Snapshot == nil || !v.Snapshot.Machine.Wants(s.Demand):
		return &s.fits
	case v.options.OneInFlight && v.inFlight > 0:
		return s.refuse(refusalKey{cause: InFlight})
	}
	return nil
}

// State returns the likeliest state of the node once the pods in flight are
// admitted and those that ended are released. It is nil without a Snapshot,
// and must not be changed.
func (v *View) State() *numa.State {
	if v.Snapshot == nil {
		return nil
	}
	return cmp.Or(v.likelyState(), &v.Snapshot.State)
}

func (v *View) likelyState() *numa.State {
	v.likelyOnce.Do(func() { v.likely = v.history.Likely() })
	return v.likely
}

func (v *View) outlook() *orders.Forecast {
	v.forecastOnce.Do(func() { v.forecast = v.history.Forecast() })
	return &v.forecast
}

// InFlight returns the number of live pods that are charged on top of the snapshot.
func (v *View) InFlight() int { return v.inFlight }
