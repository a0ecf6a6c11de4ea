package install

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// mountsOf returns what a container has at each mount path: a path on the node, or else the volume's name.
// A writable mount is marked.
func mountsOf(spec v1.PodSpec, container v1.Container) map[string]string {
	mounts := map[string]string{}
	for _, mount := range container.VolumeMounts {
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })]
		mounts[mount.MountPath] = volume.Name
		if volume.HostPath != nil {
			mounts[mount.MountPath] = volume.HostPath.Path
		}
		if !mount.ReadOnly {
			mounts[mount.MountPath] += ", writable"
		}
	}
	return mounts
}

func TestOnlyAContainerWithNoTokenAndNoPortMountsTheKubeletsFiles(t *testing.T) {
	t.Parallel()
	spec := podTemplates(t, render(t, "updater: {kubeletConfigFile: /etc/kubelet.yaml, kubeletConfigDir: /etc/kubelet.d}"))["updater"].Spec
	updater, sidecar := spec.Containers[0], spec.InitContainers[0]
	wantEqual(t, mountsOf(spec, updater), map[string]string{
		"/etc/numafit": "config",
		"/run/numafit": "files-socket",
		"/var/run/secrets/kubernetes.io/serviceaccount": "updater-token",
		"/host-sys/devices/system":                      "/sys/devices/system",
		"/host-var/lib/kubelet/pod-resources":           "/var/lib/kubelet/pod-resources",
	})
	wantEqual(t, mountsOf(spec, sidecar), map[string]string{
		"/run/numafit":                  "files-socket, writable",
		"/host-var/lib/kubelet":         "/var/lib/kubelet",
		"/host-var/lib/kubelet/pods":    "empty",
		"/host-var/lib/kubelet/plugins": "empty",
		"/host-kubelet-config/file":     "/etc/kubelet.yaml",
		"/host-kubelet-config/drop-ins": "/etc/kubelet.d",
	})
	wantEqual(t, spec.AutomountServiceAccountToken, new(false))
	wantEqual(t, len(sidecar.Ports), 0)
}

func TestAMovedKubeletFolderLeavesTheDeviceCheckpointAndTheCertificateBehind(t *testing.T) {
	t.Parallel()
	spec := podTemplates(t, render(t, "updater: {kubeletDir: /data/kubelet, hiddenDirs: [pods, pki, keys]}"))["updater"].Spec
	wantEqual(t, mountsOf(spec, spec.InitContainers[0]), map[string]string{
		"/run/numafit":                         "files-socket, writable",
		"/host-kubelet":                        "/data/kubelet",
		"/host-kubelet/pods":                   "empty",
		"/host-kubelet/keys":                   "/data/kubelet/keys/numafit-empty",
		"/host-var/lib/kubelet/device-plugins": "/var/lib/kubelet/device-plugins",
		"/host-var/lib/kubelet/pki":            "/var/lib/kubelet/pki",
	})
	wantEqual(t, mountsOf(spec, spec.Containers[0])["/host-kubelet/pod-resources"], "/data/kubelet/pod-resources")
	if args := spec.InitContainers[0].Args; !slices.Contains(args, "-kubelet-state-dir=/host-kubelet") {
		t.Errorf("args = %q, want the moved folder", args)
	}
}

func TestTheUpdatersSafeguardsAreOnUnlessTurnedOff(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ release, values, flag string }{
		{"1.35.9", "", ""},
		{"1.36.0-eks-1", "", "-impersonate-node"},
		{"1.35.9", "updater: {impersonateNode: true}", "-impersonate-node"},
		{"1.37.0", "updater: {impersonateNode: false, kubeletInsecureTLS: true}", "-kubelet-insecure-tls"},
	} {
		text := mustRun(t, helmBinary(), offline(t, chartDir(), c.values, "--kube-version", c.release)...)
		for _, flag := range []string{"-impersonate-node", "-kubelet-insecure-tls"} {
			if got := strings.Contains(text, flag); got != (flag == c.flag) {
				t.Errorf("on %s with %q, the updater has %s: %t", c.release, c.values, flag, got)
			}
		}
	}
}

func TestOnAServerThatEmulates135TheUpdaterStillReadsPods(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{EmulatedVersion: "1.35"})
	install(h, "")
	stopWithoutDenials(h, startUpdater(h, h.AddNode(harness.Zones(4, 4))))
}

func TestFrom136TheUpdatersTokenReadsOnlyItsOwnNode(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{EmulatedVersion: "1.36"})
	install(h, "")
	node, other := h.AddNode(harness.Zones(4, 4)), h.AddNode(harness.Zones(4, 4))
	updater := startUpdater(h, node)
	h.WaitRunning(h.Create(pods.Pinned("here", 2, pods.OnNode(node.Name))))
	h.WaitReported(node)

	ctx := t.Context()
	as := func(user string) kubernetes.Interface {
		config, err := clientcmd.BuildConfigFromFlags("", updater.kubeconfig)
		h.Must(err)
		config.Impersonate.UserName = user
		return kubernetes.NewForConfigOrDie(config)
	}
	listPods := func(user, selector string) error {
		_, err := as(user).CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: selector})
		return err
	}
	getNode := func(user, name string) error {
		_, err := as(user).CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		return err
	}
	own, others := "system:node:"+node.Name, "system:node:"+other.Name
	h.Must(listPods(own, "spec.nodeName="+node.Name))
	h.Must(getNode(own, node.Name))
	for name, err := range map[string]error{
		"all pods":                          listPods("", ""),
		"all pods, as its node":             listPods(own, ""),
		"another node's pods":               listPods("", "spec.nodeName="+other.Name),
		"another node's pods, as its node":  listPods(own, "spec.nodeName="+other.Name),
		"another node's pods, as that node": listPods(others, "spec.nodeName="+other.Name),
		"another Node":                      getNode("", other.Name),
		"another Node, as its node":         getNode(own, other.Name),
		"a pod's deletion, as its node":     as(own).CoreV1().Pods(h.Namespace).Delete(ctx, "here", metav1.DeleteOptions{DryRun: dryRun}),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: error = %v, want it forbidden", name, err)
		}
	}
	stopWithoutDenials(h, updater)
}
