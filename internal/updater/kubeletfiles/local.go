// Package kubeletfiles gives the updater what it needs of the kubelet's files, and nothing else of them.
//
// Those files lie beside the node's credentials, and the kubelet replaces them by renaming, so no mount can
// single them out. Under the chart, a container with no token and no port therefore mounts the kubelet's
// folder and runs Serve, and the updater asks it through a Client. Elsewhere the updater uses Local itself.
package kubeletfiles

import (
	"errors"
	"io/fs"
	"path/filepath"

	"k8s.io/client-go/util/cert"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/checkpoint"
	"github.com/numafit/numafit/internal/updater/kubeletconfig"
)

// PluginRegistry is the other folder, beside checkpoint.PluginDir, in which device plugins keep their sockets.
const PluginRegistry = "plugins_registry"

// Source is a Local or a Client.
type Source interface {
	// Checkpoints reads the checkpoints of the CPU, memory and device managers.
	Checkpoints() (checkpoint.Files, error)
	// Settings reads the config file. The rest of that file is left out, since it may hold credentials.
	Settings() (nrt.Kubelet, error)
	// Certificate returns, in DER, the serving certificate that the kubelet has made for itself, or nil if
	// there is none.
	Certificate() ([]byte, error)
}

// Local reads the files where this process has them mounted. Any of its paths may be empty.
type Local struct {
	// StateDir is the kubelet's root folder.
	StateDir string
	// DevicePluginDir is /var/lib/kubelet/device-plugins, which does not move with the root folder.
	DevicePluginDir string
	// ConfigFile and DropIns are the kubelet's --config and --config-dir.
	ConfigFile, DropIns string
	// WatchConfig says that an edit to those two calls for a scan.
	WatchConfig bool
}

// Checkpoints never fails: each file carries its own fault.
func (l *Local) Checkpoints() (checkpoint.Files, error) {
	return checkpoint.ReadFiles(l.StateDir, l.DevicePluginDir), nil
}

// Settings merges the drop-ins over the config file.
func (l *Local) Settings() (nrt.Kubelet, error) {
	return kubeletconfig.ReadFile(l.ConfigFile, l.DropIns)
}

// Certificate reads pki/kubelet.crt. Like the device plugins' folder, pki stays in /var/lib/kubelet unless
// the kubelet is told to move that too.
func (l *Local) Certificate() ([]byte, error) {
	var roots []string
	if l.StateDir != "" {
		roots = append(roots, l.StateDir)
	}
	if l.DevicePluginDir != "" {
		roots = append(roots, filepath.Dir(l.DevicePluginDir))
	}
	for _, root := range roots {
		switch chain, err := cert.CertsFromFile(filepath.Join(root, "pki", "kubelet.crt")); {
		case err == nil:
			return chain[0].Raw, nil
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return nil, nil
}

// Paths returns the files and folders whose changes call for a scan. Some may be empty.
func (l *Local) Paths() []string {
	var paths []string
	if l.WatchConfig {
		paths = append(paths, l.ConfigFile, l.DropIns)
	}
	if l.StateDir != "" {
		paths = append(paths, l.DevicePluginDir)
		for _, name := range []string{checkpoint.CPUFile, checkpoint.MemoryFile, checkpoint.PluginDir, PluginRegistry} {
			paths = append(paths, filepath.Join(l.StateDir, name))
		}
	}
	return paths
}
