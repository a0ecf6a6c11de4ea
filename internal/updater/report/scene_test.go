package report

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/sysfs"
)

const gpu = "example.com/gpu"

// A fact is something that one source says. The node has CPUs 0-3 in zone 0 and 4-7 in zone 1, of which
// CPU 0 is reserved, and readable checkpoints.
type fact func(*Input)

func scene(facts ...fact) *Input {
	in := &Input{
		Topology:    &sysfs.Topology{Zones: []sysfs.Zone{{}, {ID: 1, KubeletID: 1}}},
		Kubelet:     nrt.Kubelet{TopologyPolicy: "single-numa-node", CPUPolicy: "static", MemoryPolicy: "None"},
		List:        &api.ListPodResourcesResponse{},
		Allocatable: &api.AllocatableResourcesResponse{CpuIds: []int64{1, 2, 3, 4, 5, 6, 7}},
		Checkpoints: checkpoint.State{
			CPU:     &checkpoint.CPU{Policy: "static", Pods: map[types.UID]map[string]cpuset.CPUSet{}},
			Memory:  &checkpoint.Memory{Policy: "None", Pods: map[types.UID]map[string][]checkpoint.Block{}},
			Devices: &checkpoint.Devices{Pods: map[types.UID]map[string][]checkpoint.Device{}},
		},
	}
	for id := range 8 {
		in.Topology.CPUs = append(in.Topology.CPUs, numa.CPU{ID: id, Core: id, Zone: id / 4})
	}
	for _, f := range facts {
		f(in)
	}
	return in
}

func noCheckpoints(in *Input) { in.Checkpoints = checkpoint.State{} }
func noAPI(in *Input)         { in.CountsOnly = true }

func restarting(in *Input) { in.Restarting = true }

// node gives the Node's kubelet version and its capacity of GPUs.
func node(version string, gpus int64) fact {
	return func(in *Input) {
		in.Node = &v1.NodeStatus{
			NodeInfo: v1.NodeSystemInfo{KubeletVersion: version},
			Capacity: v1.ResourceList{gpu: *resource.NewQuantity(gpus, resource.DecimalSI)},
		}
	}
}

// staticMemory gives each zone 10 bytes, and has the checkpoint account for them in this way.
func staticMemory(zones ...checkpoint.Zone) fact {
	return func(in *Input) {
		in.Kubelet.MemoryPolicy = "Static"
		in.Checkpoints.Memory.Policy, in.Checkpoints.Memory.Zones = "Static", map[int]checkpoint.Zone{}
		for id, zone := range zones {
			in.Checkpoints.Memory.Zones[id] = zone
			in.Allocatable.Memory = append(in.Allocatable.Memory, &api.ContainerMemory{MemoryType: "memory", Size: 10, Topology: topologyOf([]int{id})})
		}
	}
}

func zone(free int64, assignments int, cells ...int) checkpoint.Zone {
	return checkpoint.Zone{Assignments: assignments, Cells: cells, Memory: map[string]checkpoint.Pool{"memory": {Allocatable: 10, Free: free}}}
}

func healthy(id string, zones ...int) fact {
	return func(in *Input) {
		in.Allocatable.Devices = append(in.Allocatable.Devices, &api.ContainerDevices{ResourceName: gpu, DeviceIds: []string{id}, Topology: topologyOf(zones)})
		in.Checkpoints.Devices.Resources = []string{gpu}
	}
}

func cpus(ids ...int) share { return share{cpus: cpuset.New(ids...)} }

func memory(size int64, zones ...int) share {
	return share{memory: []checkpoint.Block{{Resource: "memory", Size: size, Zones: zones}}}
}

func device(id string, zones ...int) share {
	return share{devices: []checkpoint.Device{{Resource: gpu, ID: id, Zones: zones}}}
}

// listed is a pod in podresources.
func listed(name string, h holdings) fact {
	return func(in *Input) {
		pod := &api.PodResources{Namespace: "default", Name: name}
		for container, s := range h {
			c := s.listing(container)
			if container == checkpoint.WholePod {
				pod.CpuIds = c.CpuIds
			} else {
				pod.Containers = append(pod.Containers, c)
			}
		}
		in.List.PodResources = append(in.List.PodResources, pod)
	}
}

