package differential

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

// twin does everything to both the kubelet and the model, and fails the test where they differ.
type twin struct {
	*Node
	t       testingT
	seen    *nrt.Snapshot
	verdict numa.Verdict
	// doubleBooked is set once the kubelet has given one CPU to two pods, as it
	// can on a machine with sockets of different sizes. Its own state is then
	// inconsistent, and nothing that follows can be compared.
	doubleBooked bool
	// splitsEnd has the kubelet asked about an uneven split, which a case may do if it knows that an answer comes.
	splitsEnd bool
	// unasked is set if the last pod was not put to the kubelet.
	unasked bool
	answers *recorder // may be nil
}

// testingT is what *testing.T and *rapid.T have in common.
type testingT interface {
	rapid.TB
	Cleanup(func())
	Context() context.Context
}

func newTwin(t testingT, machine kubelet.Machine, config kubelet.Config) *twin {
	t.Helper()
	node, err := NewNode(machine, config)
	if err != nil {
		t.Fatalf("starting the node: %v", err)
	}
	return twinOf(t, node)
}

// starter is newTwin, or its like for another version's kubelet.
type starter func(testingT, kubelet.Machine, kubelet.Config) *twin

func twinOf(t testingT, node *Node) *twin {
	t.Helper()
	t.Cleanup(func() {
		if err := node.Close(); err != nil {
			t.Errorf("closing the node: %v", err)
		}
	})
	tw := &twin{Node: node, t: t}
	tw.look()
	return tw
}

// look publishes and decodes the node's state anew.
func (tw *twin) look() {
	tw.t.Helper()
	seen, err := tw.Observe(tw.t.Context())
	if err != nil {
		tw.t.Fatalf("observing the node: %v", err)
	}
	tw.seen = seen
}

func (tw *twin) reported(pod *v1.Pod) nrt.Pod {
	if i := slices.IndexFunc(tw.seen.Pods, func(p nrt.Pod) bool { return p.UID == pod.UID }); i >= 0 {
		return tw.seen.Pods[i]
	}
	return nrt.Pod{}
}

// admit compares verdict, reason, state and holdings, and returns the kubelet's result.
func (tw *twin) admit(pod *v1.Pod) kubelet.Result {
	tw.t.Helper()
	m, v, demand := tw.seen.Machine, &tw.verdict, numa.Compile(pod)
	before := m.Free(&tw.seen.State)
	m.Admit(&tw.seen.State, demand, v)
	tw.unasked = tw.mightNotAnswer(demand)
	if tw.unasked {
		return kubelet.Result{Reason: v.Refusal.KubeletReason()}
	}
	answered := tw.answers.ask(tw, pod)

	result := tw.Admit(pod)
	// A rejected pod's CPUs are still assigned too, until the next admission.
	granted := cpuset.New()
	for _, h := range tw.Holdings(pod) {
		granted = granted.Union(h.CPUs)
	}
	switch {
	case result.Admit && len(v.Outcomes) == 0, !v.Admitted() && v.Refusal.KubeletReason() == "":
		tw.t.Fatalf("the kubelet says %+v, but the model: %s\nfree: %+v", result, v.Refusal.Message(demand), before)
	case !result.Admit && v.Admitted():
		tw.t.Fatalf("the model admits a pod that the kubelet rejects: %s\nfree: %+v", result.Message, before)
	case !result.Admit && !sameReason(result.Reason, v):
		tw.t.Fatalf("the kubelet says %q, but the model: %s\nfree: %+v", result.Message, v.Refusal.Message(demand), before)
	}
	tw.doubleBooked = !granted.Intersection(tw.AllocatableCPUs()).IsSubsetOf(before.CPUs)
	if tw.doubleBooked {
		return result
	}
	if !result.Admit {
		tw.purgeIfOrderMatters()
	}
	tw.look()
	if tw.seen.Machine != m {
		tw.t.Fatalf("an admission changed the machine from %+v to %+v", m.Spec(), tw.seen.Machine.Spec())
	}
	if result.Admit {
		tw.compareOutcome(pod, before)
	}
	answered(result)
	return result
}

