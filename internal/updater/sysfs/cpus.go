package sysfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/updater/cpulist"
)

// thread is an online CPU. The kernel's core number is unique only within a socket.
type thread struct{ id, core, socket int }

func cpuPath(id int, file string) string { return path.Join(cpuDir, "cpu"+strconv.Itoa(id), file) }

func (r reader) zoneThreads(dir string) ([]thread, error) {
	ids, err := r.numbered(dir, "cpu")
	if err != nil {
		return nil, err
	}
	if len(ids) == 0 {
		// The entries are links, which a copy of sysfs may have lost.
		ids, _, err = r.list(path.Join(dir, "cpulist"))
		if err != nil {
			return nil, err
		}
	}
	return r.threads(ids)
}

// threads describes those of the given CPUs that are online.
func (r reader) threads(ids []int) ([]thread, error) {
	online, listed, err := r.list(path.Join(cpuDir, "online"))
	if err != nil {
		return nil, err
	}
	var threads []thread
	for _, id := range ids {
		if _, isOnline := slices.BinarySearch(online, id); listed && !isOnline {
			continue
		}
		core, coreErr := r.number(cpuPath(id, "topology/core_id"))
		socket, socketErr := r.number(cpuPath(id, "topology/physical_package_id"))
		if err := errors.Join(coreErr, socketErr); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		// Firmware that names no socket gives -1.
		threads = append(threads, thread{id, core, max(socket, 0)})
	}
	return threads, nil
}

func (r reader) list(file string) (ids []int, found bool, err error) {
	text, err := r.text(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	set, err := cpulist.Parse(text)
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", file, err)
	}
	return set.List(), true, nil
}

// layOut numbers one zone's threads, which are in ascending order, as the kubelet does: a core goes by
// its lowest CPU, and its uncore cache by the cache's ID or else by the socket.
func (r reader) layOut(threads []thread, zone int) []numa.CPU {
	type coreKey struct{ core, socket int }
	cores := map[coreKey][]int{}
	for _, t := range threads {
		key := coreKey{t.core, t.socket}
		cores[key] = append(cores[key], t.id)
	}
	cpus := make([]numa.CPU, 0, len(threads))
	for key, ids := range cores {
		uncore, ok := r.uncore(ids[0], len(cores)*len(ids))
		if !ok {
			uncore = key.socket
		}
		for _, id := range ids {
			cpus = append(cpus, numa.CPU{ID: id, Core: ids[0], Socket: key.socket, Zone: zone, Uncore: uncore})
		}
	}
	return cpus
}

// uncore returns the ID of a CPU's first cache above level 2 that is not shared by exactly one zone's
// worth of threads. cAdvisor reports no cache at all if one of them is not described in full.
func (r reader) uncore(cpu, zoneThreads int) (id int, found bool) {
	indexes, _ := r.numbered(cpuPath(cpu, "cache"), "index")
	for _, index := range indexes {
		dir := cpuPath(cpu, "cache/index"+strconv.Itoa(index))
		cacheID, idErr := r.number(path.Join(dir, "id"))
		level, levelErr := r.number(path.Join(dir, "level"))
		sharers, sharersErr := r.sharers(dir)
		if errors.Join(idErr, levelErr, sharersErr) != nil {
			return 0, false
		}
		if !found && level > 2 && sharers != zoneThreads && cacheID >= 0 {
			id, found = cacheID, true
		}
	}
	return id, found
}

// sharers counts the CPUs that share a cache.
func (r reader) sharers(dir string) (int, error) {
	text, err := r.text(path.Join(dir, "shared_cpu_map"))
	if errors.Is(err, fs.ErrNotExist) {
		// Every kernel has the map. In an abridged copy of sysfs the cache's ID is taken as it stands.
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	for _, required := range []string{"size", "type"} {
		if _, err := r.text(path.Join(dir, required)); err != nil {
			return 0, err
		}
	}
	n := 0
	for word := range strings.SplitSeq(text, ",") {
		mask, err := strconv.ParseUint(word, 16, 64)
		if err != nil {
			return 0, err
		}
		n += bits.OnesCount64(mask)
	}
	return n, nil
}
