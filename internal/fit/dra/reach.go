package dra

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// A slice with no nodeName may still serve just one node, which it names by a
// selector. A cluster can have thousands of those, and a search needs only its node's.

type poolID struct{ driver, name string }

// sharedPool is the slices of one pool that have no nodeName, and the nodes that they serve.
type sharedPool struct {
	slices    []*resourceapi.ResourceSlice
	allNodes  bool
	names     []string
	selectors []*nodeaffinity.LazyErrorNodeSelector
}

func (inv *Inventory) indexShared() map[poolID]*sharedPool {
	pools := map[poolID]*sharedPool{}
	for _, slice := range inv.shared {
		spec := &slice.Spec
		id := poolID{spec.Driver, spec.Pool.Name}
		if pools[id] == nil {
			pools[id] = &sharedPool{}
		}
		pool := pools[id]
		pool.slices = append(pool.slices, slice)
		pool.serve(nil, spec.AllNodes, spec.NodeSelector)
		for i := range spec.Devices {
			device := &spec.Devices[i]
			pool.serve(device.NodeName, device.AllNodes, device.NodeSelector)
		}
	}
	return pools
}

func (p *sharedPool) serve(name *string, allNodes *bool, selector *v1.NodeSelector) {
	p.allNodes = p.allNodes || ptr.Deref(allNodes, false)
	if name != nil {
		p.names = append(p.names, *name)
	}
	if selector != nil {
		p.selectors = append(p.selectors, nodeaffinity.NewLazyErrorNodeSelector(selector))
	}
}

// serves is also true if a selector is invalid, so that the allocator reports that.
func (p *sharedPool) serves(node *v1.Node) bool {
	return p.allNodes || slices.Contains(p.names, node.Name) || slices.ContainsFunc(p.selectors, func(s *nodeaffinity.LazyErrorNodeSelector) bool {
		matches, err := s.Match(node)
		return matches || err != nil
	})
}

// Reachable returns the slices of every pool that has devices for a node.
func (inv *Inventory) Reachable(node *v1.Node) []*resourceapi.ResourceSlice {
	own := inv.ownSlices(node.Name)
	reachable := slices.Clip(own)
	for id, pool := range inv.sharedPools() {
		if pool.serves(node) || slices.ContainsFunc(own, id.has) {
			reachable = append(reachable, pool.slices...)
		}
	}
	return reachable
}

func (id poolID) has(slice *resourceapi.ResourceSlice) bool {
	return slice.Spec.Driver == id.driver && slice.Spec.Pool.Name == id.name
}
