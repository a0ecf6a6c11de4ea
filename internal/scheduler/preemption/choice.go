package preemption

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/fit"
)

// Choice is the choosing of victims on one node, by one view of it. It is for one goroutine.
type Choice struct {
	attempt *Attempt
	view    *fit.NodeView
	aligned bool
	// candidates are the pods in the view that the stock plugin may evict.
	candidates []types.UID
	// gone has a byte for each candidate, which is 1 while it is supposed gone.
	gone []byte
	// live is the latest view that was found to resemble the fixed one.
	live *fit.NodeView

	test fit.Test
	// verdicts has the answer for each value of gone that was tried. Putting back a pod
	// that holds nothing on this node therefore costs nothing, and changes nothing.
	verdicts map[string]*fit.Verdict
	// begun has the victims of an earlier attempt, if they still suffice.
	begun []types.UID
	// Err is set once the choice has to end with no eviction.
	Err error
}

// Choose starts a choice among the pods that are supposed gone. aligned says that a
// preemptor minds which zones it lands in.
func (a *Attempt) Choose(view *fit.NodeView, isGone func(*fit.Pod) bool, aligned bool) *Choice {
	c := &Choice{attempt: a, view: view, live: view, aligned: aligned, verdicts: map[string]*fit.Verdict{}}
	if a.memory.wasUncertain(view) {
		// The same view would end the choice again, and a pod group's on all its other nodes too.
		a.wakeOnChange(view.Name, view)
		return c
	}
	for i := range view.Pods {
		if pod := &view.Pods[i]; a.FreesZones && !pod.Ended && isGone(pod) {
			c.candidates, c.gone = append(c.candidates, pod.UID), append(c.gone, 1)
		}
	}
	return c
}

// Suppose marks a pod as gone, or as back on its node.
func (c *Choice) Suppose(uid types.UID, gone bool) {
	if i := slices.Index(c.candidates, uid); i >= 0 {
		if c.gone[i] = 0; gone {
			c.gone[i] = 1
		}
	}
}

// View returns the view by which the victims are chosen.
func (c *Choice) View() *fit.NodeView { return c.view }

// Emptied returns the node with every candidate gone.
func (c *Choice) Emptied() *fit.NodeView { return c.evicting(c.candidates) }

func (c *Choice) evicting(victims []types.UID) *fit.NodeView {
	return c.view.Evicting(fit.Eviction{Victims: victims, Aligned: c.aligned, Budget: c.attempt.Budget})
}

// Started tells whether Start was called.
func (c *Choice) Started() bool { return c.test != nil }

// Start fixes the question of every later step, and asks it with all candidates gone.
// If that is a refusal, no victims help.
func (c *Choice) Start(test fit.Test) *fit.Verdict {
	c.test = test
	emptied := c.Emptied()
	verdict := test(emptied)
	if !verdict.Fits() {
		if emptied == c.view && len(c.candidates) > 0 {
			c.attempt.wakeOnChange(c.view.Name, c.view) // What the evictions free is not known yet.
		}
		return verdict
	}
	c.verdicts[string(slices.Repeat([]byte{1}, len(c.gone)))] = verdict

	// An API error can stop evictions halfway. The stock plugin would then choose afresh, and
	// might spare the last victim in one zone at the price of a whole other zone. So while the
	// earlier victims suffice, evicting other pods counts for nothing.
	earlier := c.attempt.memory.earlierVictims(c.view.Name)
	nominated := slices.ContainsFunc(c.attempt.Pods, func(pod *v1.Pod) bool { return pod.Status.NominatedNodeName == c.view.Name })
	if len(earlier) > 0 && (nominated || slices.ContainsFunc(earlier, func(uid types.UID) bool { return !c.runs(uid) })) {
		c.begun = earlier
		if !test(c.evicting(c.counted(c.candidates))).Fits() {
			c.begun = nil
		}
	}
	c.attempt.memory.choose(c.view.Name, c.Victims())
	return verdict
}

