package noderesourcetopology

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	// maxNodeReads is how many nodes a sweep reads one by one. If it needs more,
	// as after a long outage, it reads the whole cluster once.
	maxNodeReads = 100
	pageSize     = 500
)

// liveReader reads pods from the API server for one sweep.
type liveReader struct {
	client corev1client.CoreV1Interface
	reads  int
	byNode map[string][]v1.Pod
}

func (r *liveReader) podsOn(ctx context.Context, nodeName string) ([]v1.Pod, error) {
	if r.reads++; r.reads <= maxNodeReads {
		byNode, err := r.list(ctx, fields.OneTermEqualSelector("spec.nodeName", nodeName))
		return byNode[nodeName], err
	}
	var err error
	if r.byNode == nil {
		r.byNode, err = r.list(ctx, fields.Everything())
	}
	return r.byNode[nodeName], err
}

// list keeps only each pod's UID and phase.
func (r *liveReader) list(ctx context.Context, selector fields.Selector) (map[string][]v1.Pod, error) {
	byNode := map[string][]v1.Pod{}
	options := metav1.ListOptions{FieldSelector: selector.String(), Limit: pageSize}
	for {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := r.client.Pods(metav1.NamespaceAll).List(ctx, options)
		cancel()
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			pod := &page.Items[i]
			byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName],
				v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: pod.UID}, Status: v1.PodStatus{Phase: pod.Status.Phase}})
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return byNode, nil
		}
	}
}
