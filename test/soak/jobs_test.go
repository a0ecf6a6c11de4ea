package soak

import (
	"fmt"
	"math/rand/v2"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	foreignLabel = "foreign"
	jobLabel     = "job"

	urgentClass = "urgent"
	// politeClass is above urgentClass, and never preempts.
	politeClass = "polite"
	// probeClass is above all, for victims_test.go.
	probeClass = "probe"
)

// The DRA drivers. Each has a claim template of its name, for one device.
var (
	nic  = claims.Driver{Name: "nic.example.org"}
	fpga = claims.Driver{Name: "fpga.example.org"}
)

// job is some replicas of a pod, and how each ends once it has run for its time.
type job struct {
	pod      *v1.Pod
	replicas int
	// isGang gives the job a pod group that needs all replicas. sharesNIC gives it one claim for all.
	isGang, sharesNIC bool
	lifetime          time.Duration
	ending            ending
}

type ending int

const (
	exits ending = iota
	isDeleted
	isForceDeleted
)

func claiming(driver claims.Driver) pods.Option {
	return claims.FromTemplate("own", driver.Name, "app")
}

// randomJob asks for no fraction of a CPU, so that a pod which fits the zones also fits the node's totals.
func randomJob(random *rand.Rand, number int, nodes []*node) *job {
	name := fmt.Sprint("job-", number)
	j := &job{
		replicas: 1,
		lifetime: between(random, 300*time.Millisecond, 2*time.Second),
		ending:   pick(random, []ending{exits, exits, isDeleted, isDeleted, isForceDeleted}),
	}
	cpus := func(most int) v1.ResourceList { return pods.CPU(1 + random.IntN(most)) }
	options := pick(random, [][]pods.Option{
		{pods.App("app", cpus(8))},
		{pods.App("app", pods.CPU(4))},
		{pods.App("app", cpus(4), pods.GPUs(1+random.IntN(2)))},
		{pods.App("app", cpus(4), pods.Memory("24Gi"))},
		{pods.Init("init", cpus(2)), pods.App("app", cpus(6))},
		{pods.Init("init", cpus(1), pods.Memory("16Gi")), pods.App("app", cpus(4), pods.Memory("8Gi"))},
		{pods.Sidecar("sidecar", cpus(1)), pods.App("app", cpus(6))},
		{pods.App("a", cpus(4)), pods.App("b", cpus(4))},
		{pods.App("app", pods.GPUs(1))},
		{pods.App("app", pods.Memory("64Mi"))},
	})
	// A pod with a claim may prefer alignment, or insist on it in either way.
	alignment := pick(random, []pods.Option{
		func(*v1.Pod) {}, pods.Annotation(alignmentAnnotation, "single-numa-node"), pods.Scheduler(strictProfile),
	})
	switch n := random.IntN(100); {
	case n < 1:
		options = append(options, pods.OnNode(pick(random, nodes).Name), pods.Scheduler("another"), pods.Label(foreignLabel, "true"))
	case n < 3:
		// Only the restricted nodes can take this one, across both zones.
		options = []pods.Option{pods.App("app", pods.CPU(14), pods.Memory("70Gi"))}
	case n < 13:
		j.replicas, j.isGang = 2+random.IntN(3), true
	case n < 17:
		j.replicas, j.isGang = 2+random.IntN(2), true
		options = []pods.Option{pods.App("app", cpus(6)), claiming(nic), alignment}
	case n < 27:
		options = []pods.Option{pods.App("app", cpus(8)), claiming(pick(random, []claims.Driver{nic, fpga})), alignment}
	case n < 35:
		j.replicas, j.isGang, j.sharesNIC = 2, n < 29, true
		options = []pods.Option{pods.App("app", cpus(3)), claims.Existing("shared", name, "app"), claiming(fpga), alignment}
	}
	if n := random.IntN(100); n < 8 {
		options = append(options, pods.PriorityClass(pick(random, []string{urgentClass, urgentClass, politeClass})))
	}
	j.pod = pods.New(name, append(options, pods.Label(jobLabel, name))...)
	return j
}