// runs tells whether a pod is on the node, and not on its way out.
func (c *Choice) runs(uid types.UID) bool {
	return slices.ContainsFunc(c.view.Pods, func(p fit.Pod) bool { return p.UID == uid && !p.Terminating && !p.Ended })
}

// samePodsAndRoom tells whether two views of a node would lead to the same victims.
func samePodsAndRoom(a, b *fit.NodeView) bool {
	if a == b || a.Snapshot == nil || b.Snapshot == nil {
		return a.Snapshot == b.Snapshot
	}
	samePod := func(p, q fit.Pod) bool {
		return p.UID == q.UID && p.Signature == q.Signature && p.Ended == q.Ended && p.Terminating == q.Terminating
	}
	return a.Snapshot.Machine == b.Snapshot.Machine && slices.EqualFunc(a.Pods, b.Pods, samePod) &&
		slices.Equal(a.BackOffs, b.BackOffs) && a.State().Equal(b.State())
}

// counted returns the victims whose room counts.
func (c *Choice) counted(victims []types.UID) []types.UID {
	if c.begun == nil {
		return victims
	}
	return slices.DeleteFunc(slices.Clone(victims), func(uid types.UID) bool { return c.runs(uid) && !slices.Contains(c.begun, uid) })
}

func (c *Choice) supposedGone() (uids []types.UID) {
	for i, uid := range c.candidates {
		if c.gone[i] == 1 {
			uids = append(uids, uid)
		}
	}
	return uids
}

// Victims returns the running pods that are supposed gone.
func (c *Choice) Victims() []types.UID {
	if c.begun != nil {
		return c.begun
	}
	return slices.DeleteFunc(c.supposedGone(), func(uid types.UID) bool { return !c.runs(uid) })
}

// Step tells whether the preemptor fits beside the pods that are back. A refusal makes
// a victim of the last of them, unless Err is set: the caller must then end the choice.
// isNew is set the first time that these pods are asked about.
func (c *Choice) Step() (verdict *fit.Verdict, isNew bool) {
	a := c.attempt
	if live := a.View(c.view.Name); live != c.live {
		// On a busy cluster, some node of a large gang changes in every attempt. So that has a limit too.
		c.live = live
		if !samePodsAndRoom(live, c.view) && a.memory.isPatient(&a.memory.changesSince, true) {
			a.Waiting.Retry(a.Pods[0])
			c.Err = ErrNodeChanged
		}
	}
	verdict, known := c.verdicts[string(c.gone)]
	if known {
		return verdict, false
	}
	after := c.evicting(c.counted(c.supposedGone()))
	verdict = c.test(after)
	c.verdicts[string(c.gone)] = verdict
	switch {
	case verdict.Fits():
		// Each step that passes has fewer victims, so the last one is the choice.
		a.memory.choose(c.view.Name, c.Victims())
	case c.Err == nil && !after.Confirms(verdict, c.test, a.Budget):
		c.Abandon()
	}
	return verdict, true
}

// Abandon ends the choice for want of certainty.
func (c *Choice) Abandon() {
	c.Err = ErrUncertain
	if c.attempt.Budget.Exhausted() {
		c.Err = ErrOverBudget
	} else {
		c.attempt.memory.noteUncertain(c.view)
	}
	c.attempt.wakeOnChange(c.view.Name, c.view)
}

// TestOf returns the test that the framework makes on a node: the preemptor must fit
// beside the question's nominated pods, and also if they never come.
func TestOf(q fit.Question, ask func(*fit.NodeView, fit.Question) *fit.Verdict) fit.Test {
	return func(view *fit.NodeView) *fit.Verdict {
		verdict := ask(view, q)
		if len(q.Nominated) == 0 || !verdict.Fits() {
			return verdict
		}
		alone := q
		alone.Nominated = nil
		return ask(view, alone)
	}
}
