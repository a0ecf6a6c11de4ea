//go:build e2e

// Package e2e tests numafit against a real kubelet with real containers, in a QEMU guest.
// Run it with `make e2e`.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/numafit/numafit/test/e2e/guest"
	"github.com/numafit/numafit/test/integration/harness"
)

// isolatedVariable is set for the copy of this program that runs the tests.
const isolatedVariable = "NUMAFIT_E2E_ISOLATED"

var parts = guest.Parts(filepath.Join(harness.Bin(), "e2e"))

func TestMain(m *testing.M) {
	var err error
	if os.Getenv(isolatedVariable) == "" {
		err = runIsolated()
	} else if err = raiseLoopback(); err == nil {
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
}

// runIsolated does all that needs the network, and then runs this program again in a network
// namespace that has only loopback. Its files go with it, also after Ctrl-C.
func runIsolated() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := parts.Prepare(ctx); err != nil {
		return err
	}
	tmp, err := os.MkdirTemp("", "numafit-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tmp)

	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "TMPDIR="+tmp)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		// The user namespace lets an ordinary user own the network one, and the guest's files.
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	// Pdeathsig follows the thread that starts the child.
	runtime.LockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making user and network namespaces, which this system may forbid: %w", err)
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("the tests ended with %w", err)
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq("lo")
	if err == nil {
		request.SetUint16(unix.IFF_UP)
		err = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
	}
	return errors.Join(err, unix.Close(socket))
}
