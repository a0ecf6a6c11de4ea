package autoscaling

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/controller/paging"
	"github.com/numafit/numafit/internal/nrt/topologywatch"
	"github.com/numafit/numafit/internal/placement"
)

// pendingIndex finds the waiting pods and the placeholders, so that a pass with
// neither costs nothing however large the cluster is.
const pendingIndex = "pending"

// watches follow the cluster. They are not the manager's, which keeps whole objects.
type watches struct {
	pods, nodes, topologies, nodeClaims toolscache.SharedIndexInformer
	// Most clusters need only the nodes, so the others start on demand.
	startPods, startNodeClaims func()
}

// startWatches returns once it has the nodes. The informers run until ctx ends.
func startWatches(ctx context.Context, api *rest.Config, core rest.Interface, pageSize int64, summarize func(*v1.Pod) *summary) (*watches, error) {
	topologies, err := topologywatch.Source(api)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(api)
	if err != nil {
		return nil, fmt.Errorf("creating the client for NodeClaims: %w", err)
	}
	claims := client.Resource(schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"})
	live := fields.AndSelectors(
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodFailed)),
	)
	w := &watches{}
	var errs [5]error
	w.pods, errs[0] = newInformer(toolscache.NewListWatchFromClient(core, "pods", metav1.NamespaceAll, live), &v1.Pod{}, pageSize, summarize)
	w.nodes, errs[1] = newInformer(toolscache.NewListWatchFromClient(core, "nodes", metav1.NamespaceAll, fields.Everything()), &v1.Node{}, pageSize, trimNode)
	w.topologies, errs[2] = newInformer(topologies, &topologywatch.Object{}, pageSize, new(cache.NRTDecoder).Decode)
	w.nodeClaims, errs[3] = newInformer(&toolscache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return claims.List(ctx, o) },
		WatchFuncWithContext: claims.Watch,
	}, &unstructured.Unstructured{}, pageSize, driftedNode)
	errs[4] = w.pods.AddIndexers(toolscache.Indexers{pendingIndex: func(object any) ([]string, error) {
		if pod := object.(*reduced[*summary]).value; pod.waiting != nil || pod.placeholder {
			return []string{pendingIndex}, nil
		}
		return nil, nil
	}})
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("setting up the watches: %w", err)
	}

	w.startPods = sync.OnceFunc(func() {
		go w.pods.RunWithContext(ctx)
		go w.topologies.RunWithContext(ctx)
	})
	w.startNodeClaims = sync.OnceFunc(func() { go w.nodeClaims.RunWithContext(ctx) })
	go w.nodes.RunWithContext(ctx)
	if !toolscache.WaitFor(ctx, "", w.nodes.HasSyncedChecker()) {
		return nil, ctx.Err()
	}
	return w, nil
}

// followPods returns once the watches have the pods and the NRTs.
func (w *watches) followPods(ctx context.Context) error {
	w.startPods()
	if !toolscache.WaitFor(ctx, "", w.pods.HasSyncedChecker(), w.topologies.HasSyncedChecker()) {
		return fmt.Errorf("waiting for the lists of pods and NodeResourceTopologies: %w", ctx.Err())
	}
	return nil
}

func (w *watches) allNodes() []*v1.Node { return values[*v1.Node](w.nodes.GetStore().List()) }

// drifted has the nodes that Karpenter wants to replace, as for a new image.
func (w *watches) drifted(nodes []*v1.Node) sets.Set[string] {
	if slices.ContainsFunc(nodes, func(n *v1.Node) bool { return n.Labels["karpenter.sh/nodepool"] != "" }) {
		w.startNodeClaims()
	}
	return sets.New(values[string](w.nodeClaims.GetStore().List())...)
}

// driftedNode returns "" unless the NodeClaim has drifted.
func driftedNode(object *unstructured.Unstructured) string {
	var claim struct {
		Status struct {
			NodeName   string             `json:"nodeName"`
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &claim) != nil || !meta.IsStatusConditionTrue(claim.Status.Conditions, "Drifted") {
		return ""
	}
	return claim.Status.NodeName
}

func (w *watches) pending() ([]*summary, error) {
	objects, err := w.pods.GetIndexer().ByIndex(pendingIndex, pendingIndex)
	return values[*summary](objects), err
}

func (w *watches) cluster() cluster {
	return cluster{
		nodes:      w.allNodes(),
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

// trimNode keeps what decides whether a pod may go to a node, how much fits, and whether it is held.
func trimNode(node *v1.Node) *v1.Node {
	trimmed := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, Labels: node.Labels,
			CreationTimestamp: node.CreationTimestamp, DeletionTimestamp: node.DeletionTimestamp,
		},
		Spec:   v1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable, ProviderID: node.Spec.ProviderID},
		Status: v1.NodeStatus{Allocatable: node.Status.Allocatable, NodeInfo: v1.NodeSystemInfo{KubeletVersion: node.Status.NodeInfo.KubeletVersion}},
	}
	for key, value := range node.Annotations {
		if key == placement.HeldAnnotation || slices.Contains(keepKeys, key) {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	for _, c := range node.Status.Conditions {
		if c.Type == v1.NodeReady {
			trimmed.Status.Conditions = []v1.NodeCondition{{Type: c.Type, Status: c.Status}}
		}
	}
	return trimmed
}
