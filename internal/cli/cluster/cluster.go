// Package cluster reads a cluster, live or from saved files, into the
// scheduler's own cache. Its views are those of a scheduler that has just
// started with the default arguments.
package cluster

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/cli/claims"
	"github.com/numafit/numafit/internal/cli/filters"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/scheduler/earmark"
)

// What is lost without each kind of object.
const (
	withoutNodes = "taints, selectors and node totals are not checked"
	withoutPods  = "pods have no names, and those in flight are not charged"
)

// Objects is what was read.
type Objects struct {
	Nodes   []*v1.Node
	Pods    []*v1.Pod
	NRTs    []NRT
	Events  []*v1.Event
	Budgets []*policyv1.PodDisruptionBudget
	// Namespaces is empty if they were not read.
	Namespaces []*v1.Namespace
	DRA        claims.Objects

	// Live is false for files.
	Live bool
	// Time is when the objects were read or saved.
	Time time.Time
	// NoCRD is set if the cluster does not serve NRTs.
	NoCRD bool
	// AllPods is set if a pod that is missing from Pods does not exist.
	AllPods bool
	// Notes tell the user what is missing, and what that costs.
	Notes []string
}

// NRT is a NodeResourceTopology, or why it could not be decoded.
type NRT struct {
	Name   string
	Object *v1alpha2.NodeResourceTopology
	Fault  error
}

// Cluster is the objects, with the scheduler's view of each node.
type Cluster struct {
	*Objects
	// Members are the nodes by name, those that only have an NRT included.
	Members []*Member
	// Replaced names the nodes whose NRT does not count, since another Node object owns it.
	Replaced []string
	// Narrowed is set once some nodes may have been left out of Members.
	Narrowed bool
	// Namespace is for the new pods that name none.
	Namespace string

	devices *claims.Devices
}

// Member is one node.
type Member = placement.Member

// New builds the views.
func New(o *Objects) *Cluster {
	c, state := &Cluster{Objects: o}, cache.New(cache.Options{Clock: clocktesting.NewFakePassiveClock(o.Time)})
	members, topologies := map[string]*Member{}, map[string]cache.NRT{}
	var decoder nrt.Decoder
	for _, t := range o.NRTs {
		members[t.Name] = &Member{Name: t.Name}
		latest := cache.DecodeNRT(&decoder, t.Object, t.Fault)
		latest.Node = t.Name // A file's object that cannot be decoded may lack even that.
		topologies[t.Name] = latest
		state.SetNRT(latest)
	}
	for _, node := range o.Nodes {
		members[node.Name] = &Member{Name: node.Name, Object: node}
		state.SetNode(node)
		if t := topologies[node.Name]; t.OfAnotherNode(node) {
			c.Replaced = append(c.Replaced, node.Name)
		}
	}
	for _, pod := range o.Pods {
		if m := members[pod.Spec.NodeName]; m != nil && !podinfo.Terminal(pod) {
			m.Pods = append(m.Pods, pod)
			state.SetPod(pod)
		}
		if e, ok := earmark.Of(pod); ok && members[e.Node] != nil {
			members[e.Node].EarmarkedFor = pod
		}
	}
	state.Start()

	for _, name := range slices.Sorted(maps.Keys(members)) {
		c.Members = append(c.Members, members[name])
	}
	c.resolveUnseen(state)
	for _, m := range c.Members {
		m.View = state.View(m.Name)
	}
	return c
}

// resolveUnseen decides about the pods that an NRT lists and that are not among
// the node's live pods. Unless all pods were read, one that is missing may be in
// a namespace that was not saved, so its room must not count as free.
func (c *Cluster) resolveUnseen(state *cache.Cache) {
	read := map[types.UID]bool{}
	for _, pod := range c.Pods {
		read[pod.UID] = true
	}
	missing := 0
	for nodeName, uids := range state.Unseen() {
		var ended, running []types.UID
		for _, uid := range uids {
			if c.AllPods || read[uid] {
				ended = append(ended, uid)
			} else {
				running = append(running, uid)
			}
		}
		state.ConfirmEnded(nodeName, ended)
		state.ConfirmRunning(nodeName, running)
		missing += len(running)
	}
	if missing > 0 && len(c.Pods) > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("the files lack %d of the pods that the NodeResourceTopologies report; they are taken to be running", missing))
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

// Orphan tells whether m is only an NRT that a deleted node left behind.
func (c *Cluster) Orphan(m *Member) bool { return m.Object == nil && len(c.Nodes) > 0 }

// Fleet returns the members that pods can be put to. It leaves out the NRTs of deleted nodes.
func (c *Cluster) Fleet() *placement.Fleet {
	f := &placement.Fleet{Plugins: filters.New(c.namespaces()), Devices: c.Devices(), Namespace: c.Namespace}
	members := slices.DeleteFunc(slices.Clone(c.Members), c.Orphan)
	f.Nodes = make([]*placement.Node, len(members))
	// Adding up the requests of every pod takes a while on a large cluster.
	workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), len(members), func(i int) {
		f.Nodes[i] = placement.NewNode(*members[i])
	})
	return f
}
