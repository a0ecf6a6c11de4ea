package ranking

import (
	"context"
	"slices"
	"sync"
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// Siblings counts each service's replicas by node and by availability zone. It is safe for concurrent use.
//
// A replica avoids a node, and then a zone, that has half or more of its siblings. That
// needs no knowledge of how many are to come: three land on three nodes, five on three as
// 2, 2 and 1, and the rest are packed.
type Siblings struct {
	options  Options
	mu       *sync.Mutex
	services map[types.UID]*service
}

type service struct {
	replicas map[types.UID]replica
	byNode   map[string]int
	byZone   map[unique.Handle[string]]int
}

type replica struct {
	node string
	zone unique.Handle[string]
	// bound is set once the pod watch has shown the binding.
	bound bool
}

func newSiblings(options Options) Siblings {
	return Siblings{options: options, mu: &sync.Mutex{}, services: map[types.UID]*service{}}
}

// Start follows the pods. Call it once the nodes are listed. It returns when the pods are counted, or ctx ends.
func (s Siblings) Start(ctx context.Context) error {
	changed := func(pod *v1.Pod) {
		if pod.DeletionTimestamp != nil {
			s.move(pod, "", true)
		} else if pod.Spec.NodeName != "" {
			s.move(pod, pod.Spec.NodeName, true)
		}
	}
	informer := toolscache.NewTypedSharedIndexInformer[*v1.Pod](s.options.Informers.Core().V1().Pods().Informer())
	registration, err := informer.AddTypedEventHandler(toolscache.TypedResourceEventHandlerFuncs[*v1.Pod]{
		AddFunc: changed,
		UpdateFunc: func(old, pod *v1.Pod) {
			if old.UID != pod.UID {
				s.move(old, "", true)
			}
			changed(pod)
		},
		DeleteFunc: func(d toolscache.DeletedObject[*v1.Pod]) {
			if d.OptionalObj != nil {
				s.move(d.OptionalObj, "", true)
			}
		},
	})
	if err == nil {
		toolscache.WaitFor(ctx, "", registration.HasSyncedChecker())
	}
	return err
}

// Reserve counts a pod on a node before the watch shows it there.
func (s Siblings) Reserve(pod *v1.Pod, nodeName string) { s.move(pod, nodeName, false) }

// Unreserve takes that back, unless the pod was bound after all.
func (s Siblings) Unreserve(pod *v1.Pod) { s.move(pod, "", false) }

// move puts a replica on a node, or on none. Only the watch overrules the watch.
func (s Siblings) move(pod *v1.Pod, nodeName string, byWatch bool) {
	owner := podinfo.ServiceOf(pod)
	if owner == nil || !s.options.Packs(pod) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.services[owner.UID]
	if own == nil {
		own = &service{map[types.UID]replica{}, map[string]int{}, map[unique.Handle[string]]int{}}
		s.services[owner.UID] = own
	}
	if last, known := own.replicas[pod.UID]; known {
		if last.bound && !byWatch {
			return
		}
		delete(own.replicas, pod.UID)
		countDown(own.byNode, last.node)
		countDown(own.byZone, last.zone)
	}
	if node, err := s.options.Informers.Core().V1().Nodes().Lister().Get(nodeName); err == nil {
		own.replicas[pod.UID] = replica{nodeName, zoneOf(node), byWatch}
		own.byNode[nodeName]++
		own.byZone[zoneOf(node)]++
	}
	if len(own.replicas) == 0 {
		delete(s.services, owner.UID)
	}
}

func countDown[K comparable](counts map[K]int, key K) {
	if counts[key]--; counts[key] == 0 {
		delete(counts, key)
	}
}

// crowded has the nodes and the zones with half or more of a pod's siblings: at most two of each.
type crowded struct {
	nodes []string
	zones []unique.Handle[string]
}

// mostOnANode is well above the kubelet's limit of pods.
const mostOnANode = 512

func (s Siblings) crowdedFor(pod *v1.Pod) (c crowded) {
	owner := podinfo.ServiceOf(pod)
	s.mu.Lock()
	defer s.mu.Unlock()
	if owner == nil || s.services[owner.UID] == nil {
		return c
	}
	own := s.services[owner.UID]
	if c.zones = withHalf(own.byZone, len(own.replicas)); len(own.replicas) <= 2*mostOnANode {
		c.nodes = withHalf(own.byNode, len(own.replicas))
	}
	// Nodes with no zone label may be anywhere.
	c.zones = slices.DeleteFunc(c.zones, func(zone unique.Handle[string]) bool { return zone.Value() == "" })
	return c
}

func withHalf[K comparable](counts map[K]int, total int) (keys []K) {
	for key, count := range counts {
		if 2*count >= total {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *crowded) rank(r *row) (rank score.Rank) {
	if !slices.Contains(c.nodes, r.name) {
		rank |= score.OtherHost
	}
	if !slices.Contains(c.zones, r.zone) {
		rank |= score.OtherZone
	}
	return rank
}