// mightNotAnswer reports whether the model, whose verdict is in tw.verdict, expects the kubelet to hang or panic.
func (tw *twin) mightNotAnswer(d *numa.Demand) bool {
	rule := tw.verdict.Refusal.Rule
	if rule == numa.RulePodLevelOff {
		// Before the kubelet looks at its gate, its managers pin the pod as those of 1.33 do.
		spec := tw.seen.Machine.Spec()
		spec.Settings.Features.RejectsPodLevel, spec.Settings.Features.PinsPodLevel = false, true
		managers, err := numa.NewMachine(spec)
		if err != nil {
			tw.t.Fatal(err)
		}
		var v numa.Verdict
		managers.Admit(&tw.seen.State, d, &v)
		rule = v.Refusal.Rule
	}
	return rule == numa.RuleKubeletCrash || rule == numa.RuleKubeletHang || rule == numa.RuleUnevenSplit && !tw.splitsEnd
}

// confirmDeadly puts a pod to the kubelet for which the model expects a panic, and reports whether
// one came. The kubelet may reject the pod before it gets that far, but must never admit it.
func (tw *twin) confirmDeadly(pod *v1.Pod) bool {
	tw.t.Helper()
	// The model reports the panic first, so it gives no warning if the kubelet would also loop in a split.
	if tw.seen.Machine.Settings().DistributeAcrossNUMA {
		return false
	}
	result, cause := tw.admitOrPanic(pod)
	if result.Admit {
		tw.t.Fatalf("the kubelet admits %s, on which the model expects a panic", pod.Name)
	}
	return cause != nil
}

func (tw *twin) admitOrPanic(pod *v1.Pod) (result kubelet.Result, cause any) {
	defer func() { cause = recover() }()
	return tw.Admit(pod), nil
}

// sameReason reports whether the model gives the reason with which the kubelet rejected a pod.
func sameReason(reason string, v *numa.Verdict) bool {
	// Another pick of devices may fail in another way. And the kubelet looks at its
	// gate only after the managers, where the model names that lasting cause first.
	return reason == v.Refusal.KubeletReason() || v.Random || v.Refusal.Rule == numa.RulePodLevelOff
}

func (tw *twin) compareOutcome(pod *v1.Pod, before numa.Free) {
	tw.t.Helper()
	m, got := tw.seen.Machine, tw.reported(pod)
	for i := range tw.verdict.Outcomes {
		o := &tw.verdict.Outcomes[i]
		if tw.sameButForUnlistedPicks(o, &got) {
			tw.compareWithManagers(&o.State)
			tw.compareAlignment(o)
			tw.compareAudit(numa.Compile(pod), o)
			return
		}
	}
	predicted := ""
	for _, o := range tw.verdict.Outcomes {
		predicted += fmt.Sprintf("\n  holds %+v and %+v, leaving %+v", m.Allocation(&o.Holding), m.Allocation(&o.Temporary), m.Free(&o.State))
	}
	tw.t.Fatalf("from %+v\nthe kubelet's pod holds %+v and %+v, leaving %+v\nbut the model's%s",
		before, m.Allocation(&got.Holding), m.Allocation(&got.Temporary), m.Free(&tw.seen.State), predicted)
}

// sameButForUnlistedPicks compares everything, except that a partial verdict need only have the devices' totals right.
func (tw *twin) sameButForUnlistedPicks(o *numa.Outcome, got *nrt.Pod) bool {
	if !tw.verdict.Partial {
		return o.State.Equal(&tw.seen.State) && o.Holding.Equal(&got.Holding) && o.Temporary.Equal(&got.Temporary)
	}
	summary := func(s *numa.State, h *numa.Holding) string {
		free, held := tw.seen.Machine.Free(s), tw.seen.Machine.Allocation(h)
		totals := map[string]int{}
		for _, d := range free.Devices {
			totals[d.Resource] += d.Count
		}
		return fmt.Sprint(free.CPUs, free.Zones, held.CPUs, held.Memory, totals)
	}
	return summary(&o.State, &o.Holding) == summary(&tw.seen.State, &got.Holding) && o.Temporary.Equal(&got.Temporary)
}

// compareWithManagers asks the managers themselves, in case the updater and the model make the same mistake.
func (tw *twin) compareWithManagers(s *numa.State) {
	tw.t.Helper()
	m := tw.seen.Machine
	free := m.Free(s)
	if want := tw.FreeCPUs(); !free.CPUs.Equals(want) {
		tw.t.Fatalf("free CPUs are %s, but the CPU manager has %s", free.CPUs, want)
	}
	devices := 0
	for _, d := range free.Devices {
		devices += d.Count
	}
	if want := len(tw.FreeDevices()); devices != want {
		tw.t.Fatalf("%d devices are free, but the device manager has %d", devices, want)
	}
	if !m.Settings().StaticMemory {
		return
	}
	tw.Purge()
	memory := tw.Memory()
	for z, zone := range free.Zones {
		want := memory[m.ZoneID(z)]
		same := zone.Assignments == want.NumberOfAssignments && zone.Cells.Count() == len(want.Cells)
		for name, table := range want.MemoryMap {
			same = same && zone.Memory[string(name)] == int64(table.Free)
		}
		if !same {
			tw.t.Fatalf("zone %d has %+v, but the memory manager has %+v", m.ZoneID(z), zone, want)
		}
	}
}

