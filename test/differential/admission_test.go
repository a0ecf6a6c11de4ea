package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/test/differential/gen"
)

const soakAdmissions = 200_000

// TestModelMatchesKubelet holds the model against the managers that this module links.
func TestModelMatchesKubelet(t *testing.T) {
	covered := coverage{}
	check(t, 250, 13_000, func(t *rapid.T) {
		node := gen.WithZonelessDevices(t, gen.Nodes().Draw(t, "node"))
		node = gen.WithAlphaOptions(t, node, numa.DefaultMinor)
		drive(t, newTwin(t, node.Machine, node.Config), node, covered)
	})
	t.Log("\n" + covered.String())
	if replaying || t.Failed() {
		return
	}
	for _, name := range required(numa.Version{}) {
		if covered[name] == 0 {
			t.Errorf("%q never came up", name)
		}
	}
	if n := covered["step: admission"]; soak && n < soakAdmissions {
		t.Errorf("%d admissions, fewer than %d", n, soakAdmissions)
	}
}

// drive takes a node through random admissions, container starts, removals and changes of device health.
func drive(t *rapid.T, tw *twin, node gen.Node, covered coverage) {
	// A panic ends the kubelet, so the last pod that should cause one waits until all else is done.
	var deadly *v1.Pod
	for i := range 2 * rapid.IntRange(1, 30).Draw(t, "steps") {
		running := tw.Pods()
		anyPod := func() *v1.Pod { return running[rapid.IntRange(0, len(running)-1).Draw(t, "pod")] }
		switch step := rapid.Uint16().Draw(t, "step") % 16; {
		case step >= 14 && len(running) > 0:
			tw.remove(anyPod())
			covered["step: removal"]++
		case step >= 12 && len(running) > 0:
			tw.start(anyPod())
			covered["step: container start"]++
		case step == 11 && len(node.Machine.Devices) > 0:
			d := rapid.SampledFrom(node.Machine.Devices).Draw(t, "device")
			if err := tw.SetHealthy(d.Resource, d.ID, rapid.IntRange(0, 3).Draw(t, "health") == 3); err != nil {
				t.Fatal(err)
			}
			tw.look()
			covered["step: device health"]++
		default:
			dra := !tw.seen.Machine.Settings().Features.NoDRAExtendedResources
			pod := node.UnusualPods(fmt.Sprint("pod", i), dra).Draw(t, "admit")
			result := tw.admit(pod.Pod)
			covered.admission(tw, pod.Pod)
			if refusal := tw.verdict.Refusal; refusal.Rule == numa.RuleKubeletCrash && refusal.Resource >= 0 {
				deadly = pod.Pod
			}
			if tw.doubleBooked {
				covered["step: the kubelet gives a CPU to two pods"]++
				return
			}
			// A node that stays full refuses everything, which proves little.
			if !result.Admit && len(running) > 0 && rapid.Bool().Draw(t, "make room") {
				tw.remove(anyPod())
				covered["step: removal"]++
			}
		}
	}
	if deadly != nil {
		covered.count("pod: a panic on a size of hugepages", tw.confirmDeadly(deadly))
	}
}

// coverage counts how often each thing came up.
type coverage map[string]int

func (c coverage) count(name string, happened bool) {
	if happened {
		c[name]++
	}
}

