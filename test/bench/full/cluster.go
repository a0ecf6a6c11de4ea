package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	podsPerNode = 30
	// minNodes leaves room for a round of pods.
	minNodes = 250
	// patience bounds the wait for a scheduler's next step.
	patience = 5 * time.Minute
)

// apiServer is where the schedulers find the cluster. It is safe for concurrent use.
type apiServer interface {
	createNode(context.Context, *v1.Node) error
	createReplicaSet(context.Context, *appsv1.ReplicaSet) error
	putTopology(context.Context, *v1alpha2.NodeResourceTopology) error
	// createPod sets the pod's UID.
	createPod(context.Context, *v1.Pod) error
	updateStatus(context.Context, *v1.Pod) error
	// deletePod marks a pod as terminating, and then removes it.
	deletePod(context.Context, *v1.Pod) error
	// bindings has an entry for each pod that a scheduler binds.
	bindings() <-chan binding
}

type binding struct {
	pod, node string
	at        time.Time
}

// cluster plays the part of the kubelets, the updaters and the pods' owners.
type cluster struct {
	box    *sandbox.Cluster
	server apiServer
	nodes  []*node
	byName map[string]*node
	serial atomic.Int64

	// mu guards the fields below, and the nodes once they are filled.
	mu      sync.Mutex
	random  *rand.Rand
	verdict numa.Verdict
	pending map[string]*pod
}

// newCluster has equal numbers of nodes under each of two policies and both scopes.
func newCluster(ctx context.Context, box *sandbox.Cluster, server apiServer, size int) (*cluster, error) {
	var kinds []*kind
	machine := kubelet.Machine{Zones: kubelet.UniformZones(4, 16, 128*kubelet.GiB), ThreadsPerCore: 2, Devices: kubelet.DevicesPerZone(pods.GPU, 2, 2, 2, 2)}
	for _, policy := range []string{kubelet.PolicySingleNUMANode, kubelet.PolicyRestricted} {
		for _, scope := range []string{kubelet.ScopeContainer, kubelet.ScopePod} {
			k, err := newKind(ctx, machine, kubelet.Config{
				TopologyPolicy: policy, TopologyScope: scope, CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic, ReservedCPUCount: 2,
			})
			if err != nil {
				return nil, fmt.Errorf("reading a kubelet: %w", err)
			}
			kinds = append(kinds, k)
		}
	}
	c := &cluster{box: box, server: server, byName: map[string]*node{}, random: rand.New(rand.NewPCG(1, 0)), pending: map[string]*pod{}}
	if err := server.createReplicaSet(ctx, replicas.shapes[0].replicaSet()); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range size {
		n := c.addNode(kinds[i%len(kinds)])
		group.Go(func() error { return c.fill(ctx, n, rand.New(rand.NewPCG(2, uint64(i)))) })
	}
	return c, group.Wait()
}

func (c *cluster) addNode(k *kind) *node {
	n := &node{kind: k, name: fmt.Sprintf("node-%04d", len(c.nodes)), state: k.machine.Empty()}
	c.nodes, c.byName[n.name] = append(c.nodes, n), n
	return n
}

// fill registers a node with its running pods and its NRT.
func (c *cluster) fill(ctx context.Context, n *node, random *rand.Rand) error {
	if err := c.server.createNode(ctx, sandbox.NodeObject(n.name, nil, n.capacity, n.allocatable)); err != nil {
		return err
	}
	shapes := []*shape{largeResident, largeResident, largeResident, mediumResident, mediumResident}
	for len(shapes) < podsPerNode/3 {
		shapes = append(shapes, smallResidents[random.IntN(len(smallResidents))])
	}
	for len(shapes) < podsPerNode {
		shapes = append(shapes, unpinned)
	}
	var verdict numa.Verdict
	for _, s := range shapes {
		p, err := c.create(ctx, s, v1.DefaultSchedulerName, n)
		if err != nil {
			return err
		}
		if !n.admit(p, &verdict) {
			return fmt.Errorf("%s has no room for its pods", n.name)
		}
		p.Status = s.running
		if err := c.server.updateStatus(ctx, p.Pod); err != nil {
			return err
		}
	}
	return c.publish(ctx, n)
}

// create adds a pod to the API server. If on is nil, it waits for its scheduler.
func (c *cluster) create(ctx context.Context, s *shape, schedulerName string, on *node) (*pod, error) {
	p := &pod{Pod: new(*s.pod), shape: s, node: on}
	p.Name, p.Spec.SchedulerName = fmt.Sprintf("pod-%07d", c.serial.Add(1)), schedulerName
	if on != nil {
		p.Spec.NodeName = on.name
		// The stock spreading tests the labels of every pod in a replica's namespace, and no cluster has only one.
		if _, isStandIn := c.server.(*standIn); isStandIn && schedulerName == v1.DefaultSchedulerName {
			p.Namespace = "others"
		}
	} else {
		c.mu.Lock()
		c.pending[p.Name] = p
		c.mu.Unlock()
	}
	return p, c.server.createPod(ctx, p.Pod)
}

// submit creates a backlog for a scheduler, with the shapes in turn.
func (c *cluster) submit(ctx context.Context, schedulerName string, shapes []*shape, count int) (err error) {
	for i := 0; i < count && err == nil; i++ {
		_, err = c.create(ctx, shapes[i%len(shapes)], schedulerName, nil)
	}
	return err
}

// nextBound waits for a binding, and returns its pod and its time.
func (c *cluster) nextBound(ctx context.Context) (*pod, time.Time, error) {
	b, err := receive(ctx, c.server.bindings(), "a binding")
	if err != nil {
		return nil, b.at, err
	}
	return c.take(b), b.at, nil
}

// take returns the pod of a binding, which is on its node from then on.
func (c *cluster) take(b binding) *pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pending[b.pod]
	delete(c.pending, b.pod)
	p.node, p.Spec.NodeName = c.byName[b.node], b.node
	return p
}

func receive[T any](ctx context.Context, from <-chan T, what string) (value T, err error) {
	select {
	case value = <-from:
	case <-time.After(patience):
		err = fmt.Errorf("waited %s for %s", patience, what)
	case <-ctx.Done():
		err = ctx.Err()
	}
	return value, err
}

// start has a bound pod run, and its node's NRT report it. A pod that the kubelet rejects stays as it is.
func (c *cluster) start(ctx context.Context, p *pod) (admitted bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !p.node.admit(p, &c.verdict) {
		return false, nil
	}
	p.Status = p.shape.running
	if err := c.server.updateStatus(ctx, p.Pod); err != nil || p.shape.demand == nil {
		return true, err
	}
	return true, c.publish(ctx, p.node)
}

// end deletes pods, and has their nodes' NRTs drop them.
func (c *cluster) end(ctx context.Context, pods ...*pod) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range pods {
		if err = errors.Join(err, c.server.deletePod(ctx, p.Pod)); p.node != nil && p.node.release(p) {
			err = errors.Join(err, c.publish(ctx, p.node))
		}
	}
	return err
}

// runForeign starts a pod that another scheduler has put on a random node.
func (c *cluster) runForeign(ctx context.Context, s *shape) (*pod, error) {
	p, err := c.create(ctx, s, v1.DefaultSchedulerName, c.randomNode())
	if err == nil {
		_, err = c.start(ctx, p)
	}
	return p, err
}

func (c *cluster) randomNode() *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[c.random.IntN(len(c.nodes))]
}

func (c *cluster) publish(ctx context.Context, n *node) error {
	topology, err := nrt.Encode(n.name, n.report())
	if err != nil {
		return err
	}
	return c.server.putTopology(ctx, topology)
}
