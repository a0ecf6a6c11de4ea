package cache_test

import (
	"fmt"
	"testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/score"
)

func TestAGlanceLeavesALongWalkToCheck(t *testing.T) {
	f := newFixture(t, cache.Options{}, 10, 10)
	f.publish()
	for _, cpus := range []int{2, 3, 4} {
		f.bind(f.pinned(cpus))
	}
	view, shape := f.View(nodeName), f.shape(f.pinned(10))
	scorer := newScorer(t)
	if verdict := view.Glance(shape); !verdict.Unproven || view.Score(shape, scorer) != 0 {
		t.Errorf("got %+v and score %d, want an unproven pass that scores 0", verdict, view.Score(shape, scorer))
	}
	if verdict := view.Check(shape); verdict.Unproven || verdict != view.Glance(shape) {
		t.Errorf("got %+v, want a verdict that the next glance remembers", verdict)
	}
}

func newScorer(tb testing.TB) *cache.Scorer {
	scorer, err := score.New("LeastFragmentation", nil)
	must(tb, err)
	return &cache.Scorer{Rate: scorer.Score}
}

// BenchmarkView measures what Filter and Score do for one node with unlike pods
// in flight, with nothing remembered about the pod.
func BenchmarkView(b *testing.B) {
	for _, zones := range []int{2, 4, 8, 34} {
		for _, policy := range []string{kubelet.PolicyNone, kubelet.PolicyBestEffort, kubelet.PolicyRestricted, kubelet.PolicySingleNUMANode} {
			for _, inFlight := range []int{0, 1, 2, 4, 8} {
				b.Run(fmt.Sprintf("zones=%d/policy=%s/inflight=%d", zones, policy, inFlight), func(b *testing.B) {
					f := busyNode(b, zones, policy, inFlight)
					shapes, view, scorer := manyShapes(f), f.View(nodeName), newScorer(b)
					b.ReportAllocs()
					for i := 0; b.Loop(); i++ {
						if shape := shapes[i%len(shapes)]; view.Glance(shape).Fits() {
							view.Score(shape, scorer)
						}
					}
				})
			}
		}
	}
}

func busyNode(tb testing.TB, zones int, policy string, inFlight int) *fixture {
	machine := kubelet.Machine{Zones: kubelet.UniformZones(zones, 16, 128*kubelet.GiB), ThreadsPerCore: 2}
	for zone := range zones {
		machine.Devices = append(machine.Devices, kubelet.Devices(pods.GPU, 2, zone)...)
	}
	f := newFixtureOn(tb, cache.Options{}, machine, kubelet.Config{TopologyPolicy: policy, CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic})
	f.publish()
	for i := range inFlight {
		f.bind(f.pinned(1 + i))
	}
	return f
}

// manyShapes returns more shapes than a view remembers.
func manyShapes(f *fixture) (shapes []*cache.Shape) {
	for i := range 128 {
		shapes = append(shapes, f.shape(pods.New("pod", pods.App(fmt.Sprint("app-", i), pods.CPU(4), pods.Memory("4Gi"), pods.GPUs(1)))))
	}
	return shapes
}
