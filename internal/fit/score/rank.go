package score

// Rank orders nodes for a strategy that packs. The higher, the better. Each of its parts
// counts only between nodes that are equal in all those before it:
//
//  1. the placement is aligned
//  2. the fewest PreferNoSchedule taints that the pod does not tolerate
//  3. the pod's own preferences
//  4. the node does not have half of the pod's siblings, and then its availability zone does not
//  5. the placement is not at risk
//  6. the fewest kinds of free devices that the pod has no use for
//  7. the least cost to later pods, in the zones and in the node as a whole
type Rank int64

// Each part's lowest bit.
const (
	unwantedShift = 24
	safeShift     = unwantedShift + 4
	zoneShift     = safeShift + 1
	hostShift     = zoneShift + 1
	prefersShift  = hostShift + 1
	taintsShift   = prefersShift + 20
	alignedShift  = taintsShift + 4
)

// The fourth part.
const (
	OtherHost Rank = 1 << hostShift
	OtherZone Rank = 1 << zoneShift
)

// RankOf returns the parts that depend only on the node and the pod's resources. points is
// the Scorer's, and cost the Node's.
func RankOf(points int64, unwanted int, cost float64) Rank {
	rank, worst, best := Rank(1<<safeShift), int64(0), int64(bestSplit)
	switch {
	case points >= worstAligned:
		rank, worst, best = 1<<alignedShift|1<<safeShift, worstAligned, bestAligned
	case points >= worstAtRisk:
		rank, worst, best = 1<<alignedShift, worstAtRisk, bestAtRisk
	}
	// Costs lie between -8 and 8.
	packing := min(max(float64(points-worst)/float64(best-worst)-cost+8, 0), 15.99)
	return rank | Rank(15-min(unwanted, 15))<<unwantedShift | Rank(packing*(1<<unwantedShift)/16)
}

// Tainted returns the second part.
func Tainted(taints int) Rank { return Rank(15-min(taints, 15)) << taintsShift }

// Preferred returns the third part, for a weighted sum of the stock plugins' scores.
func Preferred(sum int64) Rank { return Rank(min(sum, 1<<20-1)) << prefersShift }

// Packs tells whether a strategy fills nodes, so that its profile ranks them by Rank.
func Packs(strategy string) bool { return strategy == LeastFragmentation || strategy == MostAllocated }
