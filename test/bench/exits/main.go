// Exits measures how often a job is rejected because another one exits between its
// binding and its admission, with and without the lower score for nodes where that
// can happen. It replays seeded streams on a simulated clock, with the scheduler's
// own verdicts and scores.
package main

import (
	"flag"
	"fmt"
	"log"
)

func main() {
	seeds := flag.Uint64("seeds", 5, "the number of streams for each figure")
	flag.Parse()
	if *seeds < 1 {
		log.Fatal("-seeds must be at least 1")
	}

	fmt.Printf("%d nodes of two zones with %d CPUs each, over %v, with %d seeds. A job is admitted %v after its binding.\n\n",
		nodeCount, zoneCPUs, duration, *seeds, admitDelay)
	fmt.Println("| CPUs asked for | Rejected without the lower score | Rejected with it | Of those, had only nodes at risk to choose from |")
	fmt.Println("|--:|--:|--:|--:|")
	for _, percent := range []int{25, 50, 65, 80} {
		var without, with result
		for seed := range *seeds {
			jobs := nodeCount * 2 * zoneCPUs * percent / 100 / meanCPUs
			for doubts, sum := range map[bool]*result{false: &without, true: &with} {
				if err := replay(jobs, doubts, seed, sum); err != nil {
					log.Fatal(err)
				}
			}
		}
		fmt.Printf("| %d%% | %s | %s | %d |\n", percent, without, with, with.rejectedInDoubt)
	}
}
