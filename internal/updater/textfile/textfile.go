// Package textfile reads the YAML and JSON files that people write.
package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	goyaml "go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

// MaxSize is the size in bytes past which a file is refused.
const MaxSize = 4 << 20

// Read returns a file's content. Its errors name the file.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := ReadAll(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// ReadAll reads r to its end, or until it has given more than MaxSize.
func ReadAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if len(data) > MaxSize {
		return nil, fmt.Errorf("too large: the limit is %d MiB", MaxSize>>20)
	}
	return data, err
}

// lineComment is a comment on a line of its own, as people put into JSON.
var lineComment = regexp.MustCompile(`(?m)^[ \t]*(//|#).*`)

// Decode returns the one mapping that data holds, with values as encoding/json gives them. The result is
// nil if there is nothing but comments and document markers.
func Decode(data []byte) (map[string]any, error) {
	// This drops a byte order mark, and converts from UTF-16 if the mark says so.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	// Not all JSON is YAML: the escape \/ and leading tabs are not.
	if bare := lineComment.ReplaceAll(data, nil); json.Valid(bare) {
		data = bare
	} else if data, err = toJSON(data); err != nil {
		return nil, err
	}
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return nil, err
	}
	fields, ok := value.(map[string]any)
	if !ok && value != nil {
		return nil, errors.New(`expected "key: value" fields at the top level`)
	}
	return fields, nil
}

// toJSON converts the only YAML document in data that is not empty.
func toJSON(data []byte) ([]byte, error) {
	var only any
	for decoder := goyaml.NewDecoder(bytes.NewReader(data)); ; {
		var document any
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			clean, err := goyaml.Marshal(only)
			if err != nil {
				return nil, err
			}
			return yaml.YAMLToJSON(clean)
		case err != nil:
			return nil, err
		case document != nil && only != nil:
			return nil, errors.New("expected one YAML document, and found several")
		case document != nil:
			only = document
		}
	}
}
