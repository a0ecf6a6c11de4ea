// Package kubeletconfig reads the kubelet's settings from its config files or its /configz endpoint.
//
// A kubelet's configuration can hold credentials, so nothing here quotes any part of it but the settings
// that get published anyway.
package kubeletconfig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"

	kjson "sigs.k8s.io/json"

	"github.com/numafit/numafit/internal/input/textfile"
	"github.com/numafit/numafit/internal/nrt"
)

// The values of the managers' policies that decide whether they allocate anything.
const (
	CPUNone      = "none"
	CPUStatic    = "static"
	MemoryNone   = "None"
	MemoryStatic = "Static"
)

const configKind = "KubeletConfiguration"

// maxSize bounds each file, the result of merging them, and the reply of /configz. One with every field
// set has about 10 KiB.
const maxSize = 256 << 10

var errTooLarge = fmt.Errorf("too large: the limit is %d KiB", maxSize>>10)

func readText(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(r), maxSize+1))
	if len(text) > maxSize {
		return nil, errTooLarge
	}
	return text, err
}

// config is the part of a KubeletConfiguration that bears on admission.
type config struct {
	Kind            string            `json:"kind"`
	TopologyPolicy  string            `json:"topologyManagerPolicy"`
	TopologyScope   string            `json:"topologyManagerScope"`
	TopologyOptions map[string]scalar `json:"topologyManagerPolicyOptions"`
	CPUPolicy       string            `json:"cpuManagerPolicy"`
	CPUOptions      map[string]scalar `json:"cpuManagerPolicyOptions"`
	MemoryPolicy    string            `json:"memoryManagerPolicy"`
	FeatureGates    map[string]scalar `json:"featureGates"`
}

// scalar is a value that people write with or without quotes, such as true or 16.
type scalar struct {
	text  string
	valid bool
}

func (s *scalar) UnmarshalJSON(data []byte) error {
	s.valid = data[0] != '{' && data[0] != '[' && string(data) != "null"
	if data[0] == '"' {
		return json.Unmarshal(data, &s.text)
	}
	s.text = string(data)
	return nil
}

// decode matches keys by exact case, as the kubelet does.
func decode(document []byte, into any) error {
	err := kjson.UnmarshalCaseSensitivePreserveInts(document, into)
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err
	case wrong.Field == "":
		return errors.New(`expected "key: value" fields at the top level`)
	case wrong.Type.Kind() == reflect.String:
		return fmt.Errorf("%s must be a string", wrong.Field)
	}
	return fmt.Errorf(`%s must be a map of "name: value" entries`, wrong.Field)
}

// settings fills in the kubelet's defaults.
func (c *config) settings() (nrt.Kubelet, error) {
	k := nrt.Kubelet{
		TopologyPolicy: cmp.Or(c.TopologyPolicy, "none"),
		TopologyScope:  cmp.Or(c.TopologyScope, "container"),
		CPUPolicy:      cmp.Or(c.CPUPolicy, CPUNone),
		MemoryPolicy:   cmp.Or(c.MemoryPolicy, MemoryNone),
	}
	var topologyErr, cpuErr error
	k.TopologyOptions, topologyErr = options("topologyManagerPolicyOptions", c.TopologyOptions)
	k.CPUOptions, cpuErr = options("cpuManagerPolicyOptions", c.CPUOptions)
	if len(c.FeatureGates) > 0 {
		k.FeatureGates = make(map[string]bool, len(c.FeatureGates))
	}
	for name, value := range c.FeatureGates {
		on, err := strconv.ParseBool(value.text)
		if err != nil {
			return k, fmt.Errorf("featureGates: %.64q must be true or false", name)
		}
		k.FeatureGates[name] = on
	}
	return k, errors.Join(topologyErr, cpuErr)
}

func options(key string, entries map[string]scalar) (map[string]string, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	values := make(map[string]string, len(entries))
	for name, value := range entries {
		if !value.valid {
			return nil, fmt.Errorf("%s: %.64q must have a single value", key, name)
		}
		values[name] = value.text
	}
	return values, nil
}

// parse returns the settings in a whole configuration, or an error if no kubelet would start with it.
func parse(document []byte) (nrt.Kubelet, error) {
	var c config
	if err := decode(document, &c); err != nil {
		return nrt.Kubelet{}, err
	}
	if c.Kind != "" && c.Kind != configKind {
		return nrt.Kubelet{}, errors.New("kind must be " + configKind)
	}
	k, err := c.settings()
	return k, errors.Join(err,
		oneOf("topologyManagerPolicy", k.TopologyPolicy, "none", "best-effort", "restricted", "single-numa-node"),
		oneOf("topologyManagerScope", k.TopologyScope, "container", "pod"),
		oneOf("cpuManagerPolicy", k.CPUPolicy, CPUNone, CPUStatic),
		oneOf("memoryManagerPolicy", k.MemoryPolicy, MemoryNone, MemoryStatic))
}

func oneOf(key, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %.64q, and must be one of %s", key, value, strings.Join(allowed, ", "))
}
