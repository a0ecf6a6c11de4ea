// Earmark measures what earmarks gain and cost. It replays a steady stream of
// small jobs, and now and then a pod that needs a whole zone, on a simulated
// clock. The verdicts and the earmarks come from the scheduler's own code.
package main

import (
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/numafit/numafit/internal/scheduler/earmark"
)

func main() {
	seeds := flag.Uint64("seeds", 3, "the number of streams for each row")
	flag.Parse()
	if *seeds < 1 {
		log.Fatal("-seeds must be at least 1")
	}

	fmt.Printf("%d nodes of two zones with %d CPUs each, over %v, with %d seeds. Small jobs of %v CPUs are always waiting, and run %v on average.\n",
		nodeCount, zoneCPUs, duration, *seeds, smallCPUs, meanRunTime)
	fmt.Printf("A pod that needs a whole zone comes every %v, and runs as long.\n\n", largePeriod)
	fmt.Println("| `afterSeconds` | `timeoutSeconds` | Large pods that ran | Their median wait | Their longest wait | CPUs idle | Idle CPU-hours added per large pod that ran |")
	fmt.Println("|---|---|---|---|---|---|---|")
	var baseline float64
	for _, policy := range []*earmark.Policy{
		nil,
		{After: 5 * time.Minute, Timeout: 5 * time.Minute, MaxNodesPercent: 5},
		{After: 5 * time.Minute, Timeout: 10 * time.Minute, MaxNodesPercent: 5},
		{After: 5 * time.Minute, Timeout: 30 * time.Minute, MaxNodesPercent: 5},
	} {
		var sum result
		for seed := range *seeds {
			if err := replay(policy, seed, &sum); err != nil {
				log.Fatal(err)
			}
		}
		settings, waits, cost := "off | ", " | ", ""
		if policy == nil {
			baseline = sum.idleCPUHours
		} else {
			settings = fmt.Sprintf("%.0f | %.0f", policy.After.Seconds(), policy.Timeout.Seconds())
		}
		if ran := len(sum.waits); ran > 0 {
			slices.Sort(sum.waits)
			waits = fmt.Sprintf("%.0f min | %.0f min", sum.waits[ran/2].Minutes(), sum.waits[ran-1].Minutes())
			cost = fmt.Sprintf("%.1f", (sum.idleCPUHours-baseline)/float64(ran))
		}
		idle := 100 * sum.idleCPUHours / (float64(*seeds) * duration.Hours() * nodeCount * 2 * zoneCPUs)
		fmt.Printf("| %s | %d of %d | %s | %.2f%% | %s |\n", settings, len(sum.waits), sum.large, waits, idle, cost)
	}
}
