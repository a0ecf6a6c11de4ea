package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// This file says how a running pod is aligned, for kubectl numa and the scheduler's reports alike.

// The states of a running pod.
const (
	StateAligned   = "aligned"
	StateSplit     = "split"
	StateNotPinned = "not_pinned"
)

// The reasons for which a pod is split, besides ReasonDevicesApart, or is not pinned.
const (
	ReasonAcrossZones   = "across_zones"
	ReasonCPUManagerOff = "cpu_manager_off"
	ReasonNotGuaranteed = "not_guaranteed"
	ReasonPodLevel      = "pod_level_resources"
	ReasonNoWholeCPUs   = "no_whole_cpus"
)

// Audit is how a running pod is aligned. Its JSON form is promised to users.
type Audit struct {
	// State is empty if the node's NRT does not say what the pod holds, or its claims were not read.
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Message is a clause about the pod, such as "its CPUs are in zones 0,1".
	Message string `json:"message"`
	// Asked is set if the pod has the alignment annotation.
	Asked bool `json:"asked,omitempty"`
	// Unlocated names a DRA device that State does not cover, as its zone is not known.
	Unlocated string `json:"unlocated,omitempty"`
}

// Faulty tells whether the pod is split, or asks for alignment and is not pinned.
func (a Audit) Faulty() bool { return a.State == StateSplit || a.State == StateNotPinned && a.Asked }

// String gives the state in words, and why.
func (a Audit) String() string {
	return strings.TrimSuffix(strings.ReplaceAll(a.State, "_", " ")+": "+a.Message+"; but "+a.Unlocated, "; but ")
}

// ClaimAuditor compares a running pod's DRA devices with its holding, or else with each other.
type ClaimAuditor func(pod *v1.Pod, view *fit.NodeView, holding *numa.Holding) ClaimAudit

// ClaimAudit is its answer. The zero value is for a pod with no claims.
type ClaimAudit struct {
	// Apart says which device is out of place, and Unlocated which is in a zone that nothing names, if any.
	Apart, Unlocated string
	// Located is set if the zone of some device is known, and Unread if the claims themselves are not.
	Located, Unread bool
}

// AuditOf audits a pod that is bound to the node of the view.
func AuditOf(pod *v1.Pod, view *fit.NodeView, claims ClaimAuditor) Audit {
	if view.Snapshot == nil {
		return Audit{}
	}
	m, d := view.Snapshot.Machine, numa.Compile(pod)
	holding, reported := holdingOf(pod, view)
	if !reported && d.Pinned() && m.Wants(d) {
		return Audit{}
	}
	alignment, known := m.AlignmentOf(d, holding)
	if !known {
		return Audit{}
	}
	least, _ := fit.MinAlignmentOf(pod)
	var devices ClaimAudit
	audit := func(state, reason, message string) Audit {
		return Audit{state, reason, message, least != numa.Split, devices.Unlocated}
	}
	if alignment == numa.Split {
		return audit(StateSplit, ReasonAcrossZones, locate(m, holding))
	}
	if alignment < least {
		return audit(StateSplit, ReasonAcrossZones, locate(m, holding)+", and asks for a single zone")
	}
	devices = claims(pod, view, holding)
	if devices.Unread {
		return Audit{}
	}
	if devices.Apart != "" {
		return audit(StateSplit, ReasonDevicesApart, devices.Apart)
	}

	// Devices alone make a pod aligned, unless it was written to have CPUs of its own as well.
	zones := m.ZonesOf(holding)
	if reason, message := whyNotPinned(pod, m); reason != "" && (zones == 0 && !devices.Located || wantsOwnCPUs(pod)) {
		return audit(StateNotPinned, reason, message)
	}
	message := "all that is pinned is in " + nameZones(m, zones)
	switch {
	case zones == 0 && devices.Located:
		return audit(StateAligned, "", "its DRA devices are in as few zones as they can be")
	case zones == 0:
		return Audit{} // The updater leaves the pod's resources out.
	case alignment == numa.Restricted:
		message = "it needs more than one zone, and has " + nameZones(m, zones)
	case zones.Count() > 1:
		message = "each container is in one of " + nameZones(m, zones)
	}
	if devices.Located {
		message += ", with its DRA devices"
	}
	return audit(StateAligned, "", message)
}

