package capacity

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/controller/paging"
	"github.com/numafit/numafit/internal/nrt/topologywatch"
)

// pendingIndex finds the waiting pods and the placeholders, so that a pass with
// neither costs nothing however large the cluster is.
const pendingIndex = "pending"

// watches follow the cluster. They are not the manager's, which keeps whole objects.
type watches struct {
	pods, nodes, topologies toolscache.SharedIndexInformer
}

func newWatches(api *rest.Config, core rest.Interface, pageSize int64, summarize func(*v1.Pod) *summary) (*watches, error) {
	topologies, err := topologywatch.Source(api)
	if err != nil {
		return nil, err
	}
	live := fields.AndSelectors(
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodFailed)),
	)
	w := &watches{}
	var errs [4]error
	w.pods, errs[0] = newInformer(toolscache.NewListWatchFromClient(core, "pods", metav1.NamespaceAll, live), &v1.Pod{}, pageSize, summarize)
	w.nodes, errs[1] = newInformer(toolscache.NewListWatchFromClient(core, "nodes", metav1.NamespaceAll, fields.Everything()), &v1.Node{}, pageSize, trimNode)
	w.topologies, errs[2] = newInformer(topologies, &topologywatch.Object{}, pageSize, new(cache.NRTDecoder).Decode)
	errs[3] = w.pods.AddIndexers(toolscache.Indexers{pendingIndex: func(object any) ([]string, error) {
		if pod := object.(*reduced[*summary]).value; pod.waiting != nil || pod.placeholder {
			return []string{pendingIndex}, nil
		}
		return nil, nil
	}})
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("setting up the watches: %w", err)
	}
	return w, nil
}

// start runs the informers until ctx ends, and returns once they have synced.
func (w *watches) start(ctx context.Context) error {
	var synced []toolscache.DoneChecker
	for _, informer := range []toolscache.SharedIndexInformer{w.pods, w.nodes, w.topologies} {
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSyncedChecker())
	}
	if !toolscache.WaitFor(ctx, "", synced...) {
		return ctx.Err()
	}
	return nil
}

func (w *watches) pending() ([]*summary, error) {
	objects, err := w.pods.GetIndexer().ByIndex(pendingIndex, pendingIndex)
	return values[*summary](objects), err
}

func (w *watches) cluster() cluster {
	return cluster{
		nodes:      values[*v1.Node](w.nodes.GetStore().List()),
		topologies: values[cache.NRT](w.topologies.GetStore().List()),
		pods:       values[*summary](w.pods.GetStore().List()),
	}
}

// reduced is what an informer stores in place of an object. Its value never changes.
type reduced[V any] struct {
	metav1.ObjectMeta
	value V
}

func (*reduced[V]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (r *reduced[V]) DeepCopyObject() runtime.Object { return new(*r) }

func values[V any](objects []any) []V {
	all := make([]V, len(objects))
	for i, object := range objects {
		all[i] = object.(*reduced[V]).value
	}
	return all
}

type apiObject interface {
	metav1.Object
	runtime.Object
}

// newInformer returns an informer that reduces each object as it arrives.
func newInformer[O apiObject, V any](source *toolscache.ListWatch, kind O, pageSize int64, reduce func(O) V) (toolscache.SharedIndexInformer, error) {
	transform := func(object any) (any, error) {
		o, whole := object.(O)
		if !whole {
			return object, nil
		}
		key := metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), ResourceVersion: o.GetResourceVersion()}
		return &reduced[V]{key, reduce(o)}, nil
	}
	informer := toolscache.NewSharedIndexInformer(paging.ListWatch(source, pageSize, transform), kind, 0, toolscache.Indexers{})
	return informer, informer.SetTransform(transform)
}

// trimNode keeps what decides whether a pod may go to a node, and how much fits.
func trimNode(node *v1.Node) *v1.Node {
	trimmed := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, Labels: node.Labels, CreationTimestamp: node.CreationTimestamp, DeletionTimestamp: node.DeletionTimestamp},
		Spec:       v1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable},
		Status:     v1.NodeStatus{Allocatable: node.Status.Allocatable, NodeInfo: v1.NodeSystemInfo{KubeletVersion: node.Status.NodeInfo.KubeletVersion}},
	}
	for _, c := range node.Status.Conditions {
		if c.Type == v1.NodeReady {
			trimmed.Status.Conditions = []v1.NodeCondition{{Type: c.Type, Status: c.Status}}
		}
	}
	return trimmed
}
