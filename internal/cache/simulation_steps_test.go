package cache_test

import (
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/scheduler/waitlist"
	"github.com/numafit/numafit/test/fixture"
)

// The scheduler.

func (w *world) schedule() { w.attempt(w.newPod()) }

func (w *world) retry() {
	if pod, ok := take(w.rand, &w.waiting); ok {
		w.attempt(pod)
	}
}

func (w *world) attempt(pod *v1.Pod) {
	w.woken.Delete(pod.UID)
	if signature, _ := w.cache.SignatureOf(pod); signature != nil {
		q := fit.Question{Signature: signature}
		ticket, view := w.waitlist.Begin(waitlist.Attempt{Pod: pod, Question: q}), w.cache.View(fixture.NodeName)
		if verdict := view.Check(q); !verdict.Fits() {
			w.tally["refused: "+verdict.Reason()]++
			if len(w.waiting) < 4 {
				ticket.Refused(fixture.NodeName, view, verdict)
				w.waiting = append(w.waiting, pod)
			}
			return
		}
		w.cache.Reserve(pod, signature, fixture.NodeName)
	}
	w.log("reserve %s", fixture.Describe(pod))
	if !w.stored.Has(pod.UID) {
		w.foreseen[pod.UID] = w.heard.Clone()
	}
	w.reserved = append(w.reserved, pod)
}

func (w *world) bind() {
	pod, ok := take(w.rand, &w.reserved)
	if !ok {
		return
	}
	if w.stored.Has(pod.UID) {
		w.failBinding(pod) // It conflicts with an earlier one, whose reply was lost.
		return
	}
	w.log("bind %s", pod.UID)
	w.create(pod)
	w.cache.Bound(pod.UID, fixture.NodeName)
}

func (w *world) deliverPod() {
	if w.cacheAt == len(w.events) {
		return
	}
	e := w.events[w.cacheAt]
	w.cacheAt++
	w.log("watch %s: deleted %t, terminating %t, statuses %d", e.pod.UID, e.deleted, e.pod.DeletionTimestamp != nil, len(e.pod.Status.ContainerStatuses))
	w.hear(e)
	w.inform(e)
	if !e.deleted {
		w.cache.SetPod(e.pod)
	} else if w.cache.DeletePod(e.pod) {
		w.cache.ConfirmRejection(fixture.NodeName, e.pod.UID, false)
	}
}

// inform keeps the store of the scheduler's informer.
func (w *world) inform(e event) {
	w.informed = slices.DeleteFunc(w.informed, func(pod *v1.Pod) bool { return pod.UID == e.pod.UID })
	if !e.deleted {
		w.informed = append(w.informed, e.pod)
	}
}

func (w *world) hear(e event) {
	if e.resize != "" {
		w.heard.Insert(e.resize)
	}
	w.heard.Insert("admission of " + string(e.pod.UID))
	if e.deleted || e.pod.DeletionTimestamp != nil {
		w.heard.Insert("release of " + string(e.pod.UID))
	}
}

func (w *world) deliverSnapshot() {
	for len(w.snapshots) > 1 && w.rand.IntN(3) == 0 {
		w.snapshots = w.snapshots[1:]
		w.tally["skipped snapshot"]++
	}
	if len(w.snapshots) > 0 {
		w.log("watch snapshot %s", w.snapshots[0].ResourceVersion)
		w.cache.SetNRT(w.Decode(w.snapshots[0]))
		w.hearOfKubelet(w.snapshots[0])
		w.snapshots = w.snapshots[1:]
	}
}

// restart replaces the scheduler. The old one's unsent bindings are lost.
func (w *world) restart() {
	w.log("restart")
	w.tally["restart"]++
	for _, e := range w.events[w.cacheAt:] {
		w.hear(e)
	}
	w.loseSizes(w.live)
	w.hearOfKubelet(w.latest)
	w.informed, w.unconfirmed = slices.Clone(w.live), nil
	w.cacheAt, w.snapshots, w.reserved, w.waiting, w.woken = len(w.events), nil, nil, nil, sets.New[types.UID]()
	w.waitlist = waitlist.New(waitlist.Options{View: func(name string) *fit.NodeView { return w.cache.View(name) }, Clock: w.waitlistClock})
	w.cache = w.freshCache(w.waitlist.Changed)
}

