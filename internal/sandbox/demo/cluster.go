// Package demo is what the sandbox command shows to a newcomer: one workload under the stock
// scheduler and under numafit, and a cluster to try one's own pods on.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/cli/zonebars"
	"github.com/numafit/numafit/internal/input/printable"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/sandbox/saved"
)

const (
	maxNodes    = 50
	nodesAtOnce = 8
)

// Options describe the cluster.
type Options struct {
	// Bin and FeatureGates are as in sandbox.Options. The gates hold for the kubelets too.
	Bin          string
	FeatureGates map[string]bool
	// RuntimeConfig is the API server's --runtime-config.
	RuntimeConfig string
	// PluginArgs replace fields of the args in numafit's profile.
	PluginArgs map[string]any

	// Nodes is the number of made-up nodes, which all have this Hardware and this Kubelet.
	Nodes    int
	Hardware Hardware
	Kubelet  kubelet.Config
	// Saved are nodes to run in place of the made-up ones.
	Saved []*saved.Node
}

// Defaults returns the cluster that the demo's workload is sized for.
func Defaults() Options {
	return Options{
		Nodes: 3,
		Hardware: Hardware{
			Zones: 2, Cores: 8, Threads: 2, Memory: "64Gi",
			HugePages: map[string]int{"2Mi": 2048, "1Gi": 4}, Devices: map[string]string{pods.GPU: "3"},
		},
		Kubelet: kubelet.Config{
			TopologyPolicy: kubelet.PolicySingleNUMANode,
			TopologyScope:  kubelet.ScopeContainer,
			CPUPolicy:      kubelet.CPUStatic,
			MemoryPolicy:   kubelet.MemoryStatic,
			ReservedCPUs:   cpuset.New(0, 1),
		},
	}
}

// nodeSpecs returns the nodes, once a kubelet has accepted the settings of each. It starts nothing slow.
func (o Options) nodeSpecs() ([]sandbox.NodeSpec, error) {
	// The kubelets' managers run in this process.
	if err := utilfeature.DefaultMutableFeatureGate.SetFromMap(o.FeatureGates); err != nil {
		return nil, fmt.Errorf("--feature-gates: %w", err)
	}
	specs, err := o.describedNodes()
	if err != nil {
		return nil, err
	}
	for i := range specs {
		spec := &specs[i]
		spec.Config.FeatureGates, spec.AdmitDelay, spec.StopDelay = o.FeatureGates, 50*time.Millisecond, 200*time.Millisecond
		k, err := kubelet.New(spec.Machine, spec.Config)
		if err == nil {
			err = k.Close()
		}
		if err != nil {
			return nil, fmt.Errorf("the kubelet of %s: %w", printable.String(spec.Name), err)
		}
	}
	return specs, nil
}

