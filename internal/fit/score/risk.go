package score

// The band of aligned placements that are at risk. It lies between the other two.
const (
	worstAtRisk = bestSplit + 1
	bestAtRisk  = worstAligned - 5
)

// AtRisk lowers the score of a placement that is not proved yet, or that could
// still go wrong. An aligned placement then ranks below every safe aligned one,
// and above every split one.
func AtRisk(points int64) int64 {
	if points < worstAligned {
		return points / 2
	}
	return worstAtRisk + (points-worstAligned)*(bestAtRisk-worstAtRisk)/(bestAligned-worstAligned)
}

// AtRiskFromExits is AtRisk for a placement that fails if one of several running pods
// exits first. The more such pods there are, the lower it scores within the band.
func AtRiskFromExits(points int64, exits int) int64 {
	if points > worstAligned && exits > 1 {
		points = worstAligned + (points-worstAligned)/int64(exits)
	}
	return AtRisk(points)
}

// Apart lowers the score of a placement whose CPUs are not beside the pod's DRA
// devices. It then ranks among the split ones.
func Apart(points int64) int64 { return points * bestSplit / bestAligned }

// Unpinned is the score of a pod that the node's kubelet pins nowhere, if its DRA devices are
// aligned with each other. It is above every split placement, and below every safe pinned one.
const Unpinned = bestAtRisk
