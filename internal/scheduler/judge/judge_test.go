package judge

import (
	"context"
	"errors"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

var register = sync.OnceFunc(RegisterMetrics)

// court is a judge with one node, whose kubelet is the real managers. A test plays the pod watch.
type court struct {
	*fixture.Node
	t       *testing.T
	judge   *Judge
	others  []*placement.Node
	standby bool
	events  []string
}

func newCourt(t *testing.T, n *fixture.Node) *court {
	register()
	bindings.Reset()
	zones.Reset()
	rejections.Reset()
	dropped.Reset()
	c := &court{Node: n, t: t}
	c.judge = New(Options{
		View: n.View, NewPod: new(placement.Simulator).NewPod, Ours: fixture.Ours,
		Leading: func() bool { return !c.standby },
		Report:  func(_ *v1.Pod, message string) { c.events = append(c.events, message) },
		Nodes: func(test func(*fit.NodeView) bool) iter.Seq[*placement.Node] {
			return slices.Values(slices.DeleteFunc(slices.Clone(c.others), func(n *placement.Node) bool { return !test(n.View) }))
		},
	})
	c.Publish()
	return c
}

// foreign returns a new pod of the stock scheduler.
func (c *court) foreign(cpus int, options ...pods.Option) *v1.Pod {
	return c.Pinned(cpus, append(options, pods.Scheduler(v1.DefaultSchedulerName))...)
}

func (c *court) show(old, pod *v1.Pod, listed bool) *v1.Pod {
	c.judge.PodChanged(old, pod, listed)
	c.SetPod(pod)
	return pod
}

func (c *court) bind(pod *v1.Pod) *v1.Pod { return c.show(pod, fixture.Bound(pod), false) }

// decide has the kubelet admit or reject a bound pod, and tells which.
func (c *court) decide(pod *v1.Pod) decision {
	result := c.Kubelet.Admit(pod)
	if !result.Admit {
		c.leave(pod, v1.PodStatus{Phase: v1.PodFailed, Reason: result.Reason, Message: result.Message}, nil)
		return rejected
	}
	c.Kubelet.Start(pod.UID)
	c.Running = append(c.Running, c.show(pod, fixture.Started(pod, c.Clock.Now()), false))
	c.work(nil)
	return admitted
}

// leave has the watch drop a pod, of which a live read gives this status or error.
func (c *court) leave(pod *v1.Pod, status v1.PodStatus, err error) {
	c.judge.PodDeleted(pod)
	c.DeletePod(pod)
	last := pod.DeepCopy()
	last.Status = status
	c.work(func(context.Context, *v1.Pod) (*v1.Pod, error) { return last, err })
}

func (c *court) work(read LastState) {
	for len(c.judge.decided) > 0 {
		c.judge.judge(c.t.Context(), <-c.judge.decided, read)
	}
}

// counts returns the series above 0, named as in "bindings OUTCOME PREDICTED".
func (c *court) counts() map[string]int {
	families, err := legacyregistry.DefaultGatherer.Gather()
	fixture.Must(c.t, err)
	counts := map[string]int{}
	for _, family := range families {
		name, ours := strings.CutPrefix(strings.TrimSuffix(family.GetName(), "_total"), "numafit_judged_")
		for _, series := range family.GetMetric() {
			key := name
			for _, label := range series.GetLabel() {
				key += " " + label.GetValue()
			}
			if value := series.GetCounter().GetValue(); ours && value > 0 {
				counts[key] = int(value)
			}
		}
	}
	return counts
}

func TestWhatIsCounted(t *testing.T) {
	type counts = map[string]int
	// Each zone has 6 CPUs. fill leaves 2 in each.
	fill := func(c *court) {
		c.Run(c.Pinned(4))
		c.Run(c.Pinned(4))
		c.Publish()
	}
	for _, test := range []struct {
		name string
		play func(c *court)
		want counts
	}{
		{"a burst of replicas is judged in the order of its bindings", func(c *court) {
			for _, pod := range []*v1.Pod{c.bind(c.foreign(4)), c.bind(c.foreign(4)), c.bind(c.foreign(4))} {
				c.decide(pod)
			}
			c.Publish()
			c.judge.unreported = slices.DeleteFunc(c.judge.unreported, c.judge.compareZones)
		}, counts{"bindings admitted admitted": 2, "bindings rejected rejected": 1, "zones match": 2, "rejections none": 1}},
		{"a pod that fits only if it overtakes an unlike one is unknown", func(c *court) {
			c.Run(c.Pinned(4))
			c.Bind(c.Pinned(5))
			c.decide(c.bind(c.foreign(4)))
		}, counts{"bindings admitted unknown": 1}},
		{"a pod that fits only if a terminating one is gone is unknown", func(c *court) {
			fill(c)
			c.Terminate(c.Running[0])
			c.decide(c.bind(c.foreign(4)))
		}, counts{"bindings rejected unknown": 1, "rejections none": 1}},
		{"a pod that an NRT lists before its binding shows is not judged by that NRT", func(c *court) {
			c.Run(c.Pinned(4))
			pod := c.foreign(4)
			started := fixture.Started(pod, c.Clock.Now())
			c.Kubelet.Admit(started)
			c.Running = append(c.Running, started)
			c.Publish()
			c.show(c.bind(pod), started, false)
		}, counts{"bindings admitted unknown": 1}},
		{"a binding from a relist is unknown", func(c *court) {
			pod := c.foreign(4)
			c.show(pod, fixture.Started(pod, c.Clock.Now()), true)
		}, counts{"bindings admitted unknown": 1}},
		{"a pod that is bound when it first shows is left out", func(c *court) {
			c.decide(c.show(nil, fixture.Bound(c.foreign(4)), false))
		}, counts{}},
		{"numafit's own pod is left out", func(c *court) { c.decide(c.bind(c.Pinned(4))) }, counts{}},
		{"an alignment annotation means nothing to the kubelet", func(c *court) {
			c.decide(c.bind(c.foreign(4, pods.Annotation(fit.AlignmentAnnotation, "misspelt"))))
		}, counts{"bindings admitted admitted": 1}},
		{"a rejection for the node's totals is left out", func(c *court) {
			c.leave(c.bind(c.foreign(4)), v1.PodStatus{Phase: v1.PodFailed, Reason: podinfo.ReasonOutOfCPU, Message: "Node didn't have enough resource: cpu"}, nil)
		}, counts{}},
		{"a pod that is deleted before its admission is left out", func(c *court) {
			c.leave(c.bind(c.foreign(4)), v1.PodStatus{Phase: v1.PodPending}, nil)
		}, counts{}},
		{"a pod that is done before its first status was admitted", func(c *court) {
			c.leave(c.bind(c.foreign(4)), v1.PodStatus{Phase: v1.PodSucceeded}, nil)
		}, counts{"bindings admitted admitted": 1}},
		{"a pod that the cache never heard of spoils the prediction", func(c *court) {
			c.Kubelet.Admit(c.Pinned(4))
			c.decide(c.bind(c.foreign(4)))
			c.decide(c.bind(c.foreign(4)))
		}, counts{"bindings admitted admitted": 1, "bindings rejected admitted": 1, "rejections none": 1}},
		{"a failed read is counted", func(c *court) {
			c.leave(c.bind(c.foreign(4)), v1.PodStatus{}, errors.New("no answer"))
		}, counts{"dropped": 1}},
		{"a standby counts only what is decided once it leads", func(c *court) {
			c.standby = true
			c.decide(c.bind(c.foreign(1)))
			pod := c.bind(c.foreign(1))
			c.standby = false
			c.decide(pod)
		}, counts{"bindings admitted admitted": 1}},
		{"bindings that no kubelet answers do not pile up", func(c *court) {
			for range maxBindings + 3 {
				pod := c.foreign(1)
				c.judge.PodChanged(pod, fixture.Bound(pod), false)
			}
		}, counts{"dropped": 3}},
		{"past the limit on searches a rejection is only counted", func(c *court) {
			fill(c)
			c.judge.searches.SetBurst(0)
			c.decide(c.bind(c.foreign(4)))
		}, counts{"bindings rejected rejected": 1, "rejections unknown": 1}},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := newCourt(t, fixture.New(t, cache.Options{}, 6, 6))
			test.play(c)
			c.work(nil)
			if diff := cmp.Diff(test.want, c.counts()); diff != "" {
				t.Errorf("counts (-want +got):\n%s", diff)
			}
		})
	}
}

