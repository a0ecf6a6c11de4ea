package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// journal watches the pods and notes when each was admitted, so that no time depends on polling.
type journal struct {
	store cache.Store

	mu       sync.Mutex
	admitted map[types.UID]time.Time
	rejected sets.Set[types.UID]
}

func newJournal(ctx context.Context, client kubernetes.Interface) (*journal, error) {
	j := &journal{admitted: map[types.UID]time.Time{}, rejected: sets.New[types.UID]()}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", metav1.NamespaceDefault, fields.Everything()),
		ObjectType:    &v1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) { j.note(pod.(*v1.Pod)) }},
	})
	j.store = store
	go informer.RunWithContext(logr.NewContext(ctx, logr.Discard()))
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return nil, fmt.Errorf("watching the pods: %w", ctx.Err())
	}
	return j, nil
}

func (j *journal) note(pod *v1.Pod) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.admitted[pod.UID]; !known && sandbox.Admitted(pod) {
		j.admitted[pod.UID] = time.Now()
	}
	// A foreign pod is put on a node unchecked, and is rejected whenever that node is full.
	if sandbox.Rejected(pod) && pod.Spec.SchedulerName == pods.SchedulerName {
		j.rejected.Insert(pod.UID)
	}
}

func (j *journal) rejections() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.rejected.Len()
}

// verdict returns when a pod was admitted, if it was, and whether its kubelet has decided.
func (j *journal) verdict(pod *v1.Pod) (admitted time.Time, decided bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	admitted, decided = j.admitted[pod.UID]
	return admitted, decided || j.rejected.Has(pod.UID)
}

// awaitVerdict waits for the kubelet's verdict on a pod. The time is zero if it was a rejection.
func (j *journal) awaitVerdict(ctx context.Context, pod *v1.Pod) (admitted time.Time, err error) {
	err = sandbox.Poll(ctx, func(context.Context) error {
		var decided bool
		if admitted, decided = j.verdict(pod); !decided {
			return fmt.Errorf("pod %s is not admitted", pod.Name)
		}
		return nil
	})
	return admitted, err
}

func (j *journal) pods() []v1.Pod {
	var list []v1.Pod
	for _, pod := range j.store.List() {
		list = append(list, *pod.(*v1.Pod))
	}
	return list
}

// awaitTally waits until the pods add up to something that is accepted.
func (j *journal) awaitTally(ctx context.Context, accept func(sandbox.Tally) bool) error {
	return sandbox.Poll(ctx, func(context.Context) error {
		if tally := sandbox.Count(j.pods()); !accept(tally) {
			return fmt.Errorf("the pods are %+v", tally)
		}
		return nil
	})
}

// times is a sample of durations.
type times []time.Duration

// quantile returns the smallest time that the given share of all do not exceed, in seconds.
func (t times) quantile(share float64) float64 {
	sorted := slices.Sorted(slices.Values(t))
	return sorted[int(math.Ceil(share*float64(len(t))))-1].Seconds()
}

func (t times) String() string {
	return fmt.Sprintf("median %.2f s, worst %.2f s of %d", t.quantile(0.5), t.quantile(1), len(t))
}
