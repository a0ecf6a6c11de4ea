package numa

import (
	"fmt"
	"strings"

	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// The kubelet's reasons come from GetPodAdmitResult, in pkg/kubelet/cm/admission/errors.go.
// The rules are finer than those, so that a message can say what to change.

// Rule is the reason for a refusal. The zero value means that there is none.
type Rule uint8

// The rules, by the reason that the kubelet gives for them.
const (
	RuleNone Rule = iota

	// TopologyAffinityError
	RuleTooLarge     // the amount exceeds every mask that the policy allows, even on an idle machine
	RuleNoZone       // the amount fits one zone, but none has it free
	RuleNoZoneSet    // the amount needs several zones, and no set of that width has it free
	RuleNoCommonZone // each resource has a preferred mask, but no mask suits them all
	RuleWidthsDiffer // the resources need different numbers of zones
	RuleInitPinned   // there is room, but not where the init containers' CPUs or devices are
	RuleMemoryGroup  // there is room, but in zones that other memory has grouped otherwise

	// SMTAlignmentError
	RulePartialCore  // full-pcpus-only, and the CPUs are not a whole number of cores
	RuleNoWholeCores // full-pcpus-only, and too few cores are left

	// UnexpectedAdmissionError, or from 1.38 in some cases OutOfcpu or OutOfmemory
	RuleExhausted        // the whole machine has too few CPUs or devices free
	RuleNoHealthyDevice  // even a limit of 0 needs one healthy device
	RuleNoMemory         // no mask that the memory manager may use has the memory free
	RuleMemoryConflict   // the memory is free, but only across zones that cannot form a group
	RuleFractionalMemory // the amount is not a whole number of bytes
	RuleUnevenSplit      // distribute-cpus-across-numa fails, or never returns
	RuleNoMemoryRequest  // the memory manager fails on a container that requests no memory

	// PodLevelResourcesNotSupported
	RulePodLevelOff // the pod sets spec.resources, and the kubelet's gate for that is off

	RuleKubeletCrash // the kubelet may panic, and then gives no reason
	RuleKubeletHang  // the kubelet would take over a minute to choose the zones

	// The model's own refusals. The kubelet may well admit the pod.
	RuleTooComplex // the bound on work was reached
	RuleUnmodelled // the verdict depends on a setting that is not modelled

	// NumRules is one more than the highest Rule.
	NumRules
)

// In a message, {who} is the container or the pod, {what} is "8 CPUs", {free} is "8 free
// CPUs", and {no zone has} becomes "no 2 NUMA zones have" if the request needs two.
var rules = [NumRules]struct{ label, reason, message string }{
	RuleNone:             {"none", "", ""},
	RuleTooLarge:         {"too_large", podinfo.ReasonTopologyAffinity, "no NUMA zone has {free} for {who}, even when idle"},
	RuleNoZone:           {"no_zone", podinfo.ReasonTopologyAffinity, "no NUMA zone has {free} for {who}"},
	RuleNoZoneSet:        {"no_zone_set", podinfo.ReasonTopologyAffinity, "{no zone has} {free} for {who}, and the kubelet will not use more zones"},
	RuleNoCommonZone:     {"no_common_zone", podinfo.ReasonTopologyAffinity, "{no zone has} {free} together for {who}"},
	RuleWidthsDiffer:     {"widths_differ", podinfo.ReasonTopologyAffinity, "the {what} of {who} need different numbers of NUMA zones, which the restricted policy rejects"},
	RuleInitPinned:       {"init_pinned", podinfo.ReasonTopologyAffinity, "an init container pins {who} to a NUMA zone without {free}"},
	RuleMemoryGroup:      {"memory_group", podinfo.ReasonTopologyAffinity, "the NUMA zones with {free} for {who} hold the memory of pods that use another set of zones"},
	RulePartialCore:      {"partial_core", podinfo.ReasonSMTAlignment, "full-pcpus-only needs whole cores, and {who} asks for {what}"},
	RuleNoWholeCores:     {"no_whole_cores", podinfo.ReasonSMTAlignment, "full-pcpus-only leaves too few whole cores for the {what} of {who}"},
	RuleExhausted:        {"exhausted", podinfo.ReasonUnexpectedAdmission, "the NUMA zones together lack {free} for {who}"},
	RuleNoHealthyDevice:  {"no_healthy_device", podinfo.ReasonUnexpectedAdmission, "no device is healthy, and {who} asks for {what}"},
	RuleNoMemory:         {"no_memory", podinfo.ReasonUnexpectedAdmission, "no NUMA zone has {free} for {who}, and the kubelet cannot take it from several"},
	RuleMemoryConflict:   {"memory_conflict", podinfo.ReasonUnexpectedAdmission, "the kubelet cannot combine the NUMA zones with {free} for {who}, since other memory is pinned there"},
	RuleFractionalMemory: {"fractional_memory", podinfo.ReasonUnexpectedAdmission, "the static memory manager needs whole bytes, and {who} asks for a fraction of one"},
	RuleUnevenSplit:      {"uneven_split", podinfo.ReasonUnexpectedAdmission, "distribute-cpus-across-numa cannot split the {what} of {who}"},
	RuleNoMemoryRequest:  {"no_memory_request", podinfo.ReasonUnexpectedAdmission, "the static memory manager of this kubelet needs a memory request from {who}"},
	RulePodLevelOff:      {"pod_level_off", podinfo.ReasonPodLevelNotSupported, "the kubelet has PodLevelResources off, and {who} sets spec.resources"},
	RuleKubeletCrash:     {"kubelet_crash", "", "the kubelet would crash while admitting {who}"},
	RuleKubeletHang:      {"kubelet_hang", "", "the kubelet would hang for over a minute on the sets of NUMA zones for {who}"},
	RuleTooComplex:       {"too_complex", "", "the NUMA placement of {who} is too complex to predict"},
	RuleUnmodelled:       {"unmodelled", "", "the NUMA placement of {who} depends on a kubelet setting that is not modelled"},
}

// String returns a short label, fit for a metric.
func (r Rule) String() string { return rules[r].label }

// KubeletReason returns the reason that a kubelet up to 1.37 gives for the rule, or "" if it gives none.
func (r Rule) KubeletReason() string { return rules[r].reason }

// Refusal says why a pod is refused. It is comparable, and holds nothing of what
// is free on the node, so that equal refusals add up across a cluster.
type Refusal struct {
	Rule Rule
	// These are set if the kubelet's reason names the manager that ran out.
	outOfCPU, outOfMemory bool
	// width is how many zones the request needs, or everyZone. It is 0 unless the message names it.
	width     uint8
	sockets   uint8 // how many those zones must span, if that matters
	Container int16 // index in Demand.Containers, or -1 for the pod
	Resource  int16 // index in Demand.Resources, or -1 for several or none
	// several has a bit for each resource concerned when Resource is -1.
	several uint64
}

// everyZone is the width of a request that needs all the zones of its machine.
const everyZone = MaxZones + 1

func refuse(rule Rule, unit int) Refusal {
	return Refusal{Rule: rule, Container: int16(unit), Resource: -1}
}

// outOf marks a refusal as one in which the CPU or the memory manager has run out.
func (m *Machine) outOf(r Refusal, kind Kind) Refusal {
	if m.spec.Settings.Features.OutOfResourceReasons {
		r.outOfCPU, r.outOfMemory = kind == KindCPU, kind == KindMemory
	}
	return r
}

// KubeletReason returns the reason with which the machine's kubelet would reject the pod, or "" if it would give none.
func (r Refusal) KubeletReason() string {
	switch {
	case r.outOfCPU:
		return podinfo.ReasonOutOfCPU
	case r.outOfMemory:
		return podinfo.ReasonOutOfMemory
	}
	return r.Rule.KubeletReason()
}

// about adds a resource to those that the refusal concerns.
func (r Refusal) about(resource int) Refusal {
	if r.Resource < 0 && r.several == 0 {
		r.Resource = int16(resource)
		return r
	}
	if r.Resource >= 0 {
		r.several = 1 << r.Resource
	}
	r.Resource = -1
	r.several |= 1 << resource
	return r
}

func (r Refusal) aboutAll(requests []MachineRequest) Refusal {
	for _, req := range requests {
		r = r.about(req.inDemand)
	}
	return r
}

// Concerns reports whether the refusal is about the resource with this index in Demand.Resources.
func (r Refusal) Concerns(resource int) bool {
	return int(r.Resource) == resource || r.several>>resource&1 != 0
}

// Message words the refusal, given the demand that was refused.
func (r Refusal) Message(d *Demand) string {
	if r.Rule == RuleNone {
		return ""
	}
	who := "the pod"
	if r.Container >= 0 {
		who = "container " + d.Containers[r.Container].Name
	}
	var what, free []string
	for _, request := range d.requests(int(r.Container)) {
		if r.Concerns(request.Resource) {
			resource := d.Resources[request.Resource]
			what = append(what, describe(resource, request.Amount, ""))
			free = append(free, describe(resource, request.Amount, "free "))
		}
	}
	message, noZone := rules[r.Rule].message, "no NUMA zone has"
	switch {
	case r.Rule == RuleKubeletCrash && len(what) > 0:
		message += ", which asks for {what}: not every NUMA zone has pages of that size"
	case r.width == everyZone:
		message = "the node is not empty enough: {who} needs all of its NUMA zones, with {free}"
	case r.sockets == 1:
		noZone = fmt.Sprintf("no %d NUMA zones of one socket have", r.width)
	case r.sockets > 1:
		noZone = fmt.Sprintf("no %d NUMA zones across %d sockets have", r.width, r.sockets)
	case r.width > 1:
		noZone = fmt.Sprintf("no %d NUMA zones have", r.width)
	}
	return strings.NewReplacer("{no zone has}", noZone, "{who}", who, "{what}", enumerate(what), "{free}", enumerate(free)).Replace(message)
}

func describe(r Resource, amount int64, adjective string) string {
	switch {
	case r.Kind == KindMemory:
		return fmt.Sprintf("%s of %s%s", formatBytes(amount), adjective, r.Name)
	case r.Kind == KindCPU && amount == 1:
		return "1 " + adjective + "CPU"
	case r.Kind == KindCPU:
		return fmt.Sprintf("%d %sCPUs", amount, adjective)
	case amount == 0:
		return r.Name + " (limit 0)"
	}
	return fmt.Sprintf("%d %s%s", amount, adjective, r.Name)
}

// formatBytes picks the shorter of 4Gi and 4G, which is how the pod will have had it.
func formatBytes(amount int64) string {
	binary := apiresource.NewQuantity(amount, apiresource.BinarySI).String()
	if decimal := apiresource.NewQuantity(amount, apiresource.DecimalSI).String(); len(decimal) < len(binary) {
		return decimal
	}
	return binary
}

func enumerate(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}