func TestTheOtherNodeMustSuitThePod(t *testing.T) {
	withVolume := func(pod *v1.Pod) {
		pod.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}}}
	}
	withAntiAffinity := func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{}}}}
	}
	const none, some = "No other node", "Node other has a NUMA zone for it."
	for _, test := range []struct {
		name   string
		pod    pods.Option
		node   func(*placement.NodeInfo)
		result otherNode
		says   string
	}{
		{"a plain node", nil, nil, found, some},
		{"a selector", pods.Selecting("pool", "a"), nil, noneFound, none},
		{"a taint", nil, func(m *placement.NodeInfo) {
			m.Object.Spec.Taints = []v1.Taint{{Key: "k", Effect: v1.TaintEffectNoSchedule}}
		}, noneFound, none},
		{"totals that unpinned pods use up", nil, func(m *placement.NodeInfo) { m.Pods = []*v1.Pod{pods.Pinned("p", 12, pods.Burstable())} }, noneFound, none},
		{"anti-affinity", withAntiAffinity, nil, maybeFound, some + " Not checked: its pod anti-affinity."},
		{"a volume", withVolume, nil, maybeFound, some + " Not checked: its persistent volumes."},
	} {
		t.Run(test.name, func(t *testing.T) {
			c, roomy := newCourt(t, fixture.New(t, cache.Options{}, 6, 6)), fixture.New(t, cache.Options{}, 8, 8)
			roomy.Publish()
			other := placement.NodeInfo{Name: "other", Object: fixture.OldNode(), View: fit.NewView(fit.Node{Name: "other", Snapshot: roomy.View(fixture.NodeName).Snapshot})}
			other.Object.Status.Allocatable = pods.CPU(16)
			maps.Copy(other.Object.Status.Allocatable, pods.Memory("16Gi"))
			if test.node != nil {
				test.node(&other)
			}
			c.others = []*placement.Node{placement.NewNode(other)}
			pod := c.foreign(7)
			if test.pod != nil {
				test.pod(pod)
			}
			c.decide(c.bind(pod))
			if counts := c.counts(); counts["rejections "+string(test.result)] != 1 || len(c.events) != 1 || !strings.Contains(c.events[0], test.says) {
				t.Errorf("got %v and the events %q, want %s and %q", counts, c.events, test.result, test.says)
			}
		})
	}
}

