package main

import (
	"context"
	"fmt"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/numafit/numafit/internal/sandbox"
)

// realServer is the sandbox's kube-apiserver and etcd.
type realServer struct {
	box   *sandbox.Cluster
	pods  corev1client.PodInterface
	bound chan binding
}

func newRealServer(ctx context.Context, box *sandbox.Cluster) (*realServer, error) {
	s := &realServer{box: box, pods: box.Client.CoreV1().Pods(metav1.NamespaceDefault), bound: make(chan binding, maxBacklog)}
	list, err := s.pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	events, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fmt.Sprint("spec.nodeName!=,spec.schedulerName!=", v1.DefaultSchedulerName)
			return s.pods.Watch(ctx, options)
		},
	})
	if err != nil {
		return nil, err
	}
	go func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*v1.Pod); ok && event.Type == watch.Added {
				s.bound <- binding{pod.Name, pod.Spec.NodeName, time.Now()}
			}
		}
	}()
	return s, nil
}

func (s *realServer) bindings() <-chan binding { return s.bound }

func (s *realServer) createNode(ctx context.Context, node *v1.Node) error {
	_, err := s.box.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	return err
}

func (s *realServer) createReplicaSet(ctx context.Context, set *appsv1.ReplicaSet) error {
	_, err := s.box.Client.AppsV1().ReplicaSets(set.Namespace).Create(ctx, set, metav1.CreateOptions{})
	return err
}

// putTopology adds a heartbeat, since the server drops a write that changes nothing.
func (s *realServer) putTopology(ctx context.Context, topology *v1alpha2.NodeResourceTopology) error {
	metav1.SetMetaDataAnnotation(&topology.ObjectMeta, "heartbeat", time.Now().Format(time.RFC3339Nano))
	return s.box.PutTopology(ctx, topology)
}

func (s *realServer) createPod(ctx context.Context, pod *v1.Pod) error {
	created, err := s.pods.Create(ctx, pod, metav1.CreateOptions{})
	if err == nil {
		pod.UID = created.UID
	}
	return err
}

func (s *realServer) updateStatus(ctx context.Context, pod *v1.Pod) error {
	_, err := s.pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (s *realServer) deletePod(ctx context.Context, pod *v1.Pod) error {
	if err := s.pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return s.box.ForceDelete(ctx, pod)
}
