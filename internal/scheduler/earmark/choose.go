package earmark

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/fit"
)

// maxCompared is how many nodes that could drain far enough are compared. Each
// costs a run of the other plugins' filters for every pod on it.
const maxCompared = 100

// Cluster is the nodes, as one pod's scheduling attempt sees them.
type Cluster interface {
	// Size returns the number of nodes.
	Size() int
	// Candidates returns the nodes that may be worth earmarking.
	Candidates() []string
	// Node returns a node's view and all of its pods. The view is nil if there is no such node.
	Node(name string) (*fit.NodeView, []*v1.Pod)
	// AlsoInTheWay supposes the gone pods ended, and returns how many of the others
	// must end too before every other plugin passes the node. If all of them are not
	// enough, ok is false.
	AlsoInTheWay(name string, gone, others []*v1.Pod) (count int, ok bool)
}

// mayEnd tells whether a pod can be expected to end with nobody evicting it. The
// pods of DaemonSets, Deployments and StatefulSets restart for ever.
func mayEnd(pod *v1.Pod) bool {
	if _, static := pod.Annotations[v1.MirrorPodAnnotationKey]; static {
		return false
	}
	policy := pod.Spec.RestartPolicy
	return policy == v1.RestartPolicyNever || policy == v1.RestartPolicyOnFailure ||
		pod.Spec.ActiveDeadlineSeconds != nil || pod.DeletionTimestamp != nil
}

// prospect is a node whose zones can drain far enough.
type prospect struct {
	name string
	// inZones is how many pods are in the way in the zones.
	inZones int
	// gone are those pods and the terminating ones. others are the rest that may end.
	gone, others []*v1.Pod
}

func (a *Attempt) prospect(name string) (prospect, bool) {
	view, pods := a.Cluster.Node(name)
	if view == nil {
		return prospect{}, false
	}
	ending := sets.New[types.UID]()
	for _, pod := range pods {
		if mayEnd(pod) {
			ending.Insert(pod.UID)
		}
	}
	inTheWay, ok := view.InTheWay(a.Question, ending.Has)
	p := prospect{name: name, inZones: len(inTheWay)}
	for _, pod := range pods {
		switch {
		case !ending.Has(pod.UID):
		case pod.DeletionTimestamp != nil || slices.Contains(inTheWay, pod.UID):
			p.gone = append(p.gone, pod)
		default:
			p.others = append(p.others, pod)
		}
	}
	return p, ok
}

// canDrain tells whether a node will fit the pod once the pods that may end have.
func (a *Attempt) canDrain(name string) bool {
	p, ok := a.prospect(name)
	if ok {
		_, ok = a.Cluster.AlsoInTheWay(name, slices.Concat(p.gone, p.others), nil)
	}
	return ok
}

// closest returns the node on which the fewest pods have to end, and their number.
// The name is empty if no node can drain far enough.
func (a *Attempt) closest(skip func(name string) bool) (name string, inTheWay int) {
	var prospects []prospect
	for _, candidate := range a.Cluster.Candidates() {
		if skip(candidate) {
			continue
		}
		if p, ok := a.prospect(candidate); ok {
			prospects = append(prospects, p)
		}
	}
	slices.SortFunc(prospects, func(p, q prospect) int { return cmp.Or(p.inZones-q.inZones, cmp.Compare(p.name, q.name)) })

	compared := 0
	for _, p := range prospects {
		// The other plugins can only add to the count, so no later node is closer.
		if name != "" && p.inZones >= inTheWay || compared == maxCompared {
			break
		}
		more, ok := a.Cluster.AlsoInTheWay(p.name, p.gone, p.others)
		if !ok {
			continue
		}
		if compared++; name == "" || p.inZones+more < inTheWay {
			name, inTheWay = p.name, p.inZones+more
		}
	}
	return name, inTheWay
}
