// Package versions tests numafit with API servers and kubelets of other releases than its own.
package versions

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// wantEmulation checks what a scheduler says of itself.
func wantEmulation(h *harness.Harness, scheduler *sandbox.Process, version string, dra bool, chosenBy string) {
	h.T.Helper()
	h.WaitMetric(scheduler, 1, "numafit_emulation_info", `version="`+version+`"`, fmt.Sprintf(`dra="%t"`, dra), `chosen_by="`+chosenBy+`"`)
	h.WaitLog(scheduler, fmt.Sprintf(`emulatedVersion=%q dra=%t`, version, dra))
	for line := range strings.Lines(scheduler.Log()) {
		// No client can be made without reading client-go's own gates.
		if strings.Contains(line, "already queried") && !strings.Contains(line, `featureGate="ClientsAllow`) {
			h.T.Errorf("the scheduler read a feature gate before it had set the version: %s", line)
		}
	}
}

// restartOnceExited does what the scheduler's kubelet would.
func restartOnceExited(h *harness.Harness, scheduler *sandbox.Process) {
	h.T.Helper()
	h.Eventually(func() error {
		if scheduler.Running() {
			return errors.New("the scheduler has not exited")
		}
		return nil
	})
	h.Must(scheduler.Restart())
	h.Must(scheduler.WaitReady(h.T.Context()))
}

// wantFailure expects a scheduler to exit with status 1, and to say why.
func wantFailure(h *harness.Harness, scheduler *sandbox.Process, cause string) {
	h.T.Helper()
	h.WaitLog(scheduler, cause)
	if exit, ok := errors.AsType[*exec.ExitError](scheduler.Wait(h.T.Context())); !ok || exit.ExitCode() != 1 {
		h.T.Errorf("the scheduler ended with %v, want status 1", exit)
	}
}

// posingAs returns a proxy to the test's API server that claims to be another build.
func posingAs(h *harness.Harness, gitVersion string) *sandbox.Proxy {
	proxy := h.Proxy()
	proxy.Answer("/version", fmt.Sprintf(`{"gitVersion": %q}`, gitVersion))
	return proxy
}

// withClaim creates a ResourceClaim for the one DRA device of a node, and returns a pod that uses it.
func withClaim(h *harness.Harness, node string) *v1.Pod {
	ctx, api, name := h.T.Context(), h.Client.ResourceV1(), metav1.ObjectMeta{Name: "fpga"}
	_, classErr := api.DeviceClasses().Create(ctx, &resourcev1.DeviceClass{ObjectMeta: name}, metav1.CreateOptions{})
	_, sliceErr := api.ResourceSlices().Create(ctx, &resourcev1.ResourceSlice{ObjectMeta: name, Spec: resourcev1.ResourceSliceSpec{
		Driver: "fpga.example.com", NodeName: &node,
		Pool:    resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1},
		Devices: []resourcev1.Device{{Name: "fpga-0"}},
	}}, metav1.CreateOptions{})
	_, claimErr := api.ResourceClaims(h.Namespace).Create(ctx, &resourcev1.ResourceClaim{ObjectMeta: name, Spec: resourcev1.ResourceClaimSpec{
		Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
			{Name: "one", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: name.Name}},
		}},
	}}, metav1.CreateOptions{})
	h.Must(errors.Join(classErr, sliceErr, claimErr))
	return claiming(name.Name)
}

func claiming(claim string) *v1.Pod {
	pod := pods.New("with-claim", pods.App("app"))
	pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "device", ResourceClaimName: &claim}}
	return pod
}

func TestTheSchedulerFollowsItsServerThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{EmulatedVersion: "1.34"})
	node := h.AddNode(harness.Zones(5, 5))
	h.StartUpdater(node)
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{})
	wantEmulation(h, scheduler, "1.34", true, "server")
	// Kubernetes sets this metric in an init function, so internal/version has to come before that one.
	h.WaitMetric(scheduler, 1, "kubernetes_build_info", `major="1"`, `minor="37"`)
	h.WaitRunning(h.Create(pods.Pinned("before", 4)))
	h.WaitUnschedulable(h.Create(pods.Pinned("too-wide", 6)))

	h.WaitBound(h.Create(withClaim(h, node.Name)))
	claim, err := h.Client.ResourceV1().ResourceClaims(h.Namespace).Get(t.Context(), "fpga", metav1.GetOptions{})
	h.Must(err)
	if claim.Status.Allocation == nil {
		t.Error("a pod was bound without its device")
	}

	h.Must(h.Upgrade(t.Context(), "1.35"))
	h.WaitLog(scheduler, `"Exiting, to be restarted for the API server's new version" was="1.34" now="1.35"`)
	restartOnceExited(h, scheduler)
	wantEmulation(h, scheduler, "1.35", true, "server")
	h.WaitRunning(h.Create(pods.Pinned("after", 4)))
}

