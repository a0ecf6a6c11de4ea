package cluster

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/updater/snapshot"
)

func (c *Client) podSource(namespace string) *cache.ListWatch {
	return cache.NewListWatchFromClient(c.core, "pods", namespace, fields.OneTermEqualSelector("spec.nodeName", c.node))
}

// ListPods reads the node's pods once. An empty namespace means all.
func (c *Client) ListPods(ctx context.Context, namespace string) ([]*snapshot.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := c.podSource(namespace).ListWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the node's pods: %w", err)
	}
	items := list.(*v1.PodList).Items
	pods := make([]*snapshot.Pod, len(items))
	for i := range items {
		pods[i] = snapshot.Summarize(&items[i])
	}
	return pods, nil
}

// Pods follows the node's pods, and keeps only their summaries.
type Pods struct {
	watcher
	source *cache.ListWatch
	byName map[types.NamespacedName]*snapshot.Pod
}

// Pods returns a watch, which does nothing until Run. It calls notify whenever Get has something new.
func (c *Client) Pods(namespace string, notify func()) *Pods {
	return &Pods{watcher: newWatcher(notify), source: c.podSource(namespace), byName: map[types.NamespacedName]*snapshot.Pod{}}
}

// Run watches until ctx ends.
func (p *Pods) Run(ctx context.Context) { p.run(ctx, p.source, &v1.Pod{}, podStore{p}) }

// Get returns the pods, and whether a list has ever arrived. While the watch is down it returns the last
// that it knew along with the error.
func (p *Pods) Get() (pods []*snapshot.Pod, synced bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		err = fmt.Errorf("watching the node's pods: %w", p.err)
	}
	return slices.Collect(maps.Values(p.byName)), p.synced, err
}

// podStore receives the reflector's events.
type podStore struct{ *Pods }

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

func (s podStore) Add(obj any) error { return s.Update(obj) }

func (s podStore) Update(obj any) error {
	pod := obj.(*v1.Pod)
	summary := snapshot.Summarize(pod)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Most updates are about readiness and restarts, and are not worth a scan.
	if !reflect.DeepEqual(s.byName[nameOf(pod)], summary) {
		s.byName[nameOf(pod)] = summary
		s.notify()
	}
	return nil
}

func (s podStore) Delete(obj any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byName, nameOf(obj.(*v1.Pod)))
	s.notify()
	return nil
}

func (s podStore) Replace(list []any, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.byName)
	for _, obj := range list {
		pod := obj.(*v1.Pod)
		s.byName[nameOf(pod)] = snapshot.Summarize(pod)
	}
	s.synced = true
	s.notify()
	return nil
}

func (podStore) Resync() error { return nil }
