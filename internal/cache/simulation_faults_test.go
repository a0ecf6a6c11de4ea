package cache_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

// Bindings whose outcome is unknown.

type unconfirmedBinding struct {
	cache.FailedBinding
	pod *v1.Pod
}

// loseReply fails a binding that the API server may have stored. The scheduler may
// try the pod again before it finds out.
func (w *world) loseReply() {
	if w.rand.IntN(3) > 0 {
		return
	}
	pod, ok := take(w.rand, &w.reserved)
	if !ok {
		return
	}
	if !w.stored.Has(pod.UID) && w.rand.IntN(2) == 0 {
		w.log("bind %s, and lose the reply", pod.UID)
		w.tally["stored binding whose reply was lost"]++
		w.create(pod)
	}
	w.failBinding(pod)
	if w.rand.IntN(2) == 0 && len(w.waiting) == 0 {
		w.attempt(pod)
		// If it is refused, it is not tried a third time.
		w.waiting = nil
		w.waitlist.Forget(pod.UID)
	}
}

func (w *world) failBinding(pod *v1.Pod) {
	w.log("unreserve %s", pod.UID)
	w.tally["failed binding"]++
	for _, failed := range w.cache.Unreserve(pod.UID, fixture.NodeName) {
		w.unconfirmed = append(w.unconfirmed, unconfirmedBinding{failed, pod})
	}
}

func (w *world) confirmBinding() {
	d, ok := take(w.rand, &w.unconfirmed)
	if !ok {
		return
	}
	current := d.pod
	if w.stored.Has(d.UID) {
		current = w.livePod(d.UID)
	}
	w.log("read %s: stored %t, gone %t", d.UID, w.stored.Has(d.UID), current == nil)
	w.cache.ConfirmBinding(d.FailedBinding, current)
}

// A broken watch.

// relist skips the events that the scheduler has yet to get, and gives it the
// differences between its informer's store and a new list, in any order.
func (w *world) relist() {
	w.log("relist")
	w.tally["relist"]++
	var unknown []*v1.Pod
	for _, e := range w.events[w.cacheAt:] {
		w.hear(e)
		unknown = append(unknown, e.pod)
	}
	w.loseSizes(unknown)
	w.cacheAt = len(w.events)

	var differences []event
	for _, pod := range w.live {
		differences = append(differences, event{pod: pod})
	}
	// The informer has our own pods from before their binding.
	for _, pod := range slices.Concat(w.informed, unknown) {
		if w.livePod(pod.UID) == nil && (slices.Contains(w.informed, pod) || fixture.Ours(pod.Spec.SchedulerName)) {
			differences = append(differences, event{pod: pod, deleted: true})
		}
	}
	for _, i := range w.rand.Perm(len(differences)) {
		if e := differences[i]; !e.deleted {
			w.cache.SetListedPod(e.pod)
		} else if w.cache.DeletePod(e.pod) {
			w.cache.ConfirmRejection(fixture.NodeName, e.pod.UID, false)
		}
	}
	w.informed = slices.Clone(w.live)
}

// Resizes.

// resize changes the CPUs of a pod whose kubelet may or may not have seen it yet.
// Another publisher's counts cannot be matched to such a pod.
func (w *world) resize() {
	if len(w.live) == 0 || w.publisher != fixture.Numafit || w.rand.IntN(3) > 0 {
		return
	}
	pod := w.live[len(w.live)-1]
	if !podinfo.Guaranteed(pod) || podinfo.Admitted(pod) || pod.DeletionTimestamp != nil {
		return
	}
	cpus := 1 + w.rand.IntN(6)
	w.log("resize %s to %d", pod.UID, cpus)
	w.tally["resize"]++
	w.write(pod.UID, func(pod *v1.Pod) { *pod = *fixture.Resized(pod, cpus) })
	e := &w.events[len(w.events)-1]
	e.resize = fmt.Sprint("resize ", len(w.events))
	w.surprises = append(w.surprises, e.resize)
}

// loseSizes is for a list of pods, which does not show a pod's earlier sizes. If
// one was resized and has not started, nothing says what it holds.
func (w *world) loseSizes(listed []*v1.Pod) {
	for _, e := range w.events {
		if e.resize != "" && slices.ContainsFunc(listed, func(pod *v1.Pod) bool { return pod.UID == e.pod.UID && !podinfo.HasAllocation(pod) }) {
			w.surprises = append(w.surprises, "an unknown size")
		}
	}
}

// Kubelet restarts. Other publishers do not tell of them.

func (w *world) stopKubelet() {
	if w.down || w.publisher != fixture.Numafit {
		return
	}
	w.log("kubelet: stop")
	w.tally["kubelet restart"]++
	outage := w.NRTOfOutage(w.live)
	w.down = true
	w.announce("stop")
	w.publish(outage)
}

// announce records a surprise that the scheduler hears of through the next NRT.
func (w *world) announce(what string) {
	news := fmt.Sprint("kubelet ", what, len(w.kubeletNews))
	w.kubeletNews, w.surprises = append(w.kubeletNews, news), append(w.surprises, news)
}

func (w *world) hearOfKubelet(topology *v1alpha2.NodeResourceTopology) {
	w.heard.Insert(w.kubeletNews[:topology.Generation]...)
}

// startKubelet has a new kubelet admit its old pods again, and in the same batch
// those that were bound meanwhile.
func (w *world) startKubelet() {
	if !w.down {
		return
	}
	w.down = false
	for w.kubeletAt < len(w.events) {
		w.kubeletReads()
	}
	newcomers := w.arrived
	w.arrived = nil
	for _, pod := range newcomers {
		w.Kubelet.Remove(pod.UID)
	}
	w.log("kubelet: start with %d new pods", len(newcomers))
	rejected, err := w.Kubelet.Restart(w.Kubelet.Config(), newcomers...)
	if err != nil && strings.Contains(err.Error(), "the expected machine state is different") {
		w.kubeletFault = "refuses its own memory checkpoint"
		return
	}
	fixture.Must(w.t, err)
	for _, pod := range slices.Clone(w.live) {
		if _, failed := rejected[pod.UID]; failed && w.running.Has(pod.UID) {
			w.tally["running pod failed by a restarted kubelet"]++
			w.end(pod.UID)
		}
	}
	for _, pod := range newcomers {
		w.tally["bound while the kubelet was down"]++
		w.decide(pod)
	}
	w.scan()
}

// Dozens of terminating pods.

// crowd fills most of the node with small pods and deletes them all, and the
// kubelet has yet to stop any. The next pods must get a definite answer.
func (w *world) crowd() {
	w.settle()
	var small []*v1.Pod
	for w.Kubelet.FreeCPUs().Size() > 10 && len(small) < 40 {
		pod := w.newPod()
		pod.Spec.Containers, pod.Spec.InitContainers = pods.Pinned("small", 1+len(small)%2).Spec.Containers, nil
		w.attempt(pod)
		w.drain()
		if !w.running.Has(pod.UID) {
			break
		}
		small = append(small, pod)
	}
	w.settle()
	for _, pod := range small {
		w.terminate(w.livePod(pod.UID))
	}
	for w.cacheAt < len(w.events) {
		w.deliverPod()
	}
	if len(small) >= 24 {
		w.tally["dozens of terminating pods"]++
	}
	w.checkDecided()
}
