package demo

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/numafit/numafit/internal/sandbox/kubelet"
)

const (
	gpu = "nvidia.com/gpu"
	nic = "example.com/nic"
)

// machines are kinds of server, each as a change to the default options.
var machines = map[string]func(*Options){
	// Two Xeons and eight GPUs with a NIC each, as in a DGX H100.
	"hgx": func(o *Options) {
		o.Hardware = Hardware{Zones: 2, Cores: 56, Threads: 2, Memory: "1Ti", Devices: map[string]string{gpu: "4", nic: "4"}}
	},
	// Two EPYCs of four zones each, with the devices in every second zone, as in a DGX A100.
	"nps4": func(o *Options) {
		const everySecond = "0:2:0:2:0:2:0:2"
		o.Hardware = Hardware{Zones: 8, Sockets: 2, Cores: 16, Threads: 2, Memory: "128Gi", Devices: map[string]string{gpu: everySecond, nic: everySecond}}
	},
	// Two Grace CPUs and four GPUs, as in a GB200 tray. A Static memory manager would hang on its 34 zones.
	"grace": func(o *Options) {
		o.Hardware = Hardware{Zones: 2, Cores: 72, Threads: 1, Memory: "480Gi", Devices: map[string]string{gpu: "2", nic: "2"}, coherentGPUs: 2}
		o.Kubelet.MemoryPolicy, o.Kubelet.TopologyOptions = kubelet.MemoryNone, map[string]string{"max-allowable-numa-nodes": "34"}
	},
}

// MachineNames lists the kinds of server for Machine.
func MachineNames() string { return strings.Join(slices.Sorted(maps.Keys(machines)), ", ") }

// Machine returns the default options with a kind of server.
func Machine(name string) (Options, error) {
	o := Defaults()
	if machines[name] == nil {
		return o, fmt.Errorf("%.64q is none of %s", name, MachineNames())
	}
	machines[name](&o)
	return o, nil
}

// The kernel has eight zones for a coherent GPU, one for each MIG instance. Only the first has memory.
const (
	zonesPerGPU  = 8
	memoryPerGPU = 184 * kubelet.GiB
)

// withGPUZones adds the zones of so many coherent GPUs beside each of the given zones, and Grace's distances.
func withGPUZones(zones []kubelet.Zone, gpus int) []kubelet.Zone {
	cpuZones := len(zones)
	for i := range cpuZones * gpus * zonesPerGPU {
		zone := kubelet.Zone{ID: len(zones), Socket: zones[i/(gpus*zonesPerGPU)].Socket}
		if i%zonesPerGPU == 0 {
			zone.Memory = memoryPerGPU
		}
		zones = append(zones, zone)
	}
	for from := range zones {
		for to := range zones {
			distance := 40
			switch isGPU := [...]bool{from >= cpuZones, to >= cpuZones}; {
			case from == to:
				distance = 10
			case isGPU[0] && isGPU[1] && (from-cpuZones)/zonesPerGPU == (to-cpuZones)/zonesPerGPU:
				distance = 11
			case isGPU[0] != isGPU[1] && zones[from].Socket == zones[to].Socket:
				distance = 80
			case isGPU[0] != isGPU[1]:
				distance = 120
			}
			zones[from].Distances = append(zones[from].Distances, distance)
		}
	}
	return zones
}
