package sandbox

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// reconcilePeriod is the kubelet's default cpuManagerReconcilePeriod.
const reconcilePeriod = 10 * time.Second

// podEvent is a change to one of the node's pods.
type podEvent struct {
	pod  *v1.Pod
	gone bool
	seen time.Time
}

// follow starts the node's goroutines, which last as long as life. It returns once the watch is
// open, so that later bindings arrive in their order.
func (n *Node) follow(ctx, life context.Context) error {
	events := workqueue.NewTyped[*podEvent]()
	context.AfterFunc(life, events.ShutDown)
	note := func(object any, gone bool) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		pod := object.(*v1.Pod)
		if _, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]; !mirror {
			events.Add(&podEvent{pod: pod, gone: gone, seen: time.Now()})
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(n.cluster.Client.CoreV1().RESTClient(), "pods",
			metav1.NamespaceAll, fields.OneTermEqualSelector("spec.nodeName", n.Name)),
		ObjectType: &v1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { note(object, false) },
			DeleteFunc: func(object any) { note(object, true) },
			UpdateFunc: func(old, object any) {
				if old.(*v1.Pod).UID != object.(*v1.Pod).UID {
					note(old, true)
				}
				note(object, false)
			},
		},
	})
	n.running.Go(func() { informer.RunWithContext(life) })
	n.running.Go(func() { wait.Until(n.Kubelet.Reconcile, reconcilePeriod, life.Done()) })
	n.running.Go(func() {
		for event, closed := events.Get(); !closed; event, closed = events.Get() {
			n.handle(life, event)
			events.Done(event)
		}
	})
	return Poll(ctx, func(context.Context) error {
		if !informer.HasSynced() {
			return fmt.Errorf("node %s has not listed its pods", n.Name)
		}
		return nil
	})
}

// handle is the kubelet's sync loop: it sees every event in order, and admits one pod at a time.
func (n *Node) handle(ctx context.Context, e *podEvent) {
	if !n.wait(ctx, 0) {
		return
	}
	pod, w := e.pod, n.worker(e.pod.UID)
	if e.gone {
		// A force-deleted pod gives up its resources at once, whatever its containers are doing.
		n.Kubelet.Remove(pod.UID)
		if w != nil {
			w.cancel()
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.workers, pod.UID)
		return
	}
	if w == nil {
		w = n.admit(ctx, e)
	}
	if pod.DeletionTimestamp != nil || podutil.IsPodTerminal(pod) {
		w.stop()
	}
	if pod.DeletionTimestamp != nil {
		w.delete()
	}
}

func (n *Node) admit(ctx context.Context, e *podEvent) *worker {
	w := newWorker(ctx, n, e.pod)
	if podutil.IsPodTerminal(e.pod) {
		w.end(e.pod.Status)
	} else {
		n.Kubelet.Add(e.pod)
		n.wait(ctx, n.AdmitDelay-time.Since(e.seen))
		if result := n.Kubelet.AdmitOn(n.currentObject(ctx, e.pod), e.pod); !result.Admit {
			w.end(rejection(result))
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.workers[e.pod.UID] = w
	n.running.Go(w.run)
	return w
}

// currentObject returns the Node, read afresh for a pod that may depend on labels that others have added.
func (n *Node) currentObject(ctx context.Context, pod *v1.Pod) *v1.Node {
	if pod.Spec.NodeSelector != nil || pod.Spec.Affinity != nil {
		if object, err := n.cluster.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{}); err == nil {
			n.object.Store(object)
		}
	}
	return n.object.Load()
}
