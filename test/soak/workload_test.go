package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// backlog is how many pods are kept waiting. It is more than the idle nodes could take, so some
// are Pending at rest even if the nodes emptied during a fault.
const backlog = 64

// workload plays the part of the users and their controllers.
type workload struct {
	c      *cluster
	lister listersv1.PodLister
	// created counts pods, and tally what else is worth telling.
	created int
	tally   counts
	// jobs goes by their names, and started by those of the pods that have not been ended.
	jobs    map[string]*job
	started map[string]time.Time
	// ended has the time at which each pod was told to end. A scheduler's victims are not in it.
	ended map[types.UID]time.Time

	mu       sync.Mutex
	rejected map[types.UID]*v1.Pod
	// bound has when each pod was first seen on a node.
	bound map[types.UID]time.Time
	// broken has the names of the jobs that have lost a pod.
	broken map[string]bool
}

func startWorkload(c *cluster) *workload {
	factory := informers.NewSharedInformerFactoryWithOptions(c.Client, 0, informers.WithNamespace(c.Namespace))
	informer := factory.Core().V1().Pods()
	w := &workload{
		c: c, lister: informer.Lister(), tally: counts{}, jobs: map[string]*job{}, started: map[string]time.Time{}, ended: map[types.UID]time.Time{},
		rejected: map[types.UID]*v1.Pod{}, bound: map[types.UID]time.Time{}, broken: map[string]bool{},
	}
	_, err := informer.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, object any) { w.observe(object.(*v1.Pod)) }})
	c.Must(err)
	_, err = factory.Resource().V1().ResourceClaims().Informer().AddEventHandler(noDeviceTwice(c))
	c.Must(err)
	factory.Start(c.T.Context().Done())
	factory.WaitForCacheSync(c.T.Context().Done())
	c.T.Cleanup(factory.Shutdown)
	return w
}

func (w *workload) observe(pod *v1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if sandbox.Rejected(pod) {
		w.rejected[pod.UID] = pod
	}
	if pod.Spec.NodeName != "" && w.bound[pod.UID].IsZero() {
		w.bound[pod.UID] = time.Now()
	}
	if isOver(pod) {
		w.broken[pod.Labels[jobLabel]] = true
	}
}

func isOver(pod *v1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// noDeviceTwice looks at every state that the claims go through.
func noDeviceTwice(c *cluster) cache.ResourceEventHandler {
	allocated := map[types.UID]resourceapi.ResourceClaim{}
	return cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, object any) {
		claim := object.(*resourceapi.ResourceClaim)
		// The claim controller may let a claim go without clearing its allocation.
		if claim.Status.Allocation == nil || len(claim.Finalizers) == 0 {
			delete(allocated, claim.UID)
			return
		}
		allocated[claim.UID] = *claim
		if err := sandbox.SharedDevice(slices.Collect(maps.Values(allocated))); err != nil {
			c.T.Error(clock(time.Now()), err)
			delete(allocated, claim.UID)
		}
	}, DeleteFunc: func(object any) {
		if claim, ok := object.(*resourceapi.ResourceClaim); ok {
			delete(allocated, claim.UID)
		}
	}}
}

func (w *workload) list() []*v1.Pod {
	list, err := w.lister.List(labels.Everything())
	w.c.Must(err)
	return list
}

func isWaiting(pod *v1.Pod) bool { return pod.Spec.NodeName == "" }

// submit waits until the backlog has room for the job. Running pods end only during that wait, so the
// backlog stays full however slow the machine is.
func (w *workload) submit(j *job) {
	w.c.Eventually(func() error {
		w.awaitWholeGangs()
		list := w.list()
		waiting := slices.DeleteFunc(slices.Clone(list), func(pod *v1.Pod) bool { return !isWaiting(pod) })
		if len(waiting) < backlog {
			return nil
		}
		for _, pod := range list {
			w.advance(pod)
		}
		return fmt.Errorf("none of %d pods is bound; %s says %q", len(waiting), waiting[0].Name, sandbox.Unschedulable(waiting[0]))
	})
	w.create(j)
}

func (w *workload) create(j *job) []*v1.Pod {
	w.jobs[j.pod.Name] = j
	if j.isGang {
		w.c.Gang(j.pod.Name, j.replicas, j.pod.Spec.PriorityClassName)(j.pod)
	}
	if j.sharesNIC {
		_, err := w.c.Client.ResourceV1().ResourceClaims(w.c.Namespace).Create(w.c.T.Context(), claims.New(j.pod.Name, nic.Request("nic", 1)), metav1.CreateOptions{})
		w.c.Must(err)
	}
	w.created += j.replicas
	return w.c.Replicas(j.replicas, j.pod)
}

func (w *workload) jobOf(pod *v1.Pod) *job { return w.jobs[pod.Labels[jobLabel]] }

// isAbandoned tells whether a pod waits for a gang that can no longer be whole.
func (w *workload) isAbandoned(pod *v1.Pod) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return isWaiting(pod) && w.jobOf(pod).isGang && w.broken[pod.Labels[jobLabel]]
}

// advance ends a pod whose time has come, and deletes one that has ended.
func (w *workload) advance(pod *v1.Pod) {
	started, hasStarted := w.started[pod.Name]
	switch j := w.jobOf(pod); {
	case pod.DeletionTimestamp != nil:
	case isOver(pod) || w.isAbandoned(pod):
		w.delete(pod, *metav1.NewDeleteOptions(0))
	case pod.Status.Phase != v1.PodRunning || !w.ended[pod.UID].IsZero():
	case !hasStarted:
		w.started[pod.Name] = time.Now()
	case time.Since(started) > j.lifetime:
		w.end(pod, j.ending)
	}
}

func (w *workload) end(pod *v1.Pod, how ending) {
	w.ended[pod.UID] = time.Now()
	switch how {
	case exits:
		// This fails only for a pod that has just been evicted, and is gone.
		_ = w.c.node(pod.Spec.NodeName).Complete(pod)
	case isDeleted:
		w.delete(pod, metav1.DeleteOptions{})
	case isForceDeleted:
		w.delete(pod, *metav1.NewDeleteOptions(0))
	}
}

func (w *workload) delete(pod *v1.Pod, options metav1.DeleteOptions) {
	if err := w.c.Client.CoreV1().Pods(pod.Namespace).Delete(w.c.T.Context(), pod.Name, options); !apierrors.IsNotFound(err) {
		w.c.Must(err)
	}
}

func (c *cluster) node(name string) *node {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.Name == name })]
}

// rush has many pods with claims wait, and then makes room for all at once while claims are slow.
func (w *workload) rush(random *rand.Rand) {
	for added := 0; added < 16; {
		if j := randomJob(random, len(w.jobs), w.c.nodes); len(j.pod.Spec.ResourceClaims) > 0 {
			pods.PriorityClass(politeClass)(j.pod)
			added += len(w.create(j))
		}
	}
	list := w.waitForRest()
	slow := w.c.bothSchedulers((*link).slowClaimsFor, 3*time.Second)
	for i := range list {
		if !isWaiting(&list[i]) {
			w.end(&list[i], isDeleted)
		}
	}
	slow()
}
