package fleet

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
	"github.com/numafit/numafit/internal/placement/claims"
)

const (
	// maxResources and maxPools bound the values of the labels "resource" and "pool", which come from the nodes.
	maxResources, maxPools = 32, 64
	// otherPools stands for the pools beyond that. No node's label can have this value.
	otherPools = "(other)"
)

// Room sums up the nodes that have a valid NRT.
type Room struct {
	// Kubelets counts the nodes by their kubelet's version. The rest leaves cordoned nodes out.
	Kubelets map[numa.Version]int
	// Resources has the CPUs and each kind of device that zones hand out, and each DRA driver's devices.
	Resources map[string]Amount
	// Pools has the same by the value of Options.PoolLabel, if that is set.
	Pools map[string]map[string]Amount
	// Zones counts those that have CPUs or devices to hand out, and FreeZones those
	// of which no pod holds any. Memory does not count: small Guaranteed pods, such
	// as a DaemonSet's, hold some on nearly every node.
	Zones, FreeZones int
	// WholeNodes counts, for each resource, the nodes that have it and are all but empty.
	WholeNodes map[string]int
}

// Amount is in whole CPUs or devices. Free and Stranded are the sums of what kubectl numa capacity shows for its pools.
type Amount struct{ Allocatable, Free, Stranded int64 }

func (a Amount) plus(b Amount) Amount {
	return Amount{a.Allocatable + b.Allocatable, a.Free + b.Free, a.Stranded + b.Stranded}
}

// nodeRoom is one node's part of Room.
type nodeRoom struct {
	// These are what the rest follows from. revision is that of the node's DRA devices.
	node, totals *placement.Node
	revision     uint64

	// pool is equal for like nodes. label is the node's key in Room.Pools.
	pool, label      string
	resources        map[string]Amount
	zones, freeZones int
	slots            map[placement.ShapeKey]shapeSlots
}

// Room returns the current sums. It costs little for the nodes that have not
// changed since the last call.
func (f *Fleet) Room() Room {
	f.scraping.Lock()
	defer f.scraping.Unlock()
	sum := Room{Kubelets: map[numa.Version]int{}, Resources: map[string]Amount{}, Pools: map[string]map[string]Amount{}, WholeNodes: map[string]int{}}
	devices := f.devices()
	f.sim.Devices = devices
	rooms, poolOf := make(map[string]*nodeRoom, len(f.rooms)), make(map[string]string, len(f.rooms))
	open := map[string][]*nodeRoom{}
	for _, object := range f.nodeObjects() {
		view := f.options.View(object.Name)
		if view.Snapshot == nil {
			continue
		}
		r, totals, revision := f.rooms[object.Name], f.totalsOf(object), devices.Revision(object.Name)
		if r == nil || r.node.Object != object || r.totals != totals || r.node.View != view || r.revision != revision {
			r = measure(withView(totals, object, view), devices, r)
			r.totals, r.revision = totals, revision
		}
		rooms[object.Name], poolOf[object.Name] = r, r.pool
		if sum.Kubelets[view.Snapshot.Machine.Settings().Version]++; !object.Spec.Unschedulable {
			open[r.pool] = append(open[r.pool], r)
		}
	}
	f.rooms = rooms
	f.label(slices.Concat(slices.Collect(maps.Values(open))...), sum.Pools)

	census, deadline := f.census(poolOf), f.now().Add(strandingTime)
	for pool, like := range open {
		nodes := make([]*placement.Node, len(like))
		for i, r := range like {
			nodes[i] = r.node
			sum.add(r)
		}
		f.strand(&sum, like, census.ShapesFor(pool, nodes), func() bool { return f.now().Before(deadline) })
	}
	for _, name := range beyond(sum.Resources, maxResources, podinfo.CompareResourceNames) {
		delete(sum.Resources, name)
		for _, resources := range sum.Pools {
			delete(resources, name)
		}
	}
	return sum
}

// label gives each node its key in pools, and adds those keys.
func (f *Fleet) label(rooms []*nodeRoom, pools map[string]map[string]Amount) {
	if f.options.PoolLabel == "" {
		return
	}
	for _, r := range rooms {
		r.label = r.node.Object.Labels[f.options.PoolLabel]
		if pools[r.label] == nil {
			pools[r.label] = map[string]Amount{}
		}
	}
	for _, label := range beyond(pools, maxPools, strings.Compare) {
		delete(pools, label)
		pools[otherPools] = map[string]Amount{}
	}
	for _, r := range rooms {
		if pools[r.label] == nil {
			r.label = otherPools
		}
	}
}

// beyond returns the keys of a map that come after the first so many.
func beyond[V any](m map[string]V, limit int, compare func(a, b string) int) []string {
	return slices.SortedFunc(maps.Keys(m), compare)[min(limit, len(m)):]
}

func (sum *Room) add(r *nodeRoom) {
	sum.Zones, sum.FreeZones = sum.Zones+r.zones, sum.FreeZones+r.freeZones
	whole := r.isWhole()
	for name, amount := range r.resources {
		sum.Resources[name] = sum.Resources[name].plus(amount)
		if pool := sum.Pools[r.label]; pool != nil {
			pool[name] = pool[name].plus(amount)
		}
		if whole {
			sum.WholeNodes[name]++
		}
	}
}

// measure works out all but the slots, which it takes from earlier if there is one.
func measure(n *placement.Node, devices *claims.Devices, earlier *nodeRoom) *nodeRoom {
	own := devices.On(n)
	r := &nodeRoom{node: n, pool: n.PoolKey() + claims.PoolKey(own), resources: map[string]Amount{}, slots: map[placement.ShapeKey]shapeSlots{}}
	if earlier != nil {
		for key, slots := range earlier.slots {
			r.slots[key] = shapeSlots{slots.Slots, true}
		}
	}

	m, state, free := n.View.Snapshot.Machine, n.View.State(), n.Free()
	var useful, used numa.Mask
	for i := range m.NumResources() {
		resource, inZones := m.Resource(i), false
		if resource.Kind == numa.KindMemory {
			continue
		}
		for z := range m.NumZones() {
			inZones = inZones || m.Capacity(i, z) > 0
			if m.Allocatable(i, z) > 0 {
				useful |= numa.MaskOf(z)
			}
			if m.Available(state, i, z) < m.Allocatable(i, z) {
				used |= numa.MaskOf(z)
			}
		}
		// A node may stop offering a device that its zones still list.
		if allocatable, offered := n.Object.Status.Allocatable[v1.ResourceName(resource.Name)]; inZones && offered {
			r.resources[resource.Name] = Amount{Allocatable: allocatable.MilliValue() / 1000, Free: free[resource.Name]}
		}
	}
	for _, device := range own {
		var amount Amount
		if held := len(device.Claims) > 0; held {
			amount.Allocatable = 1
		} else if !device.Tainted {
			amount = Amount{Allocatable: 1, Free: 1}
		}
		r.resources[device.Pool.Driver] = r.resources[device.Pool.Driver].plus(amount)
		for z := 0; device.Zone != nil && z < m.NumZones(); z++ {
			if m.ZoneID(z) == *device.Zone && amount.Free < amount.Allocatable {
				used |= numa.MaskOf(z)
			}
		}
	}
	r.zones, r.freeZones = useful.Count(), (useful &^ used).Count()
	return r
}

// isWhole allows a tenth of each resource for the pods of DaemonSets.
func (r *nodeRoom) isWhole() bool {
	for _, amount := range r.resources {
		if 10*amount.Free < 9*amount.Allocatable {
			return false
		}
	}
	return true
}
