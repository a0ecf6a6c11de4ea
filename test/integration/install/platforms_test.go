package install

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// admit tries to create a template's pod in the chart's namespace, as its controller would.
func admit(h *harness.Harness, template v1.PodTemplateSpec) error {
	pod := &v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.GenerateName = "pod-"
	_, err := h.Client.CoreV1().Pods(namespace).Create(h.T.Context(), pod, metav1.CreateOptions{DryRun: dryRun})
	return err
}

func installedTemplates(h *harness.Harness) []v1.PodTemplateSpec {
	return []v1.PodTemplateSpec{deployment(h, "scheduler"), deployment(h, "controller"), updaterTemplate(h)}
}

// GKE's API servers reserve the critical priority classes for namespaces with a quota for them.
func TestUnderGKEsAdmissionThePodsAreCreated(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{APIServerFlags: []string{"--admission-control-config-file=" + writeTemp(t, `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}]
`)}})
	install(h, "priorityQuota: false")
	for _, template := range installedTemplates(h) {
		if err := admit(h, template); !strings.Contains(fmt.Sprint(err), "insufficient quota to match these scopes") {
			t.Errorf("without the quota, error = %v", err)
		}
	}

	install(h, "priorityQuota: true")
	// What the quota controller would write on a cluster of the largest size.
	quotas := h.Client.CoreV1().ResourceQuotas(namespace)
	quota, err := quotas.Get(t.Context(), "numafit-critical-pods", metav1.GetOptions{})
	h.Must(err)
	quota.Status = v1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: v1.ResourceList{v1.ResourcePods: resource.MustParse("65000")}}
	_, err = quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
	h.Must(err)
	for _, template := range installedTemplates(h) {
		h.Eventually(func() error { return admit(h, template) })
	}
}

// The API server here has OpenShift's admission plugin for owners, and stores its security context
// constraints. It does not enforce those, so the test can only look at what the chart asks for.
func TestUnderOpenShiftsAdmissionTheUpdaterTakesOver(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}})
	ctx := t.Context()
	constraints := schema.GroupVersionResource{Group: "security.openshift.io", Version: "v1", Resource: "securitycontextconstraints"}
	applyObjects(h, parse(h, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: securitycontextconstraints.security.openshift.io}
spec:
  group: security.openshift.io
  scope: Cluster
  names: {kind: SecurityContextConstraints, plural: securitycontextconstraints}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`))
	h.Eventually(func() error {
		_, err := h.Client.Discovery().ServerResourcesForGroupVersion(constraints.GroupVersion().String())
		return err
	})
	install(h, "")

	for _, component := range []string{"scheduler", "controller"} {
		if context := deployment(h, component).Spec.Containers[0].SecurityContext; context.RunAsUser != nil || context.RunAsGroup != nil || !*context.RunAsNonRoot {
			t.Errorf("the %s must leave the choice of a user other than root to OpenShift: %v", component, context)
		}
	}
	updater := updaterTemplate(h).Spec
	wantEqual(t, updater.Containers[0].SecurityContext.SELinuxOptions, &v1.SELinuxOptions{Type: "spc_t"})
	wantEqual(t, updater.InitContainers[0].SecurityContext.SELinuxOptions, &v1.SELinuxOptions{Type: "spc_t"})
	// Its kubelets cannot be verified without a value, so their config file has to be at hand.
	mounts := mountsOf(updater, updater.InitContainers[0])
	wantEqual(t, mounts["/host-kubelet-config/file"], "/etc/kubernetes/kubelet.conf")
	wantEqual(t, mounts["/host-kubelet-config/drop-ins"], "/etc/openshift/kubelet.conf.d")
	_, err := h.Dynamic.Resource(constraints).Get(ctx, "numafit-updater", metav1.GetOptions{})
	h.Must(err)
	h.Eventually(func() error {
		return authorize(ctx, h, "system:serviceaccount:numafit:"+updater.ServiceAccountName,
			authorizationv1.ResourceAttributes{Verb: "use", Group: constraints.Group, Resource: constraints.Resource, Name: "numafit-updater"})
	})

	// nfd-topology-updater makes its namespace the owner.
	node := h.AddNode(harness.Zones(4, 4))
	h.Must(h.PutTopology(ctx, &v1alpha2.NodeResourceTopology{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: "nfd", UID: "1"}}},
		Zones:      v1alpha2.ZoneList{},
	}))
	program := startUpdater(h, node)
	h.WaitAvailable(node.Name, "cpu", 4, 4)
	h.Eventually(func() error {
		topology, err := h.Topology(ctx, node.Name)
		if err == nil && (len(topology.OwnerReferences) != 1 || topology.OwnerReferences[0].Kind != "Node") {
			return fmt.Errorf("the owners are %v, want the Node", topology.OwnerReferences)
		}
		return err
	})
	stopWithoutDenials(h, program)
}

func TestWhereAKubeletRefusesConfigzTheUpdaterReadsItsFile(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{})
	install(h, "updater: {kubeletConfigFile: /etc/kubernetes/kubelet.conf}")
	for subresource, source := range map[string]string{"configz": "configz", "proxy": "file"} {
		node := h.AddNode(harness.Zones(4, 4))
		updater := runUpdater(h, updaterTemplate(h), node, serveConfigz(h, node, subresource))
		if want := "-kubelet-config-fallback=" + node.Kubelet.ConfigPath(); !slices.Contains(updater.sidecar.Args, want) {
			t.Errorf("args = %q, want %s", updater.sidecar.Args, want)
		}
		topology, err := h.Topology(t.Context(), node.Name)
		h.Must(err)
		if want := (v1alpha2.AttributeInfo{Name: "numafit.io/config-source", Value: source}); !slices.Contains(topology.Attributes, want) {
			t.Errorf("attributes = %v, want %v", topology.Attributes, want)
		}
	}
}

func TestAnUpgradeWithAWrongConfigLeavesTheOldPodsTheirs(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{})
	install(h, "")
	node := h.AddNode(harness.Zones(4, 4))
	startUpdater(h, node)
	old := deployment(h, "scheduler")

	install(h, "scheduler: {config: {percentageOfNodesToScor: 100}}")
	h.WaitLog(runScheduler(h, deployment(h, "scheduler"), node).Process, "percentageOfNodesToScor")
	// The old ReplicaSet replaces a pod.
	runScheduler(h, old, node).ready()
	h.WaitRunning(h.Create(pods.Pinned("a", 4)))
}