// recorded is a pod in the checkpoints.
func recorded(uid types.UID, h holdings) fact {
	return func(in *Input) {
		c := in.Checkpoints
		c.CPU.Pods[uid], c.Memory.Pods[uid], c.Devices.Pods[uid] = map[string]cpuset.CPUSet{}, map[string][]checkpoint.Block{}, map[string][]checkpoint.Device{}
		for name, s := range h {
			c.CPU.Pods[uid][name], c.Memory.Pods[uid][name], c.Devices.Pods[uid][name] = s.cpus, s.memory, s.devices
		}
	}
}

// holds is a pod on which podresources and the checkpoints agree. Its name is its UID's first letter.
func holds(uid types.UID, h holdings) fact {
	return func(in *Input) {
		recorded(uid, h)(in)
		shown := maps.Clone(h)
		delete(shown, "init")
		listed(string(uid[:1]), shown)(in)
	}
}

// known is a pod in the API server.
func known(uid types.UID, options ...func(*v1.Pod)) fact {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: string(uid[:1]), UID: uid}}
	for _, option := range options {
		option(pod)
	}
	return func(in *Input) { in.Pods = append(in.Pods, Summarize(pod)) }
}

// asks adds a container, which is a plain init container if it is named so. An empty cpu makes the pod BestEffort.
func asks(name, cpu string, memory, gpus int64) func(*v1.Pod) {
	list := v1.ResourceList{}
	if cpu != "" {
		list["cpu"], list["memory"] = resource.MustParse(cpu), *resource.NewQuantity(memory, resource.BinarySI)
	}
	if gpus > 0 {
		list[gpu] = *resource.NewQuantity(gpus, resource.DecimalSI)
	}
	c := v1.Container{Name: name, Resources: v1.ResourceRequirements{Requests: list, Limits: list}}
	return func(pod *v1.Pod) {
		if name == "init" {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
}

func app(cpu string) func(*v1.Pod) { return asks("app", cpu, 1, 0) }

func running(pod *v1.Pod)     { pod.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "app"}} }
func finished(pod *v1.Pod)    { running(pod); pod.Status.Phase = v1.PodSucceeded }
func terminating(pod *v1.Pod) { running(pod); pod.DeletionTimestamp = &metav1.Time{} }

const refused = "refused"

// outcome describes what Build makes of an input: the reported pods, and what is free. A report that the
// encoder refuses is a fault in itself.
func outcome(in *Input) string {
	report, err := Build(in)
	if errors.Is(err, ErrConflict) {
		return refused
	}
	if _, err := nrt.Encode("node", report); err != nil {
		return err.Error()
	}
	var reported []string
	for _, pod := range report.Pods {
		text := string(pod.UID)
		if pod.Static {
			text += "(static)"
		}
		if !pod.Temporary.CPUs.IsEmpty() {
			text += fmt.Sprintf("(CPUs %s temporary)", pod.Temporary.CPUs)
		}
		for _, block := range pod.Temporary.Memory {
			text += fmt.Sprintf("(%d temporary)", block.Size)
		}
		reported = append(reported, text)
	}
	slices.Sort(reported)
	parts := []string{"reports " + cmp.Or(strings.Join(reported, " "), "none"), "CPUs " + cmp.Or(report.Free.CPUs.String(), "none")}
	for _, z := range report.Free.Zones {
		if z.Memory != nil {
			parts = append(parts, fmt.Sprintf("%dB/%d in %02b", z.Memory["memory"], z.Assignments, uint64(z.Cells)))
		}
	}
	for _, pool := range report.Devices {
		free := 0
		if i := slices.IndexFunc(report.Free.Devices, func(c numa.DeviceCount) bool { return c.Zones == pool.Zones }); i >= 0 {
			free = report.Free.Devices[i].Count
		}
		parts = append(parts, fmt.Sprintf("GPUs %d/%d/%d in %02b", free, pool.Healthy, pool.Capacity, uint64(pool.Zones)))
	}
	for _, d := range report.SharedDevices {
		parts = append(parts, fmt.Sprintf("%s shared by %s", d.ID, d.Pods))
	}
	return strings.Join(parts, ", ")
}
