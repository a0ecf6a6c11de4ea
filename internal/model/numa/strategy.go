package numa

import (
	"math/bits"
	"slices"
)

// This file is numa-allocation-strategy, which kubelets have from 1.38. It follows aggregateHintScores,
// compareHintScores and newNUMAAffinityComparator in pkg/kubelet/cm/topologymanager/policy.go, and
// UtilizationScore as each of the three managers calls it.
//
// The strategy only breaks ties between masks of equal width and distance. Its comparison is
// not transitive, so the winner depends on the order in which the kubelet meets the masks.

// Strategy is how the topology manager chooses between masks that are equally good.
type Strategy string

// The strategies. The kubelet's are in its spelling.
const (
	StrategyNone           Strategy = "" // the lowest mask
	StrategyMostAllocated  Strategy = "most-allocated"
	StrategyLeastAllocated Strategy = "least-allocated"
	// StrategyUnknown may choose any of them. It stands for an option that the model has never heard of.
	StrategyUnknown Strategy = "unknown"
)

// maxReplaySteps bounds the work of replaying a merge that has no preferred result.
const maxReplaySteps = MaxSteps / 8

// scoreWeight returns a resource's weight in the score of a merged hint.
func (s *Settings) scoreWeight(resource string) int64 {
	if len(s.ScoreWeights) == 0 && (resource == cpuName || resource == memoryName) {
		return 1
	}
	return int64(s.ScoreWeights[resource])
}

// scoredHint is a hint with the weighted sum of its resources' scores. The mask alone does not give the score of
// a merged hint, which adds up those of the hints that were intersected.
type scoredHint struct {
	zones       Mask
	sum, weight int64
}

func (h scoredHint) merge(other scoredHint) scoredHint {
	return scoredHint{h.zones & other.zones, h.sum + other.sum, h.weight + other.weight}
}

// score is from 1 to 100, or 0 if no resource has one.
func (h scoredHint) score() int64 { return h.sum / max(h.weight, 1) }

// scoreHint scores a mask by the share of one resource that is in use there, init containers' included.
func (a *admission) scoreHint(br *branch, req MachineRequest, zones Mask) scoredHint {
	a.Work.Spend(8 + 4*zones.Count() + len(req.PoolZones))
	var allocatable, free int64
	if req.Kind == KindDevice {
		allocatable = countTouching(req.PoolZones, req.own(a.freeDevices(&a.idle)), zones)
		free = countTouching(req.PoolZones, req.own(a.freeDevices(&br.State)), zones)
	} else {
		for z := range zones.All() {
			allocatable, free = allocatable+req.allocatable[z], free+a.Available(&br.State, req.Index, z)
		}
	}
	if allocatable == 0 {
		return scoredHint{zones: zones}
	}
	return scoredHint{zones, req.weight * max((allocatable-free)*100/allocatable, 1), req.weight}
}

// keep returns the one of two equally good hints that the kubelet keeps.
func (s Strategy) keep(current, candidate scoredHint) scoredHint {
	was, is := current.score(), candidate.score()
	better := candidate.zones < current.zones
	if was != is && was != 0 && is != 0 {
		better = (is > was) == (s == StrategyMostAllocated)
	}
	if current.zones == 0 || better && candidate.zones != current.zones {
		return candidate
	}
	return current
}

// inKubeletOrder sorts masks as IterateBitMasks yields them: by width, and then as lists of zones.
func inKubeletOrder(a, b Mask) int {
	switch {
	case a.Count() != b.Count() || a == b:
		return a.Count() - b.Count()
	case a&(a^b).Lowest() != 0:
		return -1
	}
	return 1
}

