package apiclient

import (
	"context"
	"fmt"
	"reflect"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/updater/report"
)

// maxEnded bounds the deleted pods that are remembered while nobody asks for them.
const maxEnded = 1024

func (c *Client) podSource(namespace string, selectors ...fields.Selector) *cache.ListWatch {
	selectors = append(selectors, fields.OneTermEqualSelector("spec.nodeName", c.node))
	return cache.NewListWatchFromClient(c.reader, "pods", namespace, fields.AndSelectors(selectors...))
}

// ListPods reads the node's pods as they are now. An empty namespace means all.
func (c *Client) ListPods(ctx context.Context, namespace string) ([]*report.Pod, error) {
	return listPods(ctx, c.podSource(namespace))
}

// PendingPods is ListPods for the pods whose phase is Pending.
func (c *Client) PendingPods(ctx context.Context, namespace string) ([]*report.Pod, error) {
	return listPods(ctx, c.podSource(namespace, fields.OneTermEqualSelector("status.phase", string(v1.PodPending))))
}

func listPods(ctx context.Context, source *cache.ListWatch) ([]*report.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := source.ListWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the node's pods: %w", err)
	}
	items := list.(*v1.PodList).Items
	pods := make([]*report.Pod, len(items))
	for i := range items {
		pods[i] = report.Summarize(&items[i])
	}
	return pods, nil
}

// PodWatch follows the node's pods, and keeps only their summaries.
type PodWatch struct {
	*watcher
	// ended is guarded by watcher.mu.
	ended []types.UID
}

// WatchedPods is what a PodWatch knows at one moment.
type WatchedPods struct {
	Pods []*report.Pod
	// Ended are the pods that were deleted in a terminal phase since the last Get.
	Ended []types.UID
	// Synced says that a list has arrived at some time.
	Synced bool
}

// storedPod is what the informer keeps of a pod.
type storedPod struct {
	metav1.ObjectMeta
	summary *report.Pod
}

func storePod(obj any) (any, error) {
	pod, ok := obj.(*v1.Pod)
	if !ok {
		return obj, nil // The informer may transform an object twice.
	}
	meta := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}
	return &storedPod{meta, report.Summarize(pod)}, nil
}

// WatchPods returns a watch, which does nothing until Run. It calls notify whenever Get has something new.
func (c *Client) WatchPods(namespace string, notify func()) *PodWatch {
	w := &PodWatch{watcher: newWatcher(c.podSource(namespace), &v1.Pod{}, notify)}
	// These fail only on an informer that has been started.
	_ = w.informer.SetTransform(storePod)
	_, _ = cache.NewTypedSharedIndexInformer[*storedPod](w.informer).AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*storedPod]{
		AddFunc: func(*storedPod) { notify() },
		UpdateFunc: func(old, pod *storedPod) {
			// Most updates are about readiness and restarts, and are not worth a scan.
			if !reflect.DeepEqual(old.summary, pod.summary) {
				notify()
			}
		},
		DeleteFunc: func(deleted cache.DeletedObject[*storedPod]) {
			w.mu.Lock()
			if pod := deleted.OptionalObj; pod != nil && pod.summary.Ended() && len(w.ended) < maxEnded {
				w.ended = append(w.ended, pod.summary.UID())
			}
			w.mu.Unlock()
			notify()
		},
	})
	return w
}

// Get returns the pods. While the watch is down it returns the last that it knew, along with the error.
func (w *PodWatch) Get() (watched WatchedPods, err error) {
	w.mu.Lock()
	watched.Ended, w.ended = w.ended, nil
	if w.err != nil {
		err = fmt.Errorf("watching the node's pods: %w", w.err)
	}
	w.mu.Unlock()
	watched.Synced = w.informer.HasSynced()
	for _, obj := range w.informer.GetStore().List() {
		watched.Pods = append(watched.Pods, obj.(*storedPod).summary)
	}
	return watched, err
}
