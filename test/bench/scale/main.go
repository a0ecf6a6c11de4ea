// Command scale measures what the plugin costs the real scheduler binary, by
// running it with the plugin on and off against one control plane.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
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
	sizes    = flag.String("nodes", "500,5000", "the cluster sizes, in ascending order")
	podCount = flag.Int("pods", 2000, "the pods in each run")
	repeats  = flag.Int("repeats", 3, "the runs of which each figure is the median")
	only     = flag.String("workloads", "", "the workloads to run, by name and separated by commas; all if empty")
	strategy = flag.String("strategy", "", "a scoring strategy in place of the shipped one")
	profiles = flag.String("profiles", "", "a folder for CPU and heap profiles, which slow the runs down")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	cluster, err := sandbox.Start(ctx, sandbox.Options{Bin: *bin})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	fleet, err := newFleet(ctx, cluster)
	if err != nil {
		return err
	}

	fmt.Println("| Nodes | Workload | Pods/s, off → on | CPU per pod, off → on | Ratio | Peak memory, off → on | Ratio | Start-up, off → on |")
	fmt.Println("|---|---|---|---|---|---|---|---|")
	for field := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(field)
		if err != nil {
			return fmt.Errorf("-nodes: %w", err)
		}
		for _, w := range workloads {
			if *only != "" && !slices.Contains(strings.Split(*only, ","), w.name) {
				continue
			}
			if err := compare(ctx, fleet, size, w); err != nil {
				return fmt.Errorf("%s on %d nodes: %w", w.name, size, err)
			}
		}
	}
	return nil
}

// compare prints one row. It takes turns, so that drift hits both sides alike.
func compare(ctx context.Context, f *fleet, size int, w workload) error {
	if err := f.arrange(ctx, size, w.varied); err != nil {
		return err
	}
	results := map[bool][]result{}
	for range *repeats {
		for _, plugin := range []bool{false, true} {
			r, err := measure(ctx, f, w, plugin)
			if err != nil {
				return err
			}
			results[plugin] = append(results[plugin], r)
		}
	}
	off, on := median(results[false]), median(results[true])
	fmt.Printf("| %d | %s | %.0f → %.0f | %.2f → %.2f ms | %.2f | %.0f → %.0f MiB | %.2f | %.1f → %.1f s |\n", size, w.name,
		off.podsPerSecond, on.podsPerSecond, off.millisPerPod, on.millisPerPod, on.millisPerPod/off.millisPerPod,
		off.mebibytes, on.mebibytes, on.mebibytes/off.mebibytes, off.startSeconds, on.startSeconds)
	return nil
}

func median(results []result) result {
	of := func(figure func(result) float64) float64 {
		var values []float64
		for _, r := range results {
			values = append(values, figure(r))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return result{
		podsPerSecond: of(func(r result) float64 { return r.podsPerSecond }),
		millisPerPod:  of(func(r result) float64 { return r.millisPerPod }),
		mebibytes:     of(func(r result) float64 { return r.mebibytes }),
		startSeconds:  of(func(r result) float64 { return r.startSeconds }),
	}
}
