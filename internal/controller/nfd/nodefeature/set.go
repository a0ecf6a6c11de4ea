package nodefeature

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
)

const backreferences = nfd.RuleBackrefDomain + "." + nfd.RuleBackrefFeature

// Set is the features of one node, and what the rules so far have added.
//
// NodeFeatures are large and rarely overlap, so a Set shares their elements
// with the cache. It never writes to a map of elements; it replaces the map.
type Set struct {
	features *nfd.Features
	// unfinished is set once a rule has returned ErrUnfinished.
	unfinished bool
}

// Merge joins NodeFeatures: later values win, and instances add up.
func Merge(objects []nfd.NodeFeature) *Set {
	f := nfd.NewFeatures()
	for i := range objects {
		in := &objects[i].Spec.Features
		for name, set := range in.Flags {
			f.Flags[name] = nfd.FlagFeatureSet{Elements: overlay(f.Flags[name].Elements, set.Elements)}
		}
		for name, set := range in.Attributes {
			f.Attributes[name] = nfd.AttributeFeatureSet{Elements: overlay(f.Attributes[name].Elements, set.Elements)}
		}
		for name, set := range in.Instances {
			if earlier, ok := f.Instances[name]; ok {
				set.Elements = slices.Concat(earlier.Elements, set.Elements)
			}
			f.Instances[name] = set
		}
	}
	return &Set{features: f}
}

// Unfinished reports whether the output of some rule so far is not known yet.
func (s *Set) Unfinished() bool { return s.unfinished }

// overlay returns the entries of both maps, and changes neither.
func overlay[V any](under, over map[string]V) map[string]V {
	switch {
	case under == nil:
		return over
	case len(over) == 0:
		return under
	}
	both := maps.Clone(under)
	maps.Copy(both, over)
	return both
}

// remember offers the output of a rule to later ones as the feature
// rule.matched. The feature exists from the first rule on, even if empty.
func (s *Set) remember(outputs ...map[string]string) {
	matched := s.features.Attributes[backreferences].Elements
	if matched == nil {
		matched = map[string]string{}
	}
	for _, output := range outputs {
		matched = overlay(matched, output)
	}
	s.features.Attributes[backreferences] = nfd.AttributeFeatureSet{Elements: matched}
}

// Resolve returns the attribute that a value of the form
// @domain.feature.element refers to, and any other value as it is.
func (s *Set) Resolve(value string) (string, error) {
	reference, ok := strings.CutPrefix(value, "@")
	if !ok {
		return value, nil
	}
	parts := strings.SplitN(reference, ".", 3)
	if len(parts) != 3 {
		return "", fmt.Errorf("%q is not of the form @domain.feature.element", value)
	}
	resolved, ok := s.features.Attributes[parts[0]+"."+parts[1]].Elements[parts[2]]
	if !ok {
		return "", fmt.Errorf("%q is not an attribute of the node", value)
	}
	return resolved, nil
}
