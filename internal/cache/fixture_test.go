package cache_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// fixture is a started cache with one old node, which has no topology until publish.
type fixture struct {
	*oracle
	*cache.Cache
	clock   *clocktesting.FakeClock
	by      publisher
	running []*v1.Pod
	serial  int
}

func newFixture(tb testing.TB, options cache.Options, cpus ...int) *fixture {
	machine, config := kubelet.Simple(cpus...)
	return newFixtureOn(tb, options, machine, config)
}

func newFixtureOn(tb testing.TB, options cache.Options, machine kubelet.Machine, config kubelet.Config) *fixture {
	f := &fixture{oracle: newOracle(tb, machine, config), clock: clocktesting.NewFakeClock(epoch)}
	tb.Cleanup(func() { must(tb, f.kubelet.Close()) })
	options.Clock, options.Ours = f.clock, ours
	f.Cache = cache.New(options)
	f.SetNode(oldNode())
	f.Start()
	return f
}

func (f *fixture) pinned(cpus int, options ...pods.Option) *v1.Pod {
	f.serial++
	return pods.Pinned(fmt.Sprint("pod-", f.serial), cpus, options...)
}

func (f *fixture) scan() *v1alpha2.NodeResourceTopology { return f.topology(f.running, f.by) }

func (f *fixture) publish() { f.SetTopology(f.Decode(f.scan())) }

func (f *fixture) pass(d time.Duration) {
	f.clock.Step(d)
	f.Expire()
}

func (f *fixture) shape(pod *v1.Pod) *cache.Shape {
	shape, err := f.Shape(pod)
	must(f.tb, err)
	return shape
}

// bind reserves a pod and has the watch show it as bound.
func (f *fixture) bind(pod *v1.Pod) *v1.Pod {
	f.tb.Helper()
	if verdict := f.Reserve(pod, f.shape(pod), nodeName); !verdict.Fits() {
		f.tb.Fatalf("%s: %s", describe(pod), verdict.Message)
	}
	pod = bound(pod)
	f.SetPod(pod)
	return pod
}

// admit has the kubelet start a bound pod, and the watch show it.
func (f *fixture) admit(pod *v1.Pod) *v1.Pod {
	f.tb.Helper()
	if result := f.kubelet.Admit(pod); !result.Admit {
		f.tb.Fatalf("%s: %s", describe(pod), result.Message)
	}
	f.kubelet.Start(pod.UID)
	pod = started(pod, f.clock.Now())
	f.running = append(f.running, pod)
	f.SetPod(pod)
	return pod
}

func (f *fixture) run(pod *v1.Pod) *v1.Pod { f.tb.Helper(); return f.admit(f.bind(pod)) }

func (f *fixture) terminate(pod *v1.Pod) {
	pod.DeletionTimestamp = &metav1.Time{Time: f.clock.Now()}
	f.SetPod(pod)
}

func (f *fixture) end(pod *v1.Pod) {
	f.kubelet.Remove(pod.UID)
	for i := range f.running {
		if f.running[i].UID == pod.UID {
			f.running = append(f.running[:i:i], f.running[i+1:]...)
			break
		}
	}
	f.DeletePod(pod)
}

// want checks what becomes of a pod of so many CPUs.
func (f *fixture) want(cause cache.Cause, cpus int, options ...pods.Option) {
	f.tb.Helper()
	if got := f.Judge(f.View(nodeName), f.shape(f.pinned(cpus, options...))); got.Cause != cause {
		f.tb.Errorf("a pod of %d CPUs: got cause %d (%s), want %d", cpus, got.Cause, got.Message, cause)
	}
}

func (f *fixture) wantInFlight(want int) {
	f.tb.Helper()
	if got := f.Stats().InFlight; got != want {
		f.tb.Errorf("got %d pods in flight, want %d", got, want)
	}
}
