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

// judge does everything to the kubelet and to the model alike, and fails the test where they part.
type judge struct {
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

func newJudge(t testingT, machine kubelet.Machine, config kubelet.Config) *judge {
	t.Helper()
	node, err := NewNode(machine, config)
	if err != nil {
		t.Fatalf("starting the node: %v", err)
	}
	return judgeOf(t, node)
}

// starter is newJudge, or its like for another version's kubelet.
type starter func(testingT, kubelet.Machine, kubelet.Config) *judge

func judgeOf(t testingT, node *Node) *judge {
	t.Helper()
	t.Cleanup(func() {
		if err := node.Close(); err != nil {
			t.Errorf("closing the node: %v", err)
		}
	})
	j := &judge{Node: node, t: t}
	j.look()
	return j
}

// look publishes and decodes the node's state anew.
func (j *judge) look() {
	j.t.Helper()
	seen, err := j.Observe(j.t.Context())
	if err != nil {
		j.t.Fatalf("observing the node: %v", err)
	}
	j.seen = seen
}

func (j *judge) reported(pod *v1.Pod) nrt.Pod {
	if i := slices.IndexFunc(j.seen.Pods, func(p nrt.Pod) bool { return p.UID == pod.UID }); i >= 0 {
		return j.seen.Pods[i]
	}
	return nrt.Pod{}
}

// admit compares verdict, reason, state and holdings, and returns the kubelet's result.
func (j *judge) admit(pod *v1.Pod) kubelet.Result {
	j.t.Helper()
	m, v, demand := j.seen.Machine, &j.verdict, numa.Compile(pod)
	before := m.Free(&j.seen.State)
	m.Admit(&j.seen.State, demand, v)
	j.unasked = j.mightNotAnswer(demand)
	if j.unasked {
		return kubelet.Result{Reason: v.Refusal.KubeletReason()}
	}
	answered := j.answers.ask(j, pod)

	result := j.Admit(pod)
	// A rejected pod's CPUs are still assigned too, until the next admission.
	granted := cpuset.New()
	for _, h := range j.Holdings(pod) {
		granted = granted.Union(h.CPUs)
	}
	switch {
	case result.Admit && len(v.Outcomes) == 0, !v.Admitted() && v.Refusal.KubeletReason() == "":
		j.t.Fatalf("the kubelet says %+v, but the model: %s\nfree: %+v", result, v.Refusal.Message(demand), before)
	case !result.Admit && v.Admitted():
		j.t.Fatalf("the model admits a pod that the kubelet rejects: %s\nfree: %+v", result.Message, before)
	case !result.Admit && !sameReason(result.Reason, v):
		j.t.Fatalf("the kubelet says %q, but the model: %s\nfree: %+v", result.Message, v.Refusal.Message(demand), before)
	}
	j.doubleBooked = !granted.Intersection(j.AllocatableCPUs()).IsSubsetOf(before.CPUs)
	if j.doubleBooked {
		return result
	}
	if !result.Admit {
		j.purgeIfOrderMatters()
	}
	j.look()
	if j.seen.Machine != m {
		j.t.Fatalf("an admission changed the machine from %+v to %+v", m.Spec(), j.seen.Machine.Spec())
	}
	if result.Admit {
		j.compareOutcome(pod, before)
	}
	answered(result)
	return result
}

// mightNotAnswer reports whether the model, whose verdict is in j.verdict, expects the kubelet to hang or panic.
func (j *judge) mightNotAnswer(d *numa.Demand) bool {
	rule := j.verdict.Refusal.Rule
	if rule == numa.RulePodLevelOff {
		// Before the kubelet looks at its gate, its managers pin the pod as those of 1.33 do.
		spec := j.seen.Machine.Spec()
		spec.Settings.Features.RejectsPodLevel, spec.Settings.Features.PinsPodLevel = false, true
		managers, err := numa.NewMachine(spec)
		if err != nil {
			j.t.Fatal(err)
		}
		var v numa.Verdict
		managers.Admit(&j.seen.State, d, &v)
		rule = v.Refusal.Rule
	}
	return rule == numa.RuleKubeletCrash || rule == numa.RuleKubeletHang || rule == numa.RuleUnevenSplit && !j.splitsEnd
}

// confirmDeadly puts a pod to the kubelet for which the model expects a panic, and reports whether
// one came. The kubelet may reject the pod before it gets that far, but must never admit it.
func (j *judge) confirmDeadly(pod *v1.Pod) bool {
	j.t.Helper()
	// The model tells of the panic first, and so says nothing of a split that may never end.
	if j.seen.Machine.Settings().DistributeAcrossNUMA {
		return false
	}
	result, cause := j.admitOrPanic(pod)
	if result.Admit {
		j.t.Fatalf("the kubelet admits %s, on which the model expects a panic", pod.Name)
	}
	return cause != nil
}

func (j *judge) admitOrPanic(pod *v1.Pod) (result kubelet.Result, cause any) {
	defer func() { cause = recover() }()
	return j.Admit(pod), nil
}

// sameReason reports whether the model gives the reason with which the kubelet rejected a pod.
func sameReason(reason string, v *numa.Verdict) bool {
	// Another pick of devices may fail in another way. And the kubelet looks at its
	// gate only after the managers, where the model names that lasting cause first.
	return reason == v.Refusal.KubeletReason() || v.Random || v.Refusal.Rule == numa.RulePodLevelOff
}

func (j *judge) compareOutcome(pod *v1.Pod, before numa.Free) {
	j.t.Helper()
	m, got := j.seen.Machine, j.reported(pod)
	for i := range j.verdict.Outcomes {
		o := &j.verdict.Outcomes[i]
		if j.sameButForUnlistedPicks(o, &got) {
			j.compareWithManagers(&o.State)
			j.compareAlignment(o)
			return
		}
	}
	predicted := ""
	for _, o := range j.verdict.Outcomes {
		predicted += fmt.Sprintf("\n  holds %+v and %+v, leaving %+v", m.Allocation(&o.Holding), m.Allocation(&o.Temporary), m.Free(&o.State))
	}
	j.t.Fatalf("from %+v\nthe kubelet's pod holds %+v and %+v, leaving %+v\nbut the model's%s",
		before, m.Allocation(&got.Holding), m.Allocation(&got.Temporary), m.Free(&j.seen.State), predicted)
}

// sameButForUnlistedPicks compares everything, except that a partial verdict need only have the devices' totals right.
func (j *judge) sameButForUnlistedPicks(o *numa.Outcome, got *nrt.Pod) bool {
	if !j.verdict.Partial {
		return o.State.Equal(&j.seen.State) && o.Holding.Equal(&got.Holding) && o.Temporary.Equal(&got.Temporary)
	}
	summary := func(s *numa.State, h *numa.Holding) string {
		free, held := j.seen.Machine.Free(s), j.seen.Machine.Allocation(h)
		totals := map[string]int{}
		for _, d := range free.Devices {
			totals[d.Resource] += d.Count
		}
		return fmt.Sprint(free.CPUs, free.Zones, held.CPUs, held.Memory, totals)
	}
	return summary(&o.State, &o.Holding) == summary(&j.seen.State, &got.Holding) && o.Temporary.Equal(&got.Temporary)
}

// compareWithManagers asks the managers themselves, lest the updater and the model share a mistake.
func (j *judge) compareWithManagers(s *numa.State) {
	j.t.Helper()
	m := j.seen.Machine
	free := m.Free(s)
	if want := j.FreeCPUs(); !free.CPUs.Equals(want) {
		j.t.Fatalf("free CPUs are %s, but the CPU manager has %s", free.CPUs, want)
	}
	devices := 0
	for _, d := range free.Devices {
		devices += d.Count
	}
	if want := len(j.FreeDevices()); devices != want {
		j.t.Fatalf("%d devices are free, but the device manager has %d", devices, want)
	}
	if !m.Settings().StaticMemory {
		return
	}
	j.Purge()
	memory := j.Memory()
	for z, zone := range free.Zones {
		want := memory[m.ZoneID(z)]
		same := zone.Assignments == want.NumberOfAssignments && zone.Cells.Count() == len(want.Cells)
		for name, table := range want.MemoryMap {
			same = same && zone.Memory[string(name)] == int64(table.Free)
		}
		if !same {
			j.t.Fatalf("zone %d has %+v, but the memory manager has %+v", m.ZoneID(z), zone, want)
		}
	}
}

// compareAlignment checks that a pod said to be in one zone really holds nothing elsewhere.
func (j *judge) compareAlignment(o *numa.Outcome) {
	j.t.Helper()
	m := j.seen.Machine
	held := m.Allocation(&o.Holding)
	held.Devices = slices.DeleteFunc(held.Devices, func(d numa.DeviceCount) bool { return d.Zones.Count() > 1 })
	holding, err := m.NewHolding(held.CPUs.List(), held.Memory, held.Devices)
	if err != nil {
		j.t.Fatal(err)
	}
	if zones := m.ZonesOf(&holding); zones&^o.Zones != 0 {
		j.t.Fatalf("the pod holds something in zones %b, outside its placement %b", zones, o.Zones)
	}
	for _, c := range o.Containers {
		if o.Alignment == numa.SingleZone && (c.Zones.Count() > 1 || m.Settings().Scope == numa.ScopePod && o.Zones.Count() > 1) {
			j.t.Fatalf("placement %+v is not in a single zone", o.Containers)
		}
	}
}

// purgeIfOrderMatters settles at once a release that depends on the order of a
// Go map. That takes a block forced into one zone of a group.
func (j *judge) purgeIfOrderMatters() {
	if c := j.Config(); c.TopologyPolicy == kubelet.PolicyBestEffort || c.TopologyScope == kubelet.ScopePod {
		j.Purge()
	}
}

// start runs the pod's containers, which frees its init containers' memory.
func (j *judge) start(pod *v1.Pod) {
	j.t.Helper()
	j.release(func() { j.Start(pod.UID) }, j.reported(pod).Temporary)
}

// remove ends the pod.
func (j *judge) remove(pod *v1.Pod) {
	j.t.Helper()
	held := j.reported(pod)
	j.release(func() { j.Remove(pod.UID); j.purgeIfOrderMatters() }, held.Temporary, held.Holding)
}

func (j *judge) release(inKubelet func(), holdings ...numa.Holding) {
	j.t.Helper()
	m, want := j.seen.Machine, j.seen.State.Clone()
	var blocks []numa.MemoryBlock
	for _, h := range holdings {
		m.Release(&want, &h)
		blocks = append(blocks, m.Allocation(&h).Memory...)
	}
	inKubelet()
	j.look()
	if !want.Equal(&j.seen.State) && !overlap(blocks) {
		j.t.Fatalf("the release leaves %+v, but the model %+v", m.Free(&j.seen.State), m.Free(&want))
	}
}

// overlap reports whether the order of release can matter.
func overlap(blocks []numa.MemoryBlock) bool {
	return slices.ContainsFunc(blocks, func(a numa.MemoryBlock) bool {
		return slices.ContainsFunc(blocks, func(b numa.MemoryBlock) bool { return a.Zones != b.Zones && a.Zones&b.Zones != 0 })
	})
}
