package kubelet

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	internalconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/utils/cpuset"
	"sigs.k8s.io/yaml"
)

// The values of a Config's policies and scope.
const (
	PolicyNone           = "none"
	PolicyBestEffort     = "best-effort"
	PolicyRestricted     = "restricted"
	PolicySingleNUMANode = "single-numa-node"
	ScopeContainer       = "container"
	ScopePod             = "pod"
	CPUStatic            = "static"
	MemoryNone           = "None"
	MemoryStatic         = "Static"
)

// Config is the part of a kubelet's configuration that bears on admission. The zero value is a
// kubelet's default: every manager is off.
type Config struct {
	TopologyPolicy, TopologyScope string
	// TopologyOptions gains max-allowable-numa-nodes on a machine that needs it.
	TopologyOptions map[string]string
	CPUPolicy       string
	CPUOptions      map[string]string
	MemoryPolicy    string

	// ReservedCPUs is reservedSystemCPUs. If it is empty the kubelet picks ReservedCPUCount
	// CPUs itself, and at least the one that the static policy insists on.
	ReservedCPUs     cpuset.CPUSet
	ReservedCPUCount int
	// ReservedMemory is in bytes by zone ID. Unset under the Static policy, it is 1 GiB in the first zone.
	ReservedMemory map[int]int64

	// FeatureGates go into the config file. The managers share the gates of the whole process, so
	// they follow only CPUManagerPolicyAlphaOptions, which does nothing but permit options.
	FeatureGates map[string]bool
}

// Simple returns a single-numa-node kubelet with the static CPU policy, on a machine without SMT
// that has one zone of 64 GiB for each of the given numbers of allocatable CPUs. CPU 0 is an extra
// one in the first zone, and is reserved.
func Simple(cpus ...int) (Machine, Config) {
	zones := UniformZones(len(cpus), 0, 64*GiB)
	for i, n := range cpus {
		zones[i].Cores = n
	}
	zones[0].Cores++
	return Machine{Zones: zones},
		Config{TopologyPolicy: PolicySingleNUMANode, CPUPolicy: CPUStatic, ReservedCPUs: cpuset.New(0)}
}

func (c Config) withDefaults(m Machine) Config {
	c.TopologyPolicy = cmp.Or(c.TopologyPolicy, PolicyNone)
	c.TopologyScope = cmp.Or(c.TopologyScope, ScopeContainer)
	c.CPUPolicy = cmp.Or(c.CPUPolicy, PolicyNone)
	c.MemoryPolicy = cmp.Or(c.MemoryPolicy, MemoryNone)
	switch {
	case !c.ReservedCPUs.IsEmpty():
		c.ReservedCPUCount = c.ReservedCPUs.Size()
	case c.CPUPolicy == CPUStatic:
		c.ReservedCPUCount = max(c.ReservedCPUCount, 1)
	}
	if c.MemoryPolicy == MemoryStatic && len(c.ReservedMemory) == 0 {
		c.ReservedMemory = map[int]int64{m.Zones[0].ID: GiB}
	}
	if len(m.Zones) > 8 {
		options := map[string]string{topologymanager.MaxAllowableNUMANodes: strconv.Itoa(len(m.Zones))}
		maps.Copy(options, c.TopologyOptions)
		c.TopologyOptions = options
	}
	return c
}

// reservation is what the node withholds from its allocatable.
func (c Config) reservation() v1.ResourceList {
	var memory int64
	for _, size := range c.ReservedMemory {
		memory += size
	}
	return v1.ResourceList{
		v1.ResourceCPU:    *resource.NewQuantity(int64(c.ReservedCPUCount), resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI),
	}
}

func (c Config) memoryReservations() []internalconfig.MemoryReservation {
	var list []internalconfig.MemoryReservation
	for _, zone := range slices.Sorted(maps.Keys(c.ReservedMemory)) {
		list = append(list, internalconfig.MemoryReservation{
			NumaNode: int32(zone),
			Limits:   v1.ResourceList{v1.ResourceMemory: *resource.NewQuantity(c.ReservedMemory[zone], resource.BinarySI)},
		})
	}
	return list
}

// ConfigFile returns the running configuration as a KubeletConfiguration in YAML.
func (k *Kubelet) ConfigFile() ([]byte, error) {
	c := k.Config()
	file := map[string]any{
		"apiVersion":            "kubelet.config.k8s.io/v1beta1",
		"kind":                  "KubeletConfiguration",
		"topologyManagerPolicy": c.TopologyPolicy,
		"topologyManagerScope":  c.TopologyScope,
		"cpuManagerPolicy":      c.CPUPolicy,
		"memoryManagerPolicy":   c.MemoryPolicy,
		"systemReserved":        c.reservation(),
	}
	if len(c.TopologyOptions) > 0 {
		file["topologyManagerPolicyOptions"] = c.TopologyOptions
	}
	if len(c.CPUOptions) > 0 {
		file["cpuManagerPolicyOptions"] = c.CPUOptions
	}
	if len(c.FeatureGates) > 0 {
		file["featureGates"] = c.FeatureGates
	}
	if !c.ReservedCPUs.IsEmpty() {
		file["reservedSystemCPUs"] = c.ReservedCPUs.String()
	}
	var reserved []map[string]any
	for _, r := range c.memoryReservations() {
		reserved = append(reserved, map[string]any{"numaNode": r.NumaNode, "limits": r.Limits})
	}
	if reserved != nil {
		file["reservedMemory"] = reserved
	}
	return yaml.Marshal(file)
}
