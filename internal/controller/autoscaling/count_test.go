package autoscaling

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/autoscaler"
	"github.com/numafit/numafit/test/fixture"
)

// A node of this pool holds two pods of 4 CPUs, and three by its totals.
var sevens = zones("sevens", 7, 7)

// fragmented has three full nodes of that pool, each with a phantom slot, and one waiting pod.
func fragmented(t *testing.T, options ...pods.Option) *world {
	w := newWorld(t, sevens)
	for range 3 {
		w.addNode(sevens, 4, 4)
	}
	w.submit(1, pods.Pinned("waiting", 4, options...))
	w.schedule()
	return w
}

func ownedByDaemonSet(pod *v1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: "agent", Controller: new(true)}}
}

func withVolume(pod *v1.Pod) {
	pod.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
}

func TestOnlyAPodThatCanUseRoomTakesItFromOthers(t *testing.T) {
	const forZone, forOther = "no_zone", ""
	inGang := func(pod *v1.Pod) { pod.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: new("gang")} }
	nearAnother := func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{TopologyKey: "rack"}}}}
	}
	for _, test := range []struct {
		name, reason string
		options      []pods.Option
		placeholders int
		outcomes     []outcome
	}{
		{"not one that waits for a volume", forOther, []pods.Option{withVolume}, 3, []outcome{helped}},
		{"not one that waits for another pod", forOther, []pods.Option{nearAnother}, 3, []outcome{helped}},
		{"not one that waits for the zones that its volume allows", forZone, []pods.Option{withVolume}, 3, []outcome{helped, hasRoom}},
		{"not a gang that waits for a volume", forOther, []pods.Option{withVolume, inGang}, 3, []outcome{helped}},
		{"a gang that waits for zones", forZone, []pods.Option{withVolume, inGang}, 2, []outcome{helped, hasRoom}},
		{"one that the scheduler has yet to try again", forOther, nil, 2, []outcome{helped}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := fragmented(t)
			// It fits a zone of each node, whose totals then have no room for the first pod.
			w.submit(1, pods.Pinned("other", 3, test.options...))
			refuse(w.pending[1], test.reason)
			w.pass()
			w.want(test.placeholders, test.outcomes...)
		})
	}
}