// breakTie returns the masks that the kubelet may choose of those that the last search found equally good.
// There is one, unless the choice depends on the order of a Go map or is too much work to replay.
func (a *admission) breakTie(br *branch, preferred bool) []Mask {
	a.ties = append(a.ties[:0], a.search.found...)
	slices.SortFunc(a.ties, inKubeletOrder)
	switch {
	case a.settings.Strategy == StrategyUnknown:
		return a.ties
	case !preferred:
		return a.replayMerge(br)
	}
	var best scoredHint
	for _, zones := range a.ties {
		merged := scoredHint{zones: zones}
		for i := range a.providers {
			for _, req := range a.providers[i].requests {
				merged = merged.merge(a.scoreHint(br, req, zones))
			}
		}
		best = a.settings.Strategy.keep(best, merged)
	}
	return append(a.ties[:0], best.zones)
}

// mergeReplay is the working memory of replayMerge.
type mergeReplay struct {
	// lists has each resource's hints: those of devices, of CPUs and of memory, as the kubelet asks its managers.
	lists [][]scoredHint
	kinds []Kind
	// order has the indexes of the lists, in the order that is being tried.
	order   []int
	winners []Mask
}

// replayMerge goes through every combination of hints as the kubelet does, and returns the winners among a.ties.
func (a *admission) replayMerge(br *branch) []Mask {
	r := &a.replay
	r.lists, r.kinds, r.order, r.winners = r.lists[:0], r.kinds[:0], r.order[:0], r.winners[:0]
	if setsOf(a.all)*float64(len(a.providers)*(16+4*a.NumZones())) > maxReplaySteps {
		return a.ties
	}
	steps := float64(len(a.ties) + 4)
	for _, kind := range [...]Kind{KindDevice, KindCPU, KindMemory} {
		first := len(r.lists)
		for i := range a.providers {
			for _, req := range a.providers[i].requests {
				if req.Kind == kind && a.providers[i].hasHints() {
					hints := a.listHints(br, &a.providers[i], req)
					steps *= float64(len(hints) * (len(r.lists) - first))
				}
			}
		}
	}
	if steps > maxReplaySteps {
		return a.ties
	}
	a.Work.Spend(int(steps))
	a.replayOrders(0)
	return r.winners
}

// listHints adds the list of one resource's hints to the replay, and returns it.
func (a *admission) listHints(br *branch, ph *providerHints, req MachineRequest) []scoredHint {
	r, n := &a.replay, len(a.replay.lists)
	r.lists, r.kinds, r.order = slices.Grow(r.lists, 1)[:n+1], append(r.kinds, req.Kind), append(r.order, n)
	hints := r.lists[n][:0]
	for zones := req.HintZones; zones != 0; zones = (zones - 1) & req.HintZones {
		a.Work.Spend(4 + zones.Count())
		if ph.free.zones.Contains(zones) && ph.free.heldBy(zones) || slices.Contains(ph.groups, zones) {
			hints = append(hints, a.scoreHint(br, req, zones))
		}
	}
	a.Work.Spend(len(hints) * bits.Len(uint(len(hints))))
	slices.SortFunc(hints, func(a, b scoredHint) int { return inKubeletOrder(a.zones, b.zones) })
	r.lists[n] = hints
	return hints
}

// replayOrders tries every order of the lists from one position on. A manager's own lists come out of a map.
func (a *admission) replayOrders(from int) {
	r := &a.replay
	if from == len(r.order) {
		if best := a.replayLists(r.order, scoredHint{zones: a.all}, scoredHint{}); !slices.Contains(r.winners, best.zones) {
			r.winners = append(r.winners, best.zones)
		}
		return
	}
	for i := from; i < len(r.order) && r.kinds[i] == r.kinds[from]; i++ {
		r.order[from], r.order[i] = r.order[i], r.order[from]
		a.replayOrders(from + 1)
		r.order[from], r.order[i] = r.order[i], r.order[from]
	}
}

// replayLists completes merged with a hint from each of the lists, and returns the best result or else best.
func (a *admission) replayLists(lists []int, merged, best scoredHint) scoredHint {
	if len(lists) == 0 {
		if slices.Contains(a.ties, merged.zones) {
			return a.settings.Strategy.keep(best, merged)
		}
		return best
	}
	for _, h := range a.replay.lists[lists[0]] {
		best = a.replayLists(lists[1:], merged.merge(h), best)
	}
	return best
}
