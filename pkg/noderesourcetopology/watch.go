package noderesourcetopology

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

// watch connects the cache to the scheduler's informers, which start later.
func (c *cluster) watch(ctx context.Context) ([]toolscache.DoneChecker, error) {
	factory := c.first.SharedInformerFactory()
	topologies, err := c.topologyInformer(ctx)
	if err != nil {
		return nil, err
	}
	var synced []toolscache.DoneChecker
	for informer, handler := range map[toolscache.SharedIndexInformer]toolscache.ResourceEventHandler{
		topologies: handlerOf(
			func(_, t *decodedTopology) { c.cache.SetTopology(t.Topology) },
			func(t *decodedTopology) { c.cache.DeleteTopology(t.Name) }),
		factory.Core().V1().Nodes().Informer(): handlerOf(
			func(_, node *v1.Node) { c.cache.SetNode(node) },
			func(node *v1.Node) { c.cache.DeleteNode(node.Name); c.assumed.forget(node.Name) }),
		factory.Core().V1().Pods().Informer(): handlerOf(
			func(old, pod *v1.Pod) { c.podChanged(ctx, old, pod) },
			func(pod *v1.Pod) { c.podDeleted(ctx, pod) }),
	} {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return nil, fmt.Errorf("adding an event handler: %w", err)
		}
		synced = append(synced, registration.HasSyncedChecker())
	}
	return synced, nil
}

// handlerOf types an informer's events. For an addition, changed gets a nil old.
func handlerOf[T any](changed func(old, obj *T), deleted func(*T)) toolscache.ResourceEventHandler {
	update := func(oldObj, newObj any) {
		old, _ := oldObj.(*T)
		if obj, ok := newObj.(*T); ok {
			changed(old, obj)
		}
	}
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { update(nil, obj) },
		UpdateFunc: update,
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if obj, ok := obj.(*T); ok {
				deleted(obj)
			}
		},
	}
}

func (c *cluster) podChanged(ctx context.Context, old, pod *v1.Pod) {
	if old != nil && old.UID != pod.UID {
		// After a gap in the watch, a pod replaced under its name looks like an update.
		c.podDeleted(ctx, old)
		old = nil
	}
	c.cache.SetPod(pod)
	if old != nil && old.Spec.NodeName == "" && pod.Spec.NodeName != "" {
		c.waiting.Forget(pod.UID)
		// The framework tells nobody when a nominated pod goes to another node.
		if nominated := old.Status.NominatedNodeName; nominated != "" && nominated != pod.Spec.NodeName {
			view := c.cache.View(nominated)
			c.waiting.Changed(view, view)
		}
	}
}

func (c *cluster) podDeleted(ctx context.Context, pod *v1.Pod) {
	c.waiting.Forget(pod.UID)
	if c.cache.DeletePod(pod) {
		go c.investigate(ctx, pod)
	}
}
