package kubeletconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/numafit/numafit/internal/input/textfile"
	"github.com/numafit/numafit/internal/nrt"
)

// ReadFile reads a kubelet's --config file and, unless dropIns is empty, merges its --config-dir over it. It
// follows mergeKubeletConfigurations in cmd/kubelet/app/server.go.
func ReadFile(path, dropIns string) (nrt.Kubelet, error) {
	merged, err := readDocument(path)
	if err != nil {
		return nrt.Kubelet{}, err
	}
	merged, err = mainConfig(merged)
	if err != nil {
		return nrt.Kubelet{}, fmt.Errorf("%s: %w", path, err)
	}
	// The kubelet validates only the result of the merge, so a drop-in may correct an earlier file. An error
	// names the file that made the configuration invalid.
	settings, invalid := parse(merged)
	origin := path
	if dropIns != "" {
		// The final separator makes the walk enter a folder that is a symbolic link.
		err = filepath.WalkDir(dropIns+string(filepath.Separator), func(file string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || filepath.Ext(file) != ".conf" {
				return err
			}
			dropIn, err := readDocument(file)
			if err != nil {
				return err
			}
			merged, err = merge(merged, dropIn)
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			if invalid == nil {
				origin = file
			}
			settings, invalid = parse(merged)
			return nil
		})
		if err != nil {
			return nrt.Kubelet{}, err
		}
	}
	if invalid != nil {
		return nrt.Kubelet{}, fmt.Errorf("%s: %w", origin, invalid)
	}
	return settings, nil
}

// readDocument returns a file's one document as JSON. Its errors name the file.
func readDocument(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := readText(f)
	if err == nil {
		text, err = toJSON(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

func toJSON(text []byte) ([]byte, error) {
	// Like the kubelet, this lets the last of two equal keys win.
	document, err := textfile.LenientDocument(text)
	switch {
	case err != nil:
		// A syntax error ends with a quote from the file, which may hold credentials.
		cause, _, quoted := strings.Cut(err.Error(), ", near ")
		if quoted {
			cause += " (look near that line for a tab, a no-break space or text that is not YAML)"
		}
		return nil, errors.New(cause)
	case document == nil:
		return nil, errors.New("the file is empty")
	case len(document) > maxSize:
		return nil, errTooLarge
	}
	return document, nil
}

// mainConfig returns the configuration in a --config file, or in a saved reply of /configz.
func mainConfig(document []byte) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := decode(document, &fields); err != nil {
		return nil, err
	}
	if inner := fields["kubeletconfig"]; inner != nil {
		document = inner
		if decode(document, &fields) != nil {
			return nil, errors.New(`kubeletconfig must be a map of "name: value" entries`)
		}
	}
	// Without this, an unrelated file would read as a kubelet with every manager off.
	for _, key := range []string{"kind", "topologyManagerPolicy", "topologyManagerScope", "cpuManagerPolicy", "memoryManagerPolicy"} {
		if fields[key] != nil {
			return document, nil
		}
	}
	return nil, errors.New("not a kubelet configuration: it lacks kind: " + configKind)
}

func merge(document, dropIn []byte) ([]byte, error) {
	var header struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
	}
	if decode(dropIn, &header) != nil || header.APIVersion == "" || header.Kind != configKind {
		return nil, errors.New("a drop-in needs an apiVersion and kind: " + configKind)
	}
	merged, err := jsonpatch.MergePatch(document, dropIn)
	if len(merged) > maxSize {
		return nil, fmt.Errorf("the merged configuration is %w", errTooLarge)
	}
	return merged, err
}