func (w *world) freshCache(changed func(cache.Change)) *cache.Cache {
	options := w.options
	options.Clock, options.Changed, options.Ours = w.clock, changed, fixture.Ours
	c := cache.New(options)
	c.SetNode(fixture.OldNode())
	c.SetNRT(w.Decode(w.latest))
	for _, i := range w.rand.Perm(len(w.live)) {
		c.SetPod(w.live[i])
	}
	c.Start()
	w.sweep(c)
	return c
}

func (w *world) sweep(c *cache.Cache) {
	c.ConfirmEnded(fixture.NodeName, slices.DeleteFunc(c.Unseen()[fixture.NodeName], func(uid types.UID) bool { return w.livePod(uid) != nil }))
}

// Everyone else who writes pods.

func (w *world) create(pod *v1.Pod) {
	pod = fixture.Bound(pod)
	w.stored.Insert(pod.UID)
	w.live = append(w.live, pod)
	w.events = append(w.events, event{pod: pod})
}

func (w *world) bindForeign() {
	if w.rand.IntN(3) == 0 {
		pod := w.newPod()
		pod.Spec.SchedulerName = "another"
		w.log("bind foreign %s", fixture.Describe(pod))
		w.create(pod)
	}
}

func (w *world) deletePod() {
	if len(w.live) > 0 {
		w.terminate(fixture.Pick(w.rand, w.live...))
	}
}

func (w *world) terminate(pod *v1.Pod) {
	if pod.DeletionTimestamp == nil {
		w.log("delete %s", pod.UID)
		w.write(pod.UID, func(pod *v1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: w.clock.Now()} })
	}
}

func (w *world) forceDelete() {
	if len(w.live) > 0 && w.rand.IntN(4) == 0 {
		pod := fixture.Pick(w.rand, w.live...)
		w.terminate(pod)
		w.log("force %s", pod.UID)
		w.remove(pod.UID)
	}
}

// The kubelet.

func (w *world) kubeletReads() {
	if w.kubeletAt == len(w.events) || w.down {
		return
	}
	e := w.events[w.kubeletAt]
	w.kubeletAt++
	switch uid := e.pod.UID; {
	case e.deleted:
		w.release(uid)
	case e.pod.DeletionTimestamp != nil:
		if !slices.Contains(w.stopping, uid) {
			w.stopping = append(w.stopping, uid)
		}
	case e.resize != "":
		// The kubelet sees the new size only if it has yet to look at the old one.
		if i := slices.IndexFunc(w.arrived, func(pod *v1.Pod) bool { return pod.UID == uid }); i >= 0 && w.rand.IntN(2) == 0 {
			w.Kubelet.Remove(uid)
			w.Kubelet.Add(e.pod)
			w.arrived[i] = e.pod
		}
	case len(e.pod.Status.ContainerStatuses) == 0:
		w.Kubelet.Add(e.pod)
		w.arrived = append(w.arrived, e.pod)
	}
}

// kubeletAdmits takes the pods that have arrived in any order, as after a relist.
func (w *world) kubeletAdmits() {
	if w.down {
		return
	}
	if pod, ok := take(w.rand, &w.arrived); ok {
		w.decide(pod)
	}
}

func (w *world) decide(pod *v1.Pod) {
	accepted := w.admit(pod)
	w.log("kubelet: %s admitted %t %v", pod.UID, accepted, w.Kubelet.Holdings(pod))
	if !fixture.Ours(pod.Spec.SchedulerName) {
		w.surprises = append(w.surprises, "admission of "+string(pod.UID))
	}
	if !accepted {
		w.checkSafe(pod)
		w.reports = append(w.reports, func() { w.remove(pod.UID) })
		return
	}
	w.tally["admitted"]++
	w.running.Insert(pod.UID)
	w.reports = append(w.reports, func() {
		w.write(pod.UID, func(pod *v1.Pod) { pod.Status = fixture.Admitted(pod, w.clock.Now()).Status })
		w.reports = append(w.reports, func() { w.start(pod) })
	})
}

