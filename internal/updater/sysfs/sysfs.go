// Package sysfs reads a machine's zones and CPUs as the kubelet sees them.
//
// The kubelet gets its view from cAdvisor, and its choice of CPUs depends on
// details of that view, such as which cache counts as an uncore cache. So this
// package follows cAdvisor even where the kernel offers a more direct answer.
package sysfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/model/numa"
)

const (
	nodeDir = "devices/system/node"
	cpuDir  = "devices/system/cpu"

	// maxZones is the width of the kubelet's masks.
	maxZones = 64
)

// Topology is a machine's hardware.
type Topology struct {
	// Zones are in ascending order of ID.
	Zones []Zone
	// CPUs are the online CPUs in ascending order of ID. None is marked reserved.
	CPUs []numa.CPU
}

// Zone is one NUMA node.
type Zone struct {
	ID int
	// KubeletID is the zone's number in podresources and the checkpoints. It differs from ID only on a kernel
	// without NUMA, where the kubelet uses the socket's number, which firmware may choose freely.
	KubeletID int
	// Distances is by zone index, or nil if the kernel does not give them.
	Distances []int
	// Memory is the size in bytes of "memory", which includes the hugepages, and of each hugepage pool.
	Memory map[string]int64
}

// Read reads the sysfs that is mounted at root.
func Read(root string) (*Topology, error) {
	t, err := ReadFS(os.DirFS(root))
	if err != nil {
		return nil, fmt.Errorf("reading sysfs at %s: %w", root, err)
	}
	return t, nil
}

// ReadFS reads a tree whose root stands for /sys.
func ReadFS(sys fs.FS) (*Topology, error) {
	r := reader{sys}
	ids, err := r.numbered(nodeDir, "node")
	if err != nil {
		return nil, err
	}
	var t *Topology
	if len(ids) == 0 {
		t, err = r.withoutNUMA()
	} else {
		t, err = r.withNUMA(ids)
	}
	switch {
	case err != nil:
		return nil, err
	case len(t.CPUs) == 0:
		return nil, fmt.Errorf("no online CPU with a topology folder under %s", cpuDir)
	case len(t.Zones) > maxZones:
		return nil, fmt.Errorf("the machine has %d zones, and the kubelet aligns at most %d", len(t.Zones), maxZones)
	}
	slices.SortFunc(t.CPUs, func(a, b numa.CPU) int { return a.ID - b.ID })
	for i := 1; i < len(t.CPUs); i++ {
		if t.CPUs[i].ID == t.CPUs[i-1].ID {
			return nil, fmt.Errorf("CPU %d is in two zones", t.CPUs[i].ID)
		}
	}
	return t, nil
}

type reader struct{ fs.FS }

func (r reader) withNUMA(ids []int) (*Topology, error) {
	t := &Topology{}
	for index, id := range ids {
		dir := path.Join(nodeDir, "node"+strconv.Itoa(id))
		threads, err := r.zoneThreads(dir)
		if err != nil {
			return nil, err
		}
		zone := Zone{ID: id, KubeletID: id}
		zone.Memory, err = r.memory(dir)
		if err != nil {
			return nil, err
		}
		zone.Distances, err = r.distances(dir, ids)
		if err != nil {
			return nil, err
		}
		t.Zones = append(t.Zones, zone)
		t.CPUs = append(t.CPUs, r.layOut(threads, index)...)
	}
	return t, nil
}

// withoutNUMA makes each socket a zone, with no memory of its own.
func (r reader) withoutNUMA() (*Topology, error) {
	ids, err := r.numbered(cpuDir, "cpu")
	if err != nil {
		return nil, err
	}
	threads, err := r.threads(ids)
	if err != nil {
		return nil, err
	}
	var sockets []int
	for _, t := range threads {
		sockets = append(sockets, t.socket)
	}
	slices.Sort(sockets)
	t := &Topology{}
	for index, socket := range slices.Compact(sockets) {
		own := slices.DeleteFunc(slices.Clone(threads), func(t thread) bool { return t.socket != socket })
		t.Zones = append(t.Zones, Zone{ID: index, KubeletID: socket})
		t.CPUs = append(t.CPUs, r.layOut(own, index)...)
	}
	return t, nil
}

func (r reader) memory(dir string) (map[string]int64, error) {
	sizes := map[string]int64{}
	file := path.Join(dir, "meminfo")
	if text, err := r.text(file); err == nil {
		_, rest, _ := strings.Cut(text, "MemTotal:")
		amount, _, _ := strings.Cut(rest, "kB")
		kib, err := strconv.ParseUint(strings.TrimSpace(amount), 10, 52)
		if err != nil {
			return nil, fmt.Errorf("%s has no MemTotal in kB", file)
		}
		sizes["memory"] = int64(kib) << 10
	}
	// A zone with no memory has no hugepages folder.
	pools, _ := fs.ReadDir(r, path.Join(dir, "hugepages"))
	for _, pool := range pools {
		kib, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(pool.Name(), "hugepages-"), "kB"), 10, 32)
		if err != nil {
			continue
		}
		file := path.Join(dir, "hugepages", pool.Name(), "nr_hugepages")
		pages, err := r.number(file)
		if err != nil {
			return nil, err
		}
		size := int64(kib) << 10
		if pages < 0 || int64(pages) > math.MaxInt64/max(size, 1) {
			return nil, fmt.Errorf("%s: %d is out of range", file, pages)
		}
		sizes["hugepages-"+resource.NewQuantity(size, resource.BinarySI).String()] = size * int64(pages)
	}
	return sizes, nil
}

// distances returns a zone's distances to the zones with the given IDs. The kernel's row has an entry
// for each online zone, and some of those may have no folder.
func (r reader) distances(dir string, ids []int) ([]int, error) {
	file := path.Join(dir, "distance")
	text, err := r.text(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var row []int
	for field := range strings.FieldsSeq(text) {
		distance, err := strconv.ParseUint(field, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%s: %q is not a distance", file, field)
		}
		row = append(row, int(distance))
	}
	if len(row) == len(ids) {
		return row, nil
	}
	if ids[len(ids)-1] >= len(row) {
		return nil, nil
	}
	byID := make([]int, len(ids))
	for i, id := range ids {
		byID[i] = row[id]
	}
	return byID, nil
}

// numbered returns, in ascending order, each N for which dir has an entry named prefixN.
func (r reader) numbered(dir, prefix string) ([]int, error) {
	entries, err := fs.ReadDir(r, dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []int
	for _, e := range entries {
		if digits, ok := strings.CutPrefix(e.Name(), prefix); ok {
			if id, err := strconv.ParseUint(digits, 10, 16); err == nil {
				ids = append(ids, int(id))
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (r reader) text(file string) (string, error) {
	data, err := fs.ReadFile(r, file)
	return strings.Trim(string(data), " \t\r\n\x00"), err
}

func (r reader) number(file string) (int, error) {
	text, err := r.text(file)
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("%s: %q is not a number", file, text)
	}
	return n, nil
}
