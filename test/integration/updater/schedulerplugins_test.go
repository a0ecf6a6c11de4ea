package updater

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

// schedulerPluginsVariable names a folder that has scheduler-plugins' kube-scheduler, as "scheduler".
const schedulerPluginsVariable = "NUMAFIT_SCHEDULER_PLUGINS"

const withOverreserveCache = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: topo-aware-scheduler
  plugins: {multiPoint: {enabled: [{name: NodeResourceTopologyMatch}]}}
  pluginConfig: [{name: NodeResourceTopologyMatch, args: {cacheResyncPeriodSeconds: 1}}]
`

func TestSchedulerPluginsFillsEveryZoneWithAHeartbeat(t *testing.T) {
	folder := os.Getenv(schedulerPluginsVariable)
	if folder == "" {
		t.Skip("set " + schedulerPluginsVariable + " to run this test")
	}
	h := harness.Own(t, sandbox.Options{})
	spec := harness.Zones(32, 32, 32, 32)
	spec.Config.MemoryPolicy = kubelet.MemoryStatic // That scheduler refuses a node whose zones list no memory.
	for range 6 {
		h.StartUpdater(h.AddNode(spec), "-heartbeat=10s")
	}
	config := filepath.Join(t.TempDir(), "config.yaml")
	h.Must(os.WriteFile(config, []byte(withOverreserveCache), 0o600))
	h.Bin = folder
	h.StartScheduler(sandbox.SchedulerOptions{ConfigFile: config})

	h.Replicas(60, pods.Pinned("burst", 12))
	h.WaitTally(sandbox.Tally{Admitted: 48, Unschedulable: 12})
}
