package dra

import (
	"maps"
	"slices"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"
)

const (
	// maxExpressions is how many compiled selectors are kept: those of the users'
	// classes and claims, and one of ours for each set of up to eight zones.
	maxExpressions = 320
	// maxAnswers is how many answers are kept: a few kinds of pod on each of 5,000 nodes.
	maxAnswers = 1 << 15
)

// Aligner holds what outlasts an Inventory. It is safe for concurrent use.
type Aligner struct {
	attributes  ZoneAttributes
	features    structured.Features
	expressions *cel.Cache
	answers     *lru.Cache
}

// NewAligner returns an Aligner. With no attributes it reads DefaultZoneAttributes.
func NewAligner(attributes ZoneAttributes, features structured.Features) *Aligner {
	if len(attributes) == 0 {
		attributes = DefaultZoneAttributes
	}
	return &Aligner{
		attributes: attributes, features: features, answers: lru.New(maxAnswers),
		expressions: cel.NewCache(maxExpressions, cel.Features{
			EnableConsumableCapacity: features.ConsumableCapacity, EnableListTypeAttributes: features.ListTypeAttributes,
		}),
	}
}

// Inventory is the cluster's devices at one moment. It is safe for concurrent use.
type Inventory struct {
	*Aligner
	classes   structured.DeviceClassLister
	allocated structured.AllocatedState

	all    []*resourceapi.ResourceSlice
	byNode map[string][]*resourceapi.ResourceSlice
	// shared has the slices that do not belong to one node.
	shared      []*resourceapi.ResourceSlice
	sharedPools func() map[poolID]*sharedPool
	classesKey  func() key
}

// Inventory indexes slices by node. It changes none of its arguments, and neither may the caller.
func (a *Aligner) Inventory(all []*resourceapi.ResourceSlice, classes structured.DeviceClassLister, allocated structured.AllocatedState) *Inventory {
	inv := &Inventory{Aligner: a, classes: classes, allocated: allocated, all: all, byNode: make(map[string][]*resourceapi.ResourceSlice, len(all))}
	for _, slice := range all {
		if node := ptr.Deref(slice.Spec.NodeName, ""); node != "" {
			inv.byNode[node] = append(inv.byNode[node], slice)
		} else {
			inv.shared = append(inv.shared, slice)
		}
	}
	inv.sharedPools, inv.classesKey = sync.OnceValue(inv.indexShared), sync.OnceValue(inv.keyOfClasses)
	return inv
}

// SlicesFor returns a node's own slices, and all that belong to no one node.
func (inv *Inventory) SlicesFor(nodeName string) []*resourceapi.ResourceSlice {
	return slices.Concat(inv.ownSlices(nodeName), inv.shared)
}

// ownSlices returns a node's slices. The allocator uses a pool only if it sees all
// of it, so for a pool that spans nodes, the other nodes' slices come too.
func (inv *Inventory) ownSlices(nodeName string) []*resourceapi.ResourceSlice {
	local := inv.byNode[nodeName]
	inPoolOf := func(a *resourceapi.ResourceSlice) func(*resourceapi.ResourceSlice) bool {
		return poolID{a.Spec.Driver, a.Spec.Pool.Name}.has
	}
	isPartial := func(slice *resourceapi.ResourceSlice) bool {
		missing := slice.Spec.Pool.ResourceSliceCount
		for _, other := range local {
			if inPoolOf(slice)(other) {
				missing--
			}
		}
		return missing > 0
	}
	if !slices.ContainsFunc(local, isPartial) {
		return local
	}
	return slices.DeleteFunc(slices.Clone(inv.all), func(slice *resourceapi.ResourceSlice) bool {
		return ptr.Deref(slice.Spec.NodeName, "") == "" || !slices.ContainsFunc(local, inPoolOf(slice))
	})
}

// Labelled returns copies of slices in which some devices have one more attribute,
// for a selector to go by. The copies never reach the API.
func Labelled(originals []*resourceapi.ResourceSlice, name resourceapi.QualifiedName,
	label func(*resourceapi.ResourceSlice, *resourceapi.Device) (value int, ok bool),
) []*resourceapi.ResourceSlice {
	copies := make([]*resourceapi.ResourceSlice, len(originals))
	for i, original := range originals {
		slice := *original
		slice.Spec.Devices = slices.Clone(slice.Spec.Devices)
		for k := range slice.Spec.Devices {
			device := &slice.Spec.Devices[k]
			if value, ok := label(original, device); ok {
				attributes := make(map[resourceapi.QualifiedName]resourceapi.DeviceAttribute, len(device.Attributes)+1)
				maps.Copy(attributes, device.Attributes)
				attributes[name] = resourceapi.DeviceAttribute{IntValue: new(int64(value))}
				device.Attributes = attributes
			}
		}
		copies[i] = &slice
	}
	return copies
}
