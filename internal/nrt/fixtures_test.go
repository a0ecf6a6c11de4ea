package nrt

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"
	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/internal/model/numa"
)

const (
	mi = int64(1) << 20
	gi = int64(1) << 30

	gpu       = "example.com/gpu"
	nic       = "example.com/nic"
	hugepages = "hugepages-2Mi"
)

type object = v1alpha2.NodeResourceTopology

func golden(t testing.TB) *object {
	t.Helper()
	data, err := os.ReadFile("testdata/format-1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	obj := &object{}
	if err := yaml.UnmarshalStrict(data, obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

// goldenReport is the node that testdata/format-1.yaml describes.
func goldenReport() *Report {
	memory := func(plain, huge int64) map[string]int64 { return map[string]int64{"memory": plain, hugepages: huge} }
	r := &Report{
		Kubelet: Kubelet{
			TopologyPolicy: "restricted", TopologyScope: "pod", CPUPolicy: "static", MemoryPolicy: "Static",
			TopologyOptions: map[string]string{"prefer-closest-numa-nodes": "true"},
			CPUOptions:      map[string]string{"full-pcpus-only": "true", "strict-cpu-reservation": "true"},
			FeatureGates:    map[string]bool{"PodLevelResources": true, "RotateKubeletServerCertificate": true},
		},
		Zones: []numa.Zone{
			{ID: 0, Distances: []int{10, 21}, CPUCapacity: 8, CPUAllocatable: 6, Memory: memory(8*gi, gi)},
			{ID: 8, Distances: []int{21, 10}, CPUCapacity: 8, CPUAllocatable: 8, Memory: memory(8*gi, gi)},
		},
		MemoryCapacity: []map[string]int64{memory(10*gi, gi), memory(9*gi, gi)},
		Devices: []numa.DevicePool{
			{Resource: gpu, Zones: 0b01, Capacity: 2, Healthy: 2},
			{Resource: gpu, Zones: 0b10, Capacity: 2, Healthy: 1},
			{Resource: nic, Capacity: 4, Healthy: 4},
			{Resource: nic, Zones: 0b11, Capacity: 2, Healthy: 2},
		},
		Free: numa.Free{
			CPUs: cpuset.New(3, 11, 5, 6, 7, 13, 14, 15),
			Zones: []numa.ZoneFree{
				{Memory: memory(0, 512*mi), Cells: 0b11, Assignments: 3},
				{Memory: memory(7*gi-1000, gi), Cells: 0b11, Assignments: 3},
			},
			Devices: []numa.DeviceCount{
				{Resource: gpu, Zones: 0b01, Count: 1},
				{Resource: gpu, Zones: 0b10, Count: 1},
				{Resource: nic, Count: 3},
				{Resource: nic, Zones: 0b11, Count: 1},
			},
		},
		Pods: []ReportedPod{
			{UID: "0b1c", Static: true, Holds: numa.Allocation{CPUs: cpuset.New(1, 9), Devices: []numa.DeviceCount{{Resource: nic, Count: 1}}}},
			{UID: "5d6e"},
			{
				UID: "a7f8",
				Holds: numa.Allocation{
					CPUs:    cpuset.New(2, 4, 10, 12),
					Memory:  []numa.MemoryBlock{{Resource: "memory", Zones: 0b11, Size: 9 * gi}, {Resource: hugepages, Zones: 0b11, Size: 512 * mi}},
					Devices: []numa.DeviceCount{{Resource: gpu, Zones: 0b01, Count: 1}, {Resource: nic, Zones: 0b11, Count: 1}},
				},
				Temporary: numa.Allocation{Memory: []numa.MemoryBlock{{Resource: "memory", Zones: 0b11, Size: 1000}}},
			},
		},
		Fingerprint: "pfp0v0010123456789abcdef",
	}
	for id := range 16 {
		core := id % 8
		r.CPUs = append(r.CPUs, numa.CPU{ID: id, Core: core, Socket: core / 4, Zone: core / 4, Uncore: core / 2, Reserved: core == 0})
	}
	return r
}

// busyReport is a node with 32 CPUs in each zone, and pods that each hold a
// core, a NIC, and two kinds of memory in each of two containers.
func busyReport(zones, pods int) *Report {
	r := &Report{Kubelet: Kubelet{TopologyPolicy: "single-numa-node", CPUPolicy: "static", MemoryPolicy: "Static"}}
	cores := 16 * zones
	var all []int
	for id := range 2 * cores {
		core := id % cores
		r.CPUs = append(r.CPUs, numa.CPU{ID: id, Core: core, Socket: core / 64, Zone: core / 16, Uncore: core / 8})
		all = append(all, id)
	}
	r.Free.CPUs = cpuset.New(all...)
	for z := range zones {
		distances := slices.Repeat([]int{32}, zones)
		distances[z] = 10
		memory := func() map[string]int64 {
			return map[string]int64{"memory": 128*gi - 4096, hugepages: 8 * gi, "hugepages-1Gi": 16 * gi}
		}
		r.Zones = append(r.Zones, numa.Zone{ID: z, Distances: distances, Memory: memory()})
		r.Free.Zones = append(r.Free.Zones, numa.ZoneFree{Memory: memory(), Cells: 1 << z})
		for _, name := range []string{nic, gpu} {
			r.Devices = append(r.Devices, numa.DevicePool{Resource: name, Zones: 1 << z, Capacity: 16, Healthy: 16})
			r.Free.Devices = append(r.Free.Devices, numa.DeviceCount{Resource: name, Zones: 1 << z, Count: 16})
		}
	}
	for i := range pods {
		z := i % zones
		core := 16*z + i/zones
		holds := numa.Allocation{CPUs: cpuset.New(core, core+cores), Devices: []numa.DeviceCount{{Resource: nic, Zones: 1 << z, Count: 1}}}
		for _, name := range []string{"memory", hugepages, "memory", hugepages} {
			holds.Memory = append(holds.Memory, numa.MemoryBlock{Resource: name, Zones: 1 << z, Size: 200 * mi})
			r.Free.Zones[z].Memory[name] -= 200 * mi
			r.Free.Zones[z].Assignments++
		}
		r.Free.CPUs = r.Free.CPUs.Difference(holds.CPUs)
		r.Free.Devices[2*z].Count--
		r.Pods = append(r.Pods, ReportedPod{UID: types.UID(fmt.Sprintf("%08x-1111-2222-3333-444455556666", i)), Holds: holds})
	}
	return r
}

// foreign is an object as another publisher writes it.
func foreign(policy string, zones ...v1alpha2.Zone) *object {
	return &object{Zones: zones, Attributes: v1alpha2.AttributeList{{Name: attrPolicy, Value: policy}}}
}

// zoneOf takes resources as "name capacity allocatable available".
func zoneOf(name string, resources ...string) v1alpha2.Zone {
	z := v1alpha2.Zone{Name: name, Type: zoneType}
	for _, r := range resources {
		f := strings.Split(r, " ")
		z.Resources = append(z.Resources, v1alpha2.ResourceInfo{
			Name: f[0], Capacity: resource.MustParse(f[1]), Allocatable: resource.MustParse(f[2]), Available: resource.MustParse(f[3]),
		})
	}
	return z
}

func setAttribute(list *v1alpha2.AttributeList, name, value string) {
	dropAttribute(list, name)
	*list = append(*list, v1alpha2.AttributeInfo{Name: name, Value: value})
}

func dropAttribute(list *v1alpha2.AttributeList, name string) {
	*list = slices.DeleteFunc(*list, func(a v1alpha2.AttributeInfo) bool { return a.Name == name })
}

// guaranteed is a pod of one container with limits such as "cpu=4", and 1Gi of
// memory unless they say otherwise.
func guaranteed(limits ...string) *v1.Pod {
	list := v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}
	for _, limit := range limits {
		name, amount, _ := strings.Cut(limit, "=")
		list[v1.ResourceName(name)] = resource.MustParse(amount)
	}
	return &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{Requests: list, Limits: list}}}}}
}

func admits(s *Snapshot, pod *v1.Pod) bool {
	var v numa.Verdict
	s.Machine.Admit(&s.State, numa.Compile(pod), &v)
	return v.Refusal.Rule == 0
}

func mustEncode(t testing.TB, r *Report) *object {
	t.Helper()
	obj, err := Encode("worker", r)
	if err != nil {
		t.Fatal(err)
	}
	return obj
}

func mustDecode(t testing.TB, d *Decoder, obj *object) *Snapshot {
	t.Helper()
	s, err := d.Decode(obj)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func holdingOf(m *numa.Machine, a numa.Allocation) numa.Holding {
	return must(m.NewHolding(a.CPUs.List(), a.Memory, a.Devices))
}
