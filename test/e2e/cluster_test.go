//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/e2e/guest"
	"github.com/numafit/numafit/test/integration/harness"
)

const (
	// timeout bounds each wait. It allows for an emulated CPU on a loaded host.
	timeout = 5 * time.Minute
	// release names the chart's release and its namespace.
	release = "numafit"
	gpus    = 4
)

// cluster is the guest with numafit installed, as one test or subtest sees it.
type cluster struct {
	*harness.Harness
	guest *guest.Guest
	// scheduler runs on the host, with numafit's profile and the stock one.
	scheduler *sandbox.Process
	// controllers is kube-controller-manager.
	controllers *sandbox.Process
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{Harness: harness.Own(t, sandbox.Options{ControllerManager: true, ExtraIPs: []net.IP{guest.ServiceIP, net.ParseIP(guest.NodeIP)}})}
	c.Timeout = timeout
	began := time.Now()
	var err error
	c.guest, err = guest.Boot(t.Context(), c.Cluster, parts, filepath.Join(harness.Root(), "dist", "numafit-image-amd64.tar"))
	c.Must(err)
	t.Cleanup(c.keepLogs)
	t.Logf("booting the guest with -accel %s", c.guest.Accelerator)

	ca, _, _ := c.TLSFiles()
	c.controllers, err = c.Cluster.Run(sandbox.Command{Name: parts.ControllerManager(), Args: []string{
		"--kubeconfig=" + c.Kubeconfig, "--root-ca-file=" + ca, "--leader-elect=false", "--secure-port=0",
		// A slow guest is not a dead one.
		"--node-monitor-grace-period=" + timeout.String(),
	}})
	c.Must(err)
	c.scheduler, err = c.Cluster.StartScheduler(t.Context(), sandbox.SchedulerOptions{StockProfile: true})
	c.Must(err)
	// The other two programs join for one scenario only, to spare the emulated CPUs.
	c.installChart("--set=scheduler.enabled=false", "--set=controller.enabled=false")

	c.waitForNode()
	t.Logf("the node is ready after %v", time.Since(began).Round(time.Second))
	c.waitForComponent("updater")
	c.waitUntilIdle()
	t.Logf("the chart's updater has published it after %v", time.Since(began).Round(time.Second))
	return c
}

func (c *cluster) installChart(flags ...string) {
	c.T.Helper()
	c.output("tools/helm", append([]string{"upgrade", "--install", release, c.Manifest("chart"),
		"--namespace=" + release, "--create-namespace", "--set=updater.heartbeat=0s",
		// The updater reads these only when it cannot use /configz.
		"--set=updater.kubeletConfigDir=/etc/kubernetes/kubelet.conf.d",
	}, flags...)...)
}

// output runs a command from bin/ against the cluster, and returns what it prints.
func (c *cluster) output(name string, args ...string) []byte {
	c.T.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(c.T.Context(), filepath.Join(c.Bin, name), args...)
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + c.Kubeconfig, "HOME=" + c.Dir}, &stderr
	output, err := cmd.Output()
	if err != nil {
		c.T.Fatalf("%s %v: %v\n%s%s", name, args, err, output, &stderr)
	}
	return output
}

func (c *cluster) kubectlNUMA(into any, args ...string) {
	c.T.Helper()
	c.Must(json.Unmarshal(c.output("kubectl-numa", append(args, "--output=json")...), into))
}

func (c *cluster) waitForNode() {
	c.T.Helper()
	c.Eventually(func() error {
		if !c.guest.Running() {
			c.T.Fatalf("the guest has stopped:\n%s", c.guest.Tail(30))
		}
		node, err := c.Client.CoreV1().Nodes().Get(c.T.Context(), guest.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if n := node.Status.Allocatable.Name(pods.GPU, "").Value(); n != gpus || len(node.Spec.Taints) > 0 {
			return fmt.Errorf("the node has %d GPUs and the taints %v", n, node.Spec.Taints)
		}
		return nil
	})
}

func (c *cluster) list(namespace, selector string) []v1.Pod {
	c.T.Helper()
	list, err := c.Client.CoreV1().Pods(namespace).List(c.T.Context(), metav1.ListOptions{LabelSelector: selector})
	c.Must(err)
	return list.Items
}

// waitForComponent waits until one of the chart's programs passes its readiness probe.
func (c *cluster) waitForComponent(name string) {
	c.T.Helper()
	c.Eventually(func() error {
		found := c.list(release, "app.kubernetes.io/component="+name)
		if len(found) == 0 {
			return errors.New("there is no pod of the " + name)
		}
		if restarts(found) > 0 {
			c.T.Fatalf("the %s has been restarted: %+v", name, found[0].Status.ContainerStatuses)
		}
		if !podutil.IsPodReady(&found[0]) {
			return fmt.Errorf("the %s is not ready: %+v", name, found[0].Status)
		}
		return nil
	})
}

func restarts(list []v1.Pod) (n int32) {
	for _, pod := range list {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			n += status.RestartCount
		}
	}
	return n
}

// waitUntilIdle waits until the updater reports every CPU and GPU as free.
func (c *cluster) waitUntilIdle() {
	c.T.Helper()
	c.waitForCPUs(6, 8)
	c.WaitAvailable(guest.NodeName, pods.GPU, gpus/2, gpus/2)
}

func (c *cluster) waitForCPUs(free ...int64) {
	c.T.Helper()
	c.WaitAvailable(guest.NodeName, "cpu", free...)
}

// deletePods deletes the test's pods, and waits until the zones are free again.
func (c *cluster) deletePods() {
	c.T.Helper()
	c.Eventually(func() error {
		left := c.list(c.Namespace, "")
		// A waiting pod goes first, or it would start in the room of another only to be stopped.
		slices.SortFunc(left, func(a, b v1.Pod) int { return strings.Compare(a.Spec.NodeName, b.Spec.NodeName) })
		for _, pod := range left {
			if pod.DeletionTimestamp != nil {
				continue
			}
			if err := c.Client.CoreV1().Pods(c.Namespace).Delete(c.T.Context(), pod.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
		if len(left) > 0 {
			return fmt.Errorf("%d pods are left", len(left))
		}
		return nil
	})
	c.waitUntilIdle()
}

// keepLogs copies the host's and the guest's logs to where they outlive the test.
func (c *cluster) keepLogs() {
	dir := filepath.Join(string(parts), "logs")
	c.Must(errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)))
	logs := map[string]string{}
	for name, p := range map[string]*sandbox.Process{
		"console": c.guest.Process, "apiserver": c.ControlPlane, "controllers": c.controllers, "scheduler": c.scheduler,
	} {
		if p != nil {
			logs[name] = p.Log()
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for name, files := range map[string]string{
		"kubelet": "kubelet.log", "containerd": "containerd.log", "agent": "agent.log", "chart": "pods/" + release + "_*/*/*",
	} {
		text, err := c.guest.Shell(ctx, "tail -v -n +1 /var/log/"+files)
		if err != nil {
			text = err.Error()
		}
		logs[name] = text
	}
	for name, text := range logs {
		c.Must(os.WriteFile(filepath.Join(dir, name+".log"), []byte(text), 0o644))
	}
	c.T.Log("the logs are in", dir)
}
