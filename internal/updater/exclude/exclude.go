// Package exclude reads the excludeList of nfd-topology-updater's config file.
package exclude

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"

	"github.com/numafit/numafit/internal/input/textfile"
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

func parse(text []byte, node string) ([]string, error) {
	document, err := textfile.LenientDocument(bareStar.ReplaceAll(text, []byte(`$1"*"$2`)))
	if err != nil || document == nil {
		return nil, err
	}
	// Like nfd-topology-updater, this takes the key in any case and ignores all others.
	var file struct{ ExcludeList map[string]json.RawMessage }
	if json.Unmarshal(document, &file) != nil {
		return nil, errors.New(`the file must have the key excludeList, which must map node names, or "*", to lists of resources`)
	}
	var resources []string
	for name, entry := range file.ExcludeList {
		var names []string
		if json.Unmarshal(entry, &names) != nil || slices.Contains(names, "") {
			return nil, fmt.Errorf("excludeList: the entry for %.253q must be a list of resource names, such as [memory]", name)
		}
		if name == "*" || name == node {
			resources = append(resources, names...)
		}
	}
	slices.Sort(resources)
	return slices.Compact(resources), nil
}
