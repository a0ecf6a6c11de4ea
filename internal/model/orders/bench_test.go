package orders_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// question is one call of Check.
type question struct {
	name    string
	history *orders.History
	pod     orders.Pod
}

var allManagers = numa.Settings{Policy: numa.PolicySingleNUMANode, StaticCPU: true, StaticMemory: true}

// ordinaryQuestions must never exhaust a budget.
func ordinaryQuestions(tb testing.TB) []question {
	worker := podOf(
		pods.Init("init", pods.CPU(1)), pods.Sidecar("proxy", pods.CPU(1)),
		pods.App("app", pods.CPU(8), pods.Memory("8Gi"), pods.Amount(hugePages, "2Gi"), pods.GPUs(1)), pods.App("log", pods.Amount("cpu", "100m")),
	)
	restricted := allManagers
	restricted.Policy, restricted.PreferClosest = numa.PolicyRestricted, true
	busy := idle(tb, allManagers, 64, 64)
	busy.Admissions = []orders.Admission{assume(app(2)), assume(app(4)), assume(initAndApp(1, 4)), assume(worker)}
	full := idle(tb, allManagers, 8, 8)
	full.Admissions = slices.Repeat([]orders.Admission{assume(app(4))}, 3)
	return []question{
		{"one container", idle(tb, allManagers, 64, 64), app(4)},
		{"four containers", idle(tb, allManagers, 64, 64), worker},
		{"four containers on 8 zones", idle(tb, allManagers, 48, 48, 48, 48, 48, 48, 48, 48), worker},
		{"the closest 4 of 8 zones", idle(tb, restricted, 48, 48, 48, 48, 48, 48, 48, 48), podOf(pods.App("app", pods.CPU(180), pods.Memory("900Gi")))},
		{"4 assumed pods and room to spare", busy, worker},
		{"the last of 4 replicas", full, app(4)},
		{"110 terminating and one container", crowded(tb, allManagers, 110), app(4)},
		{"13 terminating and an init container", crowded(tb, allManagers, 13), initAndApp(4, 4)},
	}
}

// hugePod has so many containers. A limit of 0 rules out counting.
func hugePod(containers int, options ...pods.Option) orders.Pod {
	for i := range containers {
		options = append(options, pods.App(fmt.Sprint("c", i), pods.Amount("cpu", "1m"), pods.Memory("1Mi"), pods.Amount(hugePages, "0")))
	}
	return podOf(options...)
}

