package updater

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/podfingerprint"
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// withMemory is two zones of 8 CPUs, with 63 and 64 GiB allocatable under the static memory policy.
func withMemory() sandbox.NodeSpec {
	spec := harness.Zones(8, 8)
	spec.Config.MemoryPolicy = kubelet.MemoryStatic
	return spec
}

func bigInit() *v1.Pod {
	return pods.New("big-init", pods.Init("init", pods.CPU(6)), pods.App("app", pods.CPU(2)))
}

func TestAFractionalContainerHoldsMemoryAndNoCPU(t *testing.T) {
	f := setUp(t, withMemory())
	f.start()
	pod := f.run(pods.New("mixed",
		pods.App("pinned", pods.CPU(4), pods.Memory("2Gi")),
		pods.App("shared", pods.Amount("cpu", "500m"), pods.Memory("1Gi"))))
	f.waitReported(pod)
	f.waitFree("cpu", 4, 8)
	f.waitFree("memory", 60*kubelet.GiB, 64*kubelet.GiB)
}

func TestAnInitContainerKeepsItsCPUs(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	f.start()
	f.waitReported(f.run(bigInit()))
	f.waitFree("cpu", int64(f.node.Kubelet.FreeCPUs().Size()-8), 8)
	if free := f.node.Kubelet.FreeCPUs().Size(); free > 10 {
		t.Errorf("the kubelet has %d free CPUs, so the case shows nothing", free)
	}
}

func TestAPodsEndIsPublishedThoughNoCheckpointChanges(t *testing.T) {
	for name, end := range map[string]func(fixture, *v1.Pod){
		"deleted":          func(f fixture, pod *v1.Pod) { f.Delete(pod) },
		"deleted by force": func(f fixture, pod *v1.Pod) { f.Must(f.ForceDelete(f.T.Context(), pod)) },
		"completed":        func(f fixture, pod *v1.Pod) { f.Must(f.node.Complete(pod)) },
	} {
		t.Run(name, func(t *testing.T) {
			spec := withMemory()
			spec.Machine.Devices = kubelet.DevicesPerZone(pods.GPU, 1, 1)
			f := setUp(t, spec)
			f.start()
			pod := f.run(pods.New("only", pods.App("app", pods.CPU(4), pods.GPUs(1))))
			f.waitReported(pod)
			end(f, pod)
			f.waitReported()
			f.waitFree("cpu", 8, 8)
			f.waitFree(pods.GPU, 1, 1)
			f.waitFree("memory", 63*kubelet.GiB, 64*kubelet.GiB)
		})
	}
}

func TestAForceDeletedPodStaysChargedUntilTheKubeletDropsIt(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	f.start()
	pod := f.run(pods.Pinned("a", 4))
	f.waitReported(pod)
	f.node.Pause()
	f.Must(f.ForceDelete(t.Context(), pod))
	f.waitReported()
	f.waitFree("cpu", 4, 8)
	f.node.Resume()
	f.waitFree("cpu", 8, 8)
}

func TestAListedPodIsLeftOutUntilItIsAdmitted(t *testing.T) {
	spec := harness.Zones(8, 8)
	spec.AdmitDelay = time.Hour
	f := setUp(t, spec)
	p := f.start("-sleep-interval=50ms")
	pod := f.Create(pods.Pinned("waiting", 4, pods.OnNode(f.node.Name)))
	f.Eventually(func() error {
		if len(f.node.Kubelet.Pods()) == 0 {
			return fmt.Errorf("the kubelet does not list %s", pod.Name)
		}
		return nil
	})
	f.waitScans(p, 3)
	f.waitReported()
	f.waitFree("cpu", 8, 8)
	f.waitFor(func(s *nrt.Snapshot) error { return podfingerprint.NewFingerprint(0).Check(s.Fingerprint) })
}

func TestAStaticPodIsReportedByItsConfigHash(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	f.start()
	static := pods.Pinned("static", 2)
	static.Namespace = f.Namespace
	_, err := f.node.AddStaticPod(t.Context(), static)
	f.Must(err)
	f.waitReported(static)
	f.waitFor(func(s *nrt.Snapshot) error {
		if !s.Pods[0].Static {
			return fmt.Errorf("pod %s is not marked static", s.Pods[0].UID)
		}
		return nil
	})
}