func (c coverage) admission(tw *twin, pod *v1.Pod) {
	config, v := tw.Config(), &tw.verdict
	if tw.unasked {
		c["not put to the kubelet: "+v.Refusal.Rule.String()]++
		return
	}
	c["step: admission"]++
	verdict := "admitted"
	if !v.Admitted() {
		verdict = "refused"
		c["reason: "+v.Refusal.KubeletReason()]++
		c["rule: "+v.Refusal.Rule.String()]++
	}
	c[fmt.Sprintf("policy: %s, %s scope, %s", config.TopologyPolicy, config.TopologyScope, verdict)]++
	c["manager: CPU "+config.CPUPolicy]++
	c["manager: memory "+config.MemoryPolicy]++
	for _, options := range []map[string]string{config.CPUOptions, config.TopologyOptions} {
		for name := range options {
			c["option: "+name]++
		}
	}
	c[fmt.Sprint("zones: ", tw.seen.Machine.NumZones())]++
	c.count("strategy: admissions", config.TopologyOptions["numa-allocation-strategy"] != "")
	c.count("strategy: several outcomes without devices", len(v.Outcomes) > 1 && len(tw.Machine().Devices) == 0)
	c.count("devices: a random pick", v.Random)
	c.count("devices: refused on some picks only", !v.Admitted() && len(v.Outcomes) > 0)
	c.count("devices: too many picks to list", v.Partial)
	c.count("pod: pod-level resources", pod.Spec.Resources != nil)
	c.count("devices: served by DRA", pod.Status.ExtendedResourceClaimStatus != nil)
	for _, pool := range tw.seen.Machine.Spec().Devices {
		c.count("devices: an empty topology", pool.Topology == numa.EmptyTopology)
		c.count("devices: zone -1", pool.Topology == numa.UnknownZone)
	}
	if !v.Admitted() {
		return
	}
	o := &v.Outcomes[0]
	c["alignment: "+o.Alignment.String()]++
	c.count("pod: temporary memory", !o.Temporary.IsEmpty())
	c.count("pod: a memory group of several zones", slices.ContainsFunc(o.Containers, func(p numa.Placement) bool { return p.Memory.Count() > 1 }))
	c.count("pod: a sidecar", slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool { return c.RestartPolicy != nil }))
}

// required lists what has to come up in a run against a version's kubelet.
func required(version numa.Version) []string {
	names := []string{
		"step: removal", "step: container start", "step: device health",
		"manager: CPU none", "manager: CPU static", "manager: memory None", "manager: memory Static",
		"option: prefer-closest-numa-nodes", "option: full-pcpus-only", "option: strict-cpu-reservation",
		"option: distribute-cpus-across-numa", "option: prefer-align-cpus-by-uncorecache", "option: align-by-socket",
		"devices: an empty topology", "devices: zone -1",
		"devices: a random pick", "pod: pod-level resources", "pod: temporary memory", "pod: a sidecar",
		"pod: a panic on a size of hugepages", "pod: a memory group of several zones", "alignment: split", "alignment: restricted", "alignment: single-numa-node",
	}
	for _, policy := range []numa.Policy{numa.PolicyNone, numa.PolicyBestEffort, numa.PolicyRestricted, numa.PolicySingleNUMANode} {
		for _, scope := range []numa.Scope{numa.ScopeContainer, numa.ScopePod} {
			prefix := fmt.Sprintf("policy: %s, %s scope, ", policy, scope)
			names = append(names, prefix+"admitted", prefix+"refused")
		}
	}
	for rule := range numa.NumRules {
		// An uneven split cannot be put to the kubelet, which might never return.
		// Only some kubelets have the other two rules.
		skipped := []numa.Rule{numa.RuleUnevenSplit, numa.RuleNoMemoryRequest, numa.RulePodLevelOff}
		if reason := rule.KubeletReason(); reason != "" && !slices.Contains(skipped, rule) {
			names = append(names, "rule: "+rule.String(), "reason: "+reason)
		}
	}
	switch features := version.Features(); {
	case features.PinsPodLevel:
		names = append(names, "rule: no_memory_request")
	case features.OutOfResourceReasons:
		names = append(names, "reason: OutOfcpu", "reason: OutOfmemory", "option: numa-allocation-strategy", "option: numa-score-weights")
	case version != numa.Version{}: // The linked kubelet's gates cannot be changed.
		names = append(names, "rule: pod_level_off")
	}
	if !version.Features().NoDRAExtendedResources {
		names = append(names, "devices: served by DRA")
	}
	return names
}

func (c coverage) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&b, "%8d  %s\n", c[name], name)
	}
	return b.String()
}
