package updater

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/report"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

// TestEveryReportIsAStateThatTheKubeletPassedThrough scans without pause while a kubelet admits, rejects,
// starts and ends pods, so that scans fall between its writes. The pod view lags, and names are reused.
func TestEveryReportIsAStateThatTheKubeletPassedThrough(t *testing.T) {
	t.Parallel()
	seeds := uint64(12)
	if os.Getenv("NUMAFIT_SOAK") != "" {
		seeds = 1000
	}
	for seed := range seeds {
		w := newWorld(t, seed)
		ctx, stop := context.WithCancel(t.Context())
		scanned := map[string]bool{}
		var scanner sync.WaitGroup
		scanner.Go(func() {
			for reader := w.newReader(); ctx.Err() == nil; {
				if state := w.scan(reader, w.laggingPods()); state != nil {
					scanned[w.key(state)] = true
				}
			}
		})
		for i := 0; i < 40 && !w.chancy; i++ {
			w.step()
		}
		stop()
		scanner.Wait()
		for key := range scanned {
			if !w.passed[key] && !w.chancy {
				t.Errorf("seed %d: the kubelet was never in the state %s", seed, key)
			}
		}
		if w.lists > 1+w.scans/4 {
			t.Errorf("seed %d: %d of %d guarded scans called List", seed, w.lists, w.scans)
		}
		if err := w.kubelet.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

// world is a kubelet, the API server's view of its pods, and the states that it has been in.
type world struct {
	t        *testing.T
	seed     uint64
	random   *rand.Rand
	kubelet  *kubelet.Kubelet
	topology *sysfs.Topology
	settings nrt.Kubelet
	reader   *report.Reader
	// guarded has a ListGuard, and so derives most of its reports from the checkpoints and the API server's pods.
	guarded *report.Reader
	// scans counts those of guarded, and lists the List calls that they made.
	scans, lists int
	passed       map[string]bool
	adding       sync.RWMutex
	// chancy says that two memory groups overlap. What their release frees is then up to the kubelet's map order.
	chancy bool

	mu sync.Mutex
	// views has the API server's pods after each of its changes.
	views [][]*v1.Pod
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), passed: map[string]bool{}, views: [][]*v1.Pod{nil}}
	policies := []string{kubelet.PolicyNone, kubelet.PolicyBestEffort, kubelet.PolicyRestricted, kubelet.PolicySingleNUMANode}
	w.settings = nrt.Kubelet{
		TopologyPolicy: policies[seed%4], TopologyScope: []string{kubelet.ScopeContainer, kubelet.ScopePod}[seed/4%2],
		CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic,
	}
	machine := kubelet.Machine{
		Zones:   kubelet.UniformZones(3, 6, 8*kubelet.GiB),
		Devices: append(kubelet.DevicesPerZone(pods.GPU, 2, 2), kubelet.Devices(pods.GPU, 1, 1, 2)...),
	}
	var err error
	w.kubelet, err = kubelet.New(machine, kubelet.Config{
		TopologyPolicy: w.settings.TopologyPolicy, TopologyScope: w.settings.TopologyScope, CPUPolicy: kubelet.CPUStatic, MemoryPolicy: kubelet.MemoryStatic,
	})
	if err != nil {
		t.Fatal(err)
	}
	if w.topology, err = sysfs.ReadFS(machine.Sysfs()); err != nil {
		t.Fatal(err)
	}
	w.reader, w.guarded = w.newReader(), w.newReader()
	w.guarded.PodResources = counted{w.guarded.PodResources, &w.lists}
	w.guarded.Guard = &report.ListGuard{PendingPods: func(context.Context) ([]*report.Pod, error) { return nil, nil }}
	w.record()
	return w
}

func (w *world) newReader() *report.Reader {
	return &report.Reader{PodResources: gated{w.kubelet.PodResources(), &w.adding}, Checkpoints: checkpoint.Store{Dir: w.kubelet.StateDir()}}
}

// gated keeps List from spanning a pod's arrival. The kubelet has a race there: List frees the devices of
// pods that were not active when it began.
type gated struct {
	report.PodResources
	adding *sync.RWMutex
}

func (g gated) List(ctx context.Context, request *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	g.adding.RLock()
	defer g.adding.RUnlock()
	return g.PodResources.List(ctx, request)
}

type counted struct {
	report.PodResources
	lists *int
}

func (c counted) List(ctx context.Context, request *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	*c.lists++
	return c.PodResources.List(ctx, request)
}

// scanBothWays returns the report of the plain reader, and checks that the guarded one gives the same.
func (w *world) scanBothWays() *nrt.Report {
	plain, guarded := w.scan(w.reader, w.pods()), w.scan(w.guarded, w.pods())
	if w.scans++; (plain == nil) != (guarded == nil) || plain != nil && w.key(plain) != w.key(guarded) {
		w.t.Errorf("seed %d: with List the report is\n%+v\nand without it\n%+v", w.seed, plain, guarded)
	}
	return plain
}

