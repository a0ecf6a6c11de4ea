package demo_test

import (
	"os"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/claims"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestUpServesItsDevicesThroughDRA(t *testing.T) {
	if os.Getenv(sandbox.EmulatedVersionVariable)+os.Getenv(sandbox.ControlPlaneVariable) != "" {
		t.Skip("an older API server may not back extended resources with DRA")
	}
	host := harness.Parallel(t)
	up, h := bringUp(host, "--dra", "--nodes=1", "--devices="+pods.GPU+"=1:0")
	stock := pods.Scheduler("default-scheduler")
	_, err := h.Client.ResourceV1().ResourceClaimTemplates(h.Namespace).Create(t.Context(), claims.Template("gpu", claims.GPU.Request("gpu", 1)), metav1.CreateOptions{})
	h.Must(err)

	// With a device plugin the kubelet would reject this pod: the only GPU is in zone 0, which has 14 CPUs.
	first := h.WaitRunning(h.Create(pods.New("extended", pods.App("app", pods.CPU(16), pods.GPUs(1)), stock)))
	h.WaitLog(up, "default/extended on node-1 admitted; app has CPUs in zone 1, gpu-z0-0 in zone 0")

	second := h.Create(pods.Pinned("claim", 2, claims.FromTemplate("gpu", "gpu", "app"), stock))
	h.WaitUnschedulable(second)

	// A copy of the cluster has the GPU, and the pod that holds it.
	h.WaitAvailable("node-1", "cpu", 14, 0)
	kind := resourceapi.SchemeGroupVersion.WithResource
	path := save(h, kind("resourceslices"), kind("deviceclasses"), kind("resourceclaims"))
	upAgain, rebuilt := bringUp(host, "--from", path)
	host.WaitLog(upAgain, "Rebuilt 1 node with 1 running pod.\nIn another")
	third := rebuilt.Create(pods.New("third", pods.App("app", pods.CPU(2), pods.GPUs(1)), stock))
	rebuilt.WaitUnschedulable(third)
	annotate(rebuilt, first, "0s")
	host.WaitLog(upAgain, "default/third on node-1 admitted; app has CPUs in zone 0, gpu-z0-0 in zone 0")

	annotate(h, first, "0s")
	h.WaitRunning(second)
	h.WaitLog(up, "default/claim on node-1 admitted; app has CPUs in zone 0, gpu-z0-0 in zone 0")
}

func TestUpIsAKindOfMachine(t *testing.T) {
	if os.Getenv(sandbox.EmulatedVersionVariable)+os.Getenv(sandbox.ControlPlaneVariable) != "" {
		t.Skip("an older API server may not back extended resources with DRA")
	}
	host := harness.Parallel(t)
	// Zone 0 has 2 CPUs that are reserved. Under nps4 it has no GPU.
	for _, test := range []struct {
		machine string
		cpus    int
		want    string
	}{
		{"hgx", 112, "app has CPUs in zone 1, gpu-z1-0 in zone 1"},
		{"grace", 72, "app has CPUs in zone 1, gpu-z1-0 in zone 1"},
		{"nps4", 30, "would have a device in NUMA zone 1, and the pod's CPUs would be in zone 0"},
	} {
		up, h := bringUp(host, "--machine="+test.machine, "--nodes=1", "--dra-pci", "--plugin-args={claims: {alignment: Require}}")
		h.Create(pods.New("trainer", pods.App("app", pods.CPU(test.cpus), pods.Count("nvidia.com/gpu", 1))))
		host.WaitLog(up, test.want)
		host.Must(up.Stop(t.Context()))
	}
}
