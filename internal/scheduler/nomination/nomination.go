// Package nomination ends the nominations that have outlived their purpose.
//
// A pod is nominated for a node when it preempts there, when the node is earmarked for it,
// and while its binding is prepared. The framework ends a nomination only in a later
// attempt, and not always then. This package goes by what the API server shows, so it
// needs no attempt, and a new leader comes to the same ends.
package nomination

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
)

const (
	// settleTime is how long it may take a preemptor's victims to show as terminating.
	// A nomination that has had no purpose for longer closes no node.
	settleTime = 5 * time.Second
	// maxIdle is for how long such a nomination keeps the room that its pod fits, if no attempt fails.
	maxIdle = time.Minute
	// maxOverdue is for how long after its grace period a victim still counts as leaving.
	maxOverdue = time.Minute
	// maxHidden is how long the NRT of a slow publisher may take to show a victim's room.
	maxHidden = 2 * time.Minute

	requestTimeout = 10 * time.Second
)

// The pod informer's index has the nominated pods under nominees, and the terminating ones under their node's name.
const (
	index    = "numafit.io/nomination"
	nominees = "/nominees"
)

// Options is what a Tracker needs from the rest of the scheduler.
type Options struct {
	Clock clock.PassiveClock
	// Pods must not have been started yet.
	Pods    toolscache.SharedIndexInformer
	Client  corev1client.PodsGetter
	Waiting *waitlist.List
	View    func(nodeName string) *fit.NodeView
	// IsOurs tells whether a pod belongs to a profile with the plugin. No other pod is changed.
	IsOurs func(*v1.Pod) bool
	// IsBinding tells whether a pod is between Reserve and the end of its binding cycle.
	IsBinding func(types.UID) bool
	// EarmarkedUntil returns the deadline of a pod's earmark, which was first seen at the given time.
	EarmarkedUntil func(*v1.Pod, time.Time) (time.Time, bool)
	// Ended is told of each nomination that the tracker has cleared.
	Ended func(*v1.Pod)
}

// Tracker follows every nomination. It is safe for concurrent use.
type Tracker struct {
	Options
	mu      sync.RWMutex
	entries map[types.UID]entry
	// refused has the nominated pods for which an attempt has found no node since the last sweep.
	refused sets.Set[types.UID]
}

type entry struct {
	node string
	// seen is when the nomination first showed, victims when a victim was last leaving,
	// and busy when it last had a purpose.
	seen, victims, busy time.Time
	// refused is set if an attempt has failed since then. spent is set once the nomination closes no node.
	refused, spent bool
}

// New returns an empty tracker.
func New(options Options) (*Tracker, error) {
	err := options.Pods.AddIndexers(toolscache.Indexers{index: func(obj any) ([]string, error) {
		switch pod, _ := obj.(*v1.Pod); {
		case pod == nil:
		case pod.Spec.NodeName == "" && pod.Status.NominatedNodeName != "":
			return []string{nominees}, nil
		case pod.Spec.NodeName != "" && pod.DeletionTimestamp != nil:
			return []string{pod.Spec.NodeName}, nil
		}
		return nil, nil
	}})
	if err != nil {
		return nil, fmt.Errorf("indexing the nominated pods: %w", err)
	}
	return &Tracker{Options: options, refused: sets.New[types.UID]()}, nil
}

// Drains tells whether a node is being emptied for a pod that is nominated for it.
func (t *Tracker) Drains(pod *v1.Pod, nodeName string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	e := t.entries[pod.UID]
	return e.node != nodeName || !e.spent
}

// Refused notes that an attempt found no node for a pod, and nobody to evict.
func (t *Tracker) Refused(pod *v1.Pod) {
	if pod.Status.NominatedNodeName != "" {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.refused.Insert(pod.UID)
	}
}

