// Command full measures what the plugin costs the real scheduler binary on a full
// cluster: 30 running pods on each node, a third of them pinned.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/numafit/numafit/internal/sandbox"
)

var (
	bin      = flag.String("bin", "bin", "the folder with the built commands")
	sizes    = flag.String("nodes", "500,5000", "the sizes of the clusters on the stand-in API server")
	realSize = flag.Int("real-nodes", 1000, "the size of the cluster on the real API server, or 0 for none")
	only     = flag.String("only", "replicas,mixed,start,memory,capacity,waiting", "the parts to run")
	rounds   = flag.Int("rounds", 24, "the rounds in which each scheduler places 250 pods, or follows 40")
	starts   = flag.Int("starts", 3, "how often each scheduler is started")
	against  = flag.String("against", "", "the bin folder of another build, to stand with its plugin on in place of the scheduler without the plugin")
	profiles = flag.String("profiles", "", "a folder for CPU and heap profiles, which slow the runs down")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "full:", err)
		os.Exit(1)
	}
}

// A part measures some rows of the table, and leaves the cluster about as it found it.
type part struct {
	name    string
	measure func(context.Context, *cluster, *column) error
	// standInOnly is set if the part would take the real API server too long.
	standInOnly bool
}

var parts = []part{
	{name: "replicas", measure: replicas.measure, standInOnly: true},
	{name: "mixed", measure: mixed.measure},
	{name: "start", measure: measureStart},
	{name: "memory", measure: measureMemory, standInOnly: true},
	{name: "capacity", measure: measureCapacity, standInOnly: true},
	{name: "waiting", measure: measureWaiting, standInOnly: true},
}

func run(ctx context.Context) error {
	if *rounds < 1 || *starts < 1 || *realSize < 0 {
		return errors.New("-rounds and -starts must be at least 1, and -real-nodes at least 0")
	}
	var chosen []part
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == name })
		if i < 0 {
			return fmt.Errorf("-only: there is no part %q", name)
		}
		chosen = append(chosen, parts[i])
	}
	var columns table
	for field := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(field)
		if err != nil || size < minNodes {
			return fmt.Errorf("-nodes: %q is not a number of at least %d", field, minNodes)
		}
		columns = append(columns, &column{nodes: size})
	}
	if *realSize > 0 {
		columns = append(columns, &column{nodes: *realSize, onRealServer: true})
	}

	defer func() { fmt.Print(columns) }()
	for _, col := range columns {
		if err := fillColumn(ctx, col, chosen); err != nil {
			return fmt.Errorf("%s: %w", col.title(), err)
		}
	}
	return nil
}

// fillColumn builds one cluster, and runs the parts on it.
func fillColumn(ctx context.Context, col *column, chosen []part) error {
	return withCluster(ctx, col, func(ctx context.Context, c *cluster) error {
		for _, p := range chosen {
			if p.standInOnly && col.onRealServer {
				continue
			}
			if err := p.measure(ctx, c, col); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
		}
		return nil
	})
}

// withCluster builds a full cluster of the column's kind, which lasts until use returns.
func withCluster(ctx context.Context, col *column, use func(context.Context, *cluster) error) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	box, err := sandbox.Start(ctx, sandbox.Options{Bin: *bin, WithoutControlPlane: !col.onRealServer})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()

	var server apiServer
	if col.onRealServer {
		server, err = newRealServer(ctx, box)
	} else {
		server, err = newStandIn(ctx, box)
	}
	if err != nil {
		return err
	}
	log.Printf("%s: filling a cluster", col.title())
	c, err := newCluster(ctx, box, server, col.nodes)
	if err != nil {
		return err
	}
	return use(ctx, c)
}
