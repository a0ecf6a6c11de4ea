// Package condition writes onto a pod why it waits, as data that other programs can read:
// podinfo.WaitingCondition, and podinfo.EarmarkAnnotation.
package condition

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/model/podinfo"
)

const (
	// delay saves the writes for a pod that waits only for a moment, as many do in a burst.
	delay          = time.Second
	requestTimeout = 10 * time.Second
)

// Status is what a pod shows. The zero value shows nothing.
type Status struct {
	Reason string
	// EarmarkedUntil is in RFC 3339.
	EarmarkedUntil string
}

func shownBy(pod *v1.Pod) Status {
	return Status{Reason: podinfo.WaitingReason(pod), EarmarkedUntil: pod.Annotations[podinfo.EarmarkAnnotation]}
}

type entry struct {
	pod            *v1.Pod
	wanted, stored Status
}

// Writer patches a pod only when its Status changes. It is safe for concurrent use.
type Writer struct {
	client corev1client.PodsGetter
	queue  workqueue.TypedRateLimitingInterface[types.UID]

	mu      sync.Mutex
	entries map[types.UID]*entry
}

// New returns a writer that writes nothing until Run is called.
func New(client corev1client.PodsGetter) *Writer {
	return &Writer{
		client: client, entries: map[types.UID]*entry{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](delay, time.Minute)),
	}
}

// Set has a pod show a status.
func (w *Writer) Set(pod *v1.Pod, status Status) { w.change(pod, func(s *Status) { *s = status }) }

// DropEarmark has a pod's nomination count as a preemptor's.
func (w *Writer) DropEarmark(pod *v1.Pod) { w.change(pod, func(s *Status) { s.EarmarkedUntil = "" }) }

func (w *Writer) change(pod *v1.Pod, change func(*Status)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.entries[pod.UID]
	if e == nil {
		e = &entry{wanted: shownBy(pod), stored: shownBy(pod)}
	}
	change(&e.wanted)
	switch e.pod = pod; {
	case e.wanted == e.stored:
		return
	case e.wanted.EarmarkedUntil != e.stored.EarmarkedUntil:
		w.queue.Add(pod.UID)
	default:
		w.queue.AddAfter(pod.UID, delay)
	}
	w.entries[pod.UID] = e
}

// EarmarkOf is podinfo.EarmarkOf, with what is yet to be written.
func (w *Writer) EarmarkOf(pod *v1.Pod) (podinfo.Earmark, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e := w.entries[pod.UID]; e != nil {
		pod = new(*pod)
		pod.Annotations = map[string]string{podinfo.EarmarkAnnotation: e.wanted.EarmarkedUntil}
	}
	return podinfo.EarmarkOf(pod)
}

// Prune drops the pods that no longer wait, once they are written. Call it now and then.
func (w *Writer) Prune(waits func(*v1.Pod) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.entries, func(_ types.UID, e *entry) bool { return e.wanted == e.stored && !waits(e.pod) })
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	context.AfterFunc(ctx, w.queue.ShutDown)
	for {
		uid, over := w.queue.Get()
		if over {
			return
		}
		if err := w.write(ctx, uid); err != nil {
			klog.FromContext(ctx).Error(err, "Could not write why a pod waits, and will try again")
			w.queue.AddRateLimited(uid)
		} else {
			w.queue.Forget(uid)
		}
		w.queue.Done(uid)
	}
}

// unknown differs from every status that is wanted.
var unknown = Status{Reason: "?"}

func (w *Writer) write(ctx context.Context, uid types.UID) error {
	w.mu.Lock()
	e := w.entries[uid]
	if e == nil || e.wanted == e.stored {
		w.mu.Unlock()
		return nil
	}
	pod, status := e.pod, e.wanted
	e.stored = unknown // A request that fails may have gone through.
	w.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := w.client.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patchFor(uid, status), metav1.PatchOptions{}, "status")
	// The patch is invalid if another pod has taken the name.
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsInvalid(err) {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	e.stored = status
	return nil
}

// patchFor goes to the status subresource, which takes annotations too. The scheduler may write nothing else of a pod.
func patchFor(uid types.UID, status Status) []byte {
	type condition struct {
		v1.PodCondition
		Directive string `json:"$patch,omitempty"`
	}
	var patch struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Status struct {
			Conditions [1]condition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.UID, patch.Metadata.Annotations = uid, map[string]*string{podinfo.EarmarkAnnotation: nil}
	if status.EarmarkedUntil != "" {
		patch.Metadata.Annotations[podinfo.EarmarkAnnotation] = &status.EarmarkedUntil
	}
	c := &patch.Status.Conditions[0]
	c.PodCondition = v1.PodCondition{Type: podinfo.WaitingCondition, Status: v1.ConditionTrue, Reason: status.Reason, LastTransitionTime: metav1.Now()}
	if status.Reason == "" {
		c.Directive = "delete"
	}
	data, _ := json.Marshal(patch) // These types cannot fail.
	return data
}