func heavyQuestions(tb testing.TB) []question {
	beside := func(h *orders.History, assumed ...orders.Pod) *orders.History {
		for _, pod := range assumed {
			h.Admissions = append(h.Admissions, assume(pod))
		}
		return h
	}
	var inits []pods.Option
	for i := range 1000 {
		inits = append(inits, pods.Init(fmt.Sprint("i", i), pods.CPU(1+i%7), pods.Memory(fmt.Sprintf("%dMi", 1+i))))
	}
	manyInits := podOf(append(inits, pods.App("app", pods.CPU(1)))...)
	var names []pods.Option
	for i := range 1000 {
		names = append(names, pods.App(fmt.Sprint("c", i), pods.Count(fmt.Sprint("example.com/d", i), 1)))
	}
	uneven := func(terminating int) *orders.History {
		h := exactOnly(tb, 256, 256)
		terminate(tb, h, terminating, app(2))
		return h
	}
	unplaced := exactOnly(tb, 64, 64, 64, 64)
	for i := range 40 {
		pod := sized(1+i%8, 1000+i)
		run(unplaced, pod)
		unplaced.Releases = append(unplaced.Releases, orders.Release{Unplaced: pod.Demand, When: anyTime})
	}
	spread := numa.Settings{Policy: numa.PolicyNone, StaticCPU: true, DistributeAcrossNUMA: true}
	bestEffort := allManagers
	bestEffort.Policy = numa.PolicyBestEffort
	unlike := []orders.Pod{initAndApp(2, 2), initAndApp(4, 4), initAndApp(6, 6), app(2), app(4), app(6)}
	return []question{
		{"110 terminating", crowded(tb, allManagers, 110), initAndApp(4, 4)},
		{"110 terminating and a refusal", crowded(tb, allManagers, 110), initAndApp(2, 4)},
		{"110 terminating and 3 assumed", beside(crowded(tb, allManagers, 110), unlike[2:5]...), initAndApp(4, 4)},
		{"110 terminating and 6 assumed", beside(crowded(tb, allManagers, 110), unlike...), initAndApp(4, 4)},
		{"110 terminating and 6 assumed under best-effort", beside(crowded(tb, bestEffort, 110), unlike...), initAndApp(4, 4)},
		{"110 terminating on uneven cores", uneven(110), initAndApp(4, 4)},
		{"40 unplaced on uneven cores", unplaced, initAndApp(4, 4)},
		{"14 unlike assumed", tangled(tb), app(1)},
		{"1000 containers", idle(tb, allManagers, 32, 32), hugePod(1000)},
		{"1000 containers and 13 terminating", crowded(tb, allManagers, 13), hugePod(1000, pods.Init("init", pods.CPU(4)))},
		{"1000 containers on uneven cores", uneven(13), hugePod(1000, pods.Init("init", pods.CPU(4)))},
		{"1000 init containers", idle(tb, allManagers, 32, 32), manyInits},
		{"1000 init containers and 13 terminating", crowded(tb, allManagers, 13), manyInits},
		{"1000 resources and 13 terminating", crowded(tb, allManagers, 13), podOf(names...)},
		{"an uneven split over 64 zones", idle(tb, spread, slices.Repeat([]int{128}, 64)...), app(4001)},
	}
}

// timeCPU runs a benchmark's loop, and returns the CPU time of one round. A busy
// machine stretches that far less than it does the time on the clock.
func timeCPU(b *testing.B, round func()) float64 {
	used := func() time.Duration {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.ReportAllocs()
	start := used()
	for b.Loop() {
		round()
	}
	return float64(used()-start) / float64(b.N)
}

// BenchmarkStep shows what a step costs in each kind of work. The limits in budget.go rest on it.
func BenchmarkStep(b *testing.B) {
	for _, q := range append(ordinaryQuestions(b), heavyQuestions(b)...) {
		b.Run(q.name, func(b *testing.B) {
			steps := float64(q.history.Steps(q.pod))
			cpu := timeCPU(b, func() { q.history.Check(q.pod, nil) })
			b.ReportMetric(cpu/1e3, "cpu-µs")
			b.ReportMetric(steps, "steps")
			b.ReportMetric(cpu/steps, "cpu-ns/step")
		})
	}
}

// BenchmarkAttempt asks 5,000 nodes the same question on one budget.
func BenchmarkAttempt(b *testing.B) {
	for _, q := range append(ordinaryQuestions(b), heavyQuestions(b)...) {
		b.Run(q.name, func(b *testing.B) {
			b.ReportMetric(timeCPU(b, func() { attempt(q, 5000, orders.NewBudget()) })/1e6, "cpu-ms")
		})
	}
}

func BenchmarkSurvivesAnyExit(b *testing.B) {
	for _, n := range []int{13, 110} {
		h := crowded(b, allManagers, n)
		running := holdings(h)
		for _, q := range []question{{"one container", h, app(4)}, {"safe", h, initAndApp(4, 4)}, {"unsafe", h, initAndApp(1, 4)}} {
			b.Run(fmt.Sprintf("%d running/%s", n, q.name), func(b *testing.B) {
				budget := orders.NewBudget()
				orders.SurvivesAnyExit(h.Machine, h.State, q.pod, running, budget)
				cpu := timeCPU(b, func() { orders.SurvivesAnyExit(h.Machine, h.State, q.pod, running, nil) })
				b.ReportMetric(cpu/1e3, "cpu-µs")
				b.ReportMetric(float64(budget.Drawn()), "paid-steps")
			})
		}
	}
}
