package scheduler

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
)

// endsByItself makes a pod like a Job's. Other pods restart for ever, like a DaemonSet's.
func endsByItself(p *v1.Pod) { p.Spec.RestartPolicy = v1.RestartPolicyNever }

func smallJob(cpus int, options ...pods.Option) *v1.Pod {
	return pods.Pinned(unique("job"), cpus, append(options, endsByItself)...)
}

func earmarking(timeoutSeconds int) sandbox.SchedulerOptions {
	return sandbox.SchedulerOptions{Args: object{"earmark": object{"afterSeconds": 1, "timeoutSeconds": timeoutSeconds}}}
}

// waitEarmark waits until a pod's status shows a node as earmarked.
func (a *arena) waitEarmark(pod *v1.Pod, n *node) (e podinfo.Earmark) {
	a.T.Helper()
	a.WaitPod(pod, "given "+n.Name, func(p *v1.Pod) bool {
		e, _ = podinfo.EarmarkOf(p)
		return e.Node == n.Name
	})
	return e
}

// starve fills a node's two zones with small jobs, and has a pod wait for a whole zone.
func (a *arena) starve(o sandbox.SchedulerOptions) (n *node, large *v1.Pod) {
	a.T.Helper()
	n = a.zones(8, 8)
	a.house(n, smallJob(4), smallJob(4), smallJob(4), smallJob(4))
	a.settle(n)
	a.start(o)
	return n, a.waits(pods.Pinned("large", 8))
}

func TestWithoutEarmarksAStreamOfSmallJobsStarvesALargePod(t *testing.T) {
	a := newArena(alone(t))
	n, large := a.starve(sandbox.SchedulerOptions{})
	// Each job that ends has a successor, until both zones have changed hands twice.
	for jobs := a.residents; len(jobs) < 12; {
		a.complete(n, jobs[len(jobs)-4])
		jobs = append(jobs, a.runs(smallJob(4)))
	}
	if pod := a.Get(large); pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != "" {
		t.Errorf("the large pod is bound to %q and nominated for %q", pod.Spec.NodeName, pod.Status.NominatedNodeName)
	}
}

func TestWithAnEarmarkTheLargePodRunsInTheSameStream(t *testing.T) {
	a := newArena(alone(t))
	n, large := a.starve(earmarking(600))
	before := a.waitEarmark(large, n)
	a.mentions("the event", a.event(large, "NodeEarmarked").Note, n.Name, "have to end there first: 2")
	a.WaitMetric(a.scheduler, 1, "numafit_earmarked_nodes")
	output, err := exec.CommandContext(t.Context(), filepath.Join(a.Bin, "kubectl-numa"), "nodes", n.Name, "--kubeconfig", a.Kubeconfig).CombinedOutput()
	a.Must(err)
	a.mentions("kubectl numa nodes", string(output), "earmarked for default/large")

	// The node stays earmarked with no leader, and under the next.
	a.scheduler.Kill()
	a.complete(n, a.residents[0])
	a.restart()
	a.WaitMetric(a.scheduler, 1, "numafit_earmarked_nodes")
	successor := a.waits(smallJob(4))
	if after := a.waitEarmark(large, n); after != before {
		t.Errorf("the new leader changed %v to %v", before, after)
	}

	a.complete(n, a.residents[1])
	a.WaitRunning(large)
	a.complete(n, a.residents[2])
	a.WaitRunning(successor)
	a.hasEvicted()
	a.WaitMetric(a.scheduler, 1, "numafit_earmarks_total", `result="scheduled"`)
	a.WaitMetric(a.scheduler, 0, "numafit_earmarked_nodes")
}

