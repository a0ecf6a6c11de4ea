package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/sandbox/pods"
)

// Amid the churn, nobody can say which pods a preemptor had to evict. So victims are judged at
// rest: a probe of the highest priority comes, and whatever pod then leaves is its victim.

// openLabel is on every node, unless a probe is being turned away.
const openLabel = "open"

func randomProbe(random *rand.Rand, number int) *job {
	name := fmt.Sprint("probe-", number)
	replicas := pick(random, []int{1, 1, 2, 3, 5})
	container := pods.App("app", pods.CPU(3+random.IntN(10)), pods.GPUs(pick(random, []int{0, 0, 1, 2})))
	return &job{pod: pods.New(name, container, pods.PriorityClass(probeClass), pods.Label(jobLabel, name)), replicas: replicas, isGang: replicas > 1}
}

// probe runs a job on a cluster at rest, during a fault that changes no node, and then deletes it.
func (w *workload) probe(j *job, during fault) {
	before := w.waitForRest()
	steps := map[*node]int{}
	for _, n := range w.c.nodes {
		steps[n] = len(n.steps())
	}
	w.jobs[j.pod.Name] = j
	fitted := w.fitsNow(j.pod, nil)

	var faults sync.WaitGroup
	faults.Go(during.inject)
	members := w.create(j)
	for i, pod := range members {
		members[i] = w.c.WaitRunning(pod)
	}
	faults.Wait()

	after := w.waitForRest()
	victims := slices.DeleteFunc(before, func(pod v1.Pod) bool {
		return isWaiting(&pod) || slices.ContainsFunc(after, func(left v1.Pod) bool { return left.UID == pod.UID })
	})
	w.tally["victims judged"] += len(victims)
	for _, victim := range victims {
		n := w.c.node(victim.Spec.NodeName)
		o := newOracle(w.c, n).follow(steps[n])
		for _, other := range victims {
			if other.UID != victim.UID {
				o.Remove(other.UID)
			}
		}
		there := len(slices.DeleteFunc(slices.Clone(members), func(pod *v1.Pod) bool { return pod.Spec.NodeName != n.Name }))
		if fitted || o.room(j.pod, there, nil) == there {
			w.c.T.Errorf("%s was evicted from %s for nothing, one of %d victims, when %s. Of %d × %s, %d went there. They fitted before: %t",
				describe(&victim), n, len(victims), during.name, j.replicas, describe(j.pod), there, fitted)
		}
	}
	for _, pod := range members {
		w.end(pod, isDeleted)
	}
}

// turnAway lets a job preempt, and takes its nodes from it before its victims have gone.
func (w *workload) turnAway(j *job) {
	w.waitForRest()
	if w.jobs[j.pod.Name] = j; w.fitsNow(j.pod, nil) {
		return
	}
	for _, n := range w.c.nodes {
		n.Pause()
	}
	pods.Selecting(openLabel, "true")(j.pod)
	members := w.create(j)
	w.c.Eventually(func() error {
		if w.c.Get(members[0]).Status.NominatedNodeName == "" {
			return errors.New("the probe has not preempted")
		}
		return nil
	})
	w.c.open(false)
	for _, n := range w.c.nodes {
		n.Resume()
	}
	w.waitForRest()
	for _, pod := range members {
		w.end(pod, isDeleted)
	}
	w.c.open(true)
}

func (c *cluster) open(is bool) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%t"}}}`, openLabel, is)
	for _, n := range c.nodes {
		_, err := c.Client.CoreV1().Nodes().Patch(c.T.Context(), n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		c.Must(err)
	}
}
