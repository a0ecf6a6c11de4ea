package feed

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// maxNodeReads is for how many nodes a sweep reads the pods node by node. For
// more, as after a long outage, it reads all of the cluster's pods once.
const maxNodeReads = 100

// sweep frees the room of pods that an NRT lists, and that ended before the pod
// watch could show them. It makes no request unless there are such pods.
func (f *Feed) sweep(ctx context.Context) {
	unseen := f.Cache.Unseen()
	var live sets.Set[types.UID]
	for nodeName, uids := range unseen {
		var err error
		if len(unseen) <= maxNodeReads {
			live, err = f.livePods(ctx, fields.OneTermEqualSelector("spec.nodeName", nodeName))
		} else if live == nil {
			live, err = f.livePods(ctx, fields.Everything())
		}
		if err != nil {
			klog.FromContext(ctx).Error(err, "Reading a node's pods; the next sweep tries again", "node", nodeName)
			return
		}
		f.Cache.ConfirmEnded(nodeName, slices.DeleteFunc(uids, live.Has))
	}
}

// livePods reads which pods exist and have not finished.
func (f *Feed) livePods(ctx context.Context, selector fields.Selector) (sets.Set[types.UID], error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return f.client.Pods(metav1.NamespaceAll).List(ctx, options)
	})
	live := sets.New[types.UID]()
	return live, pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: selector.String()}, func(obj runtime.Object) error {
		if pod, ok := obj.(*v1.Pod); ok && !podinfo.Terminal(pod) {
			live.Insert(pod.UID)
		}
		return nil
	})
}
