package kubeletconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/updater/textfile"
)

// ReadFile reads a kubelet's --config file and, unless dropIns is empty, merges its --config-dir over it.
func ReadFile(path, dropIns string) (nrt.Kubelet, error) {
	config, err := readFields(path, parseMain)
	if err != nil {
		return nrt.Kubelet{}, err
	}
	// The kubelet validates the result of the merge, so a drop-in may mend a value that is wrong before it.
	origin := path
	if dropIns != "" {
		// The final separator makes the walk enter a folder that is a symbolic link.
		err = filepath.WalkDir(dropIns+string(filepath.Separator), func(file string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || filepath.Ext(file) != ".conf" {
				return err
			}
			patch, err := readFields(file, parseDropIn)
			if err != nil {
				return err
			}
			wasValid := config.check() == nil
			if config = merge(config, patch); wasValid {
				origin = file
			}
			return nil
		})
		if err != nil {
			return nrt.Kubelet{}, err
		}
	}
	if err := config.check(); err != nil {
		return nrt.Kubelet{}, fmt.Errorf("%s: %w", origin, err)
	}
	return config.settings()
}

func readFields(path string, parse func([]byte) (fields, error)) (fields, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	f, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func parseMain(data []byte) (fields, error) {
	f, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	// A saved reply of /configz serves as well.
	if inner, ok := f[configzKey].(map[string]any); ok {
		f = inner
	}
	// Without this, an empty or unrelated file would read as a kubelet with every manager off.
	for _, key := range []string{"kind", "topologyManagerPolicy", "topologyManagerScope", "cpuManagerPolicy", "memoryManagerPolicy"} {
		if f[key] != nil {
			return f, nil
		}
	}
	if len(f) == 0 {
		return nil, errors.New("the file is empty")
	}
	return nil, errors.New("not a kubelet configuration: it lacks kind: KubeletConfiguration")
}

func parseDropIn(data []byte) (fields, error) {
	f, err := textfile.Decode(data)
	if err == nil && (f["apiVersion"] == nil || f["kind"] != "KubeletConfiguration") {
		err = errors.New("a drop-in needs an apiVersion and kind: KubeletConfiguration")
	}
	return f, err
}
