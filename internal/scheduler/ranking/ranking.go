// Package ranking chooses among the nodes for a profile that packs, in the order of score.Rank.
//
//	ranking.go      one pod's attempt
//	totals.go       each node's totals, and how many nodes there are of each size
//	siblings.go     where the replicas of each workload are
//	preferences.go  the pod's own soft constraints, as the stock plugins score them
//	shortlist.go    the whole cluster, kept ranked for the kinds of pod that recur
package ranking

import (
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/informers"
	toolscache "k8s.io/client-go/tools/cache"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/lru"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/fit/score"
)

// Options is what a Cluster needs from the rest of the scheduler.
type Options struct {
	// Informers must not have been started yet.
	Informers informers.SharedInformerFactory
	View      func(nodeName string) *fit.NodeView
	// Packs tells whether a pod belongs to a profile that packs.
	Packs func(*v1.Pod) bool
	// DevicesOf returns the DRA devices that a pod has, or is about to get. It is nil without DRA.
	DevicesOf func(*v1.Pod) []resourceapi.DeviceRequestAllocationResult
}

// Cluster serves all the profiles of one scheduler. Only the scheduling goroutine may begin attempts.
type Cluster struct {
	Options
	Siblings
	slices toolscache.Indexer

	// rows goes by the order of the snapshot's nodes, and index by their names.
	rows  []row
	index map[string]int
	// versions has, for each row, the number of the last refresh after which that node may rank otherwise.
	versions  []uint32
	refreshes uint32
	// sizes counts the nodes of each size.
	sizes map[score.Size]int
	shortlists

	mu sync.Mutex
	// changed has the nodes whose views or slices have changed since the last attempt. It is nil before the first.
	changed map[string]bool
}

// New returns a cluster that follows no pods until Start is called.
func New(options Options) (*Cluster, error) {
	c := &Cluster{Options: options, Siblings: newSiblings(options), shortlists: shortlists{lists: lru.New(maxLists)}}
	if c.DevicesOf == nil {
		return c, nil
	}
	return c, c.followSlices()
}

// Changed notes that a node may rank otherwise, for a reason that its NodeInfo does not show.
func (c *Cluster) Changed(nodeName string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed != nil {
		c.changed[nodeName] = true
	}
}

// Attempt describes a pod that is being scheduled.
type Attempt struct {
	Pod *v1.Pod
	// Question has no Signature if the pod wants nothing from a zone.
	Question fit.Question
	// UsesDRA is set if the pod gets DRA devices, and HasChoices if it lists them by preference.
	UsesDRA, HasChoices bool
	// AlignsDRA is set if its profile aligns them.
	AlignsDRA   bool
	Preferences Preferences
	// Nodes are all those of the framework's snapshot.
	Nodes []fwk.NodeInfo
}

// Pod ranks the nodes in one attempt. It is safe for concurrent use.
type Pod struct {
	Attempt
	cluster  *Cluster
	requests *framework.Resource
	// packs is set for a pod that is pinned or has DRA devices. Others are left to the stock scores
	// wherever the rest of the rank is equal.
	packs   bool
	crowded crowded
}

// Begin brings the cluster up to date with the snapshot, for one attempt.
func (c *Cluster) Begin(a Attempt) *Pod {
	c.refresh(a.Nodes)
	a.Preferences = slices.DeleteFunc(slices.Clone(a.Preferences), func(p preference) bool { return !p.statedBy(&a) })
	return &Pod{
		Attempt: a, cluster: c, crowded: c.crowdedFor(a.Pod),
		requests: framework.NewResource(resourcehelper.PodRequests(a.Pod, resourcehelper.PodResourcesOptions{})),
		packs:    a.Question.Scorer != nil || a.UsesDRA,
	}
}

// Rank returns all of a node's rank but the pod's preferences. points is the score of the pod's zones there.
func (p *Pod) Rank(node *v1.Node, points int64) score.Rank {
	r := &p.cluster.rows[p.cluster.index[node.Name]]
	taints := 0
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		if taint.Effect == v1.TaintEffectPreferNoSchedule && !corev1helpers.TolerationsTolerateTaint(klog.Background(), p.Pod.Spec.Tolerations, taint, true) {
			taints++
		}
	}
	return p.byResources(r, points) | score.Tainted(taints) | p.crowded.rank(r)
}

// byResources returns the parts of the rank that are the same for pods with the same requests.
func (p *Pod) byResources(r *row, points int64) score.Rank {
	var buffer [8]score.Device
	node := r.seenBy(p, buffer[:0])
	cost := 0.0
	if p.packs {
		cost = node.Cost(p.cluster.sizes[r.size])
	}
	return score.RankOf(points, node.Unwanted(), cost)
}
