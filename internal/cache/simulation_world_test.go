package cache_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
	"github.com/numafit/numafit/test/fixture"
)

// event is an entry of the pod watch.
type event struct {
	pod     *v1.Pod
	deleted bool
	// resize names the surprise, if the event is a change of size.
	resize string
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
	publisher fixture.Publisher
	templates [][]pods.Option
	serial    int
	// crowded gives the node room for dozens of small pods.
	crowded bool

	// The API server.
	live   []*v1.Pod
	events []event
	// stored has every pod that was ever bound.
	stored sets.Set[types.UID]
	latest *v1alpha2.NodeResourceTopology

	// The node.
	*fixture.Oracle
	kubeletAt int
	arrived   []*v1.Pod
	// reports are the status writes that the kubelet has yet to make.
	reports  []func()
	running  sets.Set[types.UID]
	stopping []types.UID
	// down is set while the kubelet is, and kubeletNews has its stops and starts so far.
	down        bool
	kubeletNews []string
	// surprises are the events since the node was last at rest that can spoil a
	// pod which was reserved without knowing of them.
	surprises []string
	// kubeletFault is set once one of the kubelet's own faults has corrupted its
	// state, so that it is no oracle any more. docs/admission.md lists them.
	kubeletFault string

	// The scheduler.
	options cache.Options
	cache   *cache.Cache
	// waitlistClock gives the re-tests of each step a budget of their own.
	waitlistClock *clocktesting.FakeClock
	waitlist      *waitlist.List
	cacheAt       int
	informed      []*v1.Pod
	unconfirmed   []unconfirmedBinding
	snapshots     []*v1alpha2.NodeResourceTopology
	reserved      []*v1.Pod
	waiting       []*v1.Pod
	woken         sets.Set[types.UID]
	// heard has the surprises that the watch has announced, and foreseen those
	// that it had when each pod was reserved.
	heard    sets.Set[string]
	foreseen map[types.UID]sets.Set[string]
}

func newWorld(t *testing.T, r *rand.Rand, options cache.Options, tally map[string]int) *world {
	w := &world{
		t: t, rand: r, tally: tally, options: options, clock: clocktesting.NewFakeClock(fixture.Epoch),
		waitlistClock: clocktesting.NewFakeClock(fixture.Epoch),
		publisher:     fixture.Pick(r, fixture.Numafit, fixture.Numafit, fixture.Numafit, fixture.WithFingerprint, fixture.WithoutFingerprint),
		running:       sets.New[types.UID](), stored: sets.New[types.UID](), heard: sets.New[string](), foreseen: map[types.UID]sets.Set[string]{},
	}
	machine, config := fixture.RandomMachine(w.rand, w.publisher)
	w.crowded = w.publisher == fixture.Numafit && r.IntN(5) == 0
	if w.crowded {
		for i := range machine.Zones {
			machine.Zones[i].Cores += 8
		}
	}
	w.log("%d zones, %+v, %+v, publisher %d", len(machine.Zones), machine, config, w.publisher)
	w.Oracle = fixture.NewOracle(t, machine, config)
	for range 2 + r.IntN(4) {
		w.templates = append(w.templates, fixture.RandomContainers(w.rand, w.publisher))
	}
	w.scan()
	w.restart()
	return w
}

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

// newPod takes the first free name, so that names are reused all the time.
func (w *world) newPod() *v1.Pod {
	used := sets.New[string]()
	for _, list := range [][]*v1.Pod{w.live, w.reserved, w.waiting} {
		for _, pod := range list {
			used.Insert(pod.Name)
		}
	}
	// A kubelet does not admit a pod while it still has its namesake.
	for _, d := range w.unconfirmed {
		used.Insert(d.pod.Name)
	}
	for _, pod := range w.Kubelet.Pods() {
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
	pod := pods.New(fmt.Sprint("pod-", number), fixture.Pick(w.rand, w.templates...)...)
	pod.UID = types.UID(fmt.Sprint("uid-", w.serial))
	return pod
}

func (w *world) livePod(uid types.UID) *v1.Pod {
	if i := slices.IndexFunc(w.live, func(pod *v1.Pod) bool { return pod.UID == uid }); i >= 0 {
		return w.live[i]
	}
	return nil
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
	if w.violation == nil && w.kubeletFault == "" {
		w.violation = &violation{rule, fmt.Sprintf(format, args...), strings.Join(w.trace, "\n")}
	}
}
