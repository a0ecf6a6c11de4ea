package report

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Grace periods: how long a conflict must last before Build takes its cautious reading.
const (
	// endGrace is three times the gap between a pod's terminal phase and its leaving podresources.
	endGrace = 300 * time.Millisecond
	// lagGrace is twice what a pod's first statuses take to reach the API server.
	lagGrace = time.Second
	// startGrace gives a kubelet time to start its managers and fetch its pods.
	startGrace = 5 * time.Second
	// totalGrace bounds a run of different conflicts, as on a busy node with a slow watch.
	totalGrace = 6 * time.Second
	// allocationGrace is how long a device plugin may take to allocate. The kubelet itself sets no limit.
	allocationGrace = 30 * time.Second
)

// conflictKind is one way in which the sources can disagree.
type conflictKind int

const (
	checkpointUnreadable conflictKind = iota
	checkpointsChanged
	cpuManagerNotStarted
	memoryManagerNotStarted
	memoryCheckpointInconsistent
	admissionInMemoryGroup
	severalInAdmission
	endedButListed
	admittedButIncomplete
	partialWithoutCheckpoint
	ownerUnproven
	checkpointsDiffer
	unknownToAPIServer
	runningButUnlisted
	runningWithoutTrace
	kubeletListsNoPod
	deviceAdmission
	deviceAdmissionUnknown
)

var conflictKinds = [...]struct {
	grace time.Duration
	text  string
}{
	checkpointUnreadable:         {lagGrace, "a checkpoint cannot be read"},
	checkpointsChanged:           {totalGrace, "the checkpoints changed during the scan"},
	cpuManagerNotStarted:         {startGrace, "the CPU manager is configured as static and has nothing allocatable"},
	memoryManagerNotStarted:      {startGrace, "the memory manager is configured as Static and has nothing allocatable"},
	memoryCheckpointInconsistent: {lagGrace, "the zones and blocks of the memory checkpoint do not add up"},
	admissionInMemoryGroup:       {startGrace, "a pod that is being admitted has taken memory from a group of zones"},
	severalInAdmission:           {lagGrace, "several pods are partly allocated, though the kubelet admits one at a time"},
	endedButListed:               {endGrace, "has ended and is still in podresources"},
	admittedButIncomplete:        {lagGrace, "is admitted and does not hold what it asks for"},
	partialWithoutCheckpoint:     {lagGrace, "is partly allocated, and no checkpoint shows it"},
	ownerUnproven:                {lagGrace, "may not be the pod of that name in podresources"},
	checkpointsDiffer:            {lagGrace, "holds one thing in the checkpoints and another in podresources"},
	unknownToAPIServer:           {lagGrace, "is in podresources, and the API server does not have it"},
	runningButUnlisted:           {startGrace, "runs and is not in podresources"},
	runningWithoutTrace:          {lagGrace, "runs and is not in podresources, and there is no checkpoint to show what it holds"},
	kubeletListsNoPod:            {startGrace, "runs, and podresources has none of the API server's pods"},
	deviceAdmission:              {allocationGrace, "may be getting its devices, which a podresources List could disturb"},
	deviceAdmissionUnknown:       {allocationGrace, "the API server cannot say whether a pod is getting its devices, which a podresources List could disturb"},
}

// Conflict is a disagreement between the sources. It compares equal from one scan to the next while it lasts.
type Conflict struct {
	kind conflictKind
	// name and uid are those of the pod concerned, if there is one and as far as they are known.
	name types.NamespacedName
	uid  types.UID
}

func (p *Pod) conflict(kind conflictKind) Conflict { return Conflict{kind, p.name, p.uid} }

func (c Conflict) String() string {
	switch text := conflictKinds[c.kind].text; {
	case c.uid != "":
		return fmt.Sprintf("pod %s (%s) %s", c.name, c.uid, text)
	case c.name.Name != "":
		return fmt.Sprintf("pod %s %s", c.name, text)
	default:
		return text
	}
}

// AtRest is an Input.Overdue for a kubelet that is not changing, where waiting would resolve no conflict.
func AtRest(Conflict) bool { return true }

// ConflictTimers times conflicts from one scan to the next. The zero value is ready.
type ConflictTimers struct {
	now time.Time
	// postponedSince is when the present run of scans without a report began.
	postponedSince time.Time
	timers         map[Conflict]*conflictTimer
}

type conflictTimer struct {
	since             time.Time
	raised            bool // in the present scan
	overdue, returned bool
}

// Begin starts a scan.
func (t *ConflictTimers) Begin(now time.Time) {
	t.now = now
	if t.postponedSince.IsZero() {
		t.postponedSince = now
	}
	for _, timer := range t.timers {
		timer.raised = false
	}
}

// Overdue is an Input.Overdue. A conflict is overdue once it has lasted for its grace period, or once one
// conflict after another has prevented a report for totalGrace, unless its own period is longer than that.
func (t *ConflictTimers) Overdue(c Conflict) bool {
	if t.timers == nil {
		t.timers = map[Conflict]*conflictTimer{}
	}
	timer := t.timers[c]
	if timer == nil {
		timer = &conflictTimer{since: t.now}
		t.timers[c] = timer
	}
	grace := conflictKinds[c.kind].grace
	timer.raised = true
	timer.overdue = timer.overdue || t.now.Sub(timer.since) >= grace || t.now.Sub(t.postponedSince) >= max(totalGrace, grace)
	return timer.overdue
}

// OpenConflicts are those that remain after a scan that gave a report. No event may announce their end, so
// the caller has to scan again while there are any.
type OpenConflicts struct {
	// Pending conflicts are within their grace period, and Lasting ones are past it.
	Pending, Lasting int
	// New describes the lasting conflicts that no earlier scan returned.
	New []string
}

// End ends a scan that gave a report, and forgets the conflicts that it did not raise. It is not called for
// a scan that was postponed, which may have stopped before it came to a conflict.
func (t *ConflictTimers) End() OpenConflicts {
	t.postponedSince = time.Time{}
	var open OpenConflicts
	for c, timer := range t.timers {
		switch {
		case !timer.raised:
			delete(t.timers, c)
		case !timer.overdue:
			open.Pending++
		default:
			open.Lasting++
			if !timer.returned {
				open.New, timer.returned = append(open.New, c.String()), true
			}
		}
	}
	slices.Sort(open.New)
	return open
}

// Reset restarts every timer. Call it after a scan that failed: time in which the sources could not be
// read does not show that a conflict has lasted.
func (t *ConflictTimers) Reset() { *t = ConflictTimers{} }
