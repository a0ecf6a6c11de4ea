//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/e2e/guest"
	"github.com/numafit/numafit/test/integration/harness"
)

// TestRealKubelet boots one guest for all scenarios. Each starts from an idle node, with 6 free CPUs
// in zone 0 and 8 in zone 1, and can be run alone: -run /preempt.
func TestRealKubelet(t *testing.T) {
	shared := startCluster(t)
	for _, scenario := range []struct {
		name string
		run  func(*cluster)
	}{
		{"a deployment that fits no zone", deploymentThatFitsNoZone},
		{"a burst of mixed pods", burstOfMixedPods},
		{"CPUs that an init container keeps", cpusThatAnInitContainerKeeps},
		{"a deletion lets a waiting pod in", deletionLetsAWaitingPodIn},
		{"an urgent pod preempts", urgentPodPreempts},
		{"a device's zone comes from sysfs", deviceZoneComesFromSysfs},
		{"the token goes only to a verified kubelet", tokenGoesOnlyToAVerifiedKubelet},
		{"the updater reaches no credential of the node", updaterReachesNoCredential},
		{"the token reads only its own node's pods", tokenReadsOnlyItsOwnNodesPods},
		{"the kubelet restarts", kubeletRestarts},
		{"the whole chart", wholeChart},
		{"the image under NFD's chart", imageUnderNFDsChart},
	} {
		passed := t.Run(scenario.name, func(t *testing.T) {
			c := *shared
			c.Harness = harness.Attach(t, shared.Cluster)
			c.Timeout = timeout
			scenario.run(&c)
			c.deletePods()
			if n := restarts(c.list(release, "")); n > 0 {
				t.Errorf("the chart's pods were restarted %d times", n)
			}
		})
		if !passed {
			// The node is in no state for another scenario.
			t.Fatalf("kubectl numa nodes:\n%s", shared.output("kubectl-numa", "nodes"))
		}
	}

	if !shared.scheduler.Running() {
		t.Error("the scheduler has stopped")
	}
	const predictions = "numafit_predictions_total"
	right, wrong := shared.Metric(shared.scheduler, predictions, `result="match"`), shared.Metric(shared.scheduler, predictions, `result="mismatch"`)
	t.Logf("the scheduler predicted %v placements rightly and %v wrongly", right, wrong)
	if rejected := shared.Metric(shared.scheduler, "numafit_kubelet_rejections_total"); wrong > 0 || rejected > 0 {
		t.Errorf("want no wrong prediction, and the kubelet rejected %v of numafit's pods", rejected)
	}
}

func deploymentThatFitsNoZone(c *cluster) {
	deployments := c.Client.AppsV1().Deployments(c.Namespace)
	deploy := func(name, scheduler string, until func(sandbox.Tally) bool) sandbox.Tally {
		pod := runnable(pods.Pinned(name, 10, pods.Scheduler(scheduler), pods.Label("app", name)))
		_, err := deployments.Create(c.T.Context(), &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
				Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
			},
		}, metav1.CreateOptions{})
		c.Must(err)
		var tally sandbox.Tally
		c.Eventually(func() error {
			if tally = sandbox.Count(c.list(c.Namespace, "app="+name)); !until(tally) {
				return fmt.Errorf("the pods of %s are %+v", name, tally)
			}
			return nil
		})
		c.T.Logf("one replica under %s: %+v", scheduler, tally)
		c.Must(deployments.Delete(c.T.Context(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
		c.Eventually(func() error {
			list, err := deployments.List(c.T.Context(), metav1.ListOptions{})
			if err == nil && len(list.Items) > 0 {
				return errors.New("the deployment is still there")
			}
			return err
		})
		return tally
	}

	deploy("stock", v1.DefaultSchedulerName, func(t sandbox.Tally) bool { return t.Rejected >= 5 })
	got := deploy("numafit", pods.SchedulerName, func(t sandbox.Tally) bool { return t.Unschedulable+t.Rejected > 0 })
	if got != (sandbox.Tally{Unschedulable: 1}) {
		c.T.Errorf("want one pending pod and no other, got %+v", got)
	}
}

func burstOfMixedPods(c *cluster) {
	hugepages := func(amount string) v1.ResourceList { return pods.Amount("hugepages-2Mi", amount) }
	// These five fit, at worst after a wait for those in flight.
	var admitted []*v1.Pod
	for _, pod := range []*v1.Pod{
		pods.New("trainer", pods.Init("fetch", pods.CPU(2), pods.GPUs(1), pods.Memory("256Mi")), pods.App("train", pods.CPU(2), pods.GPUs(2))),
		pods.New("router", pods.Sidecar("proxy", pods.CPU(1)), pods.App("forward", pods.CPU(2), hugepages("96Mi"))),
		pods.New("cache", pods.App("serve", pods.CPU(1), hugepages("96Mi")), pods.App("export", pods.Amount("cpu", "200m"))),
		pods.New("infer", pods.App("serve", pods.CPU(1), pods.GPUs(1))),
		pods.New("pair", pods.App("left", pods.CPU(1)), pods.App("right", pods.CPU(1))),
	} {
		admitted = append(admitted, c.create(pod))
	}
	// Each zone has 32Mi of hugepages left, so this one fits only the totals.
	c.wantRefused(pods.New("too-late", pods.App("app", pods.CPU(1), hugepages("64Mi"))))

	actual := map[string]placement{}
	for _, pod := range admitted {
		actual[pod.Name] = c.realPlacement(c.WaitRunning(pod))
	}
	c.Eventually(func() error {
		if diff := cmp.Diff(actual, c.shownPlacements()); diff != "" {
			return fmt.Errorf("the placements differ (-containers +kubectl numa):\n%s", diff)
		}
		return nil
	})
	c.WaitTally(sandbox.Tally{Admitted: len(admitted), Unschedulable: 1})
	c.T.Logf("kubectl numa nodes:\n%s", c.output("kubectl-numa", "nodes"))
}

func cpusThatAnInitContainerKeeps(c *cluster) {
	c.run(pods.Pinned("keeper", 2, pods.Init("init", pods.CPU(4))))
	c.run(pods.Pinned("filler", 6))
	// podresources alone would make this 4 and 2.
	c.waitForCPUs(2, 2)
	c.wantRefused(pods.Pinned("refused", 3))
	c.wantRejected(pods.Pinned("forced", 3))
}

func deletionLetsAWaitingPodIn(c *cluster) {
	occupant := c.run(pods.Pinned("occupant", 4))
	c.run(pods.Pinned("neighbour", 6))
	waiting := c.wantRefused(pods.Pinned("waiting", 3))
	c.Delete(occupant)
	c.WaitRunning(waiting)
}

func urgentPodPreempts(c *cluster) {
	_, err := c.Client.SchedulingV1().PriorityClasses().Create(c.T.Context(),
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 1000}, metav1.CreateOptions{})
	c.Must(err)
	// The totals allow either victim, and only zone 1 can hold eight CPUs. The stock plugin would
	// spare the older pod, which is the one in zone 1.
	placeholder := c.run(pods.Pinned("placeholder", 6))
	victim := c.run(pods.Pinned("victim", 4))
	c.Delete(placeholder)
	c.WaitGone(placeholder)
	bystander := c.run(pods.Pinned("bystander", 4))
	c.waitForCPUs(2, 4)

	c.run(pods.Pinned("urgent", 8, pods.PriorityClass("urgent")))
	c.WaitGone(victim)
	if c.Get(bystander).DeletionTimestamp != nil {
		c.T.Error("the pod in the other zone was evicted too")
	}
}

