package cache

import (
	"sync"

	"github.com/numafit/numafit/internal/cache/orders"
	"github.com/numafit/numafit/internal/numa"
)

// Scorer rates a placement from 0 to 100.
type Scorer struct {
	// ID tells apart the scorers that share a cache.
	ID   uint16
	Rate func(m *numa.Machine, before *numa.State, d *numa.Demand, o *numa.Outcome) int64
}

const maxScore = 100

var verdicts = sync.Pool{New: func() any { return new(numa.Verdict) }}

// Score rates the placement that the kubelet will most likely choose for a pod.
// A node where the pod's fit is Unproven comes last, so that a long walk is
// made only when there is no easier choice. On a settled node it takes no lock and does not allocate.
func (v *View) Score(s *Shape, scorer *Scorer) int64 {
	if v == nil {
		return 0
	}
	if entry := v.memos[s.id%memoSize].score.Load(); entry>>8 == scoreKey(s, scorer) {
		return int64(entry & 0xff)
	}
	if s.scorer.Load() != scorer {
		s.scorer.Store(scorer)
	}
	if v.Snapshot == nil || v.Glance(s).Unproven {
		return 0
	}
	verdict, _ := verdicts.Get().(*numa.Verdict)
	defer verdicts.Put(verdict)
	v.Snapshot.Machine.Admit(v.State(), s.Demand, verdict)
	return v.rate(s, scorer, v.State(), verdict)
}

// admitSettled judges a pod on a node with no events. Score is likely to ask
// about the same placement next, so it rates that while it has it.
func (v *View) admitSettled(s *Shape) orders.Result {
	verdict, _ := verdicts.Get().(*numa.Verdict)
	defer verdicts.Put(verdict)
	v.Snapshot.Machine.Admit(&v.Snapshot.State, s.Demand, verdict)
	if scorer := s.scorer.Load(); scorer != nil {
		v.rate(s, scorer, &v.Snapshot.State, verdict)
	}
	return orders.Judge(s.Pod, verdict)
}

// rate scores a verdict and remembers the score. Where the kubelet picks at
// random, it counts on the worst pick.
func (v *View) rate(s *Shape, scorer *Scorer, before *numa.State, verdict *numa.Verdict) int64 {
	var score int64
	for i := range verdict.Outcomes {
		if rating := scorer.Rate(v.Snapshot.Machine, before, s.Demand, &verdict.Outcomes[i]); i == 0 || rating < score {
			score = min(max(rating, 0), maxScore)
		}
	}
	v.memos[s.id%memoSize].score.Store(scoreKey(s, scorer)<<8 | uint64(score))
	return score
}

// scoreKey is what a memo keeps above its eight bits of score.
func scoreKey(s *Shape, scorer *Scorer) uint64 { return s.id<<16 | uint64(scorer.ID) }
