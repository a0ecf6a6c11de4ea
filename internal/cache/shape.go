package cache

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/numa"
)

// AlignmentAnnotation names the standard that a pod's placement must meet,
// whatever its node's policy.
const AlignmentAnnotation = "numafit.io/alignment"

// maxShapes bounds the table of shapes. Forgetting them loses only memos.
const maxShapes = 4096

// Shape is what like pods have in common. Views remember their answers by shape.
type Shape struct {
	orders.Pod
	id uint64
	// hasInit is set if the pod has plain init containers.
	hasInit        bool
	fits, unproven Verdict
	// scorer is the one that last rated the shape.
	scorer atomic.Pointer[Scorer]
	// refusals maps each refusalKey to its *Verdict, so that a message is made once.
	refusals sync.Map
}

// Key returns a string that is equal for pods that get the same answers.
func (s *Shape) Key() string { return fmt.Sprintf("%d/%s", s.Standard, s.Demand.Key()) }

type shapeKey struct {
	demand   string
	standard numa.Alignment
}

type shapes struct {
	mu     sync.Mutex
	known  map[shapeKey]*Shape
	lastID uint64
}

// Shape returns a pod's shape, or nil if the pod can want nothing from a zone.
// If the pod's alignment annotation is invalid it returns an error too, and the
// shape sets no standard.
func (c *Cache) Shape(pod *v1.Pod) (*Shape, error) {
	standard, err := standardOf(pod)
	demand := numa.Compile(pod)
	if demand == nil {
		return nil, err
	}
	return c.shapes.intern(orders.Pod{Demand: demand, Standard: standard}), err
}

func (t *shapes) intern(pod orders.Pod) *Shape {
	key := shapeKey{pod.Demand.Key(), pod.Standard}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.known[key]; s != nil {
		return s
	}
	if t.known == nil || len(t.known) >= maxShapes {
		t.known = map[shapeKey]*Shape{}
	}
	t.lastID++
	s := &Shape{Pod: pod, id: t.lastID}
	s.fits, s.unproven = Verdict{shape: s}, Verdict{shape: s, Unproven: true}
	s.hasInit = slices.ContainsFunc(pod.Demand.Containers, func(c numa.Container) bool { return c.Kind == numa.InitContainer })
	t.known[key] = s
	return s
}

func standardOf(pod *v1.Pod) (numa.Alignment, error) {
	value, set := pod.Annotations[AlignmentAnnotation]
	if !set {
		return numa.Split, nil
	}
	// A YAML block scalar leaves a newline behind.
	switch numa.Policy(strings.TrimSpace(value)) {
	case numa.PolicySingleNUMANode:
		return numa.SingleZone, nil
	case numa.PolicyRestricted:
		return numa.Restricted, nil
	default:
		return numa.Split, fmt.Errorf("annotation %s is %.64q; the valid values are %q and %q",
			AlignmentAnnotation, value, numa.PolicySingleNUMANode, numa.PolicyRestricted)
	}
}
