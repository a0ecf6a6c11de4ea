package install

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// The packaged chart goes into an empty cluster, and each program runs as the chart says.
func TestHelmInstallUpgradeAndUninstall(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{WithoutCRDs: true})
	chart := packagedChart(t)
	// The gauges by pool exist only with a label.
	notes := helm(h, "install", "numafit", chart, "--create-namespace", "--set", "scheduler.pluginArgs.poolLabel="+v1.LabelHostname)
	if strings.Contains(notes, "no NodeResourceTopology CRD") {
		t.Errorf("the packaged chart warns of a CRD that it brings:\n%s", notes)
	}
	wantEqual(t, updaterTemplate(h).Spec.Containers[0].Image, "localhost/numafit:v1.2.3")
	first, second := h.AddNode(withGPU(harness.Zones(5, 5))), h.AddNode(harness.Zones(3, 3))
	scheduler, controller := startScheduler(h, first), startController(h, first)
	updaters := []*pod{startUpdater(h, first), startUpdater(h, second)}

	checkScheduling(h, first)
	checkReader(h, first)
	checkCleanUp(h)
	if _, err := scheduler.Get(t.Context(), "/metrics"); err == nil {
		t.Error("the scheduler shows its metrics to anyone")
	}
	checkMetrics(h, scheduler, controller, updaters[0])
	stopWithoutDenials(h, append(updaters, scheduler, controller)...)

	ca, _, _ := h.TLSFiles()
	_, err := h.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubelet-ca"}, Data: map[string]string{"ca.crt": readFile(t, ca)},
	}, metav1.CreateOptions{})
	h.Must(err)
	helm(h, "upgrade", "numafit", chart, "--values", writeTemp(t, `
updater: {publishFeatures: true, kubeletCAConfigMap: kubelet-ca}
controller: {controllers: [gc, features, groups], instance: numa}
`))
	controller = startController(h, first)
	updaters = []*pod{startUpdater(h, first), startUpdater(h, second)}

	checkFeatures(h, first.Name, second.Name)
	checkAdmissionPolicy(h, updaters[0], second.Name)
	stopWithoutDenials(h, append(updaters, controller)...)

	helm(h, "uninstall", "numafit")
	left, err := h.Client.RbacV1().ClusterRoleBindings().List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/managed-by=Helm"})
	h.Must(err)
	wantEqual(t, len(left.Items), 0)
}

func withGPU(spec sandbox.NodeSpec) sandbox.NodeSpec {
	spec.Machine.Devices = []kubelet.Device{{Resource: pods.GPU, ID: "gpu-0", Zones: []int{1}}}
	return spec
}

func example(h *harness.Harness, name string) *v1.Pod {
	pod := &v1.Pod{}
	readYAML(h.T, inCheckout("manifests", "examples", name), pod)
	return pod
}

// checkScheduling runs the example pods, which take four CPUs in each of the node's zones of five.
func checkScheduling(h *harness.Harness, node *sandbox.Node) {
	h.WaitRunning(h.Create(example(h, "gpu-pod.yaml")))
	h.WaitRunning(h.Create(example(h, "pinned-pod.yaml")))
	h.WaitAvailable(node.Name, "cpu", 1, 1)

	third := example(h, "pinned-pod.yaml")
	third.Name = "third"
	if message := h.WaitUnschedulable(h.Create(third)); !strings.Contains(message, "no NUMA zone has 4 free CPUs for container app") {
		h.T.Errorf("the third pod waits with %q", message)
	}
	_, err := h.Client.CoordinationV1().Leases(namespace).Get(h.T.Context(), "numafit-scheduler", metav1.GetOptions{})
	h.Must(err)
}

