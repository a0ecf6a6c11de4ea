package feed

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/model/podinfo"
)

const (
	// readers is how many live reads of single pods run at a time.
	readers = 4
	// bindingGrace is how long the API server gets to finish a binding whose
	// request has failed, before a read that shows the pod unbound is believed.
	bindingGrace = time.Second
)

// A liveRead asks the API server what the watch cannot tell about one pod. The cache
// assumes the worst meanwhile, so a read that fails is tried again.
type liveRead interface {
	settle(ctx context.Context, f *Feed) error
}

func newLiveReads(ctx context.Context) workqueue.TypedRateLimitingInterface[liveRead] {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[liveRead](100*time.Millisecond, 5*time.Second))
	context.AfterFunc(ctx, queue.ShutDown)
	return queue
}

func (f *Feed) makeLiveReads(ctx context.Context) {
	for {
		d, stopped := f.liveReads.Get()
		if stopped {
			return
		}
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		if err := d.settle(request, f); err != nil {
			klog.FromContext(ctx).Error(err, "A live read failed, and will be tried again")
			f.liveReads.AddRateLimited(d)
		} else {
			f.liveReads.Forget(d)
		}
		cancel()
		f.liveReads.Done(d)
	}
}

// readPod returns the pod of that name, or nil if there is none.
func (f *Feed) readPod(ctx context.Context, namespace, name string) (*v1.Pod, error) {
	pod, err := f.client.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return pod, err
}

// failedBinding reads whether the API server stored a binding.
type failedBinding struct{ cache.FailedBinding }

// Confirm has failed bindings looked into, and the cache told the outcome.
func (f *Feed) Confirm(failed []cache.FailedBinding) {
	for _, b := range failed {
		f.liveReads.AddAfter(failedBinding{b}, bindingGrace)
	}
}

func (b failedBinding) settle(ctx context.Context, f *Feed) error {
	if !f.Cache.IsReserved(b.UID) {
		return nil // The pod watch has told.
	}
	current, err := f.readPod(ctx, b.Namespace, b.Name)
	if err != nil {
		return fmt.Errorf("reading whether pod %s/%s was bound to %s: %w", b.Namespace, b.Name, b.Node, err)
	}
	f.Cache.ConfirmBinding(b.FailedBinding, current)
	return nil
}

// departure reads why one of our pods left its node unadmitted.
type departure struct{ pod *v1.Pod }

func (d departure) settle(ctx context.Context, f *Feed) error {
	last, err := f.LastState(ctx, d.pod)
	if err != nil {
		return err
	}
	rejected := last != nil && podinfo.Rejected(last)
	f.Cache.ConfirmRejection(d.pod.Spec.NodeName, d.pod.UID, rejected)
	if rejected {
		f.Rejected(last)
	}
	return nil
}
