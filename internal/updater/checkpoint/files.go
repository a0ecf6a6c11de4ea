package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// The names of the checkpoints, and of the folder that holds the one for devices.
const (
	CPUFile    = "cpu_manager_state"
	MemoryFile = "memory_manager_state"
	DeviceFile = "kubelet_internal_checkpoint"
	PluginDir  = "device-plugins"
)

// maxSize leaves room for the plugins' replies, which the device checkpoint keeps for every container.
const maxSize = 16 << 20

// Files is one reading of the checkpoints, before any parsing.
type Files struct {
	CPU, Memory, Devices File
	// DevicesAreCurrent says that the running kubelet has written the device checkpoint. A restarted one has
	// no healthy device until a plugin registers, and until then leaves its predecessor's file in place.
	DevicesAreCurrent bool
}

// File is one checkpoint. It is zero if there is no such file.
type File struct {
	Path string
	Data []byte
	// Fault says why the file cannot be read. It is text so that it can pass between processes.
	Fault string
}

// ReadFiles reads the checkpoints in a kubelet's root folder. If dir is empty there are none. The kubelet
// keeps the device checkpoint in the same place whatever its root folder, so fixedPluginDir, if set, is
// searched when dir has none.
func ReadFiles(dir, fixedPluginDir string) Files {
	if dir == "" {
		return Files{}
	}
	plugins := filepath.Join(dir, PluginDir)
	written, err := os.Stat(filepath.Join(plugins, DeviceFile))
	if err != nil && fixedPluginDir != "" {
		plugins = fixedPluginDir
		written, err = os.Stat(filepath.Join(plugins, DeviceFile))
	}
	// The device manager makes this socket when it starts.
	started, socketErr := os.Stat(filepath.Join(plugins, "kubelet.sock"))
	return Files{
		CPU:               readFile(filepath.Join(dir, CPUFile)),
		Memory:            readFile(filepath.Join(dir, MemoryFile)),
		Devices:           readFile(filepath.Join(plugins, DeviceFile)),
		DevicesAreCurrent: err == nil && (socketErr != nil || !written.ModTime().Before(started.ModTime())),
	}
}

func readFile(path string) File {
	switch data, err := read(path); {
	case errors.Is(err, fs.ErrNotExist):
		return File{}
	case err != nil:
		return File{Path: path, Fault: err.Error()}
	default:
		return File{Path: path, Data: data}
	}
}

func read(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: not a regular file", path)
	case info.Size() > maxSize:
		return nil, fmt.Errorf("%s: too large: the limit is %d MiB", path, maxSize>>20)
	}
	return os.ReadFile(path)
}
