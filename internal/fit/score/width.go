package score

import "github.com/numafit/numafit/internal/model/numa"

// leastNUMANodes rates n zones 1/n. Zones that are close together add a bonus. That
// is less than the step to one zone fewer, so it only decides between equal widths.
func leastNUMANodes(p placement) float64 {
	const closenessShare = 0.75

	width := float64(p.zones.Count())
	if width == 1 {
		return 1
	}
	var local float64
	for z := range p.zones.All() {
		local += p.MeanDistance(numa.MaskOf(z)) / width
	}
	closeness := 1.0
	if mean := p.MeanDistance(p.zones); mean > local {
		closeness = local / mean
	}
	return 1/width + closenessShare*closeness*(1/(width-1)-1/width)
}