func TestOddDevicesAndZones(t *testing.T) {
	const stray, shared = "example.com/stray", "example.com/shared"
	spec := withMemory()
	spec.Machine.Zones[0].HugePages = map[int64]int{2 * kubelet.MiB: 4}
	spec.Machine.Devices = append(kubelet.Devices(stray, 1, 7), kubelet.Devices(shared, 1, 0, 1)...)
	f := setUp(t, spec)
	f.Must(os.RemoveAll(filepath.Join(f.node.Kubelet.SysfsDir(), "devices/system/node/node1/hugepages")))
	f.start()
	f.waitFree(shared, 1, 1)
	f.waitReported(f.run(pods.New("a", pods.App("app", pods.Count(shared, 1)))))
	f.waitFree(shared, 0, 0)
	if zones := f.object().Zones; len(zones) != 2 {
		t.Errorf("got %d zones, want 2", len(zones))
	}
}

func TestAPCIDeviceThatComesLaterIsPublished(t *testing.T) {
	f := setUp(t, withMemory())
	later, sysfs := f.node.Machine, t.TempDir()
	later.PCI = []kubelet.PCIDevice{{Address: "0000:9a:00.1", Root: "pci0000:97", Zone: 1}}
	f.start("-pci-sysfs="+sysfs, "-sleep-interval=50ms")
	f.waitReported(f.run(pods.Pinned("a", 2)))
	f.Must(os.CopyFS(sysfs, later.Sysfs()))
	f.Eventually(func() error {
		if got := fmt.Sprint(f.object().Zones[1].Attributes); !strings.Contains(got, "roots=0000:97 addresses=0000:9a:00.1") {
			return fmt.Errorf("zone 1 has the attributes %s", got)
		}
		return nil
	})
}

func TestWithoutCheckpointsItSaysWhatItLoses(t *testing.T) {
	f := setUp(t, withMemory())
	p := f.start("-kubelet-state-dir=")
	f.waitReported(f.run(pods.New("a", pods.App("app", pods.CPU(4), pods.Memory("3Gi")))))
	f.waitFree("cpu", 4, 8)
	f.waitFree("memory", 60*kubelet.GiB, 64*kubelet.GiB)
	f.wantLoggedOnce(p, "CPUs that init containers keep will look free")
}

func TestTheFingerprintIncludesEveryAdmittedPod(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	f.start()
	want := podfingerprint.NewFingerprint(2)
	f.Must(want.AddPod(f.run(pods.Pinned("pinned", 1))))
	f.Must(want.AddPod(f.run(pods.New("best-effort", pods.App("app")))))
	f.waitFor(func(s *nrt.Snapshot) error { return want.Check(s.Fingerprint) })
}

func TestANodeAtRestMakesNoRequest(t *testing.T) {
	f := setUp(t, harness.Zones(60, 60))
	all := f.Replicas(100, pods.Pinned("a", 1, pods.OnNode(f.node.Name)))
	f.WaitTally(sandbox.Tally{Admitted: 100})
	proxy := f.Proxy()
	p := f.start("-kubeconfig="+proxy.Kubeconfig, "-sleep-interval=20ms")
	f.waitReported(all...)
	for _, r := range proxy.Requests() {
		if filepath.Base(filepath.Dir(r.Path)) == "pods" || filepath.Base(r.Path) == "pods" && r.Query.Get("fieldSelector") != "spec.nodeName="+f.node.Name {
			t.Errorf("request %s is not for the node's pods as a whole", r)
		}
	}
	// On a busy machine the last requests of start-up can come late.
	f.Eventually(func() error {
		proxy.Reset()
		f.waitScans(p, 10)
		if requests := proxy.Requests(); len(requests) > 0 {
			return fmt.Errorf("ten scans made these requests: %v", requests)
		}
		return nil
	})
}

func TestScansStayWellInsideTheKubeletsRateLimit(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	socket := filepath.Join(filepath.Dir(f.node.Kubelet.Socket()), "counted.sock")
	listener, err := net.Listen("unix", socket)
	f.Must(err)
	var requests atomic.Int64
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		requests.Add(1)
		return next(ctx, request)
	}))
	api.RegisterPodResourcesListerServer(server, f.node.Kubelet.PodResources())
	go func() { _ = server.Serve(listener) }() // It fails only by being stopped.
	defer server.Stop()

	start := time.Now()
	f.waitScans(f.start("-podresources-socket="+socket, "-sleep-interval=1ms"), 20)
	// A slow machine can only lower the rate.
	if got, allowed := float64(requests.Load()), 8+30*time.Since(start).Seconds(); got > allowed {
		t.Errorf("made %v podresources requests, want at most %.0f", got, allowed)
	}
}
