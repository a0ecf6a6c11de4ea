// Package exclude reads the excludeList of nfd-topology-updater's config file.
package exclude

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/numafit/numafit/internal/updater/textfile"
)

// Read returns the resources that the file excludes on a node, sorted. A missing file excludes none.
func Read(path, node string) ([]string, error) {
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	resources, err := parse(data, node)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return resources, nil
}

// bareStar finds the key for all nodes where it lacks its quotes. YAML would take it for an alias.
var bareStar = regexp.MustCompile(`(?m)^( +)\*( *:)`)

func parse(data []byte, node string) ([]string, error) {
	fields, err := textfile.Decode(bareStar.ReplaceAll(data, []byte(`$1"*"$2`)))
	if err != nil {
		return nil, err
	}
	var resources []string
	for key, value := range fields {
		// nfd-topology-updater takes the key in any case, and ignores all others.
		if !strings.EqualFold(key, "excludeList") || value == nil {
			continue
		}
		byNode, ok := value.(map[string]any)
		if !ok {
			return nil, errors.New(`excludeList must map node names, or "*", to lists of resources`)
		}
		for name, list := range byNode {
			names, ok := stringsOf(list)
			if !ok {
				return nil, fmt.Errorf("excludeList: the entry for %q must be a list of resource names, such as [memory]", name)
			}
			if name == "*" || name == node {
				resources = append(resources, names...)
			}
		}
	}
	slices.Sort(resources)
	return slices.Compact(resources), nil
}

func stringsOf(value any) ([]string, bool) {
	items, ok := value.([]any)
	names := make([]string, len(items))
	for i := range items {
		if names[i], ok = items[i].(string); !ok {
			break
		}
	}
	return names, ok || value == nil
}
