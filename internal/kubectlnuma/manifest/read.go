// Package manifest reads Kubernetes objects from files as people save them:
// YAML or JSON, lists or several documents, from any editor or shell. Every
// error names the file, the line and the cause.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize bounds a file, since parsing takes many times its size in memory.
const maxFileSize = 64 << 20

var errTooLarge = fmt.Errorf("larger than %d MiB; save fewer objects in each file", maxFileSize>>20)

// Read returns the objects in paths, with lists flattened. A path is a file,
// a folder of .yaml, .yml and .json files, or "-" for stdin.
func Read(paths []string, stdin io.Reader) ([]Object, error) {
	var all []Object
	for _, path := range paths {
		files, err := expand(path)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			objects, err := readFile(file, stdin)
			if err != nil {
				return nil, err
			}
			all = append(all, objects...)
		}
	}
	return all, nil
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

func readFile(path string, stdin io.Reader) ([]Object, error) {
	if path == "-" {
		return parse("stdin", stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	return parse(path, f)
}

func parse(file string, r io.Reader) ([]Object, error) {
	text, err := readText(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	documents, err := parseDocuments(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(documents) == 0 {
		return nil, fmt.Errorf("%s: the file is empty", file)
	}
	var objects []Object
	for _, document := range documents {
		if objects, err = appendObjects(objects, Object{file: file, node: document}); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// readText returns UTF-8 with no byte order marks and Unix line ends.
func readText(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, errTooLarge
	}

	// Windows PowerShell redirects output as UTF-16. A file starts with ASCII,
	// so a zero byte gives that away even with no byte order mark. Bytes of
	// other encodings are replaced; they can only be in comments and free text.
	fallback := unicode.UTF8
	switch bytes.IndexByte(data[:min(len(data), 2)], 0) {
	case 0:
		fallback = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case 1:
		fallback = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(fallback.NewDecoder()), data); err != nil {
		return nil, err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("not text in UTF-8 or UTF-16")
	}

	// Files that were joined have a byte order mark in the middle.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(bytes.ToValidUTF8(data, []byte("\ufffd"))))
	return []byte(strings.TrimSuffix(text, "\x1a")), nil
}
