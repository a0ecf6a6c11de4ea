package score

import "math"

// usage returns the weighted mean and standard deviation of the share in use,
// once the pod is in, of each resource that it asks of its zones.
func (p *placement) usage() (mean, deviation float64) {
	var weights, sum, squares float64
	for asked := range p.demand.Resources {
		resource := p.ResourceFor(p.demand, asked)
		if resource < 0 {
			continue
		}
		if free, present := p.free(p.after, resource, p.zones); present {
			weight, used := p.weight(resource), 1-free
			weights += weight
			sum += weight * used
			squares += weight * used * used
		}
	}
	if weights == 0 {
		return 0, 0
	}
	mean = sum / weights
	return mean, math.Sqrt(max(squares/weights-mean*mean, 0))
}

func leastAllocated(p placement) float64 { return 1 - mostAllocated(p) }

func mostAllocated(p placement) float64 {
	mean, _ := p.usage()
	return mean
}

func balancedAllocation(p placement) float64 {
	const widestDeviation = 0.5 // of shares that lie between 0 and 1
	_, deviation := p.usage()
	return 1 - deviation/widestDeviation
}