func kubeletRestarts(c *cluster) {
	updaters := c.list(release, "app.kubernetes.io/component=updater")
	c.run(pods.New("left", pods.App("app", pods.CPU(2), pods.GPUs(1))))
	c.run(pods.Pinned("right", 5))
	c.waitForCPUs(4, 3)
	halves := func(name string) *v1.Pod {
		return pods.New(name, pods.App("a", pods.CPU(3), pods.GPUs(1)), pods.App("b", pods.CPU(3)))
	}

	c.restartKubelet("single-numa-node", "container")
	split := c.run(halves("split"))
	c.waitForCPUs(1, 0)
	c.Delete(split)
	c.WaitGone(split)

	c.restartKubelet("restricted", "pod")
	c.wantRefused(halves("refused"))
	c.wantRejected(halves("forced"))
	c.WaitTally(sandbox.Tally{Admitted: 2, Unschedulable: 1, Rejected: 1})
	c.deletePods()
	// Only restricted lets one container span both zones.
	wide := c.run(pods.New("wide", pods.App("app", pods.CPU(10), pods.Memory("1600Mi"))))
	if zones := c.realPlacement(wide).MemoryZones; zones != "0-1" {
		c.T.Errorf("the wide pod's memory is in zones %s", zones)
	}

	if now := c.list(release, "app.kubernetes.io/component=updater"); now[0].UID != updaters[0].UID || restarts(now) > 0 {
		c.T.Error("the updater was restarted")
	}
}

// restartKubelet returns once the updater has published the new kubelet's settings, and the device
// plugin is back. A pod that wants a device while the kubelet is down has to wait until then: a
// kubelet that found it bound at its start would reject it.
func (c *cluster) restartKubelet(policy, scope string) {
	c.T.Helper()
	ctx, cancel := context.WithTimeout(c.T.Context(), timeout)
	defer cancel()
	c.Must(c.guest.StopKubelet(ctx))
	c.waitForAttribute("numafit.io/devices-lost", "true")
	meanwhile := c.wantRefused(pods.New("meanwhile", pods.App("app", pods.CPU(1), pods.GPUs(1))))

	c.Must(c.guest.StartKubelet(ctx, "topologyManagerPolicy: "+policy, "topologyManagerScope: "+scope))
	c.WaitRunning(meanwhile)
	c.Delete(meanwhile)
	c.WaitGone(meanwhile)
	c.waitForAttribute("topologyManagerPolicy", policy)
	c.waitForAttribute("topologyManagerScope", scope)
	c.waitForNode()
}

func (c *cluster) waitForAttribute(name, value string) {
	c.T.Helper()
	c.Eventually(func() error {
		topology, err := c.Topology(c.T.Context(), guest.NodeName)
		if err == nil && !slices.Contains(topology.Attributes, v1alpha2.AttributeInfo{Name: name, Value: value}) {
			return fmt.Errorf("the node's topology lacks %s=%s", name, value)
		}
		return err
	})
}

func wholeChart(c *cluster) {
	const name = "chart-scheduler"
	c.installChart("--set=scheduler.replicas=1", "--set=scheduler.name="+name)
	c.waitForComponent("scheduler")
	c.waitForComponent("controller")
	c.run(pods.Pinned("fits", 4, pods.Scheduler(name)))
	c.wantRefused(pods.Pinned("too-wide", 9, pods.Scheduler(name)))
}
