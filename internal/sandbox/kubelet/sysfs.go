package kubelet

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing/fstest"

	"k8s.io/utils/cpuset"
)

// Sysfs returns the part of /sys that describes the machine's CPUs, zones, hugepages and PCI devices.
func (m Machine) Sysfs() fstest.MapFS {
	tree := sysfsTree{}
	inZone := tree.addCPUs(m.Cores())
	var zones []int
	for _, z := range m.Zones {
		zones = append(zones, z.ID)
		dir := fmt.Sprintf("devices/system/node/node%d/", z.ID)
		tree.add(dir+"cpulist", cpuset.New(inZone[z.ID]...))
		tree.add(dir+"distance", strings.Trim(fmt.Sprint(m.distances(z)), "[]"))
		tree.add(dir+"meminfo", fmt.Sprintf("Node %d MemTotal:       %d kB\nNode %d MemFree:        %d kB",
			z.ID, z.Memory>>10, z.ID, (z.Memory-z.hugePageBytes())>>10))
		for _, size := range m.pageSizesOf(z) {
			pool := fmt.Sprintf("%shugepages/hugepages-%dkB/", dir, size>>10)
			tree.add(pool+"nr_hugepages", z.HugePages[size])
			tree.add(pool+"free_hugepages", z.HugePages[size])
		}
	}
	tree.add("devices/system/node/online", cpuset.New(zones...))
	tree.add("devices/system/node/possible", cpuset.New(zones...))
	for _, device := range m.PCI {
		dir := "devices/" + device.Root + "/" + device.Address
		tree.add(dir+"/numa_node", device.Zone)
		tree["bus/pci/devices/"+device.Address] = &fstest.MapFile{Data: []byte("../../../" + dir), Mode: fs.ModeSymlink}
	}
	return fstest.MapFS(tree)
}

type sysfsTree fstest.MapFS

func (t sysfsTree) add(path string, value any) {
	t[path] = &fstest.MapFile{Data: fmt.Appendln(nil, value), Mode: 0o444}
}

// addCPUs returns the CPU IDs by zone ID.
func (t sysfsTree) addCPUs(cores []Core) map[int][]int {
	var all []int
	inZone, inL3 := map[int][]int{}, map[int][]int{}
	for _, c := range cores {
		all = append(all, c.Threads...)
		inZone[c.Zone] = append(inZone[c.Zone], c.Threads...)
		inL3[c.L3] = append(inL3[c.L3], c.Threads...)
	}
	for _, name := range []string{"online", "present", "possible"} {
		t.add("devices/system/cpu/"+name, cpuset.New(all...))
	}
	for _, c := range cores {
		siblings, l3 := cpuset.New(c.Threads...).String(), cpuset.New(inL3[c.L3]...).String()
		for _, id := range c.Threads {
			dir := fmt.Sprintf("devices/system/cpu/cpu%d/", id)
			t.add(dir+"topology/core_id", c.ID)
			t.add(dir+"topology/physical_package_id", c.Socket)
			t.add(dir+"topology/thread_siblings_list", siblings)
			t.add(dir+"topology/core_cpus_list", siblings)
			t.add(dir+"cache/index3/id", c.L3)
			t.add(dir+"cache/index3/level", 3)
			t.add(dir+"cache/index3/type", "Unified")
			t.add(dir+"cache/index3/size", "32768K")
			t.add(dir+"cache/index3/shared_cpu_list", l3)
			t.add(dir+"cache/index3/shared_cpu_map", cpuMap(inL3[c.L3], len(all)))
		}
	}
	return inZone
}

// cpuMap returns CPU IDs as the kernel's bitmap: words of 32 bits in hex, the highest first.
func cpuMap(ids []int, cpus int) string {
	words := make([]uint32, (cpus+31)/32)
	for _, id := range ids {
		words[id/32] |= 1 << (id % 32)
	}
	var text []string
	for _, word := range slices.Backward(words) {
		text = append(text, fmt.Sprintf("%08x", word))
	}
	return strings.Join(text, ",")
}
