package sysfs

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/numafit/numafit/internal/model/numa"
)

// tree has files by their path under devices/system.
type tree map[string]string

func (t tree) cpu(id, core, socket int) tree {
	t[fmt.Sprintf("cpu/cpu%d/topology/core_id", id)] = fmt.Sprint(core)
	t[fmt.Sprintf("cpu/cpu%d/topology/physical_package_id", id)] = fmt.Sprint(socket)
	return t
}

func (t tree) zone(id int, cpus ...int) tree {
	t[fmt.Sprintf("node/node%d/cpulist", id)] = ""
	for _, cpu := range cpus {
		t[fmt.Sprintf("node/node%d/cpu%d", id, cpu)] = ""
	}
	return t
}

func (t tree) l3(id int, mask string, cpus ...int) tree {
	for _, cpu := range cpus {
		for file, value := range map[string]string{"id": fmt.Sprint(id), "level": "3", "size": "32768K", "type": "Unified", "shared_cpu_map": mask} {
			t[fmt.Sprintf("cpu/cpu%d/cache/index3/%s", cpu, file)] = value
		}
	}
	return t
}

func (t tree) with(file, content string) tree {
	t[file] = content
	return t
}

func (t tree) read() (*Topology, error) {
	files := fstest.MapFS{}
	for path, content := range t {
		files["devices/system/"+path] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	return ReadFS(files)
}

func fourCores() tree { return tree{}.cpu(0, 0, 5).cpu(1, 1, 5).cpu(2, 2, 5).cpu(3, 3, 5) }

func TestCPUs(t *testing.T) {
	for _, c := range []struct {
		name string
		tree tree
		// want has "ID core socket zone uncore" for each CPU.
		want string
	}{
		{"a core goes by its lowest thread, and its number repeats in another socket",
			tree{}.cpu(0, 0, 0).cpu(2, 0, 0).cpu(1, 0, 1).cpu(3, 0, 1).zone(0, 0, 2).zone(1, 1, 3), "0 0 0 0 0, 1 1 1 1 1, 2 0 0 0 0, 3 1 1 1 1"},
		{"offline CPUs are left out", fourCores().zone(0, 0, 1, 2, 3, 4).with("cpu/online", "1,3-4"), "1 1 5 0 5, 3 3 5 0 5"},
		{"a zone is an index, not an ID", fourCores().zone(8, 1).zone(250).zone(10, 0), "0 0 5 1 5, 1 1 5 0 5"},
		{"a cache within the zone is an uncore cache",
			fourCores().zone(0, 0, 1, 2, 3).l3(7, "3", 0, 1).l3(9, "00000000,0000000c", 2, 3), "0 0 5 0 7, 1 1 5 0 7, 2 2 5 0 9, 3 3 5 0 9"},
		{"a cache of the whole zone is not", fourCores().zone(0, 0, 1).l3(7, "3", 0, 1), "0 0 5 0 5, 1 1 5 0 5"},
		{"nor is any, if one cache has no ID",
			fourCores().zone(0, 0, 1).l3(7, "1", 0).with("cpu/cpu0/cache/index0/level", "1"), "0 0 5 0 5, 1 1 5 0 5"},
		{"the list stands in for lost links", fourCores().with("node/node0/cpulist", "2-3"), "2 2 5 0 5, 3 3 5 0 5"},
		{"without NUMA each socket is a zone", tree{}.cpu(0, 0, 36).cpu(1, 0, 3), "0 0 36 1 36, 1 1 3 0 3"},
		{"an unnamed socket is socket 0", tree{}.cpu(0, 0, -1), "0 0 0 0 0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			topology, err := c.tree.read()
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, cpu := range topology.CPUs {
				got = append(got, fmt.Sprint(cpu.ID, cpu.Core, cpu.Socket, cpu.Zone, cpu.Uncore))
			}
			if got := strings.Join(got, ", "); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestZones(t *testing.T) {
	none := map[string]int64{}
	for _, c := range []struct {
		name string
		tree tree
		want []Zone
	}{
		{"memory and any size of hugepage",
			fourCores().zone(0, 0).with("node/node0/meminfo", "Node 0 MemTotal:  4096 kB\nNode 0 MemFree:  1 kB").
				with("node/node0/hugepages/hugepages-64kB/nr_hugepages", "3").with("node/node0/hugepages/hugepages-16777216kB/nr_hugepages", "0"),
			[]Zone{{Memory: map[string]int64{"memory": 4 << 20, "hugepages-64Ki": 192 << 10, "hugepages-16Gi": 0}}}},
		{"distances of sparse zones go by position",
			fourCores().zone(0, 0).zone(8).with("node/node0/distance", "10 40").with("node/node8/distance", "40 10"),
			[]Zone{{Distances: []int{10, 40}, Memory: none}, {ID: 8, KubeletID: 8, Distances: []int{40, 10}, Memory: none}}},
		{"a row may have entries for zones with no folder",
			fourCores().zone(1, 0).with("node/node1/distance", "21 10"), []Zone{{ID: 1, KubeletID: 1, Distances: []int{10}, Memory: none}}},
		{"without NUMA the kubelet goes by the socket's number", fourCores(), []Zone{{KubeletID: 5}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			topology, err := c.tree.read()
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, topology.Zones); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAThousandCPUs(t *testing.T) {
	files := tree{}
	for id := range 1024 {
		files.cpu(id, id%32, id%512/32).zone(id%512/32, id)
	}
	topology, err := files.read()
	if err != nil {
		t.Fatal(err)
	}
	want := numa.CPU{ID: 1023, Core: 511, Socket: 15, Zone: 15, Uncore: 15}
	if len(topology.Zones) != 16 || len(topology.CPUs) != 1024 || topology.CPUs[1023] != want {
		t.Errorf("got %d zones and %d CPUs, the last %+v", len(topology.Zones), len(topology.CPUs), topology.CPUs[len(topology.CPUs)-1])
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for want, files := range map[string]tree{
		"no online CPU":                     {},
		"CPU 0 is in two zones":             fourCores().zone(0, 0).zone(1, 0),
		"cpu/online":                        fourCores().with("cpu/online", "0-99999999999"),
		`core_id: "x" is not a number`:      fourCores().with("cpu/cpu0/topology/core_id", "x"),
		"meminfo has no MemTotal":           fourCores().zone(0, 0).with("node/node0/meminfo", "none"),
		`distance: "far" is not a distance`: fourCores().zone(0, 0).with("node/node0/distance", "far"),
	} {
		if _, err := files.read(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func FuzzReadFS(f *testing.F) {
	f.Add("0-3", "10 21", "Node 0 MemTotal: 4096 kB", "3", "00,03")
	f.Fuzz(func(t *testing.T, online, distances, meminfo, number, mask string) {
		topology, err := fourCores().zone(0, 0, 1).zone(1, 2, 3).l3(0, mask, 0).with("cpu/online", online).
			with("node/node0/distance", distances).with("node/node0/meminfo", meminfo).
			with("cpu/cpu1/topology/physical_package_id", number).with("node/node0/hugepages/hugepages-2048kB/nr_hugepages", number).read()
		if err != nil {
			return
		}
		zone := topology.Zones[0]
		if n := len(zone.Distances); n != 0 && n != 2 || zone.Memory["memory"] < 0 || zone.Memory["hugepages-2Mi"] < 0 {
			t.Errorf("zone 0 is %+v", zone)
		}
	})
}
