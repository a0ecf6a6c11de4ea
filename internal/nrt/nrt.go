// Package nrt is the contract between the updater and the scheduler: it writes
// a node's state as a NodeResourceTopology, and reads one back into the model.
//
// The standard part of the object holds counts per zone, as other publishers
// write them. Attributes under numafit.io/ add what the counts cannot say: the
// kubelet's settings, the CPU layout, memory groups, device pools and the pods
// that the object reports. docs/nrt-format.md is the reference for both.
package nrt

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/numa"
)

// Attributes that other publishers and readers know.
const (
	attrPolicy            = "topologyManagerPolicy"
	attrScope             = "topologyManagerScope"
	attrMaxZones          = "topologyManagerMaxNUMANodes"
	attrFingerprint       = "nodeTopologyPodsFingerprint"
	attrFingerprintMethod = "nodeTopologyPodsFingerprintMethod"

	annotationFingerprint = "topology.node.k8s.io/fingerprint"
)

// Our attributes on the object.
const (
	attrFormat          = "numafit.io/format"
	attrCPUPolicy       = "numafit.io/cpu-manager-policy"
	attrCPUOptions      = "numafit.io/cpu-manager-options"
	attrMemoryPolicy    = "numafit.io/memory-manager-policy"
	attrTopologyOptions = "numafit.io/topology-manager-options"
	attrFeatureGates    = "numafit.io/feature-gates"
	attrDevices         = "numafit.io/devices"
	attrDevicesLost     = "numafit.io/devices-lost"
	attrPods            = "numafit.io/pods"
	attrConfigSource    = "numafit.io/config-source"
	attrSharedDevices   = "numafit.io/shared-devices"
)

// Our attributes on a zone. Every zone has attrCPUs, even if it is empty.
// Other publishers replace the zones whole but may keep the object's
// attributes, so a zone without it shows that those are stale.
const (
	attrCPUs         = "numafit.io/cpus"
	attrReservedCPUs = "numafit.io/reserved-cpus"
	attrFreeCPUs     = "numafit.io/free-cpus"
	attrMemoryGroup  = "numafit.io/memory-group"
	attrPCI          = "numafit.io/pci"
)

// formatVersion changes only when a reader that ignored the change would give
// a wrong verdict. Anything else is added as a new attribute or field.
const formatVersion = 1

// The values of Snapshot.FingerprintMethod that publishers are known to write.
const (
	FingerprintAll       = "all"
	FingerprintExclusive = "with-exclusive-resources"
)

// ConfigFromFile is the ConfigSource of settings that may lack the kubelet's flags.
const ConfigFromFile = "file"

// Kubelet is the part of a kubelet's configuration that bears on admission, in
// the kubelet's own spelling. Empty fields mean its defaults.
//
// It is published raw. The reader decides what it models, so a newer scheduler
// understands more without a newer updater.
type Kubelet struct {
	TopologyPolicy  string
	TopologyScope   string
	CPUPolicy       string
	MemoryPolicy    string
	TopologyOptions map[string]string
	CPUOptions      map[string]string
	FeatureGates    map[string]bool
}

// ReportedPod is a pod whose allocation is complete.
type ReportedPod struct {
	// UID is, for a static pod, its config hash.
	UID    types.UID
	Static bool
	// Holds lasts until the pod ends.
	Holds numa.Allocation
	// Temporary may be released at any moment. It is disjoint from Holds.
	Temporary numa.Allocation
}

// SharedDevice is a device that the kubelet has given to several live pods.
type SharedDevice struct {
	Resource, ID string
	Pods         []types.UID
}

// Report is what the updater knows of its node. Every mask and CPU.Zone in it
// is an index into Zones.
type Report struct {
	Kubelet Kubelet
	// ConfigSource says where Kubelet was read: "configz" or "file". A file misses the kubelet's flags.
	ConfigSource string
	// Zones are in ascending order of ID.
	Zones []numa.Zone
	// MemoryCapacity is the size of each kind of memory, by zone index. Where
	// it is missing, the allocatable amount stands in.
	MemoryCapacity []map[string]int64
	CPUs           []numa.CPU
	Devices        []numa.DevicePool
	Free           numa.Free
	Pods           []ReportedPod
	SharedDevices  []SharedDevice
	PCI            []PCIDevice
	// Fingerprint is the podfingerprint of all listed pods, or empty for none.
	Fingerprint string
	// DevicesLost says that the kubelet has stopped since the rest was read. The
	// next kubelet starts with no healthy device, so readers count none.
	DevicesLost bool
	// CountsOnly leaves out Pods: the report cannot say which pods its amounts include.
	CountsOnly bool
	// Exclude names resources to leave out of the object altogether, so that
	// readers do not align them.
	Exclude []string
}

// Pod is a pod that a Snapshot reports: its State includes what the pod holds.
type Pod struct {
	UID       types.UID
	Static    bool
	Holding   numa.Holding
	Temporary numa.Holding
}

// Snapshot is a decoded NodeResourceTopology. It shares no memory with the
// object, and must not be changed.
type Snapshot struct {
	Machine *numa.Machine
	State   numa.State
	// Exact says that Pods is the set of pods that State accounts for.
	// Otherwise Pods is empty, and only Fingerprint hints at that set.
	Exact bool
	// Pods are in ascending order of UID.
	Pods []Pod
	// CPUZones has the zones with CPUs, even if the CPU manager is off.
	CPUZones numa.Mask
	PCI      PCIZones

	Fingerprint string
	// FingerprintMethod is empty if the publisher does not say.
	FingerprintMethod string
	// Written is when the zones' publisher last changed the object, to the
	// second. It is zero if the object has no managed fields.
	Written time.Time
	// Warning says why the object's numafit.io/ attributes were set aside, or
	// names an amount that made no sense.
	Warning string
	// ConfigSource and SharedDevices are as in Report. No verdict depends on them.
	ConfigSource  string
	SharedDevices []SharedDevice

	origin origin
	// unseenDevices is set by ForNode.
	unseenDevices []string
	unmanaged     []unmanagedZone
}

// Pod returns the snapshot's entry for a pod, or nil if it lists no such pod.
// A nil snapshot lists none.
func (s *Snapshot) Pod(uid types.UID) *Pod {
	if s == nil {
		return nil
	}
	i, found := slices.BinarySearchFunc(s.Pods, uid, func(p Pod, uid types.UID) int { return cmp.Compare(p.UID, uid) })
	if !found {
		return nil
	}
	return &s.Pods[i]
}
