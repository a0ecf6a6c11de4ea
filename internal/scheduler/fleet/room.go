package fleet

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/placement"
)

const (
	// maxResources bounds the values of the label "resource", which come from the nodes.
	maxResources = 32
	// strandingTime bounds the time that one call of Room spends on filling nodes
	// with pods. The nodes that it does not reach keep their last figure until the next.
	strandingTime = 500 * time.Millisecond
)

// Room sums up the nodes that have a valid NRT.
type Room struct {
	// Kubelets counts the nodes by their kubelet's version. The rest leaves cordoned nodes out.
	Kubelets map[numa.Version]int
	// Resources has the CPUs, and each kind of device, that zones hand out.
	Resources map[string]Amount
	// Zones counts those that have CPUs or devices to hand out, and FreeZones those
	// of which no pod holds any. Memory does not count: small Guaranteed pods, such
	// as a DaemonSet's, hold some on nearly every node.
	Zones, FreeZones int
	// WholeNodes counts, for each resource, the nodes that have it and are all but empty.
	WholeNodes map[string]int
}

// Amount is in whole CPUs or devices. Free and Stranded are as kubectl numa capacity
// shows them, the latter for the most common pinned pod that asks for the resource.
type Amount struct{ Allocatable, Free, Stranded int64 }

// nodeRoom is one node's part of Room.
type nodeRoom struct {
	// These are what the rest follows from.
	object *v1.Node
	totals *placement.Node
	view   *fit.NodeView

	resources        []nodeResource
	zones, freeZones int
}

type nodeResource struct {
	name string
	Amount
	// strandedFor is the pod that Stranded is up to date for, if any.
	strandedFor *placement.Pod
}

// Room returns the current sums. It costs little for the nodes that have not
// changed since the last call.
func (f *Fleet) Room() Room {
	f.scraping.Lock()
	defer f.scraping.Unlock()
	sum := Room{Kubelets: map[numa.Version]int{}, Resources: map[string]Amount{}, WholeNodes: map[string]int{}}
	rooms := make(map[string]*nodeRoom, len(f.rooms))
	for _, object := range f.nodeObjects() {
		view := f.options.View(object.Name)
		if view.Snapshot == nil {
			continue
		}
		if sum.Kubelets[view.Snapshot.Machine.Settings().Version]++; object.Spec.Unschedulable {
			continue
		}
		r, totals := f.rooms[object.Name], f.totalsOf(object)
		if r == nil || r.object != object || r.totals != totals || r.view != view {
			r = measure(object, totals, view, r)
		}
		rooms[object.Name] = r
	}
	f.rooms = rooms
	f.chooseTypical()

	deadline := f.now().Add(strandingTime)
	for _, r := range rooms {
		sum.Zones, sum.FreeZones = sum.Zones+r.zones, sum.FreeZones+r.freeZones
		if r.isStale(f.typical) && f.now().Before(deadline) {
			r.strand(f.typical)
		}
		whole := r.isWhole()
		for _, own := range r.resources {
			if whole {
				sum.WholeNodes[own.name]++
			}
			all := sum.Resources[own.name]
			sum.Resources[own.name] = Amount{all.Allocatable + own.Allocatable, all.Free + own.Free, all.Stranded + own.Stranded}
		}
	}
	keepFirst(sum.Resources, maxResources)
	return sum
}

// measure works out all but what is stranded, which it takes from earlier if there is one.
func measure(object *v1.Node, totals *placement.Node, view *fit.NodeView, earlier *nodeRoom) *nodeRoom {
	r := &nodeRoom{object: object, totals: totals, view: view}
	m, state, free := view.Snapshot.Machine, view.State(), withView(totals, object, view).Free()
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
		if allocatable, offered := object.Status.Allocatable[v1.ResourceName(resource.Name)]; inZones && offered {
			amount := Amount{Allocatable: allocatable.MilliValue() / 1000, Free: free[resource.Name], Stranded: earlier.stranded(resource.Name)}
			r.resources = append(r.resources, nodeResource{name: resource.Name, Amount: amount})
		}
	}
	r.zones, r.freeZones = useful.Count(), (useful &^ used).Count()
	return r
}

// isWhole allows a tenth of each resource for the pods of DaemonSets.
func (r *nodeRoom) isWhole() bool {
	return !slices.ContainsFunc(r.resources, func(own nodeResource) bool { return 10*own.Free < 9*own.Allocatable })
}

func (r *nodeRoom) stranded(name string) int64 {
	if r != nil {
		for _, own := range r.resources {
			if own.name == name {
				return own.Stranded
			}
		}
	}
	return 0
}

func (r *nodeRoom) isStale(typical map[string]*placement.Pod) bool {
	for _, own := range r.resources {
		if pod := typical[own.name]; own.strandedFor != pod || pod == nil && own.Stranded != 0 {
			return true
		}
	}
	return false
}

// strand works out what is stranded of each resource, for that resource's typical pod.
func (r *nodeRoom) strand(typical map[string]*placement.Pod) {
	n := withView(r.totals, r.object, r.view)
	for i := range r.resources {
		own := &r.resources[i]
		own.Stranded, own.strandedFor = 0, typical[own.name]
		if pod := own.strandedFor; pod != nil {
			slots, _ := pod.Slots(n)
			own.Stranded = pod.Stranded(slots)[own.name]
		}
	}
}
