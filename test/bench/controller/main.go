// Command controller measures the features controller on a real API server:
// how soon a change reaches the nodes, and how many requests it takes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
)

const timeout = 10 * time.Minute

func main() {
	bin := flag.String("bin", "bin", "folder with the built commands")
	nodes := flag.Int("nodes", 1000, "nodes in the cluster")
	flag.Parse()
	if err := run(*bin, *nodes); err != nil {
		fmt.Fprintln(os.Stderr, "controller benchmark:", err)
		os.Exit(1)
	}
}

type bench struct {
	*sandbox.Cluster
	nodes      int
	proxy      *sandbox.Proxy
	controller *sandbox.Process
}

// step is a change, with the number of nodes that it makes the controller evaluate and write.
type step struct {
	name               string
	change             func(context.Context) error
	evaluated, written int
	// label, if set, must be on as many nodes as were written.
	label string
}

func run(bin string, nodes int) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cluster, err := sandbox.Start(ctx, sandbox.Options{Bin: bin})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()

	b := &bench{Cluster: cluster, nodes: nodes}
	if b.proxy, err = cluster.NewProxy(cluster.Identity); err != nil {
		return err
	}
	size, err := b.populate(ctx)
	if err != nil {
		return fmt.Errorf("creating the nodes: %w", err)
	}

	fmt.Printf("Features controller, %d like nodes, each with a NodeFeature of %d kB and %d labels:\n\n", nodes, size/1000, workerLabels)
	fmt.Println("| Change | Until every node is done | Requests for nodes | Controller CPU |\n|---|--:|--:|--:|")
	for _, s := range []step{
		{"First start, no node labelled", b.start, nodes, nodes, "worker-0"},
		{"A new rule that labels every node", b.addRule("matches", "AVX2"), nodes, nodes, "matches"},
		{"A new rule that changes nothing", b.addRule("idle", "ABSENT"), nodes, 0, ""},
		{"One NodeFeature changes", b.changeOneFeature, 1, 1, "changed"},
		{"Restart, every node up to date", b.start, nodes, 0, ""},
	} {
		if err := b.measure(ctx, s); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	usage, err := b.controller.Usage()
	if err != nil {
		return err
	}
	fmt.Printf("\nPeak memory of the controller after the restart: %d MiB.\n", usage.PeakMemory>>20)
	return nil
}

// start replaces the controller, if there is one, and waits until the new one serves metrics.
func (b *bench) start(ctx context.Context) error {
	if b.controller != nil {
		b.controller.Kill()
	}
	port, err := sandbox.FreePort()
	if err != nil {
		return err
	}
	b.controller, err = b.Run(sandbox.Command{
		Name: "controller",
		Args: []string{"-controllers=features", "-config=", "-kubeconfig=" + b.proxy.Kubeconfig, "-port=" + strconv.Itoa(port)},
		Env:  []string{"KUBERNETES_NAMESPACE=" + metav1.NamespaceDefault},
		URL:  fmt.Sprintf("http://127.0.0.1:%d", port),
	})
	if err != nil {
		return err
	}
	return b.controller.WaitReady(ctx)
}

// progress is what one controller process has done since it started.
type progress struct {
	process                      *sandbox.Process
	evaluated, written, compared int
	busy                         bool
	cpu                          time.Duration
}

func (b *bench) progress(ctx context.Context) (progress, error) {
	if b.controller == nil {
		return progress{}, nil
	}
	m, err := b.controller.Metrics(ctx)
	if err != nil {
		return progress{}, err
	}
	usage, err := b.controller.Usage()
	return progress{
		process:   b.controller,
		evaluated: int(m.Sum("numafit_controller_nodefeaturerule_processing_duration_seconds_count")),
		written:   int(m.Sum("numafit_controller_node_updates_total")),
		compared:  int(m.Sum("numafit_controller_node_update_requests_total")),
		busy:      m.Sum("workqueue_depth")+m.Sum("controller_runtime_active_workers") > 0,
		cpu:       usage.CPU,
	}, err
}

func (b *bench) await(ctx context.Context, done func(progress) bool) (p progress, err error) {
	err = sandbox.Poll(ctx, func(ctx context.Context) (err error) {
		if p, err = b.progress(ctx); err == nil && !done(p) {
			err = fmt.Errorf("the controller has evaluated %d nodes and written %d", p.evaluated, p.written)
		}
		return err
	})
	return p, err
}

func (b *bench) measure(ctx context.Context, s step) error {
	before, err := b.progress(ctx)
	if err != nil {
		return err
	}
	b.proxy.Reset()
	begin := time.Now()
	if err := s.change(ctx); err != nil {
		return err
	}
	if before.process != b.controller {
		before = progress{}
	}
	done := func(p progress) bool {
		return p.evaluated >= before.evaluated+s.evaluated && p.written >= before.written+s.written
	}
	if _, err := b.await(ctx, done); err != nil {
		return err
	}
	took := time.Since(begin)

	// Each write comes back as a change to its node. That work belongs to this step too.
	after, err := b.await(ctx, func(p progress) bool { return !p.busy && p.compared >= before.compared+s.evaluated+s.written })
	if err != nil {
		return err
	}
	if err := b.checkLabelled(ctx, s); err != nil {
		return err
	}
	requests := 0
	for _, r := range b.proxy.Requests() {
		if strings.HasPrefix(r.Path, "/api/v1/nodes") && !r.Watch() {
			requests++
		}
	}
	fmt.Printf("| %s | %.2f s | %d | %.2f s |\n", s.name, took.Seconds(), requests, (after.cpu - before.cpu).Seconds())
	return nil
}

// checkLabelled asks the API server, so that no figure rests on the controller's word alone.
func (b *bench) checkLabelled(ctx context.Context, s step) error {
	if s.label == "" {
		return nil
	}
	list, err := b.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "feature.node.kubernetes.io/" + s.label})
	if err == nil && len(list.Items) != s.written {
		return fmt.Errorf("%d nodes have the label %s, want %d", len(list.Items), s.label, s.written)
	}
	return err
}
