package updater

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func TestAnotherProcessCanReadTheKubeletsFiles(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	socket := "-kubelet-files-socket=" + filepath.Join(f.Dir, f.node.Name+".sock")
	// The updater is given paths that have nothing.
	p := f.launch(socket, "-kubelet-state-dir="+t.TempDir(), "-kubelet-config-uri=file://"+os.DevNull)
	f.waitUnready(p, "checkpoints")
	server := f.launch(socket, "-serve-kubelet-files")
	f.waitPolicy("single-numa-node")

	// Only the checkpoint shows the CPUs that the init container keeps.
	f.run(pods.Pinned("keeper", 2, pods.Init("init", pods.CPU(6))))
	f.waitFree("cpu", 2, 8)
	// Only the server's watch announces this.
	f.write(f.node.Kubelet.ConfigPath(), f.read(f.node.Kubelet.ConfigPath())+"topologyManagerPolicy: restricted\n")
	f.waitPolicy("restricted")

	// A server that is away is a fault, and is not taken for a kubelet with no checkpoints.
	server.Kill()
	f.waitUnready(p, "checkpoints")
	f.run(pods.Pinned("meanwhile", 1, pods.Init("init", pods.CPU(4))))
	f.waitGrowth(p, 1, "numafit_updater_scans_total", `result="error"`)
	f.waitFree("cpu", 2, 8)
	f.Must(server.Restart())
	f.waitFree("cpu", 2, 4)
	f.Must(p.WaitReady(t.Context()))
	f.Must(server.Stop(t.Context()))
}