// The kubelet sees a few unlike pods, and the end of a deleted one, in a random order.
func TestAPredictionHoldsInEveryOrder(t *testing.T) {
	seen := map[decision]int{}
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		machine, config := fixture.RandomMachine(r, fixture.Numafit)
		c := newCourt(t, fixture.NewOn(t, cache.Options{}, machine, config))
		for round := range 6 {
			var events []func()
			if len(c.Running) > 0 && r.IntN(2) == 0 {
				leaving := fixture.Pick(r, c.Running...)
				c.Terminate(leaving)
				events = append(events, func() { c.End(leaving) })
			}
			demands := map[string]bool{}
			for left := r.IntN(3); left >= 0; left-- {
				pod := pods.New("pod", append(fixture.RandomContainers(r, fixture.Numafit), pods.Scheduler(v1.DefaultSchedulerName))...)
				pod.Name = string(pod.UID)
				signature, _ := c.SignatureOf(pod)
				if signature == nil || demands[signature.Demand.Key()] {
					continue
				}
				demands[signature.Demand.Key()] = true
				fate := c.View(fixture.NodeName).Fate(signature)
				// A prediction knows nothing of the pods that are bound later.
				predicted, isLast := predictionOf(fate), left == 0
				pod = c.bind(pod)
				events = append(events, func() {
					if outcome := c.decide(pod); isLast && predicted != unknown && predicted != outcome {
						t.Errorf("seed %d, round %d: %s was %s, and was predicted %s", seed, round, fixture.Describe(pod), outcome, predicted)
					} else if isLast {
						seen[predicted]++
					}
				})
			}
			r.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
			for _, event := range events {
				event()
			}
			c.Publish()
		}
	}
	t.Logf("predictions: %v", seen)
	if seen[admitted] < 30 || seen[rejected] < 30 || seen[unknown] == 0 {
		t.Errorf("predictions: %v, want many of each kind", seen)
	}
}
