// Package kubeletconfig reads the kubelet's settings from its config files or its /configz endpoint.
//
// A kubelet's configuration can hold credentials, so nothing here quotes any part of it but the settings
// that get published anyway.
package kubeletconfig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/numafit/numafit/internal/nrt"
)

// The values of the managers' policies that decide whether they allocate anything.
const (
	CPUNone      = "none"
	CPUStatic    = "static"
	MemoryNone   = "None"
	MemoryStatic = "Static"
)

// fields is a KubeletConfiguration. Keys are matched by exact case, as the kubelet matches them.
type fields map[string]any

// settings picks the fields that bear on admission, and fills in the kubelet's defaults.
func (f fields) settings() (nrt.Kubelet, error) {
	var errs []error
	text := func(key, fallback string) string {
		value, ok := f[key].(string)
		if !ok && f[key] != nil {
			errs = append(errs, fmt.Errorf("%s must be a string", key))
		}
		return cmp.Or(value, fallback)
	}
	options := func(key string) map[string]string {
		values, err := f.options(key)
		errs = append(errs, err)
		return values
	}
	k := nrt.Kubelet{
		TopologyPolicy:  text("topologyManagerPolicy", "none"),
		TopologyScope:   text("topologyManagerScope", "container"),
		CPUPolicy:       text("cpuManagerPolicy", CPUNone),
		MemoryPolicy:    text("memoryManagerPolicy", MemoryNone),
		TopologyOptions: options("topologyManagerPolicyOptions"),
		CPUOptions:      options("cpuManagerPolicyOptions"),
	}
	for name, value := range options("featureGates") {
		on, err := strconv.ParseBool(value)
		if err != nil {
			errs = append(errs, fmt.Errorf("featureGates: %q must be true or false", name))
		}
		if k.FeatureGates == nil {
			k.FeatureGates = map[string]bool{}
		}
		k.FeatureGates[name] = on
	}
	return k, errors.Join(errs...)
}

// options reads a map of strings, whose values people often leave unquoted.
func (f fields) options(key string) (map[string]string, error) {
	entries, ok := f[key].(map[string]any)
	if !ok && f[key] != nil {
		return nil, fmt.Errorf(`%s must be a map of "name: value" entries`, key)
	}
	if len(entries) == 0 {
		return nil, nil
	}
	values := make(map[string]string, len(entries))
	for name, value := range entries {
		switch value.(type) {
		case string, bool, float64:
			values[name] = fmt.Sprint(value)
		default:
			return nil, fmt.Errorf("%s: %q must have a single value", key, name)
		}
	}
	return values, nil
}

// check refuses a file that no kubelet would start with.
func (f fields) check() error {
	if kind := f["kind"]; kind != nil && kind != "KubeletConfiguration" {
		return errors.New("kind must be KubeletConfiguration")
	}
	k, err := f.settings()
	return errors.Join(err,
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

// merge applies patch to target as a JSON merge patch: maps merge, null deletes, anything else replaces.
func merge(target, patch map[string]any) map[string]any {
	if target == nil {
		target = map[string]any{}
	}
	for key, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(target, key)
		case map[string]any:
			inner, _ := target[key].(map[string]any)
			target[key] = merge(inner, value)
		default:
			target[key] = value
		}
	}
	return target
}
