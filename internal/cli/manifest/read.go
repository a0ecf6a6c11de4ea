// Package manifest reads Kubernetes objects from files: YAML or JSON, single
// objects, lists or several documents. Every error names the file, the object
// or line, and the cause.
package manifest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/input/textfile"
)

const (
	// maxParsedWhole bounds the text that is parsed in one piece, which takes many
	// times its size in memory.
	maxParsedWhole = 64 << 20
	// A file up to smallFile is parsed in one piece, unless it has manyDocuments,
	// for each of which a parser is set up.
	smallFile     = 1 << 20
	manyDocuments = 5000
	// maxFileSize is over twice what kubectl get -o json writes for 5,000 nodes and
	// 150,000 pods, even as UTF-16.
	maxFileSize = 16 << 30
)

var (
	errTooLarge       = fmt.Errorf("larger than %d GiB; save fewer objects in each file", maxFileSize>>30)
	errObjectTooLarge = fmt.Errorf("an object is larger than %d MiB, and is not a list as kubectl get writes it", maxParsedWhole>>20)
)

// Read calls visit for each object in paths, in order and with lists flattened,
// and stops at the first error. A path is a file, a folder of .yaml, .yml and
// .json files, or "-" for stdin.
func Read(paths []string, stdin io.Reader, visit func(*Object) error) error {
	templates := 0
	return (&Reader{Stdin: stdin, Decode: inOrder(func(o *Object) error {
		o.templates = &templates
		return visit(o)
	})}).Read(paths)
}

// Decoder handles an object in two steps. The Decoder itself is called for many
// objects at once, so it must change nothing that they share. The functions that
// it returns are called one by one, in the order of the objects.
type Decoder func(*Object) (keep func() error)

func inOrder(visit func(*Object) error) Decoder {
	return func(o *Object) func() error { return func() error { return visit(o) } }
}

// Reader is Read for a saved cluster, which may be very large and have any number of pods.
type Reader struct {
	Stdin  io.Reader
	Decode Decoder
	// Unused fields may be left empty and unchecked by Object.Decode and Object.Templates.
	Unused   []Unused
	Progress *term.Progress
}

// Read reads the paths, as the function Read does.
func (r *Reader) Read(paths []string) error {
	lean := leanOptions(r.Unused)
	for _, path := range paths {
		files, err := expand(path)
		if err != nil {
			return err
		}
		for _, name := range files {
			if err := r.readFile(&file{name: name, decode: r.Decode, lean: lean}); err != nil {
				return err
			}
		}
	}
	return nil
}

func expand(path string) ([]string, error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil // Opening the file reports any error.
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s: the folder has no .yaml, .yml or .json file", path)
	}
	return files, nil
}

func (r *Reader) readFile(f *file) error {
	if f.name == "-" {
		f.name = "stdin"
		return f.read(&meter{source: r.Stdin, name: f.name, progress: r.Progress})
	}
	content, err := os.Open(f.name)
	if err != nil {
		return err
	}
	defer content.Close()
	m := &meter{source: content, name: filepath.Base(f.name), progress: r.Progress}
	if info, err := content.Stat(); err == nil {
		m.size = info.Size()
	}
	if m.size > maxFileSize {
		return f.wrap(errTooLarge)
	}
	return f.read(m)
}

// meter shows how much of a file has been read, and refuses more than maxFileSize.
type meter struct {
	source   io.Reader
	name     string
	progress *term.Progress
	// size is 0 for a pipe.
	size, done int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	switch m.done += int64(n); {
	case m.done > maxFileSize:
		return 0, errTooLarge
	case m.size > 0:
		m.progress.Showf("Reading %s: %d of %d MiB", m.name, m.done>>20, m.size>>20)
	default:
		m.progress.Showf("Reading %s: %d MiB", m.name, m.done>>20)
	}
	return n, err
}

// file is the state of reading one file.
type file struct {
	name   string
	decode Decoder
	lean   jsonv2.Options
	// position counts objects, so that an error can point to one with no name.
	position int
	// taken is how many objects an earlier try at the file has kept.
	taken int
	// refused is set once the Decoder has refused an object.
	refused bool
}

func (f *file) wrap(err error) error { return fmt.Errorf("%s: %w", f.name, err) }

// keep calls what the Decoder returned for the next object.
func (f *file) keep(keep func() error) error {
	if f.position++; f.position <= f.taken {
		return nil
	}
	err := keep()
	f.refused = err != nil
	return err
}

func (f *file) read(r io.Reader) error {
	text := textfile.NewReader(bufio.NewReaderSize(r, 64<<10))
	head, err := io.ReadAll(io.LimitReader(text, maxParsedWhole+1))
	cut := cutterFor(head)
	switch {
	case err != nil:
		return f.wrap(err)
	case len(head) <= smallFile && bytes.Count(head, separator) < manyDocuments:
		return f.readWhole(head)
	case len(head) > maxParsedWhole:
		return f.readPieces(cut(io.MultiReader(bytes.NewReader(head), text)))
	}
	if err := f.readPieces(cut(bytes.NewReader(head))); f.refused || err == nil && f.position > 0 {
		return err
	}
	// Not all files can be cut: an alias may refer to another item, and a list's
	// items may leave their kind to a line at its end.
	f.taken, f.position = f.position, 0
	return f.readWhole(head)
}

func cutterFor(head []byte) func(io.Reader) cutter {
	if start := bytes.TrimSpace(head); len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		return cutJSON
	}
	return cutYAML
}

func (f *file) readWhole(text []byte) error {
	documents, err := textfile.Documents(text)
	if err != nil {
		return f.wrap(err)
	}
	if len(documents) == 0 {
		return fmt.Errorf("%s: the file is empty", f.name)
	}
	for _, document := range documents {
		if err := f.add(document, "", 0); err != nil {
			return err
		}
	}
	return nil
}
