// Package score rates the placement that the kubelet will choose for a pod on a
// node. A score can only pick the node; the zone is the kubelet's choice, so
// every strategy looks at the zones that the model predicts and at no others.
package score

import (
	"fmt"
	"maps"
	"math"

	"github.com/numafit/numafit/internal/model/numa"
)

// The strategies.
const (
	LeastAllocated     = "LeastAllocated"
	MostAllocated      = "MostAllocated"
	BalancedAllocation = "BalancedAllocation"
	LeastNUMANodes     = "LeastNUMANodes"
	LeastFragmentation = "LeastFragmentation"
)

// Split and aligned placements score in bands of their own. The gap between
// them keeps other plugins' small preferences from outvoting alignment.
const (
	bestSplit    = 15
	worstAligned = 35
	bestAligned  = 100
)

// Scorer is one strategy with its weights. It is safe for concurrent use.
type Scorer struct {
	// rate returns a value from 0 to 1.
	rate    func(placement) float64
	weights map[string]int64
}

// New returns a scorer. A resource with no weight, or one below 1, weighs 1.
func New(strategy string, weights map[string]int64) (*Scorer, error) {
	rate := map[string]func(placement) float64{
		LeastAllocated:     leastAllocated,
		MostAllocated:      mostAllocated,
		BalancedAllocation: balancedAllocation,
		LeastNUMANodes:     leastNUMANodes,
		LeastFragmentation: leastFragmentation,
	}[strategy]
	if rate == nil {
		return nil, fmt.Errorf("unknown scoring strategy %q", strategy)
	}
	return &Scorer{rate: rate, weights: maps.Clone(weights)}, nil
}

// Score rates, from 0 to 100, an outcome of admitting d in the state before. A
// pod that is given nothing scores 0, as on a node with no topology. Score does
// not allocate.
func (s *Scorer) Score(m *numa.Machine, before *numa.State, d *numa.Demand, o *numa.Outcome) int64 {
	if d == nil || o.Zones == 0 {
		return 0
	}
	rating := s.rate(placement{Machine: m, before: before, after: &o.State, demand: d, zones: o.Zones, weights: s.weights})
	rating = min(max(rating, 0), 1)
	if o.Alignment == numa.Split {
		return int64(math.Round(rating * bestSplit))
	}
	return worstAligned + int64(math.Round(rating*(bestAligned-worstAligned)))
}

// placement is what a strategy rates.
type placement struct {
	*numa.Machine
	before, after *numa.State
	demand        *numa.Demand
	zones         numa.Mask
	weights       map[string]int64
}

func (p *placement) weight(resource int) float64 {
	return float64(max(p.weights[p.Resource(resource).Name], 1))
}

// free returns the share of a resource that is free in the zones, and whether
// they have any of it at all.
func (p *placement) free(s *numa.State, resource int, zones numa.Mask) (share float64, present bool) {
	var available, allocatable int64
	for z := range zones.All() {
		available += p.Available(s, resource, z)
		allocatable += p.Allocatable(resource, z)
	}
	if allocatable == 0 {
		return 0, false
	}
	return float64(available) / float64(allocatable), true
}
