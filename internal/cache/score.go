package cache

import (
	"sync"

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
	// An entry is the shape's and the scorer's IDs above eight bits of score.
	key := s.id<<16 | uint64(scorer.ID)
	memo := &v.memos[s.id%memoSize].score
	if entry := memo.Load(); entry>>8 == key {
		return int64(entry & 0xff)
	}
	score := min(max(v.rate(s, scorer), 0), maxScore)
	memo.Store(key<<8 | uint64(score))
	return score
}

func (v *View) rate(s *Shape, scorer *Scorer) int64 {
	if v.Snapshot == nil || v.Glance(s).Unproven {
		return 0
	}
	verdict, _ := verdicts.Get().(*numa.Verdict)
	defer verdicts.Put(verdict)
	machine, state := v.Snapshot.Machine, v.State()
	machine.Admit(state, s.Demand, verdict)
	if len(verdict.Outcomes) == 0 {
		return 0
	}
	// Where the kubelet picks at random, count on the worst pick.
	score := int64(maxScore)
	for i := range verdict.Outcomes {
		score = min(score, scorer.Rate(machine, state, s.Demand, &verdict.Outcomes[i]))
	}
	return score
}
