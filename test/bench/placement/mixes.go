package main

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

const (
	gib       = int64(1) << 30
	vf        = "example.com/vf"
	hugepages = "hugepages-1Gi"
)

// mix is a cluster and the pods that come to it.
type mix struct {
	name string
	// device is the resource whose stranding is counted, and label its name in the table.
	device, label string
	pools         []nodePool
	shapes        []shape
}

// nodePool is a number of like nodes. The amounts are allocatable, and of one zone.
type nodePool struct {
	nodes, zones                     int
	cpus, memory, hugepages, devices int // memory and hugepages in GiB
}

// shape is a kind of pod.
type shape struct {
	// frequency is relative to the mix's other shapes.
	frequency                        int
	cpus, memory, hugepages, devices int
	// zoneSized pods take all the CPUs or all the devices of a zone.
	zoneSized bool
}

var mixes = []mix{
	{
		name: "GPU training", device: pods.GPU, label: "GPUs",
		pools: []nodePool{
			{nodes: 32, zones: 2, cpus: 48, memory: 384, devices: 4},
			{nodes: 8, zones: 4, cpus: 48, memory: 384, devices: 4},
			{nodes: 8, zones: 2, cpus: 48, memory: 192},
		},
		shapes: []shape{
			{frequency: 10, cpus: 40, memory: 320, devices: 4, zoneSized: true}, // training
			{frequency: 14, cpus: 20, memory: 128, devices: 2},                  // fine-tuning
			{frequency: 20, cpus: 6, memory: 48, devices: 1},                    // inference
			{frequency: 14, cpus: 12, memory: 96, devices: 1},                   // notebooks
			{frequency: 6, cpus: 20, memory: 64, devices: 1},                    // video decoding
			{frequency: 14, cpus: 16, memory: 48},                               // data preparation
			{frequency: 22, cpus: 4, memory: 16},                                // services
		},
	},
	{
		name: "Telco", device: vf, label: "VFs",
		pools: []nodePool{
			{nodes: 36, zones: 2, cpus: 32, memory: 96, hugepages: 32, devices: 8},
			{nodes: 12, zones: 2, cpus: 32, memory: 96, hugepages: 32},
		},
		shapes: []shape{
			{frequency: 6, cpus: 32, memory: 32, hugepages: 32, devices: 4, zoneSized: true}, // radio baseband
			{frequency: 12, cpus: 16, memory: 16, hugepages: 16, devices: 4},                 // user plane
			{frequency: 20, cpus: 8, memory: 8, hugepages: 8, devices: 2},                    // gateways
			{frequency: 22, cpus: 4, memory: 8, hugepages: 2, devices: 2},                    // packet filters
			{frequency: 12, cpus: 8, memory: 32},                                             // databases
			{frequency: 28, cpus: 2, memory: 6},                                              // control plane
		},
	},
}

// machine has two threads a core, and one more core in each zone that is reserved.
func (x *mix) machine(p nodePool) (*numa.Machine, error) {
	spec := numa.Spec{Settings: numa.Settings{Policy: numa.PolicySingleNUMANode, StaticCPU: true, StaticMemory: true}}
	for z := range p.zones {
		distances := slices.Repeat([]int{32}, p.zones)
		distances[z] = 10
		memory := map[string]int64{"memory": int64(p.memory) * gib}
		if p.hugepages > 0 {
			memory[hugepages] = int64(p.hugepages) * gib
		}
		spec.Zones = append(spec.Zones, numa.Zone{ID: z, Distances: distances, Memory: memory})
		for thread := range p.cpus + 2 {
			id := len(spec.CPUs)
			spec.CPUs = append(spec.CPUs, numa.CPU{ID: id, Core: id &^ 1, Socket: z, Zone: z, Uncore: z, Reserved: thread < 2})
		}
		if p.devices > 0 {
			spec.Devices = append(spec.Devices, numa.DevicePool{Resource: x.device, Zones: numa.MaskOf(z), Capacity: p.devices, Healthy: p.devices})
		}
	}
	return numa.NewMachine(spec)
}

func (x *mix) demand(s shape) *numa.Demand {
	resources := []v1.ResourceList{pods.CPU(s.cpus), pods.Count("memory", s.memory<<30)}
	if s.hugepages > 0 {
		resources = append(resources, pods.Count(hugepages, s.hugepages<<30))
	}
	if s.devices > 0 {
		resources = append(resources, pods.Count(x.device, s.devices))
	}
	return numa.Compile(pods.New("pod", pods.App("app", resources...)))
}
