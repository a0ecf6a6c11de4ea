// Package fleet sums up the cluster for the scheduler's metrics: how much room the
// nodes have, which pinned pods wait for it, and how the running pods are aligned.
//
// Its handler of pod events only files each pod under its node. A node's sums are
// worked out when somebody asks, and are kept until the node changes.
package fleet

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/utils/clock"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/placement/claims"
)

// Options configures a Fleet.
type Options struct {
	Nodes corelisters.NodeLister
	// View returns a node's current view.
	View func(nodeName string) *fit.NodeView
	// DRA returns the cluster's slices, classes and claims.
	DRA func() *claims.Objects
	// PoolLabel is the label of nodes by which Room.Pools goes, or "".
	PoolLabel string
	// Report puts an event on a pod. If it returns false, it is called again later.
	Report func(context.Context, Fault) bool
	// Ours tells this scheduler's profiles from others.
	Ours func(schedulerName string) bool
	// Leading tells whether this replica is the one that counts and reports.
	Leading func() bool
	Clock   clock.PassiveClock
}

// Fleet follows the pods. It is safe for concurrent use.
type Fleet struct {
	options Options

	mu sync.Mutex
	// hosts has the nodes that have pods.
	hosts   map[string]*host
	waiting map[types.UID]waiter
	// unbound has every pod with no node, whichever scheduler it waits for.
	unbound map[types.UID]*unboundPod
	audited map[string]int
	// shared has one copy of the requests that many pods have in common.
	shared map[requestsKey]placement.Amounts

	// scraping guards the fields below, which only Room uses.
	scraping sync.Mutex
	rooms    map[string]*nodeRoom
	sim      placement.Simulator

	// audits is used only by RunAudits.
	audits map[string]*nodeAudit
}

// unboundPod is replaced when its pod changes. Only Room reads or sets its shape.
type unboundPod struct {
	pod   *v1.Pod
	shape placement.ShapeKey
}

// host is the pods that are bound to one node.
type host struct {
	pods []*v1.Pod
	// requests and shapes have an entry for each pod, which is unset until it is needed.
	requests []placement.Amounts
	shapes   []placement.ShapeKey
	// changes counts the events of those pods.
	changes int
	// totals is nil if the pods' requests have changed since it was made.
	totals *placement.Node
}

func (h *host) index(pod *v1.Pod) int {
	return slices.IndexFunc(h.pods, func(other *v1.Pod) bool { return other.UID == pod.UID })
}

// New returns a fleet that knows no pods yet.
func New(options Options) *Fleet {
	return &Fleet{options: options, hosts: map[string]*host{}, waiting: map[types.UID]waiter{}, unbound: map[types.UID]*unboundPod{}}
}

// PodChanged takes a pod from the watch. old is nil for a pod that is new to it.
func (f *Fleet) PodChanged(old, pod *v1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if pod.Spec.NodeName == "" {
		f.unbound[pod.UID] = &unboundPod{pod: pod}
		f.noteWaiting(old, pod)
		return
	}
	h := f.hosts[pod.Spec.NodeName]
	if h == nil {
		h = &host{}
		f.hosts[pod.Spec.NodeName] = h
	}
	h.changes++
	i := -1
	if old != nil && old.Spec.NodeName != "" {
		i = h.index(pod)
	}
	if i < 0 {
		h.pods, h.requests, h.totals = append(h.pods, pod), append(h.requests, nil), nil
		h.shapes = append(h.shapes, placement.ShapeKey{})
		delete(f.unbound, pod.UID)
		f.noteBound(pod)
		return
	}
	// A resize begins with a new generation, and ends with the removal of a condition.
	if old, h.pods[i] = h.pods[i], pod; old.Generation != pod.Generation || len(old.Status.Conditions) > len(pod.Status.Conditions) {
		h.requests[i], h.totals = nil, nil
	}
	if h.requests[i] == nil || old.Annotations[fit.AlignmentAnnotation] != pod.Annotations[fit.AlignmentAnnotation] {
		h.shapes[i] = placement.ShapeKey{}
	}
}

// PodDeleted takes a pod that has left the watch.
func (f *Fleet) PodDeleted(pod *v1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.waiting, pod.UID)
	delete(f.unbound, pod.UID)
	if h := f.hosts[pod.Spec.NodeName]; h != nil {
		if i := h.index(pod); i >= 0 {
			h.pods, h.requests, h.totals = slices.Delete(h.pods, i, i+1), slices.Delete(h.requests, i, i+1), nil
			h.shapes, h.changes = slices.Delete(h.shapes, i, i+1), h.changes+1
		}
		if len(h.pods) == 0 {
			delete(f.hosts, pod.Spec.NodeName)
		}
	}
}

// Nodes yields those nodes, with their totals, whose views pass a test. It leaves
// out their Pods.
func (f *Fleet) Nodes(test func(*fit.NodeView) bool) iter.Seq[*placement.Node] {
	return func(yield func(*placement.Node) bool) {
		for _, object := range f.nodeObjects() {
			if view := f.options.View(object.Name); test(view) && !yield(withView(f.totalsOf(object), object, view)) {
				return
			}
		}
	}
}

func (f *Fleet) nodeObjects() []*v1.Node {
	objects, _ := f.options.Nodes.List(labels.Everything()) // A lister never fails.
	return objects
}

// totalsOf returns a node with nothing but what is left of its totals. It returns
// the same pointer for as long as those stay the same, or nil if the node has no pods.
func (f *Fleet) totalsOf(object *v1.Node) *placement.Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.hosts[object.Name]
	if h == nil {
		return nil
	}
	if h.totals == nil || h.totals.Object != object {
		for i, pod := range h.pods {
			if h.requests[i] == nil {
				h.requests[i] = f.share(placement.RequestsOf(pod))
			}
		}
		h.totals = placement.NewNodeFromRequests(placement.NodeInfo{Name: object.Name, Object: object}, h.requests)
	}
	return h.totals
}

// maxShared bounds the table of shared requests. A full table starts afresh.
const maxShared = 4096

// requestsKey tells most requests apart.
type requestsKey struct {
	cpu, memory int64
	resources   int
}

// share returns an earlier map with the same requests, if it has one.
func (f *Fleet) share(requests placement.Amounts) placement.Amounts {
	key := requestsKey{requests[v1.ResourceCPU], requests[v1.ResourceMemory], len(requests)}
	if earlier := f.shared[key]; maps.Equal(earlier, requests) {
		return earlier
	}
	if f.shared == nil || len(f.shared) >= maxShared {
		f.shared = map[requestsKey]placement.Amounts{}
	}
	f.shared[key] = requests
	return requests
}

// withView completes a result of totalsOf.
func withView(totals *placement.Node, object *v1.Node, view *fit.NodeView) *placement.Node {
	if totals == nil {
		return placement.NewNode(placement.NodeInfo{Name: object.Name, Object: object, View: view})
	}
	n := *totals
	n.View = view
	return &n
}

// devices indexes the DRA objects as they are now. A search for devices ends with the time for stranding.
func (f *Fleet) devices() *claims.Devices {
	objects := f.options.DRA()
	objects.SearchTimeout = strandingTime
	return claims.New(objects, nil)
}

func (f *Fleet) now() time.Time { return f.options.Clock.Now() }
