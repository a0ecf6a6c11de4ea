// Package cpulist reads lists of CPUs, such as "0-3,8", from files that may be damaged.
package cpulist

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// maxCPUs is well above what any kernel supports.
const maxCPUs = 1 << 15

// Parse is cpuset.Parse with a bound. That function expands every range, so one wrong digit in a file
// could take all of the process's memory.
func Parse(list string) (cpuset.CPUSet, error) {
	total := uint64(0)
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		// What is not a number is left for cpuset.Parse to report.
		first, _ := strconv.ParseInt(from, 10, 64)
		last, _ := strconv.ParseInt(to, 10, 64)
		total += uint64(max(last-first, 0)) + 1
		if last >= maxCPUs || total > maxCPUs {
			return cpuset.New(), fmt.Errorf("the list goes past %d CPUs", maxCPUs)
		}
	}
	return cpuset.Parse(list)
}
