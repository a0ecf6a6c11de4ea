package guest

import (
	"context"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

//go:embed files
var files embed.FS

// Parts is a folder with what is slow to get and is kept between runs: the unpacked Debian packages,
// the kubelet, kube-controller-manager and the agent.
type Parts string

func (p Parts) path(name string) string { return filepath.Join(string(p), name) }

// ControllerManager is the path of kube-controller-manager.
func (p Parts) ControllerManager() string { return p.path("kube-controller-manager") }

// Prepare checks the host, and fetches and builds what is missing. It may need the network.
func (p Parts) Prepare(ctx context.Context) error {
	if err := checkHost(); err != nil {
		return err
	}
	if _, err := os.Stat(p.path("packages")); err != nil {
		fmt.Println("Downloading the guest's Debian packages into", p)
		script, err := files.ReadFile("files/fetch.sh")
		if err != nil {
			return err
		}
		if _, err := run(ctx, "", "sh", "-c", string(script), "fetch.sh", p.path("packages")); err != nil {
			return fmt.Errorf("fetching the guest's packages: %w", err)
		}
	}

	fmt.Println("Building the kubelet and kube-controller-manager")
	version, err := run(ctx, "", "go", "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
	if err != nil {
		return err
	}
	_, err = run(ctx, "", "env", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-o", string(p)+"/",
		"-ldflags=-s -w -X k8s.io/component-base/version.gitVersion="+version,
		"k8s.io/kubernetes/cmd/kubelet", "k8s.io/kubernetes/cmd/kube-controller-manager",
		"github.com/numafit/numafit/test/e2e/agent")
	return err
}

func checkHost() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return fmt.Errorf("the guest needs a linux/amd64 host, not %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	// Debian leaves mkfs.ext4 off an ordinary user's path.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	var missing []string
	for _, need := range []struct{ program, debianPackage string }{
		{qemu, "qemu-system-x86"}, {"mkfs.ext4", "e2fsprogs"}, {"unshare", "util-linux"},
		{"apt-get", "apt"}, {"dpkg-deb", "dpkg"},
	} {
		if _, err := exec.LookPath(need.program); err != nil {
			missing = append(missing, need.debianPackage)
		}
	}
	if missing != nil {
		return fmt.Errorf("these Debian packages are missing: %s", strings.Join(missing, " "))
	}
	return nil
}

// run returns a program's standard output, trimmed.
func run(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", program, err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
