// Command claims counts the pods whose DRA devices end up in one zone with their CPUs, under the stock scheduler and
// each value of claims.alignment. The scheduler, the claim controller and the kubelets' managers are real.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

var (
	bin        = flag.String("bin", "bin", "the folder with the built commands")
	nodeCount  = flag.Int("nodes", 8, "the number of nodes")
	podCount   = flag.Int("pods", 200, "the pods that come and go in each run")
	seed       = flag.Uint64("seed", 1, "the seed of the stream of pods")
	only       = flag.String("workloads", "", "the workloads to run, by name and separated by commas; all if empty")
	alignments = flag.String("alignments", stock+",Prefer,Require", "the values of claims.alignment to compare, and "+stock+" for the stock scheduler")
)

const (
	stock = "stock"

	gpusPerZone = 4
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "claims:", err)
		os.Exit(1) //nolint:gocritic // The signals need no restoring at exit.
	}
}

func run(ctx context.Context) (err error) {
	chosen := slices.DeleteFunc(workloads(), func(w workload) bool { return *only != "" && !slices.Contains(strings.Split(*only, ","), w.name) })
	if len(chosen) == 0 {
		return fmt.Errorf("-workloads: there is none named %s", *only)
	}
	c := &cluster{nodes: map[string]*sandbox.Node{}}
	if c.Cluster, err = sandbox.Start(ctx, sandbox.Options{Bin: *bin}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if err := c.populate(ctx); err != nil {
		return err
	}

	fmt.Println("| Workload | `claims.alignment` | Pods | Aligned | Split | Left waiting | CPU per pod |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|")
	for _, w := range chosen {
		if err := c.publish(ctx, w); err != nil {
			return err
		}
		for alignment := range strings.SplitSeq(*alignments, ",") {
			t, err := c.replay(ctx, w, alignment)
			if err != nil {
				return fmt.Errorf("%s under %s: %w", w.name, alignment, err)
			}
			fmt.Printf("| %s | `%s` | %d | %d | %d | %d | %.1f ms |\n", w.name, alignment, t.total(), t.aligned, t.split, t.waiting, t.cpuPerPod.Seconds()*1000)
		}
	}
	return nil
}

type cluster struct {
	*sandbox.Cluster
	nodes map[string]*sandbox.Node
}

func (c *cluster) populate(ctx context.Context) error {
	if _, err := c.StartControllers(); err != nil {
		return err
	}
	api := c.Client.ResourceV1()
	for _, driver := range []claims.Driver{claims.GPU, nic} {
		if _, err := api.DeviceClasses().Create(ctx, driver.Class(), metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	for _, template := range []*resourceapi.ResourceClaimTemplate{
		claims.Template(templateFor(1), claims.GPU.Request("gpu", 1)), claims.Template(templateFor(2), claims.GPU.Request("gpu", 2)),
		claims.Template(nic.Name, nic.Request("nic", 1)),
	} {
		if _, err := api.ResourceClaimTemplates(metav1.NamespaceDefault).Create(ctx, template, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	for i := range *nodeCount {
		spec := sandbox.NodeSpec{Name: fmt.Sprint("node-", i), AdmitDelay: 20 * time.Millisecond, StopDelay: 20 * time.Millisecond}
		spec.Machine, spec.Config = kubelet.Simple(30, 32)
		spec.Machine.PCI = claims.GPU.PCI(gpusPerZone, gpusPerZone)
		node, err := c.AddNode(ctx, spec)
		if err != nil {
			return err
		}
		c.nodes[node.Name] = node
		if _, err := node.StartUpdater(ctx); err != nil {
			return err
		}
	}
	return nil
}

// publish replaces every node's slices with those of a workload's drivers.
func (c *cluster) publish(ctx context.Context, w workload) error {
	api := c.Client.ResourceV1().ResourceSlices()
	if err := api.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		return err
	}
	for name, node := range c.nodes {
		node.Slices = claims.GPU.Slices(name, claims.GPU.Publishing(w.attributes...).Devices(gpusPerZone, gpusPerZone))
		if w.withNIC {
			node.Slices = append(node.Slices, nic.Slices(name, nic.Devices(gpusPerZone, gpusPerZone))...)
		}
		for _, slice := range node.Slices {
			if _, err := api.Create(ctx, slice, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
	}
	return nil
}

func templateFor(gpus int) string { return fmt.Sprint("gpus-", gpus) }
