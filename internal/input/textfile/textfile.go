// Package textfile turns the files that people write into text, and text into
// YAML or JSON documents. All of numafit's programs read such files through it.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most text, in bytes, that Read and ReadAll return. It is all
// that a ConfigMap can hold. Parsing YAML can take 150 times the text's size in
// memory, so a higher limit would let one file exhaust a container's.
const MaxSize = 1 << 20

// ErrTooLarge is returned for input past MaxSize.
var ErrTooLarge = fmt.Errorf("too large: the limit is %d MiB", MaxSize>>20)

// NewReader returns the text of r as UTF-8 with no byte order mark. The input is
// UTF-8, or UTF-16 with a byte order mark, which is what Windows PowerShell writes.
// Where there is no mark, any other byte, such as Latin-1 in a comment, becomes U+FFFD.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}

// Read returns a file's text, as ReadAll does. Its errors name the file.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := ReadAll(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// ReadAll returns the text of r, as NewReader does, or ErrTooLarge.
func ReadAll(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(NewReader(r), MaxSize+1))
	if len(text) > MaxSize {
		return nil, ErrTooLarge
	}
	return text, err
}
