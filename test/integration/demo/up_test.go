package demo_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// bringUp runs `sandbox up`, and returns it with its cluster.
func bringUp(h *harness.Harness, flags ...string) (*sandbox.Process, *harness.Harness) {
	h.T.Helper()
	up, _ := runSandbox(h, append([]string{"up"}, flags...)...)
	// Stopped and not killed, it removes its nodes' files too.
	h.T.Cleanup(func() { h.Must(up.Stop(context.WithoutCancel(h.T.Context()))) })
	return up, clusterOf(h, up)
}

// clusterOf waits for `sandbox up`, and returns a handle on its cluster that can only call the API.
func clusterOf(h *harness.Harness, up *sandbox.Process) *harness.Harness {
	h.T.Helper()
	h.Must(up.WaitUntil(h.T.Context(), func(context.Context) error {
		if !strings.Contains(up.Log(), "Ctrl-C") {
			return errors.New("it is not up")
		}
		return nil
	}))
	config, err := clientcmd.BuildConfigFromFlags("", regexp.MustCompile(`KUBECONFIG=(\S+)`).FindStringSubmatch(up.Log())[1])
	h.Must(err)
	config.QPS = -1
	return harness.Attach(h.T, &sandbox.Cluster{
		Identity: &sandbox.Identity{Client: kubernetes.NewForConfigOrDie(config)}, Dynamic: dynamic.NewForConfigOrDie(config),
	})
}

// waitPhases waits until the pods with a label app are in these phases.
func waitPhases(h *harness.Harness, app string, want map[v1.PodPhase]int) {
	h.T.Helper()
	h.Eventually(func() error {
		list, err := h.Client.CoreV1().Pods(h.Namespace).List(h.T.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		if err != nil {
			return err
		}
		got := map[v1.PodPhase]int{}
		for _, pod := range list.Items {
			got[pod.Status.Phase]++
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("the pods of %s are %v, want %v", app, got, want)
		}
		return nil
	})
}

func TestUpRunsRealWorkloadsOnTheHardwareOfItsFlags(t *testing.T) {
	const nic = "example.org/nic"
	up, h := bringUp(harness.Parallel(t), "--nodes=1", "--zones=3", "--cores=5", "--threads=1", "--memory=8Gi", "--reserved-cpus=0",
		"--devices="+nic+"=0:1:1", "--feature-gates=TaintTolerationComparisonOperators=true")
	h.WaitAvailable("node-1", "cpu", 4, 5, 5)
	h.WaitAvailable("node-1", nic, 0, 1, 1)

	ctx, create, apps := t.Context(), metav1.CreateOptions{}, h.Client.AppsV1()
	workload := func(name string, options ...pods.Option) (metav1.ObjectMeta, *metav1.LabelSelector, v1.PodTemplateSpec) {
		pod := pods.New(name, append(options, pods.Label("app", name))...)
		return metav1.ObjectMeta{Name: name}, &metav1.LabelSelector{MatchLabels: pod.Labels},
			v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}
	}

	// The totals have room for four of these, and the zones for three.
	meta, selector, template := workload("web", pods.App("app", pods.CPU(3)))
	_, err := apps.Deployments(h.Namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: new(int32(4)), Selector: selector, Template: template},
	}, create)
	h.Must(err)
	h.WaitTally(sandbox.Tally{Admitted: 3, Unschedulable: 1})
	h.Must(apps.Deployments(h.Namespace).Delete(ctx, "web", metav1.DeleteOptions{}))
	waitPhases(h, "web", nil)

	// Only two can run at once, so the third needs the device of one that has finished.
	meta, _, template = workload("job", pods.App("app", pods.Count(nic, 1)), pods.Annotation("sandbox.numafit.io/finish-after", "100ms"))
	template.Spec.RestartPolicy = v1.RestartPolicyNever
	_, err = h.Client.BatchV1().Jobs(h.Namespace).Create(ctx, &batchv1.Job{
		ObjectMeta: meta, Spec: batchv1.JobSpec{Completions: new(int32(3)), Parallelism: new(int32(3)), Template: template},
	}, create)
	h.Must(err)
	waitPhases(h, "job", map[v1.PodPhase]int{v1.PodSucceeded: 3})

	meta, selector, template = workload("agent", pods.App("app"))
	_, err = apps.DaemonSets(h.Namespace).Create(ctx, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}}, create)
	h.Must(err)
	waitPhases(h, "agent", map[v1.PodPhase]int{v1.PodRunning: 1})

	meta, selector, template = workload("db", pods.App("app", pods.CPU(2)))
	_, err = apps.StatefulSets(h.Namespace).Create(ctx, &appsv1.StatefulSet{
		ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(2)), Selector: selector, Template: template},
	}, create)
	h.Must(err)
	waitPhases(h, "db", map[v1.PodPhase]int{v1.PodRunning: 2})

	pod := h.WaitRunning(h.Create(pods.Pinned("bare", 1)))
	annotate(h, pod, "soon")
	h.WaitLog(up, `finish-after is "soon"`)
	annotate(h, pod, "0s")
	h.WaitLog(up, "default/bare on node-1 ended")

	// The API server, the scheduler and the kubelet each need the feature gate for this toleration.
	_, err = h.Client.CoreV1().Nodes().Patch(ctx, "node-1", types.MergePatchType,
		[]byte(`{"spec": {"taints": [{"key": "tier", "value": "5", "effect": "NoExecute"}]}}`), metav1.PatchOptions{})
	h.Must(err)
	pod = pods.Pinned("tolerant", 1, pods.Selecting(v1.LabelHostname, "node-1"))
	pod.Spec.Tolerations = []v1.Toleration{{Key: "tier", Operator: v1.TolerationOpGt, Value: "3"}}
	h.WaitRunning(h.Create(pod))
}

func annotate(h *harness.Harness, pod *v1.Pod, finishAfter string) {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"sandbox.numafit.io/finish-after": %q}}}`, finishAfter)
	_, err := h.Client.CoreV1().Pods(pod.Namespace).Patch(h.T.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	h.Must(err)
}

func TestABadFlagIsNamedBeforeAnythingStarts(t *testing.T) {
	h := harness.Parallel(t)
	for flags, want := range map[string]string{
		"--topology-manager-policy=strict":   `unknown policy: "strict"`,
		"--zones=0":                          "--zones must be from 1 to 8",
		"--machine=cray":                     "none of grace, hgx, nps4",
		"--machine=nps4 --zones=3":           "2 sockets cannot share 3 zones",
		"--plugin-args=Require":              "--plugin-args: want a map",
		"--cores=4096":                       "past the sandbox's limits",
		"--memory=64":                        "--memory: 64 is not from 2Gi",
		"--memory=8Gi --hugepages=1Gi=8":     "--hugepages: 8 pages of 1Gi do not fit",
		"--devices=gpu=1":                    "want a name with a domain",
		"--devices=example.com/gpu=1:2:3":    "one for each of the 2 zones",
		"--reserved-cpus=0-99999999999":      "--reserved-cpus",
		"--feature-gates=NoSuchFeature=true": "NoSuchFeature",
		"--from=missing.yaml":                "missing.yaml",
		"--from=missing.yaml --zones=2":      "[from zones]",
	} {
		up, tmp := runSandbox(h, append([]string{"up"}, strings.Fields(flags)...)...)
		if err := up.Wait(t.Context()); err == nil || !strings.Contains(up.Log(), want) || strings.Contains(up.Log(), "Starting") {
			t.Errorf("%s: it ended with %v, want a failure with %q:\n%s", flags, err, want, up.Log())
		}
		wantNothingLeft(h, tmp)
	}
}