// compareAlignment checks that a pod said to be in one zone really holds nothing elsewhere.
func (tw *twin) compareAlignment(o *numa.Outcome) {
	tw.t.Helper()
	m := tw.seen.Machine
	held := m.Allocation(&o.Holding)
	held.Devices = slices.DeleteFunc(held.Devices, func(d numa.DeviceCount) bool { return d.Zones.Count() > 1 })
	holding, err := m.NewHolding(held.CPUs.List(), held.Memory, held.Devices)
	if err != nil {
		tw.t.Fatal(err)
	}
	if zones := m.ZonesOf(&holding); zones&^o.Zones != 0 {
		tw.t.Fatalf("the pod holds something in zones %b, outside its placement %b", zones, o.Zones)
	}
	for _, c := range o.Containers {
		if o.Alignment == numa.SingleZone && (c.Zones.Count() > 1 || m.Settings().Scope == numa.ScopePod && o.Zones.Count() > 1) {
			tw.t.Fatalf("placement %+v is not in a single zone", o.Containers)
		}
	}
}

// compareAudit checks what the pod's holding alone says of its alignment. It is never worse than the
// truth, and is the truth for a single container whose devices each have one zone.
func (tw *twin) compareAudit(d *numa.Demand, o *numa.Outcome) {
	tw.t.Helper()
	m := tw.seen.Machine
	got, known := m.AlignmentOf(d, &o.Holding)
	spans := slices.ContainsFunc(m.Allocation(&o.Holding).Devices, func(d numa.DeviceCount) bool { return d.Zones.Count() > 1 })
	exact := d != nil && len(d.Containers) == 1 && !spans && !tw.verdict.Partial && m.Settings().Caution == 0
	if !known || got < o.Alignment || exact && got != o.Alignment {
		tw.t.Fatalf("the audit finds %+v %s (known: %t), but it was placed as %s: %+v", m.Allocation(&o.Holding), got, known, o.Alignment, o.Containers)
	}
}

// purgeIfOrderMatters settles at once a release that depends on the order of a
// Go map. That takes a block forced into one zone of a group.
func (tw *twin) purgeIfOrderMatters() {
	if c := tw.Config(); c.TopologyPolicy == kubelet.PolicyBestEffort || c.TopologyScope == kubelet.ScopePod {
		tw.Purge()
	}
}

// start runs the pod's containers, which frees its init containers' memory.
func (tw *twin) start(pod *v1.Pod) {
	tw.t.Helper()
	tw.release(func() { tw.Start(pod.UID) }, tw.reported(pod).Temporary)
}

// remove ends the pod.
func (tw *twin) remove(pod *v1.Pod) {
	tw.t.Helper()
	held := tw.reported(pod)
	tw.release(func() { tw.Remove(pod.UID); tw.purgeIfOrderMatters() }, held.Temporary, held.Holding)
}

func (tw *twin) release(inKubelet func(), holdings ...numa.Holding) {
	tw.t.Helper()
	m, want := tw.seen.Machine, tw.seen.State.Clone()
	var blocks []numa.MemoryBlock
	for _, h := range holdings {
		m.Release(&want, &h)
		blocks = append(blocks, m.Allocation(&h).Memory...)
	}
	inKubelet()
	tw.look()
	if !want.Equal(&tw.seen.State) && !overlap(blocks) {
		tw.t.Fatalf("the release leaves %+v, but the model %+v", m.Free(&tw.seen.State), m.Free(&want))
	}
}

// overlap reports whether the order of release can matter.
func overlap(blocks []numa.MemoryBlock) bool {
	return slices.ContainsFunc(blocks, func(a numa.MemoryBlock) bool {
		return slices.ContainsFunc(blocks, func(b numa.MemoryBlock) bool { return a.Zones != b.Zones && a.Zones&b.Zones != 0 })
	})
}
