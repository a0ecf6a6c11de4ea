package nodefeature

import (
	"maps"
	"slices"

	"k8s.io/utils/lru"
	nfd "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
)

const (
	sharedFeatures = 256
	sharedVariants = 16 // of each feature: about the kinds of node in a cluster
)

// Sharer makes the NodeFeatures of similar nodes share their equal parts. Most of
// a NodeFeature is the kernel's options and the CPU's flags, which most nodes have in
// common. It is safe for concurrent use.
type Sharer struct {
	flags, attributes *lru.Cache
}

// NewSharer returns a Sharer that remembers a bounded number of features.
func NewSharer() *Sharer {
	return &Sharer{lru.New(sharedFeatures), lru.New(sharedFeatures)}
}

// Share replaces elements of f with equal ones seen earlier. Nobody may write to them afterwards.
func (s *Sharer) Share(f *nfd.Features) {
	for name, set := range f.Flags {
		f.Flags[name] = nfd.FlagFeatureSet{Elements: share(s.flags, name, set.Elements)}
	}
	for name, set := range f.Attributes {
		f.Attributes[name] = nfd.AttributeFeatureSet{Elements: share(s.attributes, name, set.Elements)}
	}
}

func share[V comparable](seen *lru.Cache, feature string, elements map[string]V) map[string]V {
	if len(elements) == 0 {
		return elements // Nil and empty are equal, but NFD's matcher tells them apart.
	}
	stored, _ := seen.Get(feature)
	variants, _ := stored.([]map[string]V)
	for _, variant := range variants {
		if maps.Equal(variant, elements) {
			return variant
		}
	}
	seen.Add(feature, slices.Concat([]map[string]V{elements}, variants[:min(len(variants), sharedVariants-1)]))
	return elements
}
