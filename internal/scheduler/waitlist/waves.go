package waitlist

import (
	"slices"
	"time"

	"github.com/numafit/numafit/internal/cache"
)

// The room that one pod frees may fit thousands that wait, and only one of them
// can have it. Each of the others would cost an attempt on every node. So a change
// wakes the first few pods in line that fit. If the room is still there a moment
// later, twice as many are woken, and so on to the end of the line.
const (
	firstWave  = 4
	wavePeriod = repeatPeriod / 4
)

// wave is the next wake-up for a node that fits more pods than were woken.
type wave struct {
	// from is the first pod that may fit and was not tested.
	from waiter
	size int
	at   time.Time
}

// wakeWaiters tests the line against each changed node, and each node whose wave is due.
func (l *List) wakeWaiters(line []waiter, changes []cache.Change, due wakeUps) {
	l.retesting.Lock()
	defer l.retesting.Unlock()
	now := l.options.Clock.Now()
	for _, change := range changes {
		next, pending := l.waves[change.Node]
		if !pending {
			next = wave{size: 2 * firstWave, at: now.Add(wavePeriod)}
		}
		l.setWave(change.Node, next, l.newRetest(change).wake(line, firstWave, due))
	}
	for nodeName, w := range l.waves {
		if now.Before(w.at) {
			continue
		}
		start, _ := slices.BinarySearchFunc(line, w.from, inLine)
		view := l.options.View(nodeName)
		left := l.newRetest(cache.Change{Node: nodeName, Before: view, After: view}).wake(line[start:], w.size, due)
		l.setWave(nodeName, wave{size: min(2*w.size, len(line)), at: now.Add(wavePeriod)}, left)
	}
}

func (l *List) setWave(nodeName string, w wave, from *waiter) {
	if from == nil {
		delete(l.waves, nodeName)
		return
	}
	w.from = *from
	l.waves[nodeName] = w
}