func (o Options) describedNodes() (specs []sandbox.NodeSpec, err error) {
	if len(o.Saved) > maxNodes {
		return nil, fmt.Errorf("the sandbox runs at most %d nodes, not %d: pick some with --selector", maxNodes, len(o.Saved))
	}
	for _, node := range o.Saved {
		specs = append(specs, node.Spec)
	}
	if specs != nil {
		return specs, nil
	}
	if o.Nodes < 1 || o.Nodes > maxNodes {
		return nil, fmt.Errorf("the sandbox runs 1 to %d nodes, not %d", maxNodes, o.Nodes)
	}
	machine, err := o.Hardware.machine()
	if err != nil {
		return nil, err
	}
	for i := range o.Nodes {
		spec := sandbox.NodeSpec{Name: fmt.Sprintf("node-%d", i+1), Machine: machine, Config: o.Kubelet}
		if spec.Slices, err = o.Hardware.slices(spec.Name); err != nil {
			return nil, err
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

// session is a running cluster and the screen that it reports to.
type session struct {
	*sandbox.Cluster
	screen
	options Options
	nodes   []*sandbox.Node
	// restored counts the saved pods that run again.
	restored atomic.Int64
	end      context.CancelCauseFunc
}

// with runs f on a new cluster, and leaves nothing behind. The context of f ends if a child does.
func with(ctx context.Context, o Options, out io.Writer, f func(context.Context, *session) error) (err error) {
	specs, err := o.nodeSpecs()
	if err != nil {
		return err
	}
	// The clients' errors are returned. Logging them too would only tear the picture.
	ctx, end := context.WithCancelCause(logr.NewContext(ctx, logr.Discard()))
	defer end(nil)
	s := &session{screen: screen{out: out, Painter: zonebars.For(out)}, options: o, end: end}
	cluster := sandbox.Options{Bin: o.Bin, FeatureGates: o.FeatureGates}
	if o.RuntimeConfig != "" {
		cluster.APIServerFlags = []string{"--runtime-config=" + o.RuntimeConfig}
	}
	err = s.step("etcd and kube-apiserver", func() (err error) {
		s.Cluster, err = sandbox.Start(ctx, cluster)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := errors.Join(s.watch(s.ControlPlane, nil), s.populate(ctx, specs)); err != nil {
		return err
	}
	return f(ctx, s)
}

// populate starts the nodes and the scheduler.
func (s *session) populate(ctx context.Context, specs []sandbox.NodeSpec) error {
	if err := s.createClasses(ctx); err != nil {
		return err
	}
	what := fmt.Sprintf("%s with the kubelet's own resource managers, and nrt-updater", count(len(specs), "node"))
	err := s.step(what, func() error {
		s.nodes = make([]*sandbox.Node, len(specs))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(nodesAtOnce)
		for i, spec := range specs {
			group.Go(func() error { return s.startNode(ctx, i, spec) })
		}
		return group.Wait()
	})
	if err != nil {
		return err
	}
	o := sandbox.SchedulerOptions{StockProfile: true, Args: map[string]any{}}
	if s.options.Saved != nil {
		// A saved node with no NRT is not a new one whose updater has yet to start.
		o.Args["nodesWithoutTopology"] = "Allow"
	}
	maps.Copy(o.Args, s.options.PluginArgs)
	return s.step("the scheduler, with the stock profile and numafit's", func() error { return s.watch(s.StartScheduler(ctx, o)) })
}

func (s *session) startNode(ctx context.Context, i int, spec sandbox.NodeSpec) error {
	node, err := s.AddNode(ctx, spec)
	if err != nil {
		return err
	}
	s.nodes[i] = node
	if s.options.Saved == nil {
		return s.watch(node.StartUpdater(ctx))
	}
	original := s.options.Saved[i]
	running, err := original.Restore(ctx, s.Cluster, node)
	s.restored.Add(int64(running))
	if err != nil || !original.HasZones() {
		return err
	}
	if err := s.watch(node.StartUpdater(ctx)); err != nil {
		return err
	}
	return original.Compare(ctx, s.Cluster)
}

// watch takes the results of starting a child, and ends the session if that child ends.
func (s *session) watch(child *sandbox.Process, err error) error {
	if err == nil {
		go func() {
			<-child.Done()
			s.end(fmt.Errorf("%s ended unexpectedly:\n%s", child.Name, child.Tail(20)))
		}()
	}
	return err
}

func (s *session) describeNodes() {
	if s.options.Saved == nil {
		s.printf("\nEach node has %s, and the topology policy %s.\n", s.options.Hardware, s.options.Kubelet.TopologyPolicy)
		for _, driver := range s.options.Hardware.drivers() {
			s.printf("DRA serves %s, as the DeviceClass %s.\n", driver.Resource, driver.Name)
		}
		return
	}
	s.printf("\nRebuilt %s with %s.\n", count(len(s.nodes), "node"), count(int(s.restored.Load()), "running pod"))
	for _, node := range s.options.Saved {
		for _, note := range node.Notes {
			s.printf("  %s\n", s.Paint(zonebars.Yellow, printable.String(node.Spec.Name+": "+note)))
		}
	}
}
