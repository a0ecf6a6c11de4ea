// Command updater measures how promptly nrt-updater publishes and what it costs, with the sidecar that
// the chart gives it, on a node that runs 100 pods.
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
	"time"
)

const (
	residents = 100
	// gap keeps one sample's scans from counting against the next one's share of the rate limit.
	gap = 300 * time.Millisecond
)

func main() {
	bin := flag.String("bin", "bin", "folder with the built commands")
	samples := flag.Int("samples", 30, "samples of each delay")
	rest := flag.Duration("rest", 30*time.Second, "time for which requests at rest are counted")
	flag.Parse()
	if err := run(*bin, max(*samples, 1), *rest); err != nil {
		log.Fatal(err)
	}
}

func run(bin string, samples int, rest time.Duration) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute+rest+time.Duration(samples)*time.Second)
	defer cancel()
	r := &rig{}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.start(ctx, bin); err != nil {
		return err
	}

	admissions, ends, err := r.podDelays(ctx, samples, gap)
	if err != nil {
		return err
	}
	busyAdmissions, busyEnds, err := r.podDelays(ctx, samples, 0)
	if err != nil {
		return err
	}
	plugins, err := r.pluginDelays(ctx, min(samples, 10))
	if err != nil {
		return err
	}
	requests, cpu, err := r.atRest(ctx, rest)
	if err != nil {
		return err
	}
	usage, err := r.updater.Usage()
	if err != nil {
		return err
	}
	sidecarUsage, err := r.sidecar.Usage()
	if err != nil {
		return err
	}
	metrics, err := r.updater.Metrics(ctx)
	if err != nil {
		return err
	}
	const scanTime = "numafit_updater_scan_duration_seconds"

	fmt.Printf("| nrt-updater, %d pods on the node | Median | Worst |\n|---|---|---|\n", residents)
	printDelays("from admission to the NRT", admissions)
	printDelays("from a pod's end to the NRT", ends)
	printDelays("from admission to the NRT, pods back to back", busyAdmissions)
	printDelays("from a pod's end to the NRT, pods back to back", busyEnds)
	printDelays("from a late device plugin to the NRT", plugins)
	fmt.Printf("| one scan, on average | %.3f s | |\n", metrics.Sum(scanTime+"_sum")/metrics.Sum(scanTime+"_count"))
	fmt.Printf("| API requests in %.0f s at rest | %d | |\n", rest.Seconds(), requests)
	fmt.Printf("| CPU time in %.0f s at rest | %.2f s | |\n", rest.Seconds(), cpu.Seconds())
	fmt.Printf("| peak memory | %.1f MiB | |\n", float64(usage.PeakMemory)/(1<<20))
	fmt.Printf("| peak memory of the sidecar | %.1f MiB | |\n", float64(sidecarUsage.PeakMemory)/(1<<20))
	return nil
}

func printDelays(name string, delays []time.Duration) {
	slices.Sort(delays)
	fmt.Printf("| %s | %.3f s | %.3f s |\n", name, delays[len(delays)/2].Seconds(), delays[len(delays)-1].Seconds())
}
