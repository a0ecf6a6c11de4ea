package nrt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/numafit/numafit/internal/model/numa"
)

// A zone's CPU layout has one record for each run of similar cores:
//
//	socket=0 cache=0 threads=0-15/64-79
//
// The lists in threads are parallel: their first CPUs (0 and 64) are one core,
// their second ones the next. A core's ID is its first thread's, as in the
// kubelet, unless a cores field lists the IDs.

// coreRun is the cores of one zone that share a socket, a cache and a width.
type coreRun struct {
	socket, cache int
	cores         []int
	threads       [][]int // by thread, then by core
}

// formatLayout writes the CPUs of one zone.
func formatLayout(cpus []numa.CPU) string {
	byCore := func(a, b numa.CPU) int {
		return cmp.Or(cmp.Compare(a.Socket, b.Socket), cmp.Compare(a.Uncore, b.Uncore), cmp.Compare(a.Core, b.Core))
	}
	cpus = slices.SortedFunc(slices.Values(cpus), func(a, b numa.CPU) int {
		return cmp.Or(byCore(a, b), cmp.Compare(a.ID, b.ID))
	})

	var runs []coreRun
	for len(cpus) > 0 {
		first, width := cpus[0], 1
		for width < len(cpus) && byCore(first, cpus[width]) == 0 {
			width++
		}
		i := slices.IndexFunc(runs, func(r coreRun) bool {
			return r.socket == first.Socket && r.cache == first.Uncore && len(r.threads) == width
		})
		if i < 0 {
			i = len(runs)
			runs = append(runs, coreRun{socket: first.Socket, cache: first.Uncore, threads: make([][]int, width)})
		}
		runs[i].cores = append(runs[i].cores, first.Core)
		for thread, cpu := range cpus[:width] {
			runs[i].threads[thread] = append(runs[i].threads[thread], cpu.ID)
		}
		cpus = cpus[width:]
	}

	lines := make([]string, len(runs))
	for i := range runs {
		lines[i] = runs[i].String()
	}
	return strings.Join(lines, "\n")
}

func (r *coreRun) String() string {
	lists := make([]string, len(r.threads))
	for i, ids := range r.threads {
		lists[i] = formatIDs(ids)
	}
	record := fmt.Sprintf("socket=%d cache=%d threads=%s", r.socket, r.cache, strings.Join(lists, "/"))
	if !slices.Equal(r.cores, r.threads[0]) {
		record += " cores=" + formatIDs(r.cores)
	}
	return record
}

// appendLayout adds the CPUs of the zone at the given index to cpus.
func appendLayout(cpus []numa.CPU, layout string, zone int) ([]numa.CPU, error) {
	for record := range records(layout) {
		run, err := parseCoreRun(record, maxListLength-len(cpus))
		if err != nil {
			return nil, err
		}
		for _, ids := range run.threads {
			for i, id := range ids {
				cpus = append(cpus, numa.CPU{ID: id, Core: run.cores[i], Socket: run.socket, Zone: zone, Uncore: run.cache})
			}
		}
	}
	return cpus, nil
}

// parseCoreRun reads a record of at most limit CPUs.
func parseCoreRun(record string, limit int) (coreRun, error) {
	var socket, cache, threads, cores string
	for key, value := range fields(record) {
		switch key {
		case "socket":
			socket = value
		case "cache":
			cache = value
		case "threads":
			threads = value
		case "cores":
			cores = value
		}
	}

	var run coreRun
	var err error
	run.socket, err = parseID(socket)
	if err != nil {
		return run, fmt.Errorf("socket: %w", err)
	}
	run.cache, err = parseID(cache)
	if err != nil {
		return run, fmt.Errorf("cache: %w", err)
	}
	if cores == "" {
		cores, _, _ = strings.Cut(threads, "/")
	}
	run.cores, err = appendIDs(nil, cores)
	if err != nil {
		return run, err
	}
	for list := range strings.SplitSeq(threads, "/") {
		ids, err := appendIDs(nil, list)
		if err != nil {
			return run, err
		}
		if len(ids) == 0 || len(ids) != len(run.cores) {
			return run, errors.New("the lists of threads are empty or differ in length")
		}
		limit -= len(ids)
		if limit < 0 {
			return run, fmt.Errorf("more than %d CPUs", maxListLength)
		}
		run.threads = append(run.threads, ids)
	}
	return run, nil
}

// layout is the text that describes one zone's CPUs. It is parsed only for a
// machine that has not been seen before.
type layout struct{ cpus, reserved string }

// layouts are by zone index.
type layouts []layout

func (zs zones) layouts() (layouts, error) {
	ls := make(layouts, len(zs))
	for i, z := range zs {
		var found bool
		ls[i].cpus, found = attribute(z.raw.Attributes, attrCPUs)
		if !found {
			return nil, fmt.Errorf("zone %s lacks %s: another publisher has rewritten the zones", zoneName(z.id), attrCPUs)
		}
		ls[i].reserved, _ = attribute(z.raw.Attributes, attrReservedCPUs)
	}
	return ls, nil
}

func (ls layouts) known() bool {
	return slices.ContainsFunc(ls, func(l layout) bool { return l.cpus != "" })
}

// parse returns the CPUs in ascending order of ID, having checked them against
// the counts in zones.
func (ls layouts) parse(zones []numa.Zone) ([]numa.CPU, error) {
	var cpus []numa.CPU
	for i, l := range ls {
		first := len(cpus)
		var err error
		cpus, err = appendLayout(cpus, l.cpus, i)
		if err != nil {
			return nil, fmt.Errorf("zone %s: %s: %w", zoneName(zones[i].ID), attrCPUs, err)
		}
		reserved, err := markReserved(cpus[first:], l.reserved)
		if err != nil {
			return nil, fmt.Errorf("zone %s: %s: %w", zoneName(zones[i].ID), attrReservedCPUs, err)
		}
		if n := len(cpus) - first; n != zones[i].CPUCapacity || n-reserved != zones[i].CPUAllocatable {
			return nil, fmt.Errorf("zone %s: %s does not match the counts", zoneName(zones[i].ID), attrCPUs)
		}
	}
	slices.SortFunc(cpus, func(a, b numa.CPU) int { return cmp.Compare(a.ID, b.ID) })
	return cpus, nil
}

// markReserved marks the listed CPUs and counts them.
func markReserved(cpus []numa.CPU, list string) (int, error) {
	ids, err := appendIDs(nil, list)
	if err != nil {
		return 0, err
	}
	reserved, marked := cpuset.New(ids...), 0
	for i := range cpus {
		cpus[i].Reserved = reserved.Contains(cpus[i].ID)
		if cpus[i].Reserved {
			marked++
		}
	}
	if marked != len(ids) {
		return 0, errors.New("lists a CPU twice, or one of another zone")
	}
	return marked, nil
}
