package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/internal/input/textfile"
)

func (c *Config) readFile(path string) error {
	if path == "" {
		return nil
	}
	text, err := textfile.Read(path)
	// Any other missing file is an error: a mistyped path must not lift the restrictions.
	if errors.Is(err, os.ErrNotExist) && path == defaultFile {
		return nil
	}
	if err != nil {
		return fmt.Errorf("-config: %w", err)
	}
	return c.read(path, text)
}

// read lays the YAML documents of text over c, in order.
func (c *Config) read(source string, text []byte) error {
	documents, err := textfile.LenientDocuments(text)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	// nfd-master accepts repeated and unknown keys, and a file that works there has to work here.
	if _, err := textfile.Documents(text); err != nil {
		c.Warnings = append(c.Warnings, fmt.Sprintf("%s: %v", source, err))
	}
	for _, document := range documents {
		if err := yaml.Unmarshal(document, &c.File); err != nil {
			return fmt.Errorf("%s: %w", source, cause(err))
		}
		if err := yaml.UnmarshalStrict(document, new(File)); err != nil {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: %v", source, cause(err)))
		}
	}
	return nil
}

// cause strips what the YAML library adds to an error about converting to JSON, which users never see.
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