// admit asks the kubelet, and notes if it has handed out a CPU that is in use.
func (w *world) admit(pod *v1.Pod) bool {
	inUse := w.Kubelet.AllocatableCPUs().Difference(w.Kubelet.FreeCPUs())
	for _, holding := range w.Kubelet.Holdings(pod) {
		inUse = inUse.Difference(holding.CPUs) // A restart has admitted the pod already.
	}
	result := w.Kubelet.Admit(pod)
	for _, holding := range w.Kubelet.Holdings(pod) {
		if !holding.CPUs.Intersection(inUse).IsEmpty() {
			w.kubeletFault = "gives a CPU to two pods"
		}
	}
	return result.Admit
}

// start takes the pod as the kubelet admitted it.
func (w *world) start(admitted *v1.Pod) {
	if uid := admitted.UID; w.running.Has(uid) {
		w.log("kubelet: start %s", uid)
		w.Kubelet.Start(uid)
		w.write(uid, func(pod *v1.Pod) { pod.Status = fixture.Started(admitted, pod.Status.StartTime.Time).Status })
	}
}

func (w *world) kubeletReports() {
	if w.down {
		return
	}
	if report, ok := take(w.rand, &w.reports); ok {
		report()
	}
}

func (w *world) kubeletStops() {
	if w.down {
		return
	}
	if uid, ok := take(w.rand, &w.stopping); ok {
		w.end(uid)
	}
}

// exit ends a running pod that nobody deleted.
func (w *world) exit() {
	if len(w.live) == 0 || w.rand.IntN(3) > 0 || w.down {
		return
	}
	if pod := fixture.Pick(w.rand, w.live...); pod.Status.Phase == v1.PodRunning && pod.DeletionTimestamp == nil && w.running.Has(pod.UID) {
		// Deleting it before its end is reported would announce a release that is already past.
		w.release(pod.UID)
		w.remove(pod.UID)
	}
}

func (w *world) end(uid types.UID) {
	w.release(uid)
	w.reports = append(w.reports, func() { w.remove(uid) })
}

func (w *world) release(uid types.UID) {
	w.arrived = slices.DeleteFunc(w.arrived, func(pod *v1.Pod) bool { return pod.UID == uid })
	w.Kubelet.Remove(uid)
	if w.running.Has(uid) {
		w.log("kubelet: release %s", uid)
		w.running.Delete(uid)
		w.surprises = append(w.surprises, "release of "+string(uid))
	}
}

// The updater.

func (w *world) scan() {
	if w.down {
		return
	}
	if topology := w.NRT(w.live, w.publisher); topology != nil {
		w.publish(topology)
	}
}

func (w *world) publish(topology *v1alpha2.NodeResourceTopology) {
	w.clock.Step(time.Millisecond)
	topology.CreationTimestamp.Time = w.clock.Now()
	topology.ResourceVersion = w.clock.Now().Format("05.000")
	topology.Generation = int64(len(w.kubeletNews))
	w.log("scan %s", topology.ResourceVersion)
	w.latest, w.snapshots = topology, append(w.snapshots, topology)
}

// All together.

// drain lets everything but the updater catch up.
func (w *world) drain() {
	w.startKubelet()
	for len(w.unconfirmed)+len(w.reserved)+len(w.arrived)+len(w.reports)+len(w.stopping) > 0 || min(w.cacheAt, w.kubeletAt) < len(w.events) {
		fixture.Pick(w.rand, w.bind, w.confirmBinding, w.kubeletReads, w.kubeletAdmits, w.kubeletReports, w.kubeletStops, w.deliverPod)()
		w.checkPrompt()
	}
}

// settle lets everything catch up.
func (w *world) settle() {
	w.drain()
	for len(w.snapshots) > 0 {
		w.deliverSnapshot()
	}
	w.clock.Step(10 * time.Second)
	w.publish(w.NRTAtRest(w.live, w.publisher))
	w.deliverSnapshot()
	w.sweep(w.cache)
	w.surprises = nil
	if stats := w.cache.Stats(); stats.Behind > 0 {
		w.fail("derived", "the node has been behind for %v, with nothing left to hear: %+v", stats.LongestBehind, w.cache.View(fixture.NodeName).Pods)
	}
}
