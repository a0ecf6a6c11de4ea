// Package checkpoint reads the state files of the kubelet's CPU, memory and device managers.
//
// They show what podresources hides: pod UIDs, what plain init containers hold, and how memory is split
// over zones. They also keep the entries of pods that have ended, the device file for an unbounded time.
//
// Checksums are not verified. They cover a dump of the kubelet's own Go values, and a file that was cut
// short fails to parse anyway.
package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/updater/cpulist"
)

// WholePod stands for a container's name where the kubelet has allocated to the pod as a unit. The pod's
// containers share that allocation and have no entries of their own.
const WholePod = ""

// State is the three checkpoints. One that could not be read is nil.
type State struct {
	CPU     *CPU
	Memory  *Memory
	Devices *Devices
}

// CPU is cpu_manager_state.
type CPU struct {
	Policy string
	// Pods is by container name, as in the other checkpoints.
	Pods map[types.UID]map[string]cpuset.CPUSet
}

// Memory is memory_manager_state.
type Memory struct {
	Policy string
	// Zones is by zone ID. It counts every block in Pods.
	Zones map[int]Zone
	Pods  map[types.UID]map[string][]Block
}

// Zone is the memory manager's account of one zone.
type Zone struct {
	Assignments int `json:"numberOfAssignments"`
	// Cells are the IDs of the zones in its group.
	Cells  []int           `json:"cells"`
	Memory map[string]Pool `json:"memoryMap"`
}

// Pool is one kind of memory in one zone, in bytes.
type Pool struct {
	Allocatable int64 `json:"allocatable"`
	Free        int64 `json:"free"`
}

// Block is one kind of memory that a container holds, somewhere in the zones with the given IDs.
type Block struct {
	Resource string `json:"type"`
	Size     int64  `json:"size"`
	Zones    []int  `json:"numaAffinity"`
}

// Devices is kubelet_internal_checkpoint.
type Devices struct {
	// Resources are those that have a plugin, or had one in the last five minutes. They are sorted.
	Resources []string
	// Healthy are the devices that were healthy at the last write, sorted and without zones. The kubelet does
	// not write the file when a plugin goes away.
	Healthy []Device
	Pods    map[types.UID]map[string][]Device
}

// Device is one instance of a resource, attached to the zones with the given IDs.
type Device struct {
	Resource, ID string
	Zones        []int
}

// SortBlocks puts a container's blocks, and the zones of each, in a fixed order.
func SortBlocks(blocks []Block) {
	for _, b := range blocks {
		slices.Sort(b.Zones)
	}
	slices.SortFunc(blocks, func(a, b Block) int { return cmp.Compare(a.Resource, b.Resource) })
}

// CompareDevices orders devices by resource and ID.
func CompareDevices(a, b Device) int {
	return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.ID, b.ID))
}

// MergeDevices sorts devices and joins the entries of each: the kubelet writes one for every zone.
func MergeDevices(devices []Device) []Device {
	slices.SortFunc(devices, CompareDevices)
	merged := devices[:0]
	for _, d := range devices {
		if last := len(merged) - 1; last >= 0 && CompareDevices(merged[last], d) == 0 {
			merged[last].Zones = append(merged[last].Zones, d.Zones...)
		} else {
			d.Zones = slices.Clone(d.Zones)
			merged = append(merged, d)
		}
	}
	for i := range merged {
		slices.Sort(merged[i].Zones)
		merged[i].Zones = slices.Compact(merged[i].Zones)
	}
	return merged
}

// unwrap decodes a CPU or memory checkpoint. Newer kubelets put the authoritative copy into a string.
func unwrap(data []byte, into any) error {
	var envelope struct {
		Data string `json:"data"`
	}
	if err := json.Unmarshal(data, &envelope); err != nil {
		return err
	}
	if envelope.Data != "" {
		data = []byte(envelope.Data)
	}
	return json.Unmarshal(data, into)
}

var errNoPolicy = errors.New("no policyName")

// maxEntryCPUs bounds the CPUs of all entries together, since a few bytes can name thousands. Only init
// containers share CPUs with other entries, so it is far above what the largest machine needs.
const maxEntryCPUs = 1 << 17