// holdingOf returns an empty holding for a pod that the NRT does not list.
func holdingOf(pod *v1.Pod, view *fit.NodeView) (_ *numa.Holding, reported bool) {
	uid, _ := podinfo.KubeletUID(pod)
	for i := range view.Pods {
		if p := &view.Pods[i]; p.UID == uid && p.Holds != nil {
			return &p.Holds.Holding, true
		}
	}
	return &numa.Holding{}, false
}

// whyNotPinned says why the kubelet gives the pod no CPUs of its own. reason is empty if it does give some.
func whyNotPinned(pod *v1.Pod, m *numa.Machine) (reason, message string) {
	switch settings := m.Settings(); {
	case podinfo.HasPodLevelResources(pod) && !settings.Features.PinsPodLevel:
		return ReasonPodLevel, "it sets spec.resources, so the kubelet pins none of its CPUs or memory"
	case !podinfo.Guaranteed(pod):
		for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			if !podinfo.RequestsEqualLimits(&c.Resources) {
				return ReasonNotGuaranteed, fmt.Sprintf("it is not Guaranteed, as container %s lacks CPU and memory limits that equal its requests", c.Name)
			}
		}
		return ReasonNotGuaranteed, "it is not Guaranteed"
	case !wantsOwnCPUs(pod):
		return ReasonNoWholeCPUs, "none of its containers asks for a whole number of CPUs"
	case !settings.StaticCPU:
		return ReasonCPUManagerOff, "its kubelet has the CPU manager off"
	}
	return "", ""
}

// wantsOwnCPUs tells whether some lasting container would get exclusive CPUs if the rest of the pod and its kubelet allowed it.
func wantsOwnCPUs(pod *v1.Pod) bool {
	guaranteed := podinfo.Guaranteed(pod)
	wants := func(c v1.Container) bool {
		cpus := cmp.Or(c.Resources.Requests.Cpu().MilliValue(), c.Resources.Limits.Cpu().MilliValue())
		return cpus > 0 && cpus%1000 == 0 && (guaranteed || podinfo.RequestsEqualLimits(&c.Resources))
	}
	isSidecar := func(c v1.Container) bool {
		return c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
	}
	return slices.ContainsFunc(pod.Spec.Containers, wants) ||
		slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool { return isSidecar(c) && wants(c) })
}

// locate says where each resource of a holding is.
func locate(m *numa.Machine, h *numa.Holding) string {
	zones, zoneless := make([]numa.Mask, m.NumResources()), map[int]bool{}
	m.EachPart(h, func(resource int, slots numa.Mask, _ int64) {
		if m.Resource(resource).Kind != numa.KindDevice {
			zones[resource] |= slots
		}
	})
	for _, d := range m.Allocation(h).Devices {
		resource := m.ResourceIndex(d.Resource)
		zones[resource], zoneless[resource] = zones[resource]|d.Zones, zoneless[resource] || d.Zones == 0
	}
	var places []string
	names := map[string][]string{}
	add := func(name, place string) {
		if names[place] == nil {
			places = append(places, place)
		}
		names[place] = append(names[place], name)
	}
	for resource, in := range zones {
		name := m.Resource(resource).Name
		if m.Resource(resource).Kind == numa.KindCPU {
			name = "CPUs"
		}
		if in != 0 {
			add(name, nameZones(m, in))
		}
		if zoneless[resource] {
			add(name, "no known zone")
		}
	}
	for i, place := range places {
		places[i] = strings.Join(names[place], ", ") + " in " + place
	}
	return "it has " + strings.Join(places, "; ")
}

func nameZones(m *numa.Machine, zones numa.Mask) string {
	var ids []string
	for z := range zones.All() {
		ids = append(ids, fmt.Sprint(m.ZoneID(z)))
	}
	if len(ids) == 1 {
		return "zone " + ids[0]
	}
	return "zones " + strings.Join(ids, ",")
}
