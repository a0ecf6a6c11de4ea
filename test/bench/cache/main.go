// Command cache measures how long pods wait for the scheduler: in a burst, for a freed zone, under
// churn, across restarts and when they preempt. It runs the real scheduler and updaters on the sandbox.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

const (
	nodes, zonesPerNode, zoneCPUs = 6, 4, 32
	// Two such pods fill a zone, and leave each node enough CPUs in total for two more.
	podCPUs = 12
	slots   = nodes * zonesPerNode * (zoneCPUs / podCPUs)

	admitDelay, stopDelay = 50 * time.Millisecond, 200 * time.Millisecond
	runTimeout            = 3 * time.Minute
)

type options struct {
	bin, config, only string
	seed              uint64
	life, jobsFor     time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.bin, "bin", "bin", "folder with the built commands")
	flag.StringVar(&o.config, "config", "", "a scheduler configuration in place of the shipped one, as an older build in -bin may need")
	flag.StringVar(&o.only, "only", "", "do only the runs whose name has this text")
	flag.Uint64Var(&o.seed, "seed", 1, "seed of the pods that come and go")
	flag.DurationVar(&o.life, "life", 10*time.Second, "their mean life: the shorter, the more of them arrive each second")
	flag.DurationVar(&o.jobsFor, "jobs-for", 90*time.Second, "how long each run of short jobs lasts")
	flag.Parse()
	// The nodes' clients log each request that a pod's removal cuts short.
	klog.SetLogger(logr.Discard())
	if err := run(context.Background(), o); err != nil {
		fmt.Fprintln(os.Stderr, "cache benchmark:", err)
		os.Exit(1)
	}
}

type bench struct {
	*sandbox.Cluster
	options
	nodes     []*sandbox.Node
	updaters  []*sandbox.Process
	scheduler *sandbox.Process
	journal   *journal
}

// row is one run, and its line of the table.
type row struct {
	name    string
	measure func(context.Context) (string, error)
}

func run(ctx context.Context, o options) error {
	fmt.Printf("The kubelet admits a pod %v after its binding and stops one in %v.\n", admitDelay, stopDelay)
	fmt.Print("Every time ends at the pod's admission.\n")
	b := &bench{options: o}
	err := b.table(ctx, nodes, zonesPerNode, zoneCPUs, []row{
		{fmt.Sprintf("%d pods of %d CPUs at once, until the %d that fit are in", burstSize, podCPUs, slots), b.burst},
		{"A waiting pod, from the deletion of its zone's occupant", b.wakeUp},
		{"Mixed pods come and go beside small foreign pods: wait while a zone has room", (&churn{bench: b, foreignCPU: "100m"}).measure},
		{"The same, and each foreign pod pins a CPU", (&churn{bench: b, foreignCPU: "1"}).measure},
		{fmt.Sprintf("%d waves with a restart between them and the updaters paused", waves), b.restarts},
		{"A pod that needs a whole zone of a full cluster, and evicts for it", b.preemption},
	})
	if err != nil {
		return err
	}
	return b.table(ctx, smallNodes, smallZonesPerNode, smallZoneCPUs, []row{b.shortJobs(24), b.shortJobs(48)})
}

// table does some runs on a new cluster of that many nodes, which have that many zones of that size.
func (b *bench) table(ctx context.Context, size, zones, cpus int, rows []row) (err error) {
	if rows = slices.DeleteFunc(rows, func(r row) bool { return !strings.Contains(r.name, b.only) }); len(rows) == 0 {
		return nil
	}
	cluster, err := sandbox.Start(ctx, sandbox.Options{Bin: b.bin})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	*b = bench{Cluster: cluster, options: b.options}
	if err := b.start(ctx, size, slices.Repeat([]int{cpus}, zones)); err != nil {
		return err
	}

	fmt.Printf("\n| On %d nodes with %d zones of %d CPUs | Result | Our pods rejected |\n|---|---|--:|\n", size, zones, cpus)
	for _, r := range rows {
		result, rejected, err := b.measure(ctx, r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		fmt.Printf("| %s | %s | %d |\n", r.name, result, rejected)
	}
	return nil
}

func (b *bench) start(ctx context.Context, size int, zones []int) (err error) {
	machine, config := kubelet.Simple(zones...)
	for i := range size {
		node, err := b.AddNode(ctx, sandbox.NodeSpec{
			Name: fmt.Sprintf("node-%d", i), Machine: machine, Config: config, AdmitDelay: admitDelay, StopDelay: stopDelay,
		})
		if err != nil {
			return err
		}
		updater, err := node.StartUpdater(ctx)
		if err != nil {
			return err
		}
		b.nodes, b.updaters = append(b.nodes, node), append(b.updaters, updater)
	}
	if err := b.createUrgentClass(ctx); err != nil {
		return err
	}
	if b.journal, err = newJournal(ctx, b.Client); err != nil {
		return err
	}
	b.scheduler, err = b.StartScheduler(ctx, sandbox.SchedulerOptions{ConfigFile: b.config})
	return err
}

// measure does one run, and leaves the cluster idle.
func (b *bench) measure(ctx context.Context, r row) (result string, rejected int, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout+b.jobsFor)
	defer cancel()
	before := b.journal.rejections()
	if result, err = r.measure(ctx); err != nil {
		return "", 0, err
	}
	err = b.clear(ctx)
	return result, b.journal.rejections() - before, err
}
