package versions

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// serverWith starts a cluster whose API server has some flags, of which its schedulers are told nothing.
func serverWith(t *testing.T, flags ...string) *harness.Harness {
	t.Parallel()
	return harness.Own(t, sandbox.Options{EmulatedVersion: "1.37", APIServerFlags: flags})
}

func serverWithPodGroups(t *testing.T) *harness.Harness {
	return serverWith(t, "--feature-gates=GenericWorkload=true", "--runtime-config=scheduling.k8s.io/v1beta1=true")
}

func wantGate(h *harness.Harness, scheduler *sandbox.Process, name string, on float64) {
	h.T.Helper()
	h.WaitMetric(scheduler, on, "kubernetes_feature_enabled", `name="`+name+`"`)
}

// wantBatching fails if a gate has brought a plugin with which replicas cost far more.
func wantBatching(h *harness.Harness, scheduler *sandbox.Process) {
	h.T.Helper()
	if strings.Contains(scheduler.Log(), "Disabling signatures") {
		h.T.Error("the scheduler has turned batching off")
	}
}

// wantWholeGangs starts a gang of four on a node that holds three, and then adds room for the last.
func wantWholeGangs(h *harness.Harness) {
	h.T.Helper()
	h.StartUpdater(h.AddNode(harness.Zones(6, 8)))
	h.Replicas(4, pods.Pinned("member", 4, h.Gang("gang", 4, "")))
	h.WaitTally(sandbox.Tally{Unschedulable: 4})
	h.StartUpdater(h.AddNode(harness.Zones(4, 2)))
	h.WaitTally(sandbox.Tally{Admitted: 4})
}

func TestGangsAreHonouredWhereverPodGroupsAreServed(t *testing.T) {
	h := serverWithPodGroups(t)
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{})
	wantWholeGangs(h)
	wantBatching(h, scheduler)
}

func TestTheUserCanTurnGangsOff(t *testing.T) {
	h := serverWithPodGroups(t)
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{Flags: []string{"--feature-gates=GenericWorkload=false"}})
	wantGate(h, scheduler, "DynamicResourceAllocation", 1)
	wantGate(h, scheduler, "GenericWorkload", 0)
}

func TestWithoutTheRightToPodGroupsTheSchedulerRunsUntilItGetsIt(t *testing.T) {
	h := serverWithPodGroups(t)
	proxy := h.Proxy()
	proxy.Intercept(func(r sandbox.Request) int {
		if strings.HasSuffix(r.Path, "/podgroups") {
			return http.StatusForbidden
		}
		return 0
	})
	scheduler := h.StartScheduler(sandbox.SchedulerOptions{Kubeconfig: proxy.Kubeconfig})
	h.WaitLog(scheduler, "may not list podgroups")
	h.StartUpdater(h.AddNode(harness.Zones(1, 1)))
	h.Must(h.ForceDelete(t.Context(), h.WaitRunning(h.Create(pods.Pinned("plain", 1)))))

	proxy.Intercept(nil)
	h.WaitLog(scheduler, `"Exiting, to be restarted with gangs turned on or off" gangs=true`)
	restartOnceExited(h, scheduler)
	wantWholeGangs(h)
}

func TestGangsThatAreForcedOnNeedPodGroups(t *testing.T) {
	h := serverWith(t)
	scheduler := h.Adopt(h.RunScheduler(sandbox.SchedulerOptions{Flags: []string{"--feature-gates=GenericWorkload=true"}}))
	wantFailure(h, scheduler, "would wait forever: the API server does not serve podgroups")
}

// The server stands in for one of 1.38: it has that release's gates on, and its version.
func TestTheGatesOf138FollowTheServer(t *testing.T) {
	h := serverWith(t, "--feature-gates=DRAListTypeAttributes=true,DRAOptionalNodeOperations=true")
	spec := harness.Zones(8, 8)
	spec.Edit = func(node *v1.Node) { node.Status.DeclaredFeatures = []string{"DRAOptionalNodeOperations"} }
	node := h.AddNode(spec)
	h.StartUpdater(node)
	kubeconfig := posingAs(h, "v1.38.0").Kubeconfig
	ctx, api := t.Context(), h.Client.ResourceV1()

	// The devices have lists of zones, and need no driver on the node.
	devices := claims.GPU.Devices(1, 2)
	for _, device := range devices {
		device.Attributes[claims.ZoneAttribute] = resourcev1.DeviceAttribute{IntValues: []int64{*device.Attributes[claims.ZoneAttribute].IntValue}}
	}
	slice, claim := claims.GPU.Slices(node.Name, devices)[0], claims.New("pair", claims.GPU.Request("gpus", 2))
	slice.Spec.SkipNodeOperations = []resourcev1.SkipNodeOperation{resourcev1.SkipNodeOperationAll}
	claim.Spec.Devices.Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: new(resourcev1.FullyQualifiedName(claims.ZoneAttribute))}}
	_, classErr := api.DeviceClasses().Create(ctx, claims.GPU.Class(), metav1.CreateOptions{})
	_, sliceErr := api.ResourceSlices().Create(ctx, slice, metav1.CreateOptions{})
	_, claimErr := api.ResourceClaims(h.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	h.Must(errors.Join(classErr, sliceErr, claimErr))
	pod := h.Create(pods.Pinned("matching", 2, claims.Existing("gpus", claim.Name, "app")))

	overruled := h.StartScheduler(sandbox.SchedulerOptions{
		Kubeconfig: kubeconfig, Flags: []string{"--feature-gates=DRAListTypeAttributes=false,DRAOptionalNodeOperations=false"},
	})
	if message := h.WaitUnschedulable(pod); !strings.Contains(message, "DRAListTypeAttributes is off") || !strings.Contains(message, "DRAOptionalNodeOperations is off") {
		t.Errorf("with the gates forced off, the pod waits with %q", message)
	}
	overruled.Kill()

	scheduler := h.StartScheduler(sandbox.SchedulerOptions{Kubeconfig: kubeconfig})
	h.WaitBound(pod)
	wantBatching(h, scheduler)
}