func (t *Tracker) podsUnder(key string) (pods []*v1.Pod) {
	objects, _ := t.Pods.GetIndexer().ByIndex(index, key) // The index exists.
	for _, obj := range objects {
		if pod, ok := obj.(*v1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Sweep brings the tracker up to date, and clears the nominations that are over. Only
// the leader may call it, about once a second.
func (t *Tracker) Sweep(ctx context.Context) {
	pods, now := t.podsUnder(nominees), t.Clock.Now()
	t.mu.Lock()
	refused := t.refused
	t.refused = sets.New[types.UID]()
	t.mu.Unlock()
	entries, groups := make(map[types.UID]entry, len(pods)), map[types.NamespacedName]time.Time{}
	for _, pod := range pods {
		e := t.follow(pod, now)
		e.refused = refused.Has(pod.UID) || e.refused && !e.busy.Equal(now)
		entries[pod.UID] = e
		if group := waitlist.GroupOf(pod); pod.Spec.SchedulingGroup != nil && e.busy.After(groups[group]) {
			groups[group] = e.busy
		}
	}

	var opened []string
	var over []*v1.Pod
	for _, pod := range pods {
		e := entries[pod.UID]
		idle := now.Sub(e.busy)
		if pod.Spec.SchedulingGroup != nil {
			idle = now.Sub(groups[waitlist.GroupOf(pod)]) // A member keeps its room while it waits for the others'.
		}
		until, earmarked := t.EarmarkedUntil(pod, e.seen)
		expired := earmarked && !now.Before(until) && !t.IsBinding(pod.UID)
		wasSpent := e.spent
		e.spent = expired || idle > settleTime
		if e.spent && !wasSpent {
			opened = append(opened, e.node)
			t.Waiting.Retry(pod) // That attempt either uses the nomination or ends it.
		}
		if (expired || e.spent && e.refused || idle > maxIdle) && t.IsOurs(pod) {
			over = append(over, pod)
		}
		entries[pod.UID] = e
	}
	t.mu.Lock()
	t.entries = entries
	t.mu.Unlock()

	for _, nodeName := range opened {
		t.Waiting.Retest(nodeName)
	}
	for _, pod := range over {
		if err := t.clear(ctx, pod); err != nil {
			klog.FromContext(ctx).Error(err, "Could not end a nomination, and will try again", "pod", klog.KObj(pod))
			return
		}
	}
}

// follow returns a nomination's entry as of now.
func (t *Tracker) follow(pod *v1.Pod, now time.Time) entry {
	e := t.entries[pod.UID] // Only this goroutine writes them.
	if e.node != pod.Status.NominatedNodeName {
		e = entry{node: pod.Status.NominatedNodeName, seen: now, victims: now, busy: now}
	}
	isVictim := func(other *v1.Pod) bool {
		// Preemption also counts on pods that were being deleted already, and does not mark those.
		deleted := other.DeletionTimestamp.Add(-time.Duration(ptr.Deref(other.DeletionGracePeriodSeconds, 0)) * time.Second)
		return corev1helpers.PodPriority(other) < corev1helpers.PodPriority(pod) && now.Before(other.DeletionTimestamp.Add(maxOverdue)) &&
			(preemption.PodTerminatingByPreemption(other) || deleted.Before(e.seen))
	}
	if slices.ContainsFunc(t.podsUnder(e.node), isVictim) {
		e.victims = now
	}
	until, earmarked := t.EarmarkedUntil(pod, e.seen)
	hidden := now.Sub(e.victims) < maxHidden && t.View(e.node).HidesEvictions()
	if e.victims.Equal(now) || hidden || earmarked && now.Before(until) || t.IsBinding(pod.UID) {
		e.busy = now
	}
	return e
}

// clear takes the nomination out of a pod's status, unless the pod has changed meanwhile.
func (t *Tracker) clear(ctx context.Context, pod *v1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"nominatedNodeName":null}}`, pod.ResourceVersion)
	_, err := t.Client.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	switch {
	case err == nil:
		t.Ended(pod)
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		return err
	}
	return nil
}