// scan returns nil if the sources disagree.
func (w *world) scan(reader *report.Reader, view []*v1.Pod) *nrt.Report {
	state, err := reader.Report(w.t.Context(), w.topology, w.settings, view)
	if err != nil && !errors.Is(err, report.ErrConflict) {
		w.t.Errorf("seed %d: %v", w.seed, err)
	}
	return state
}

func (w *world) key(state *nrt.Report) string {
	state.Fingerprint = ""
	obj, err := nrt.Encode("node", state)
	key, jsonErr := json.Marshal(obj)
	if err := errors.Join(err, jsonErr); err != nil {
		w.t.Errorf("seed %d: %v", w.seed, err)
	}
	return string(key)
}

func (w *world) pods() []*v1.Pod { return w.views[len(w.views)-1] }

func (w *world) laggingPods() []*v1.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.views[max(len(w.views)-1-rand.IntN(3), 0)]
}

func (w *world) setPods(view []*v1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.views = append(w.views, view)
}

func (w *world) drop(pod *v1.Pod) {
	// The others are deleted by force.
	if len(w.views)%4 > 0 {
		w.guarded.Guard.NoteEnded(pod.UID)
	}
	w.setPods(slices.DeleteFunc(slices.Clone(w.pods()), func(p *v1.Pod) bool { return p == pod }))
}

func (w *world) step() {
	switch n, roll := len(w.pods()), w.random.IntN(9); {
	case n > 0 && roll < 3:
		pod := w.pods()[w.random.IntN(n)]
		w.kubelet.Remove(pod.UID)
		w.drop(pod)
	case n > 0 && roll < 5:
		w.start(w.pods()[w.random.IntN(n)])
	default:
		w.admit(w.newPod())
	}
	w.record()
}

func (w *world) start(pod *v1.Pod) {
	for w.kubelet.StartNext(pod.UID) {
		w.record()
	}
}

func (w *world) admit(pod *v1.Pod) {
	before := w.key(w.scan(w.reader, w.pods()))
	w.setPods(append(slices.Clone(w.pods()), pod))
	w.kubelet.AfterContainer = func(_ *v1.Pod, container string) {
		state := w.scanBothWays()
		last := pod.Spec.Containers[len(pod.Spec.Containers)-1].Name
		if state != nil && container != last && w.key(state) != before {
			w.t.Errorf("seed %d: after container %s the state is\n%s\nwant the one from before the pod:\n%s", w.seed, container, w.key(state), before)
		}
	}
	w.adding.Lock()
	w.kubelet.Add(pod)
	w.adding.Unlock()
	if !w.kubelet.Admit(pod).Admit {
		w.drop(pod)
	}
}

// newPod has at most one plain init container, as two would free their memory in two steps.
func (w *world) newPod() *v1.Pod {
	resources := func() []v1.ResourceList {
		cpu := []string{"500m", "1", "2", "3"}[w.random.IntN(4)]
		memory := []string{"256Mi", "1Gi", "3Gi", "9Gi"}[w.random.IntN(4)]
		return []v1.ResourceList{pods.Amount("cpu", cpu), pods.Memory(memory), pods.GPUs(w.random.IntN(2))}[:2+w.random.IntN(2)]
	}
	var options []pods.Option
	for i, kind := range []func(string, ...v1.ResourceList) pods.Option{pods.Init, pods.Sidecar, pods.App} {
		if w.random.IntN(3) == 0 {
			options = append(options, kind("c"+strconv.Itoa(i), resources()...))
		}
	}
	name := 0
	for slices.ContainsFunc(w.pods(), func(p *v1.Pod) bool { return p.Name == strconv.Itoa(name) }) {
		name++
	}
	return pods.New(strconv.Itoa(name), append(options, pods.App("app", resources()...))...)
}

// record checks a report of the resting kubelet against its managers, and adds it to the states passed.
func (w *world) record() {
	state := w.scanBothWays()
	if state == nil || len(state.Pods) != len(w.pods()) {
		w.t.Fatalf("seed %d: with %d pods at rest the report is %+v", w.seed, len(w.pods()), state)
	}
	w.passed[w.key(state)] = true
	zones := w.kubelet.Memory()
	for _, zone := range zones {
		w.chancy = w.chancy || slices.ContainsFunc(zone.Cells, func(id int) bool { return !slices.Equal(zones[id].Cells, zone.Cells) })
	}
	// Otherwise ended pods are left in the checkpoints for the next scans to meet.
	if w.chancy || w.random.IntN(3) > 0 {
		return
	}
	w.kubelet.Purge()
	devices := 0
	for _, count := range state.Free.Devices {
		devices += count.Count
	}
	got, want := fmt.Sprint(state.Free.CPUs, devices), fmt.Sprint(w.kubelet.FreeCPUs(), len(w.kubelet.FreeDevices()))
	for id, zone := range w.kubelet.Memory() {
		free := state.Free.Zones[id]
		got += fmt.Sprint(" | ", free.Memory["memory"], free.Assignments, free.Cells)
		want += fmt.Sprint(" | ", zone.MemoryMap["memory"].Free, zone.NumberOfAssignments, numa.MaskOf(zone.Cells...))
	}
	if got != want {
		w.t.Errorf("seed %d: the report has %s free, and the kubelet %s", w.seed, got, want)
	}
}
