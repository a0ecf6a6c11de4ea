package kubeletfiles

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/cert"

	"github.com/numafit/numafit/internal/updater/checkpoint"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// serve returns a client once its watch is up, the changes that it sees, and a function that stops the server.
func serve(t *testing.T, files *Local, socket string) (*Client, <-chan string, func()) {
	client, changes := NewClient(socket), make(chan string, 100)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := Serve(ctx, files, socket); err != nil {
			t.Error(err)
			stop()
		}
	})
	err := wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) {
		_, err := client.Checkpoints()
		return err == nil, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	running.Go(func() { client.Watch(t.Context(), func(path string) { changes <- path }) })
	<-changes
	return client, changes, stop
}

func TestAClientGetsTheFilesAndNoCredential(t *testing.T) {
	const secret = "hunter2"
	root, fixed := t.TempDir(), t.TempDir()
	files := &Local{StateDir: root, DevicePluginDir: filepath.Join(fixed, checkpoint.PluginDir), ConfigFile: filepath.Join(root, "config.yaml")}
	chain, key, err := cert.GenerateSelfSignedCertKey("node", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(fixed, "pki", "kubelet.crt"), string(key)+string(chain))
	write(t, files.ConfigFile, "cpuManagerPolicy: static\nstaticPodURLHeader: {Key: ["+secret+"]}")
	write(t, filepath.Join(root, "kubeconfig"), secret)
	write(t, filepath.Join(root, checkpoint.CPUFile), "")
	write(t, filepath.Join(root, checkpoint.MemoryFile, "a folder"), "")
	write(t, filepath.Join(files.DevicePluginDir, checkpoint.DeviceFile), "{}")
	client, _, _ := serve(t, files, filepath.Join(t.TempDir(), "s"))

	got, err := client.Checkpoints()
	if diff := cmp.Diff(checkpoint.ReadFiles(root, files.DevicePluginDir), got); diff != "" || err != nil {
		t.Errorf("the checkpoints: error %v, difference %s", err, diff)
	}
	if settings, err := client.Settings(); settings.CPUPolicy != "static" || err != nil {
		t.Errorf("the settings are %+v, with the error %v", settings, err)
	}
	want, _ := cert.ParseCertsPEM(chain)
	if got, err := client.Certificate(); !cmp.Equal(got, want[0].Raw) || err != nil {
		t.Errorf("the certificate is not the first in the file: error %v", err)
	}
	for _, path := range []string{settingsPath, "/config.yaml", "/kubeconfig", filepath.Join(root, "kubeconfig")} {
		body, err := client.get(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		if text, _ := io.ReadAll(body); strings.Contains(string(text), secret) {
			t.Errorf("%s gives %s", path, text)
		}
		body.Close()
	}

	write(t, files.ConfigFile, "cpuManagerPolicy: wrong")
	if _, err := client.Settings(); err == nil || !strings.Contains(err.Error(), files.ConfigFile) || errors.Is(err, ErrNoAnswer) {
		t.Errorf("a bad config file gives the error %v", err)
	}
}

func TestAClientSeesChangesAndTheServersEnd(t *testing.T) {
	root, socket := t.TempDir(), filepath.Join(t.TempDir(), "s")
	// This is what a server that was killed leaves.
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	dead.SetUnlinkOnClose(false)
	dead.Close()
	client, changes, stop := serve(t, &Local{StateDir: root}, socket)
	await := func(want string) {
		for path := range changes {
			if path == want {
				return
			}
		}
	}

	// The folder is new, so the server has to add it to its watch.
	plugins := filepath.Join(root, checkpoint.PluginDir)
	write(t, filepath.Join(plugins, "first.sock"), "")
	await(plugins)
	write(t, filepath.Join(plugins, "second.sock"), "")
	await(filepath.Join(plugins, "second.sock"))

	stop()
	await("")
	if _, err := client.Checkpoints(); !errors.Is(err, ErrNoAnswer) {
		t.Errorf("with no server the error is %v", err)
	}
}
