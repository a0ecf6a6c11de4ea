// Package cluster reads a cluster, live or from saved files, into the
// scheduler's own cache. Its views are those of a scheduler that has just
// started with the default arguments.
package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache"
)

// What is lost without each kind of object.
const (
	withoutNodes = "taints, selectors and node totals are not checked"
	withoutPods  = "pods have no names, and those in flight are not charged"
)

// Objects is what was read.
type Objects struct {
	Nodes      []*v1.Node
	Pods       []*v1.Pod
	Topologies []Topology
	Events     []*v1.Event

	// Live is false for files.
	Live bool
	// Time is when the objects were read or saved.
	Time time.Time
	// NoCRD is set if the cluster does not serve topologies.
	NoCRD bool
	// AllPods is set if a pod that is missing from Pods does not exist.
	AllPods bool
	// Notes tell the user what is missing, and what that costs.
	Notes []string
}

// Topology is a NodeResourceTopology, or why it could not be decoded.
type Topology struct {
	Name   string
	Object *v1alpha2.NodeResourceTopology
	Fault  error
}

// Cluster joins the objects to the cache's views of them.
type Cluster struct {
	*Objects
	Cache *cache.Cache
	// Members are the nodes by name, those that only have a topology included.
	Members []*Member
	// Narrowed is set once some nodes may have been left out of Members.
	Narrowed bool
}

// Member is one node.
type Member struct {
	Name string
	// Object is nil if the Node was not read, or does not exist.
	Object *v1.Node
	// Pods are those that are bound to the node and have not ended.
	Pods []*v1.Pod
	View *cache.View
}

// New builds the views.
func New(ctx context.Context, o *Objects) *Cluster {
	c := &Cluster{Objects: o, Cache: cache.New(cache.Options{Clock: stoppedClock(o.Time)})}
	members := map[string]*Member{}
	for _, t := range o.Topologies {
		members[t.Name] = &Member{Name: t.Name}
		if t.Fault != nil {
			c.Cache.SetTopology(cache.Malformed(t.Name, t.Fault))
		} else {
			c.Cache.SetTopology(c.Cache.Decode(t.Object))
		}
	}
	for _, node := range o.Nodes {
		members[node.Name] = &Member{Name: node.Name, Object: node}
		c.Cache.SetNode(node)
	}
	for _, pod := range o.Pods {
		if m := members[pod.Spec.NodeName]; m != nil && !Ended(pod) {
			m.Pods = append(m.Pods, pod)
			c.Cache.SetPod(pod)
		}
	}
	c.Cache.Start()

	for _, name := range slices.Sorted(maps.Keys(members)) {
		c.Members = append(c.Members, members[name])
	}
	if !o.AllPods {
		c.assumeRunning()
	}
	c.Cache.Sweep(ctx, func(_ context.Context, name string) (pods []v1.Pod, _ error) {
		for _, pod := range members[name].Pods {
			pods = append(pods, *pod)
		}
		return pods, nil
	})
	for _, m := range c.Members {
		m.View = c.Cache.View(m.Name)
	}
	return c
}

// assumeRunning stands in for the covered pods that were not read. They may be
// in a namespace that was not saved, so their room must not count as free.
func (c *Cluster) assumeRunning() {
	read := map[types.UID]bool{}
	for _, pod := range c.Pods {
		read[pod.UID] = true
	}
	missing := 0
	for _, m := range c.Members {
		for _, r := range c.Cache.View(m.Name).Residents() {
			if r.Name != "" || r.Static || read[r.UID] {
				continue
			}
			missing++
			c.Cache.SetPod(&v1.Pod{
				ObjectMeta: metav1.ObjectMeta{UID: r.UID},
				Spec:       v1.PodSpec{NodeName: m.Name},
				Status:     v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{}}},
			})
		}
	}
	if missing > 0 && len(c.Pods) > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("the files lack %d of the pods that the topologies cover; they are taken to be running", missing))
	}
}

// Member returns the node of that name, or nil.
func (c *Cluster) Member(name string) *Member {
	if i := slices.IndexFunc(c.Members, func(m *Member) bool { return m.Name == name }); i >= 0 {
		return c.Members[i]
	}
	return nil
}

// Narrow keeps only some of the members.
func (c *Cluster) Narrow(keep func(*Member) bool) {
	c.Members = slices.DeleteFunc(c.Members, func(m *Member) bool { return !keep(m) })
	c.Narrowed = true
}

// Orphan tells whether m is only a topology that a deleted node left behind.
func (c *Cluster) Orphan(m *Member) bool { return m.Object == nil && len(c.Nodes) > 0 }

// Ended tells whether a pod is in a terminal phase.
func Ended(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

type stoppedClock time.Time

func (c stoppedClock) Now() time.Time                  { return time.Time(c) }
func (c stoppedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
