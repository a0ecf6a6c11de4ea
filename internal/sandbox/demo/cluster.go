// Package demo is what the sandbox command shows to a newcomer: one workload under the stock
// scheduler and under numafit, and a cluster to try one's own pods on.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/zonebars"
)

// Every node is the same machine.
const (
	zonesPerNode = 2
	cpusPerZone  = 16
	gpusPerZone  = 3
	maxNodes     = 50
)

// Options describe the cluster.
type Options struct {
	// Bin is as in sandbox.Options.
	Bin   string
	Nodes int
	// Kubelet is every node's configuration.
	Kubelet kubelet.Config
}

// Defaults returns the cluster that the demo's workload is sized for.
func Defaults() Options {
	return Options{Nodes: 3, Kubelet: kubelet.Config{
		TopologyPolicy: kubelet.PolicySingleNUMANode,
		TopologyScope:  kubelet.ScopeContainer,
		CPUPolicy:      kubelet.CPUStatic,
		MemoryPolicy:   kubelet.MemoryStatic,
		ReservedCPUs:   cpuset.New(0, 1),
	}}
}

func machine() kubelet.Machine {
	zones := kubelet.UniformZones(zonesPerNode, cpusPerZone/2, 64*kubelet.GiB)
	for i := range zones {
		zones[i].HugePages = map[int64]int{2 * kubelet.MiB: 2048, kubelet.GiB: 4}
	}
	return kubelet.Machine{Zones: zones, ThreadsPerCore: 2, Devices: kubelet.DevicesPerZone(pods.GPU, gpusPerZone, gpusPerZone)}
}

// validate lets a kubelet judge its own settings, before anything slow is started.
func (o Options) validate() error {
	if o.Nodes < 1 || o.Nodes > maxNodes {
		return fmt.Errorf("the sandbox runs 1 to %d nodes, not %d", maxNodes, o.Nodes)
	}
	k, err := kubelet.New(machine(), o.Kubelet)
	if err != nil {
		return err
	}
	return k.Close()
}

// session is a running cluster and the screen that it reports to.
type session struct {
	*sandbox.Cluster
	screen
	nodes []*sandbox.Node
}

// with runs f on a new cluster, and leaves nothing behind. The context of f ends if a child does.
func with(ctx context.Context, o Options, out io.Writer, f func(context.Context, *session) error) (err error) {
	if err := o.validate(); err != nil {
		return err
	}
	// The clients' errors are returned. Logging them too would only tear the picture.
	ctx = logr.NewContext(ctx, logr.Discard())
	s := &session{screen: screen{out: out, Painter: zonebars.For(out)}}
	err = s.step("etcd and kube-apiserver", func() (err error) {
		s.Cluster, err = sandbox.Start(ctx, sandbox.Options{Bin: o.Bin})
		return err
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	children, err := s.populate(ctx, o)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, child := range children {
		go func() {
			<-child.Done()
			cancel(fmt.Errorf("%s ended unexpectedly:\n%s", child.Name, child.Tail(20)))
		}()
	}
	return f(ctx, s)
}

func (s *session) populate(ctx context.Context, o Options) ([]*sandbox.Process, error) {
	children := []*sandbox.Process{s.ControlPlane}
	what := fmt.Sprintf("%s with the kubelet's own resource managers, and nrt-updater", count(o.Nodes, "node"))
	err := s.step(what, func() error {
		for i := range o.Nodes {
			node, err := s.AddNode(ctx, sandbox.NodeSpec{
				Name: fmt.Sprintf("node-%d", i+1), Machine: machine(), Config: o.Kubelet,
				AdmitDelay: 50 * time.Millisecond, StopDelay: 200 * time.Millisecond,
			})
			if err != nil {
				return err
			}
			updater, err := node.StartUpdater(ctx)
			if err != nil {
				return err
			}
			s.nodes, children = append(s.nodes, node), append(children, updater)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = s.step("the scheduler, with the stock profile and numafit's", func() error {
		scheduler, err := s.StartScheduler(ctx, sandbox.SchedulerOptions{StockProfile: true})
		children = append(children, scheduler)
		return err
	})
	return children, err
}

func (s *session) describeNodes() {
	s.printf("\nEach node has %d NUMA zones of %d CPUs and %d GPUs, and the topology policy %s.\n",
		zonesPerNode, cpusPerZone, gpusPerZone, s.nodes[0].Config.TopologyPolicy)
}
