package config

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

func (c *Config) readFile(path string) error {
	if path == "" {
		return nil
	}
	data, err := os.ReadFile(path)
	// Any other missing file is an error: a mistyped path must not lift the restrictions.
	if errors.Is(err, os.ErrNotExist) && path == defaultFile {
		return nil
	}
	if err != nil {
		return fmt.Errorf("-config: %w", err)
	}
	return c.read(path, data)
}

// read lays the YAML documents of data over c, in order.
func (c *Config) read(source string, data []byte) error {
	text := transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(transform.Nop))
	documents := utilyaml.NewYAMLReader(bufio.NewReader(text))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = yaml.Unmarshal(document, &c.File)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", source, cause(err))
		}
		// nfd-master accepts unknown keys, so a file that works there has to work here.
		if err := yaml.UnmarshalStrict(document, new(File)); err != nil {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: %v", source, cause(err)))
		}
	}
}

// cause drops the YAML library's account of its detour through JSON.
func cause(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s must be of type %s, not %s", cmp.Or(wrong.Field, "the document"), wrong.Type.Kind(), wrong.Value)
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// setKlogFlags applies the klog section, whose keys are flag names in camel case.
func (c *Config) setKlogFlags(fs *flag.FlagSet) error {
	names := map[string]string{}
	fs.VisitAll(func(f *flag.Flag) { names[strings.ReplaceAll(f.Name, "_", "")] = f.Name })

	for key, value := range c.Klog {
		name, known := names[strings.ToLower(key)]
		if !known {
			c.Warnings = append(c.Warnings, fmt.Sprintf("klog: unknown field %q", key))
			continue
		}
		text := fmt.Sprint(value)
		switch value := value.(type) {
		case nil:
			continue
		case float64:
			text = strconv.FormatFloat(value, 'f', -1, 64)
		}
		if err := fs.Set(name, text); err != nil {
			return fmt.Errorf("klog.%s: %w", key, err)
		}
	}
	return nil
}