func TestBefore134TheSchedulerDoesWithoutDRA(t *testing.T) {
	t.Parallel()
	// A real 1.32 API server drops a pod's claims unless it has the beta API.
	h := harness.Own(t, sandbox.Options{APIServerFlags: []string{"--feature-gates=DynamicResourceAllocation=true", "--runtime-config=api/beta=true"}})
	h.StartUpdater(h.AddNode(harness.Zones(5, 5)))
	proxy := posingAs(h, "v1.33.5-eks-3025e55")
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{
		Kubeconfig: proxy.Kubeconfig, Flags: []string{"--feature-gates=kube:SchedulerAsyncPreemption=false"},
	})
	wantEmulation(h, scheduler, "1.34", false, "server")
	h.WaitMetric(scheduler, 0, "kubernetes_feature_enabled", `name="SchedulerAsyncPreemption"`)
	h.WaitRunning(h.Create(pods.Pinned("plain", 4)))
	if message := h.WaitUnschedulable(h.Create(claiming("fpga"))); !strings.Contains(message, "claims") {
		t.Errorf("a pod with a claim waits with %q", message)
	}
	for _, request := range proxy.Requests() {
		if strings.Contains(request.Path, resourcev1.GroupName) {
			t.Errorf("the scheduler made the request %s", request)
		}
	}
}

func TestTheSchedulerWaitsForAServerThatIsAway(t *testing.T) {
	h := harness.Parallel(t)
	h.StartUpdater(h.AddNode(harness.Zones(5, 5)))
	proxy := h.Proxy()
	proxy.Outage()
	scheduler := h.Adopt(h.RunScheduler(sandbox.SchedulerOptions{Name: h.SchedulerName, Kubeconfig: proxy.Kubeconfig}))
	h.WaitLog(scheduler, "Waiting for the API server to tell its version")
	h.WaitLog(scheduler, "currently unable to handle the request")
	proxy.Intercept(nil)
	h.WaitRunning(h.Create(pods.Pinned("a", 4)))
}

func TestTheSchedulerRefusesAServerThatIsTooOld(t *testing.T) {
	h := harness.Parallel(t)
	scheduler := h.Adopt(h.RunScheduler(sandbox.SchedulerOptions{Kubeconfig: posingAs(h, "v1.31.14").Kubeconfig}))
	wantFailure(h, scheduler, "the API server is Kubernetes 1.31, and numafit's scheduler needs 1.32 or later")
}

func TestTheUsersOwnVersionWins(t *testing.T) {
	h := harness.Parallel(t)
	proxy := posingAs(h, "v1.31.14")
	scheduler := h.Adopt(h.RunScheduler(sandbox.SchedulerOptions{Kubeconfig: proxy.Kubeconfig, Flags: []string{"--emulated-version=1.35"}}))
	wantEmulation(h, scheduler, "1.35", true, "flag")
	if slices.ContainsFunc(proxy.Requests(), func(r sandbox.Request) bool { return r.Path == "/version" }) {
		t.Error("the scheduler asked for the server's version")
	}
}

func TestPrintingNeedsNoServer(t *testing.T) {
	h := harness.Parallel(t)
	proxy := h.Proxy()
	proxy.Outage()
	for flag, want := range map[string]string{"--version": "Kubernetes v1.", "--write-config-to=/dev/stdout": "kind: KubeSchedulerConfiguration"} {
		h.WaitLog(h.Adopt(h.RunScheduler(sandbox.SchedulerOptions{Kubeconfig: proxy.Kubeconfig, Flags: []string{flag}})), want)
	}
}
