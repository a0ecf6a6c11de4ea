package install

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

const movedNamespace = "platform-numa"

// applyMoved has kustomize move a manifest to another namespace and rename its objects, and applies the result.
func applyMoved(h *harness.Harness, manifest string) objects {
	files := filesys.MakeFsInMemory()
	h.Must(files.WriteFile("manifest.yaml", []byte(manifest)))
	h.Must(files.WriteFile("kustomization.yaml", []byte("{namespace: "+movedNamespace+", namePrefix: our-, resources: [manifest.yaml]}")))
	result, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, ".")
	h.Must(err)
	// kustomize does not know that these kinds have no namespace, and kubectl ignores the one that it adds.
	for _, object := range result.Resources() {
		if strings.HasPrefix(object.GetKind(), "ValidatingAdmissionPolicy") {
			h.Must(object.SetNamespace(""))
		}
	}
	text, err := result.AsYaml()
	h.Must(err)
	path := writeTemp(h.T, string(text))
	apply(h, path)
	return readObjects(h.T, path)
}

func TestTheManifestsWorkWhereKustomizePutsThem(t *testing.T) {
	t.Parallel()
	for manifest, release := range map[string]string{"install.yaml": "1.36", "install-before-1.36.yaml": "1.35"} {
		t.Run(manifest, func(t *testing.T) {
			checkMovedManifest(harness.Own(t, sandbox.Options{EmulatedVersion: release}), manifest)
		})
	}
}

func checkMovedManifest(h *harness.Harness, manifest string) {
	t := h.T
	all := applyMoved(h, readFile(t, inCheckout("manifests", manifest)))
	moved := func(template v1.PodTemplateSpec) v1.PodTemplateSpec {
		template.Namespace = movedNamespace
		return template
	}
	node := h.AddNode(harness.Zones(4, 4))
	updater := runUpdater(h, moved(typed[appsv1.DaemonSet](t, all, "DaemonSet/our-numafit-updater").Spec.Template), node, serveConfigz(h, node, "configz"))
	scheduler := runScheduler(h, moved(typed[appsv1.Deployment](t, all, "Deployment/our-numafit-scheduler").Spec.Template), node).ready()
	h.WaitRunning(h.Create(pods.Pinned("a", 4)))

	other := h.AddNode(harness.Zones(4, 4))
	h.StartUpdater(other)
	h.Eventually(func() error {
		_, err := clientOf(h, updater.kubeconfig).Resource(sandbox.Topologies).
			Patch(t.Context(), other.Name, types.MergePatchType, []byte(`{"zones":[]}`), metav1.PatchOptions{DryRun: dryRun})
		return denied(err, "not its own")
	})
	stopWithoutDenials(h, updater, scheduler)
}

func TestTheCapacityControllerStaysConfinedWhereKustomizePutsIt(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{})
	apply(h, writeTemp(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+movedNamespace+"}}"))
	applyMoved(h, mustRun(t, helmBinary(), offline(t, chartDir(), "controller: {controllers: [capacity]}")...))
	account, err := h.ServiceAccount(t.Context(), movedNamespace, "our-numafit-controller", "")
	h.Must(err)
	waitOnlyPlaceholders(h, account, movedNamespace)
}