func TestWhichSlotsGetPlaceholders(t *testing.T) {
	nominee := func(w *world) *v1.Pod {
		pod := w.newPod(pods.Pinned("nominee", 7))
		refuse(pod, "no_zone")
		pod.Status.NominatedNodeName = w.machines[0].object.Name
		return pod
	}
	for _, test := range []struct {
		name         string
		change       func(w *world, waiting *v1.Pod, first *machine)
		placeholders int
		outcomes     []outcome
	}{
		{"every phantom slot", func(*world, *v1.Pod, *machine) {}, 3, []outcome{helped}},
		{"those in another publisher's counts too", func(_ *world, _ *v1.Pod, m *machine) { m.by = fixture.WithFingerprint }, 3, []outcome{helped}},
		{"not where unpinned pods fill the totals", func(w *world, _ *v1.Pod, m *machine) { w.run(m, 3, pods.Burstable()) }, 2, []outcome{helped}},
		{"not on a node with no NRT", func(_ *world, _ *v1.Pod, m *machine) { m.noNRT = true }, 2, []outcome{helped}},
		{"those on a node that owns its NRT", func(_ *world, _ *v1.Pod, m *machine) { m.object.UID, m.owner = "old", "old" }, 3, []outcome{helped}},
		{"not on one whose NRT is an earlier node's", func(_ *world, _ *v1.Pod, m *machine) { m.object.UID, m.owner = "new", "old" }, 2, []outcome{helped}},
		{"not on a node that is not ready", func(_ *world, _ *v1.Pod, m *machine) { m.object.Status.Conditions = nil }, 2, []outcome{helped}},
		{"not on a cordoned node", func(_ *world, _ *v1.Pod, m *machine) { m.object.Spec.Unschedulable = true }, 2, []outcome{helped}},
		{"not on a node with a nominated pod, which gets none itself", func(w *world, _ *v1.Pod, _ *machine) {
			w.pending = append(w.pending, nominee(w))
		}, 2, []outcome{helped}},
		{"not in another pool", func(_ *world, p *v1.Pod, m *machine) {
			inPool("sevens")(p)
			m.object.Labels["pool"] = "other"
		}, 2, []outcome{helped}},

		{"none while the zones have room", func(w *world, _ *v1.Pod, _ *machine) { w.addNode(sevens) }, 0, []outcome{hasRoom}},
		{"none if the totals are full too", func(w *world, _ *v1.Pod, _ *machine) {
			for _, m := range w.machines {
				w.run(m, 3)
			}
		}, 0, []outcome{noSlots}},
		{"none for a pod that only one node may take", func(_ *world, p *v1.Pod, m *machine) {
			pods.Selecting(v1.LabelHostname, m.object.Name)(p)
		}, 0, []outcome{tooLarge}},
		{"none for a pod with a claim", func(_ *world, p *v1.Pod, _ *machine) {
			p.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu"}}
		}, 0, []outcome{hasClaims}},
		{"none for a device that is in no node's totals", func(_ *world, p *v1.Pod, _ *machine) {
			p.Spec.Containers = pods.New("", pods.App("app", pods.CPU(4), pods.GPUs(1))).Spec.Containers
		}, 0, []outcome{noSlots}},
		{"none for a pod that waits for something else", func(_ *world, p *v1.Pod, _ *machine) {
			refuse(p, "")
		}, 0, nil},
		{"none for a pod that no scheduler has seen", func(_ *world, p *v1.Pod, _ *machine) { p.Status.Conditions = nil }, 0, nil},
		{"none for a gated pod", func(_ *world, p *v1.Pod, _ *machine) { p.Status.Conditions[0].Reason = v1.PodReasonSchedulingGated }, 0, nil},
		{"none for another scheduler's pod", func(_ *world, p *v1.Pod, _ *machine) { p.Spec.SchedulerName = "other" }, 0, nil},
		{"none for a DaemonSet's pod", func(_ *world, p *v1.Pod, _ *machine) { ownedByDaemonSet(p) }, 0, nil},
		{"none for a pod that is being deleted", func(w *world, p *v1.Pod, _ *machine) { p.DeletionTimestamp = &metav1.Time{Time: w.now} }, 0, nil},
		{"none in the moment of the refusal", func(w *world, p *v1.Pod, _ *machine) {
			p.Status.Conditions[0].LastTransitionTime.Time = w.now.Add(time.Minute)
		}, 0, nil},

		{"a gang's slots, beside the room that it leaves empty", func(w *world, p *v1.Pod, _ *machine) {
			w.addNode(sevens)
			w.submit(2, p)
			refuse(w.pending[1], "pod group is unschedulable")
			refuse(w.pending[2], "pod group is unschedulable")
		}, 4, []outcome{helped}},
		{"the same for members with volumes", func(w *world, p *v1.Pod, _ *machine) {
			withVolume(p)
			w.addNode(sevens)
			w.submit(2, p)
		}, 4, []outcome{helped}},
		{"a slot that two shapes share, once", func(w *world, _ *v1.Pod, _ *machine) {
			w.submit(1, pods.Pinned("larger", 5))
			w.schedule()
		}, 3, []outcome{helped, helped}},
		{"as many as are allowed, if some pod is then left over", func(w *world, p *v1.Pod, _ *machine) {
			w.settings.MaxPlaceholders = 2
			w.submit(1, p)
		}, 2, []outcome{capPlaceholders}},
		{"none, if as many as are allowed would change nothing", func(w *world, _ *v1.Pod, _ *machine) { w.settings.MaxPlaceholders = 2 }, 0, []outcome{capPlaceholders}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := fragmented(t)
			test.change(w, w.pending[0], w.machines[0])
			w.pass()
			w.want(test.placeholders, test.outcomes...)
		})
	}
}