// checkReader has a namespace's administrator ask why the third pod waits, without the chart's role and with it.
func checkReader(h *harness.Harness, node *sandbox.Node) {
	user, err := h.User("team")
	h.Must(err)
	kubectlNUMA := func(args ...string) string {
		// A pod that does not fit is an exit status, and the output is checked.
		output, _ := run(h.T, filepath.Join(h.Bin, "kubectl-numa"), append(args, "--kubeconfig", user.Kubeconfig)...)
		return output
	}
	if output := kubectlNUMA("explain", "third"); !strings.Contains(output, "forbidden") {
		h.T.Errorf("without the role, explain prints:\n%s", output)
	}
	bindReader(h)
	h.Eventually(func() error {
		return authorize(h.T.Context(), h, "team", authorizationv1.ResourceAttributes{Verb: "list", Resource: "nodes"})
	})
	for command, want := range map[string]string{"explain third": "no NUMA zone has 4 free CPUs", "nodes": node.Name, "check": "No problems"} {
		if output := kubectlNUMA(strings.Fields(command)...); !strings.Contains(output, want) || strings.Contains(output, "forbidden") {
			h.T.Errorf("want %q and no denial from %s, got:\n%s", want, command, output)
		}
	}
}

// On API servers of other releases, `make versions` runs this too.
func TestTheChartFillsEverySlotOfABurst(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{})
	install(h, "")
	// A zone of 7 CPUs takes one pod of 4, where the node's total would take three.
	const nodes, slots, burst = 4, 8, 14
	var node *sandbox.Node
	var programs []*pod
	for range nodes {
		spec := harness.Zones(7, 7)
		spec.AdmitDelay = 100 * time.Millisecond
		node = h.AddNode(spec)
		programs = append(programs, startUpdater(h, node))
	}
	h.Replicas(burst, pods.Pinned("worker", 4))
	programs = append(programs, startScheduler(h, node))
	h.WaitTally(sandbox.Tally{Admitted: slots, Unschedulable: burst - slots})
	stopWithoutDenials(h, programs...)
}

func checkCleanUp(h *harness.Harness) {
	ctx := h.T.Context()
	node := h.AddNode(harness.Zones(2))
	startUpdater(h, node).Kill()
	h.Must(h.Client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{}))
	h.Eventually(func() error {
		if _, err := h.Topology(ctx, node.Name); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the deleted node still has a NodeResourceTopology"), err)
		}
		return nil
	})
}

// checkFeatures has the controller label the nodes from what their updaters publish, and then group them.
func checkFeatures(h *harness.Harness, nodes ...string) {
	apply(h, inCheckout("manifests", "node-features", "numa-rule.yaml"))
	apply(h, writeTemp(h.T, `
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureGroup
metadata: {name: numa, namespace: numafit}
spec:
  featureGroupRules:
    - {name: any, matchFeatures: [{feature: numafit.topology, matchExpressions: {zones: {op: Exists}}}]}
`))
	groups := h.Dynamic.Resource(nodeFeatures.GroupVersion().WithResource("nodefeaturegroups")).Namespace(namespace)
	h.Eventually(func() error {
		labelled, err := h.Client.CoreV1().Nodes().List(h.T.Context(), metav1.ListOptions{LabelSelector: "feature.node.kubernetes.io/numa-zones=2"})
		h.Must(err)
		group, err := groups.Get(h.T.Context(), "numa", metav1.GetOptions{})
		h.Must(err)
		members, _, err := unstructured.NestedSlice(group.Object, "status", "nodes")
		h.Must(err)
		if len(labelled.Items) != len(nodes) || len(members) != len(nodes) {
			return fmt.Errorf("of %v, %d are labelled and %d are in the group", nodes, len(labelled.Items), len(members))
		}
		return nil
	})
}

// stopWithoutDenials fails if a program missed a right. It may do without one and only say so in its log.
func stopWithoutDenials(h *harness.Harness, programs ...*pod) {
	for _, p := range programs {
		for line := range strings.Lines(p.Log()) {
			if strings.Contains(strings.ToLower(line), "forbidden") {
				h.T.Errorf("the %s lacks a right: %s", p.container().Name, line)
			}
		}
		h.Must(p.Stop(h.T.Context()))
	}
}
