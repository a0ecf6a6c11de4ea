package numa

import "slices"

// This file follows NUMADistances.CalculateAverageFor, in pkg/kubelet/cm/topologymanager/numa_info.go.

// Linux's distances on a machine whose firmware gives none.
const (
	localDistance  = 10
	remoteDistance = 20
)

// distances is the zone distance table, with what a search needs to give up early on a distant mask.
type distances struct {
	rows [][]int64
	// nearest[z][n] is the sum of the distances from z to the n closest other zones.
	nearest [][]int64
	// least[n] is the lowest sum of distances from any zone to itself and n others.
	least []int64
}

func newDistances(zones []Zone) distances {
	d := distances{least: make([]int64, len(zones))}
	for from, zone := range zones {
		row := slices.Repeat([]int64{remoteDistance}, len(zones))
		row[from] = localDistance
		for to, distance := range zone.Distances {
			row[to] = int64(distance)
		}
		sums := slices.Clone(row)
		sums[from] = 0
		slices.Sort(sums)
		for n := range sums {
			if n > 0 {
				sums[n] += sums[n-1]
			}
			if from == 0 || row[from]+sums[n] < d.least[n] {
				d.least[n] = row[from] + sums[n]
			}
		}
		d.rows, d.nearest = append(d.rows, row), append(d.nearest, sums)
	}
	return d
}

// total sums the distances over all ordered pairs. Among masks of one width it ranks as the mean does.
func (d *distances) total(zones Mask) int64 {
	var total int64
	for z := range zones.All() {
		total += zones.Sum(d.rows[z])
	}
	return total
}

// atLeast is a lower bound on the total of any mask made by adding some more zones to these.
func (d *distances) atLeast(zones Mask, more int) int64 {
	others := zones.Count() + more - 1
	total := int64(more) * d.least[others]
	for z := range zones.All() {
		total += max(zones.Sum(d.rows[z])+d.nearest[z][more], d.rows[z][z]+d.nearest[z][others])
	}
	return total
}