func TestAPodThatNoEmptyNodeHoldsGetsNoPlaceholder(t *testing.T) {
	t.Run("it is larger than a zone", func(t *testing.T) {
		w := newWorld(t, sevens)
		w.addNode(sevens)
		w.submit(1, pods.Pinned("large", 8))
		w.wantAdded(0, 1)
		w.want(0, tooLarge)
	})
	t.Run("a DaemonSet takes from each zone", func(t *testing.T) {
		w := newWorld(t, sevens)
		m := w.addNode(sevens)
		w.run(m, 4, ownedByDaemonSet)
		w.run(m, 4, ownedByDaemonSet)
		w.submit(1, pods.Pinned("large", 5))
		w.wantAdded(0, 1)
		w.want(0, tooLarge)
	})
	t.Run("but a node that is quite full shows that one would", func(t *testing.T) {
		w := newWorld(t, zones("nines", 9, 9))
		w.addNode(sevens)
		w.addNode(w.pools[0], 9, 9)
		w.submit(1, pods.Pinned("large", 8))
		w.wantAdded(1, 0)
	})
}

func TestAlignmentOnALenientNodeCounts(t *testing.T) {
	lenient := zones("lenient", 7, 7)
	lenient.config.TopologyPolicy = string(numa.PolicyBestEffort)
	w := newWorld(t)
	w.addNode(lenient, 4, 4)
	w.submit(1, pods.Pinned("strict", 4, pods.Annotation(fit.AlignmentAnnotation, "single-numa-node")))
	refuse(w.pending[0], "the pod would not be aligned as "+fit.AlignmentAnnotation+" asks")
	w.pass()
	w.want(1, helped)
}

func TestShapesPastTheLimitWait(t *testing.T) {
	w := fragmented(t)
	for i := range maxShapes {
		w.submit(1, pods.New("odd", pods.App("app", pods.CPU(4), pods.Memory(fmt.Sprint(200+i, "Mi")))))
		refuse(w.pending[i+1], "no_zone")
	}
	w.pass()
	counts := map[outcome]int{}
	for _, s := range w.shapes {
		counts[s.outcome]++
	}
	if counts[capShapes] != 1 || counts[helped] != maxShapes || len(w.placeholders) != 3 {
		t.Errorf("got %v and %d placeholders", counts, len(w.placeholders))
	}
}

// randomWorld returns a pool of random nodes that has been filled until some pods wait.
func randomWorld(t *testing.T, seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	machine, config := fixture.RandomMachine(r, fixture.WithFingerprint)
	w := newWorld(t, pool{"random", machine, config})
	w.style = fixture.Pick(r, autoscaler.Styles...)
	for range 2 + r.IntN(4) {
		w.addNode(w.pools[0])
	}
	// The largest zone has six CPUs or more, less the one that is reserved.
	shapes := make([]*v1.Pod, 1+seed%3)
	for i := range shapes {
		shapes[i] = pods.New("job", pods.App("app", pods.CPU(4+r.IntN(2)), pods.Memory(fixture.Pick(r, "1Gi", "5Gi", "9Gi"))))
	}
	for waiting := 1 + r.IntN(8); len(w.pending) < waiting; w.schedule() {
		w.submit(1, fixture.Pick(r, shapes...))
	}
	return w
}

// Each world runs twice: with the autoscaler, and with nodes added one by one while any pod waits.
func TestEveryPodRunsOnAtMostOneNodeMoreThanNeeded(t *testing.T) {
	const worlds = 12
	for seed, tried := uint64(0), 0; tried < worlds; seed++ {
		if seed == 20*worlds {
			t.Fatalf("only %d worlds had placeholders", tried)
		}
		w := randomWorld(t, seed)
		if w.pass(); len(w.placeholders) == 0 {
			continue
		}
		tried++
		oneByOne, needed := randomWorld(t, seed), 0
		for ; len(oneByOne.pending) > 0; needed++ {
			oneByOne.addNode(w.pools[0])
			oneByOne.schedule()
		}
		if added := w.settle(); len(w.pending) > 0 || added > needed+1 {
			t.Errorf("seed %d, %s: %d pods wait on %d new nodes, where %d hold all", seed, w.style, len(w.pending), added, needed)
		}
		w.want(0)
	}
}
