package nomination_test

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	toolscache "k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/internal/scheduler/nomination"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
	"github.com/numafit/numafit/test/fixture"
)

type world struct {
	*nomination.Tracker
	t       *testing.T
	clock   *clocktesting.FakeClock
	client  *fake.Clientset
	pods    toolscache.Indexer
	binding types.UID
	ended   []string
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, clock: clocktesting.NewFakeClock(fixture.Epoch), client: fake.NewClientset()}
	informer := informers.NewSharedInformerFactory(w.client, 0).Core().V1().Pods().Informer()
	view := func(string) *fit.NodeView { return fit.NewView(fit.Node{}) }
	var err error
	w.Tracker, err = nomination.New(nomination.Options{
		Clock: w.clock, Pods: informer, Client: w.client.CoreV1(), View: view, Waiting: waitlist.New(waitlist.Options{View: view, Clock: w.clock}),
		IsOurs:         func(pod *v1.Pod) bool { return pod.Spec.SchedulerName == pods.SchedulerName },
		IsBinding:      func(uid types.UID) bool { return uid == w.binding },
		EarmarkedUntil: func(*v1.Pod, time.Time) (time.Time, bool) { return time.Time{}, false },
		Ended: func(pod *v1.Pod) {
			w.ended = append(w.ended, pod.Name)
			fixture.Must(t, w.pods.Delete(pod))
		},
	})
	fixture.Must(t, err)
	w.pods = informer.GetIndexer()
	return w
}

func (w *world) nominee(name, node string, options ...pods.Option) *v1.Pod {
	pod := pods.Pinned(name, 4, options...)
	pod.Spec.Priority, pod.Status.NominatedNodeName = new(int32(1)), node
	fixture.Must(w.t, w.pods.Add(pod))
	fixture.Must(w.t, w.client.Tracker().Add(pod))
	return pod
}

func (w *world) victim(node string, grace time.Duration) *v1.Pod {
	pod := pods.Pinned("victim", 4, pods.OnNode(node))
	pod.DeletionTimestamp = &metav1.Time{Time: w.clock.Now().Add(grace)}
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: v1.PodReasonPreemptionByScheduler}}
	fixture.Must(w.t, w.pods.Add(pod))
	return pod
}

// after sweeps once a second for some time, and then expects a pod's node to drain or not, and some nominations to have ended.
func (w *world) after(d time.Duration, pod *v1.Pod, drains bool, ended ...string) {
	w.t.Helper()
	for range d / time.Second {
		w.Sweep(w.t.Context())
		w.clock.Step(time.Second)
	}
	slices.Sort(w.ended)
	if got := w.Drains(pod, pod.Status.NominatedNodeName); got != drains && !slices.Contains(ended, pod.Name) || !slices.Equal(w.ended, ended) {
		w.t.Errorf("the node drains: %t, and the nominations of %q have ended; want %t and %q", got, w.ended, drains, ended)
	}
}

func TestANominationLastsWhileAVictimIsLeaving(t *testing.T) {
	w := newWorld(t)
	pod, victim := w.nominee("urgent", "a"), w.victim("a", time.Hour)
	w.Refused(pod)
	w.after(30*time.Minute, pod, true)
	fixture.Must(t, w.pods.Delete(victim))
	w.after(10*time.Second, pod, false)
	w.after(time.Minute, pod, false, "urgent")
}

func TestAVictimThatNeverGoesHoldsNoNodeForGood(t *testing.T) {
	w := newWorld(t)
	pod := w.nominee("urgent", "a")
	w.victim("a", 30*time.Second)
	w.after(time.Minute, pod, true)
	w.after(2*time.Minute, pod, false, "urgent")
}

func TestAFailedAttemptEndsANominationThatHasNoPurpose(t *testing.T) {
	w := newWorld(t)
	pod := w.nominee("urgent", "a")
	w.after(10*time.Second, pod, false)
	w.Refused(pod)
	w.after(time.Second, pod, false, "urgent")
}

func TestAMemberKeepsItsNodeWhileAnothersVictimIsLeaving(t *testing.T) {
	w := newWorld(t)
	inGang := func(pod *v1.Pod) { pod.Spec.SchedulingGroup = &v1.PodSchedulingGroup{PodGroupName: new("gang")} }
	ready := w.nominee("ready", "a", inGang)
	w.nominee("waiting", "b", inGang)
	w.victim("b", time.Hour)
	w.after(30*time.Minute, ready, true)
}

func TestAPodThatIsBeingBoundOrIsNotOursKeepsItsNomination(t *testing.T) {
	w := newWorld(t)
	attaching, stock := w.nominee("attaching", "a"), w.nominee("stock", "b", pods.Scheduler("default-scheduler"))
	w.binding = attaching.UID
	w.after(10*time.Minute, attaching, true)
	w.after(time.Second, stock, false)
}
