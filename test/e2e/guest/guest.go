// Package guest boots a QEMU machine of two NUMA zones, with containerd and the real kubelet, and
// joins it to a sandbox cluster. It has 16 CPUs, 3 GiB and 2 GPUs a zone: files/ has the rest.
package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/numafit/numafit/internal/sandbox"
)

const (
	// NodeName is the guest's name in the cluster.
	NodeName = "guest"
	// Image is a busybox image that the guest has.
	Image = "localhost/busybox:e2e"
	// NodeIP is the guest's address.
	NodeIP = "10.0.2.15"
	// HostIP is where the guest finds the host's loopback.
	HostIP = "10.0.2.2"

	qemu = "qemu-system-x86_64"
)

// ServiceIP is the address by which the guest and its pods reach the API server.
var ServiceIP = net.IPv4(10, 96, 0, 1)

// Guest is a running machine. It ends with its cluster.
type Guest struct {
	// Process is QEMU. Its log is the guest's console.
	*sandbox.Process
	// Accelerator is the value of QEMU's -accel.
	Accelerator string

	control string
}

// Boot starts the guest, with an image archive loaded into its containerd. It does not wait for it.
func Boot(ctx context.Context, c *sandbox.Cluster, parts Parts, imageArchive string) (*Guest, error) {
	dir := filepath.Join(c.Dir, "guest")
	if err := assemble(ctx, c, parts, imageArchive, dir); err != nil {
		return nil, fmt.Errorf("assembling the guest: %w", err)
	}
	server, err := url.Parse(c.Config.Host)
	if err != nil {
		return nil, err
	}
	port, err := sandbox.FreePort()
	if err != nil {
		return nil, err
	}
	program, err := exec.LookPath(qemu)
	if err != nil {
		return nil, err
	}
	g := &Guest{Accelerator: accelerator(ctx), control: fmt.Sprintf("127.0.0.1:%d", port)}
	args := append(hardware(), "-accel", g.Accelerator,
		"-kernel", filepath.Join(dir, "vmlinuz"), "-initrd", filepath.Join(dir, "initrd.cpio"),
		"-append", "console=ttyS0 quiet nowatchdog irqaffinity=0-1 mitigations=off panic=-1 API_SERVER="+net.JoinHostPort(HostIP, server.Port()),
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file="+strings.ReplaceAll(filepath.Join(dir, "disk.img"), ",", ",,"),
		"-device", "virtio-blk-pci,bus=pcie.0,drive=disk",
		"-netdev", "user,id=net,ipv6=off,hostfwd=tcp:"+g.control+"-:7000", "-device", "virtio-net-pci,bus=pcie.0,netdev=net,romfile=")
	g.Process, err = c.Run(sandbox.Command{Name: program, Args: args})
	return g, err
}

// accelerator returns KVM if it can give a guest the CPU that it needs, and emulation if not. Inside
// another virtual machine /dev/kvm may exist and still be of no use.
func accelerator(ctx context.Context) string {
	probe := exec.CommandContext(ctx, qemu, strings.Fields("-nodefaults -display none -S -monitor stdio -accel kvm -cpu Westmere,enforce")...)
	probe.Stdin = strings.NewReader("quit\n")
	if probe.Run() == nil {
		return "kvm"
	}
	return "tcg,thread=multi"
}

// hardware has two zones, each with a PCIe root of its own and a device under that.
func hardware() []string {
	return strings.Fields(`
		-nodefaults -display none -serial stdio -no-reboot -machine q35 -cpu Westmere
		-smp 16,sockets=2,cores=4,threads=2 -m 3G
		-object memory-backend-ram,id=zone0,size=1536M -numa node,nodeid=0,cpus=0-7,memdev=zone0
		-object memory-backend-ram,id=zone1,size=1536M -numa node,nodeid=1,cpus=8-15,memdev=zone1
		-numa dist,src=0,dst=1,val=21
		-device pxb-pcie,id=root0,bus=pcie.0,bus_nr=64,numa_node=0
		-device pcie-root-port,id=port0,bus=root0,chassis=1 -device pci-testdev,bus=port0
		-device pxb-pcie,id=root1,bus=pcie.0,bus_nr=128,numa_node=1
		-device pcie-root-port,id=port1,bus=root1,chassis=2 -device pci-testdev,bus=port1`)
}

func assemble(ctx context.Context, c *sandbox.Cluster, parts Parts, imageArchive, dir string) error {
	tree, err := fs.Sub(files, "files")
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, tree); err != nil {
		return err
	}
	if err := writeKubeconfig(c, filepath.Join(dir, "root/etc/kubernetes/kubeconfig")); err != nil {
		return err
	}
	_, err = run(ctx, dir, "sh", "assemble.sh", string(parts), parts.kubelet(), imageArchive)
	return err
}

func writeKubeconfig(c *sandbox.Cluster, path string) error {
	node, err := c.User("system:node:"+NodeName, "system:nodes")
	if err != nil {
		return err
	}
	config, err := clientcmd.LoadFromFile(node.Kubeconfig)
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + ServiceIP.String()
	}
	return clientcmd.WriteToFile(*config, path)
}

// Shell runs a script in the guest as root, and returns its output.
func (g *Guest) Shell(ctx context.Context, script string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+g.control, strings.NewReader(script))
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	output, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New("in the guest: " + string(output))
	}
	return string(output), err
}

// StopKubelet ends the kubelet, and keeps it down until StartKubelet.
func (g *Guest) StopKubelet(ctx context.Context) error {
	_, err := g.Shell(ctx, `
touch /run/kubelet.hold
old=$(cat /run/kubelet.pid)
kill "$old"
while [ -d "/proc/$old" ]; do sleep 0.2; done
`)
	return err
}

// StartKubelet lets the kubelet start again, with these lines of YAML laid over its configuration.
func (g *Guest) StartKubelet(ctx context.Context, settings ...string) error {
	_, err := g.Shell(ctx, `
cat >/etc/kubernetes/kubelet.conf.d/test.conf <<'END'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
`+strings.Join(settings, "\n")+`
END
rm /run/kubelet.hold
`)
	return err
}