// ParseCPU parses cpu_manager_state.
func ParseCPU(data []byte) (*CPU, error) {
	var file struct {
		PolicyName string
		Entries    map[types.UID]map[string]string
		PodEntries map[types.UID]struct{ CPUSet string }
	}
	if err := unwrap(data, &file); err != nil {
		return nil, err
	}
	if file.PolicyName == "" {
		return nil, errNoPolicy
	}
	lists := map[types.UID]map[string]string{}
	maps.Copy(lists, file.Entries)
	for uid, entry := range file.PodEntries {
		lists[uid] = map[string]string{WholePod: entry.CPUSet}
	}
	c := &CPU{Policy: file.PolicyName, Pods: make(map[types.UID]map[string]cpuset.CPUSet, len(lists))}
	total := 0
	for uid, containers := range lists {
		c.Pods[uid] = make(map[string]cpuset.CPUSet, len(containers))
		for name, list := range containers {
			cpus, err := cpulist.Parse(list)
			if err != nil {
				return nil, fmt.Errorf("CPUs of pod %s: %w", uid, err)
			}
			total += cpus.Size()
			if total > maxEntryCPUs {
				return nil, fmt.Errorf("the entries have more than %d CPUs in all", maxEntryCPUs)
			}
			c.Pods[uid][name] = cpus
		}
	}
	return c, nil
}

// ParseMemory parses memory_manager_state.
func ParseMemory(data []byte) (*Memory, error) {
	var file struct {
		PolicyName   string
		MachineState map[int]Zone
		Entries      map[types.UID]map[string][]Block
		PodEntries   map[types.UID]struct{ MemoryBlocks []Block }
	}
	if err := unwrap(data, &file); err != nil {
		return nil, err
	}
	if file.PolicyName == "" {
		return nil, errNoPolicy
	}
	m := &Memory{Policy: file.PolicyName, Zones: file.MachineState, Pods: map[types.UID]map[string][]Block{}}
	maps.Copy(m.Pods, file.Entries)
	for uid, entry := range file.PodEntries {
		m.Pods[uid] = map[string][]Block{WholePod: entry.MemoryBlocks}
	}
	for uid, containers := range m.Pods {
		for _, blocks := range containers {
			if slices.ContainsFunc(blocks, func(b Block) bool { return b.Size < 0 || len(b.Zones) == 0 }) {
				return nil, fmt.Errorf("pod %s has a block with a negative size or no zone", uid)
			}
			SortBlocks(blocks)
		}
	}
	return m, nil
}

// ParseDevices parses kubelet_internal_checkpoint.
func ParseDevices(data []byte) (*Devices, error) {
	var file struct {
		Data *struct {
			PodDeviceEntries []struct {
				PodUID                      types.UID
				ContainerName, ResourceName string
				// DeviceIDs is by zone ID, with -1 for none.
				DeviceIDs map[int][]string
			}
			RegisteredDevices map[string][]string
		}
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	if file.Data == nil {
		return nil, errors.New("no Data object")
	}
	d := &Devices{Resources: slices.Sorted(maps.Keys(file.Data.RegisteredDevices)), Pods: map[types.UID]map[string][]Device{}}
	for resource, ids := range file.Data.RegisteredDevices {
		for _, id := range ids {
			d.Healthy = append(d.Healthy, Device{Resource: resource, ID: id})
		}
	}
	d.Healthy = MergeDevices(d.Healthy)
	for _, e := range file.Data.PodDeviceEntries {
		if d.Pods[e.PodUID] == nil {
			d.Pods[e.PodUID] = map[string][]Device{}
		}
		held := d.Pods[e.PodUID][e.ContainerName]
		for zone, ids := range e.DeviceIDs {
			var zones []int
			if zone != -1 {
				zones = []int{zone}
			}
			for _, id := range ids {
				held = append(held, Device{e.ResourceName, id, zones})
			}
		}
		d.Pods[e.PodUID][e.ContainerName] = held
	}
	for _, containers := range d.Pods {
		for name, held := range containers {
			containers[name] = MergeDevices(held)
		}
	}
	return d, nil
}
