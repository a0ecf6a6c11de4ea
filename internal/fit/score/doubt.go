package score

// The band of aligned placements that are in doubt. It lies between the other two.
const (
	worstInDoubt = bestSplit + 1
	bestInDoubt  = worstAligned - 5
)

// InDoubt lowers the score of a placement that is costly to prove, or that could
// still go wrong. An aligned placement then ranks below every sure aligned one,
// and above every split one.
func InDoubt(points int64) int64 {
	if points < worstAligned {
		return points / 2
	}
	return worstInDoubt + (points-worstAligned)*(bestInDoubt-worstInDoubt)/(bestAligned-worstAligned)
}

// AtRisk is InDoubt for a placement that the exit of any of so many running pods would
// spoil. The chance of that grows with their number, so the score within the band falls.
func AtRisk(points int64, exits int) int64 {
	if points > worstAligned && exits > 1 {
		points = worstAligned + (points-worstAligned)/int64(exits)
	}
	return InDoubt(points)
}

// Apart lowers the score of a placement whose CPUs are not beside the pod's DRA
// devices. It then ranks among the split ones.
func Apart(points int64) int64 { return points * bestSplit / bestAligned }
