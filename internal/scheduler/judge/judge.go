// Package judge compares numafit's predictions with what the kubelets do, for the
// pinned pods that other schedulers bind. That shows an operator what numafit
// would do, before any pod depends on it.
//
// The pod watch's handler only keeps the view that a node had just before a
// binding. A view never changes, so the prediction can be worked out later, on
// this package's own goroutine, once the kubelet has decided.
package judge

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

const (
	// maxBindings bounds each of three queues: the bindings that wait for their
	// kubelet, for the judge, and for an NRT.
	maxBindings = 4096
	// zonesPatience is how long an admitted pod gets to show up in an NRT.
	zonesPatience = time.Minute
)

// Options configures a Judge.
type Options struct {
	// View returns a node's current view.
	View func(nodeName string) *fit.NodeView
	// Nodes yields those nodes, with their totals, whose views pass a test.
	Nodes func(test func(*fit.NodeView) bool) iter.Seq[*placement.Node]
	// NewPod prepares a pod to be put to nodes.
	NewPod func(*v1.Pod) *placement.Pod
	// Ours tells this scheduler's profiles from others.
	Ours func(schedulerName string) bool
	// Leading tells whether this replica is the one that counts and reports.
	Leading func() bool
	// Report puts an event on a rejected pod.
	Report func(pod *v1.Pod, message string)
}

// Judge judges bindings. It is safe for concurrent use.
type Judge struct {
	Options
	// decided has the bindings that a kubelet has admitted, or may have rejected.
	decided chan *binding
	// searches limits the searches for another node, and with them the events.
	searches *rate.Limiter
	// unreported is used only by Run.
	unreported []landing

	mu sync.Mutex
	// open has the bindings whose kubelet has yet to decide. A standby keeps them
	// too, for when it takes over.
	open map[types.UID]*binding
}

type binding struct {
	// pod is as it was bound.
	pod *v1.Pod
	// before is the node's view just before the binding, or nil if that is not known.
	before *fit.NodeView
	// left is the watch's last word on a pod that left it without being seen admitted.
	left *v1.Pod
}

// landing is an admitted pod whose zones were predicted.
type landing struct {
	uid      types.UID
	node     string
	zones    numa.Mask
	deadline time.Time
}

// New returns a judge, which counts nothing until Run is called.
func New(options Options) *Judge {
	return &Judge{
		Options: options, open: map[types.UID]*binding{}, decided: make(chan *binding, maxBindings),
		searches: rate.NewLimiter(searchesPerSecond, searchBurst),
	}
}

// PodChanged takes a pod from the watch, and must get it before the cache does.
// old is nil for a pod that is new to the watch. listed is set if the pod comes from
// the list that follows a broken watch, so that the time of its binding is unknown.
//
// A pod that is bound when it first shows is not judged. Either it was created with
// a node name, and no scheduler had a choice, or it is older than the watch.
func (j *Judge) PodChanged(old, pod *v1.Pod, listed bool) {
	if old == nil || pod.Spec.NodeName == "" {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if old.Spec.NodeName == "" && !j.Ours(pod.Spec.SchedulerName) && podinfo.Pinned(pod) {
		if len(j.open) >= maxBindings {
			j.drop()
			return
		}
		b := &binding{pod: pod}
		if !listed {
			b.before = j.View(pod.Spec.NodeName)
		}
		j.open[pod.UID] = b
	}
	if b := j.open[pod.UID]; b != nil && podinfo.Admitted(pod) {
		j.decide(b)
	}
}

// PodDeleted takes a pod that has left the watch: it was deleted, or it has ended.
func (j *Judge) PodDeleted(pod *v1.Pod) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if b := j.open[pod.UID]; b != nil {
		b.left = pod
		j.decide(b)
	}
}

// decide hands a binding over to Run. It never blocks.
func (j *Judge) decide(b *binding) {
	delete(j.open, b.pod.UID)
	if !j.Leading() {
		return
	}
	select {
	case j.decided <- b:
	default:
		j.drop()
	}
}

func (j *Judge) drop() {
	if j.Leading() {
		dropped.Inc()
	}
}

// LastState reads a pod that has left the watch. It returns nil if that is no longer possible.
type LastState func(context.Context, *v1.Pod) (*v1.Pod, error)

// Run judges bindings until ctx ends.
func (j *Judge) Run(ctx context.Context, read LastState) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case b := <-j.decided:
			j.judge(ctx, b, read)
		case now := <-ticker.C:
			j.unreported = slices.DeleteFunc(j.unreported, func(l landing) bool { return j.compareZones(l) || now.After(l.deadline) })
		}
	}
}

func (j *Judge) judge(ctx context.Context, b *binding, read LastState) {
	// 1. Leave out a pod to which this node's kubelet gives nothing from a zone.
	pod, nodeName := j.NewPod(b.pod), b.pod.Spec.NodeName
	if s := j.View(nodeName).Snapshot; pod.Signature == nil || s != nil && !s.Machine.Wants(pod.Demand()) {
		return
	}

	// 2. Find out what the kubelet did. The watch drops a failed pod without showing why.
	outcome, last := admitted, b.left
	if last != nil {
		var err error
		if last, err = read(ctx, last); err != nil {
			klog.FromContext(ctx).Error(err, "Leaving a binding unjudged")
			j.drop()
			return
		}
		if outcome = outcomeOf(last); outcome == unknown {
			return
		}
	}

	// 3. Compare that with the prediction.
	var fate orders.Fate
	if b.before != nil {
		fate = b.before.Fate(pod.Signature)
	}
	bindings.WithLabelValues(string(predictionOf(fate)), string(outcome)).Inc()
	if outcome == rejected {
		j.reportRejection(pod, last, fate)
	} else if predictionOf(fate) == admitted && fate.Zones != 0 && b.before.Snapshot.Exact {
		l := landing{b.pod.UID, nodeName, fate.Zones, time.Now().Add(zonesPatience)}
		if !j.compareZones(l) && len(j.unreported) < maxBindings {
			j.unreported = append(j.unreported, l)
		}
	}
}

// outcomeOf reads a pod that has left the watch. The outcome is unknown for one that
// was deleted first, or that was rejected for something other than its zones.
func outcomeOf(last *v1.Pod) decision {
	switch {
	case last == nil:
		return unknown
	case podinfo.Rejected(last):
		return rejected
	case podinfo.Started(last) || last.Status.Phase == v1.PodSucceeded:
		return admitted
	}
	return unknown
}

func predictionOf(fate orders.Fate) decision {
	switch {
	case fate.Admitted == fate.Rejected:
		return unknown
	case fate.Admitted:
		return admitted
	}
	return rejected
}

// compareZones counts whether a pod is in the predicted zones, if an NRT lists it by now.
func (j *Judge) compareZones(l landing) (listed bool) {
	isRight, listed := j.View(l.node).Bears(l.uid, l.zones)
	switch {
	case isRight:
		zones.WithLabelValues(match).Inc()
	case listed:
		zones.WithLabelValues(mismatch).Inc()
	}
	return listed
}
