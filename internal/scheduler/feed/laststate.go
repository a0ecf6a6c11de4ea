package feed

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/klog/v2"
)

// LastState reads a pod that has left the watch. The scheduler's informer drops a
// failed pod without showing its last status. It returns nil if the pod is gone, and
// the API server no longer remembers it.
func (f *Feed) LastState(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	last, err := f.readPod(ctx, pod.Namespace, pod.Name)
	if err == nil && (last == nil || last.UID != pod.UID) {
		last, err = f.readAsItLeft(ctx, pod)
	}
	if err != nil {
		return nil, fmt.Errorf("reading why pod %s left %s: %w", klog.KObj(pod), pod.Spec.NodeName, err)
	}
	return last, nil
}

// readAsItLeft reads a deleted pod from the API server's recent history. A
// StatefulSet or DaemonSet deletes a rejected pod at once. The watch's last event
// for the pod carries the resource version of the write that took it out of the watch.
func (f *Feed) readAsItLeft(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	list, err := f.client.Pods(pod.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector("metadata.name", pod.Name).String(),
		ResourceVersion: pod.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact,
	})
	switch {
	case apierrors.IsResourceExpired(err):
		return nil, nil // The history no longer goes back that far.
	case err != nil || len(list.Items) == 0:
		return nil, err
	}
	return &list.Items[0], nil
}