func TestOnlyNodesThatCanDrainAreEarmarkedEachUntilItsDeadline(t *testing.T) {
	a := newArena(alone(t))
	// On each of the first three nodes, something is in the way that will not end.
	daemons, totals, ports, byZones, byTotals := a.zones(8, 8), a.zones(8, 8), a.zones(8, 8), a.zones(8, 8), a.zones(8, 8)
	port := func(p *v1.Pod) { p.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: 80}} }
	a.house(daemons, pods.Pinned("daemon-0", 1), smallJob(7), pods.Pinned("daemon-1", 1), smallJob(7))
	a.house(totals, smallJob(1), pods.Pinned("shared-cpus", 12, pods.Burstable()))
	a.house(ports, smallJob(5), smallJob(5), bestEffort("listener", port))
	a.house(byZones, smallJob(4), smallJob(4), smallJob(4), smallJob(4))
	// Here a zone is free, and only the totals and the port are in the way.
	a.house(byTotals, smallJob(8), smallJob(6, pods.Burstable()), smallJob(1, port, pods.Burstable()))
	a.start(earmarking(4))

	large := a.waits(pods.Pinned("large", 8, port))
	a.event(large, "EarmarkExpired")
	a.WaitMetric(a.scheduler, 2, "numafit_earmarks_total", `result="expired"`)
	a.WaitPod(large, "without a nomination", func(p *v1.Pod) bool { return p.Status.NominatedNodeName == "" })
	a.Eventually(func() error {
		got := a.earmarkedNodes(large)
		if len(got) != 2 || !got[byZones.Name] || !got[byTotals.Name] {
			return fmt.Errorf("the earmarked nodes were %v, want %s and %s", got, byZones.Name, byTotals.Name)
		}
		return nil
	})
	a.hasEvicted()
}

// earmarkedNodes returns the nodes that a pod's events name.
func (a *arena) earmarkedNodes(pod *v1.Pod) map[string]bool {
	list, err := a.Client.EventsV1().Events(pod.Namespace).List(a.T.Context(), metav1.ListOptions{})
	a.Must(err)
	nodes := map[string]bool{}
	for _, event := range list.Items {
		if event.Regarding.UID == pod.UID && event.Reason == "NodeEarmarked" {
			nodes[event.Related.Name] = true
		}
	}
	return nodes
}

func TestAPodWithAnEarmarkTakesAnyNodeThatComesFree(t *testing.T) {
	a := newArena(alone(t))
	earmarked, other := a.zones(8, 8), a.zones(8, 8)
	a.house(earmarked, smallJob(5), smallJob(5))
	a.house(other, pods.Pinned("service-0", 5), pods.Pinned("service-1", 5))
	a.settle(earmarked)
	// A preemptor would wait for this unreported pod to show, wherever else there was room.
	earmarked.updater.Pause()
	a.house(earmarked, smallJob(1))
	a.start(earmarking(600))
	large := a.waits(pods.Pinned("large", 8))
	a.waitEarmark(large, earmarked)
	small := a.waits(smallJob(2, earmarked.only()))

	a.remove(a.resident("service-0"))
	a.WaitRunning(large)
	a.WaitRunning(small)
}

func TestAPreemptorKeepsItsNominationBesideEarmarks(t *testing.T) {
	a := newArena(alone(t))
	victims, jobs := a.zones(8, 2), a.zones(8, 2)
	a.house(victims, pods.Pinned("victim", 8))
	a.house(jobs, smallJob(8, high))
	a.settle(victims)
	victims.Pause()
	a.start(earmarking(600))
	urgent := a.Create(pods.Pinned("urgent", 8, high))
	a.waitNominated(urgent, victims)
	a.waitTerminating("victim")

	// By the time that a later pod has an earmark, the first has waited long enough too.
	a.waitEarmark(a.Create(pods.Pinned("later", 8)), jobs)
	if got := a.Get(urgent).Status.NominatedNodeName; got != victims.Name {
		t.Errorf("the preemptor is nominated for %q", got)
	}
	victims.Resume()
	a.WaitRunning(urgent)
	a.hasEvicted("victim")
}

func TestAPodShowsWhyItWaitsUntilItIsBound(t *testing.T) {
	a := newArena(alone(t))
	n := a.zones(10, 10)
	a.house(n, smallJob(6), smallJob(6))
	a.settle(n)
	a.start(earmarking(600))
	large := a.waits(pods.Pinned("large", 8))
	a.waitEarmark(large, n)
	a.WaitPod(large, "marked", func(p *v1.Pod) bool { return podinfo.WaitingReason(p) == "no_zone" })
	short := a.waits(pods.Pinned("short-of-totals", 99))
	a.complete(n, a.residents[0])
	a.WaitPod(large, "bound and unmarked", func(p *v1.Pod) bool {
		return p.Spec.NodeName != "" && podinfo.WaitingReason(p) == "" && p.Annotations[podinfo.EarmarkAnnotation] == ""
	})
	if reason := podinfo.WaitingReason(a.Get(short)); reason != "" {
		t.Errorf("a pod that no node's totals can hold waits for %s", reason)
	}
}
