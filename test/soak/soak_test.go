// Package soak runs the real scheduler and updaters through thousands of pods and hundreds of
// faults, with gangs, claims, priorities and earmarks. The kubelet's real managers judge the outcome:
//
//	causes_test.go    every rejection goes back to a cause that no scheduler can foresee
//	workload_test.go  no device is ever in two claims
//	gangs_test.go     no gang stays bound in part
//	victims_test.go   no pod is evicted for nothing
//	rest_test.go      at rest no pod waits that fits, and nothing is still held
//
// A short run is part of `make test`. NUMAFIT_SOAK=1, as `make soak` sets it, makes it long. Or choose:
//
//	CGO_ENABLED=0 go test -v ./test/soak -pods 500 -faults 50 -seed 7
//
// The seed fixes the pods, the faults and their order. Their timing is the machine's.
package soak

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

var (
	podCount   = flag.Int("pods", shortOrLong(150, 2000), "how many pods to create")
	faultCount = flag.Int("faults", shortOrLong(15, 200), "how many faults to inject")
	bystanders = flag.Int("bystanders", shortOrLong(1000, 3000), "how many BestEffort pods run on other nodes")
	seed       = flag.Uint64("seed", 1, "what picks the pods and the faults")
	bin        = flag.String("bin", "", "a folder with other builds of the commands, and their manifests/, in place of bin/")
	verbosity  = flag.String("scheduler-v", "0", "the schedulers' log level; -artifacts keeps their logs")
)

func shortOrLong(short, long int) int {
	if os.Getenv("NUMAFIT_SOAK") == "" {
		return short
	}
	return long
}

const (
	// podsPerRound is how many pods are created between two rests.
	podsPerRound  = 250
	probesPerRest = 3
)

func TestFaults(t *testing.T) {
	began := time.Now()
	c := startCluster(t)
	w := startWorkload(c)
	random := rand.New(rand.NewPCG(*seed, 0))
	injected := counts{}
	var faults sync.WaitGroup

	// Rejections are traced even if the run ends early.
	defer func() {
		faults.Wait()
		c.SparesBystanders()
		causes := traceRejections(c, w)
		t.Logf("seed %d, %v\npods: %d created, %d bound by numafit\nchecked: %s\nfaults: %s\nrejections: %s",
			*seed, time.Since(began).Round(time.Second), w.created, c.boundPods(), w.tally, injected, causes)
	}()

	for w.created < *podCount {
		for end := min(w.created+podsPerRound, *podCount); w.created < end; {
			w.submit(randomJob(random, len(w.jobs), c.nodes))
			for injected.total() < w.created**faultCount / *podCount {
				f := randomFault(random, c)
				injected[f.name]++
				faults.Go(f.inject)
			}
		}
		faults.Wait()
		waiting := slices.DeleteFunc(w.waitForRest(), func(pod v1.Pod) bool { return !isWaiting(&pod) })
		if w.tally["pods rightly Pending at rest"] += len(waiting); len(waiting) == 0 {
			t.Error("no pod is Pending at rest, so no refusal was checked: create more pods")
		}
		for range probesPerRest {
			w.probe(randomProbe(random, len(w.jobs)), randomDelay(random, c))
		}
		w.turnAway(randomProbe(random, len(w.jobs)))
		w.rush(random)
	}
	w.waitForRest()
}

// counts are numbers by name.
type counts map[string]int

func (c counts) total() (sum int) {
	for _, n := range c {
		sum += n
	}
	return sum
}

func (c counts) String() string {
	var text strings.Builder
	fmt.Fprint(&text, c.total())
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&text, "\n%6d  %s", c[name], name)
	}
	return text.String()
}
