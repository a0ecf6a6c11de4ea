package cache_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/cache/waitlist"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// publisher is who writes a world's topologies.
type publisher int

const (
	numafit publisher = iota
	withFingerprint
	withoutFingerprint
)

// event is an entry of the pod watch.
type event struct {
	pod     *v1.Pod
	deleted bool
}

// world is one node, with an API server, a kubelet, an updater and a scheduler
// that each lag behind the others.
type world struct {
	t         *testing.T
	rand      *rand.Rand
	clock     *clocktesting.FakeClock
	tally     map[string]int
	trace     []string
	violation *violation
	publisher publisher
	shapes    [][]pods.Option
	serial    int

	// The API server.
	live   []*v1.Pod
	events []event
	latest *v1alpha2.NodeResourceTopology

	// The node.
	*oracle
	kubeletAt int
	arrived   []*v1.Pod
	// reports are the status writes that the kubelet has yet to make.
	reports  []func()
	running  sets.Set[types.UID]
	stopping []types.UID
	// surprises are the foreign admissions and the releases so far.
	surprises []string
	// doubleBooked is set once the kubelet has given a CPU to two pods, as it can
	// where sockets differ in size. Its state is corrupt then, and no oracle.
	doubleBooked bool

	// The scheduler.
	options   cache.Options
	cache     *cache.Cache
	waitlist  *waitlist.List
	cacheAt   int
	snapshots []*v1alpha2.NodeResourceTopology
	reserved  []*v1.Pod
	waiting   []*v1.Pod
	woken     sets.Set[types.UID]
	// heard has the surprises that the watch has announced, and foreseen those
	// that it had when each pod was reserved.
	heard    sets.Set[string]
	foreseen map[types.UID]sets.Set[string]
}

func newWorld(t *testing.T, r *rand.Rand, options cache.Options, tally map[string]int) *world {
	w := &world{
		t: t, rand: r, tally: tally, options: options, clock: clocktesting.NewFakeClock(epoch),
		publisher: pick(r, numafit, numafit, numafit, withFingerprint, withoutFingerprint),
		running:   sets.New[types.UID](), heard: sets.New[string](), foreseen: map[types.UID]sets.Set[string]{},
	}
	machine, config := w.randomNode()
	w.log("%d zones, %+v, %+v, publisher %d", len(machine.Zones), machine, config, w.publisher)
	w.oracle = newOracle(t, machine, config)
	for range 2 + r.IntN(4) {
		w.shapes = append(w.shapes, w.randomShape())
	}
	w.scan()
	w.restart()
	return w
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// take removes a random element from a list.
func take[T any](r *rand.Rand, list *[]T) (element T, ok bool) {
	if len(*list) == 0 {
		return element, false
	}
	i := r.IntN(len(*list))
	element = (*list)[i]
	*list = append((*list)[:i:i], (*list)[i+1:]...)
	return element, true
}

// randomNode returns a node so small that pods compete for every zone. Counts
// describe only the plainest nodes and pods in full, so other publishers get those.
func (w *world) randomNode() (kubelet.Machine, kubelet.Config) {
	machine := kubelet.Machine{Zones: kubelet.UniformZones(pick(w.rand, 2, 2, 3), 4, 16*kubelet.GiB), ThreadsPerCore: 2}
	for i := range machine.Zones {
		machine.Zones[i].Cores = 3 + w.rand.IntN(4)
		machine.Devices = append(machine.Devices, kubelet.Devices(pods.GPU, 1+w.rand.IntN(2), i)...)
	}
	config := kubelet.Config{TopologyPolicy: kubelet.PolicySingleNUMANode, CPUPolicy: kubelet.CPUStatic}
	config.TopologyScope = pick(w.rand, kubelet.ScopeContainer, kubelet.ScopeContainer, kubelet.ScopePod)
	config.MemoryPolicy = pick(w.rand, kubelet.MemoryNone, kubelet.MemoryStatic)
	if w.publisher == numafit {
		config.TopologyPolicy = pick(w.rand, kubelet.PolicySingleNUMANode, kubelet.PolicySingleNUMANode,
			kubelet.PolicyRestricted, kubelet.PolicyBestEffort, kubelet.PolicyNone)
	}
	return machine, config
}

func (w *world) randomShape() []pods.Option {
	resources := func(cpus int) []v1.ResourceList {
		list := []v1.ResourceList{pods.CPU(1 + w.rand.IntN(cpus)), pods.Memory(pick(w.rand, "1Gi", "1Gi", "5Gi", "9Gi"))}
		if w.rand.IntN(4) == 0 {
			list = append(list, pods.GPUs(1))
		}
		return list
	}
	var options []pods.Option
	switch w.rand.IntN(8) {
	case 0:
		return []pods.Option{pods.App("idle")}
	case 1, 2:
		if w.publisher == numafit {
			options = append(options, pods.Init("init", resources(3)...))
		}
	case 3:
		options = append(options, pods.Sidecar("sidecar", resources(3)...))
	}
	return append(options, pods.App("app", resources(pick(w.rand, 4, 7, 11))...))
}

// newPod takes the first free name, so that names are reused all the time.
func (w *world) newPod() *v1.Pod {
	used := sets.New[string]()
	for _, list := range [][]*v1.Pod{w.live, w.reserved, w.waiting} {
		for _, pod := range list {
			used.Insert(pod.Name)
		}
	}
	// A kubelet does not admit a pod while it still has its namesake.
	for _, pod := range w.kubelet.Pods() {
		used.Insert(pod.Name)
	}
	for _, e := range w.events[w.kubeletAt:] {
		used.Insert(e.pod.Name)
	}
	number := 0
	for used.Has(fmt.Sprint("pod-", number)) {
		number++
	}
	if number < w.serial {
		w.tally["reused name"]++
	}
	w.serial++
	pod := pods.New(fmt.Sprint("pod-", number), pick(w.rand, w.shapes...)...)
	pod.UID = types.UID(fmt.Sprint("uid-", w.serial))
	return pod
}

// write changes a live pod in the API server.
func (w *world) write(uid types.UID, change func(*v1.Pod)) {
	for i, pod := range w.live {
		if pod.UID == uid {
			w.live[i] = pod.DeepCopy()
			change(w.live[i])
			w.events = append(w.events, event{pod: w.live[i]})
		}
	}
}

// remove takes a pod out of the watch, which does not show why.
func (w *world) remove(uid types.UID) {
	for i, pod := range w.live {
		if pod.UID == uid {
			w.live = append(w.live[:i:i], w.live[i+1:]...)
			w.events = append(w.events, event{pod: pod, deleted: true})
			return
		}
	}
}

func (w *world) log(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf(format, args...))
}

func (w *world) fail(rule, format string, args ...any) {
	if w.violation == nil && !w.doubleBooked {
		w.violation = &violation{rule, fmt.Sprintf(format, args...), strings.Join(w.trace, "\n")}
	}
}

func describe(pod *v1.Pod) string {
	text := fmt.Sprintf("%s (%s)", pod.UID, pod.Name)
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for _, c := range list {
			gpus := c.Resources.Limits[pods.GPU]
			text += fmt.Sprintf(" %s:%v/%v/%d", c.Name, c.Resources.Limits.Cpu(), c.Resources.Limits.Memory(), gpus.Value())
		}
	}
	return text
}

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
