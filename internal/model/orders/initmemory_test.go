package orders_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Every pod here has an init container, and memory is about as scarce as CPUs.
func TestPostponingInitMemoryAgreesWithTryingEveryOrder(t *testing.T) {
	counts := map[truth]int{}
	for seed := range seeds(1000, 20_000) {
		g := generate(t, seed, 9)
		h := g.smallMachine()
		if settings := h.Machine.Settings(); !settings.StaticMemory || settings.Caution != 0 || settings.Strategy != numa.StrategyNone {
			continue
		}
		container := func(kind func(string, ...v1.ResourceList) pods.Option, name string) pods.Option {
			return kind(name, pods.CPU(2*(1+g.IntN(2))), pods.Memory(fmt.Sprintf("%dGi", 1+g.IntN(7))))
		}
		kinds := []orders.Pod{
			podOf(container(pods.Init, "init"), container(pods.App, "app")),
			podOf(container(pods.Init, "init"), container(pods.App, "app"), container(pods.App, "more")),
		}[:1+g.IntN(2)]
		for range 1 + g.IntN(3) {
			h.Admissions = append(h.Admissions, orders.Admission{Pod: oneOf(g, kinds...), When: orders.Window{By: orders.Never}, InitMemoryBy: orders.Never})
		}
		pod := oneOf(g, kinds...)
		want := tryEveryOrder(h, pod, 5000)
		if want == tooLong {
			continue
		}
		counts[want]++
		if got := h.CheckExactly(pod).Outcome; !agrees(got, want) && !h.ReachesALimit(pod) {
			t.Fatalf("seed %d: got outcome %d, and the truth is %d\n%s", seed, got, want, describe(h, pod))
		}
	}
	t.Log(counts)
	if min(counts[safe], counts[unsafe]) < 50 {
		t.Error("too few histories were safe, or too few unsafe")
	}
}
