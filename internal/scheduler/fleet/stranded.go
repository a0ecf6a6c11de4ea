package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/numafit/numafit/internal/placement"
)

// strandingTime bounds the time that one call of Room spends on filling nodes
// with pods. The nodes that it does not reach keep their last figure until the next.
const strandingTime = 500 * time.Millisecond

// shapeSlots is a node's slots for one shape.
type shapeSlots struct {
	placement.Slots
	// stale is set if the node has changed since.
	stale bool
}

// census counts the pods as kubectl numa capacity does. pools has each node's.
func (f *Fleet) census(pools map[string]string) *placement.Census {
	census := f.sim.NewCensus()
	for _, name := range f.hostNames() {
		f.mu.Lock()
		if h := f.hosts[name]; h != nil {
			for i, pod := range h.pods {
				if h.shapes[i] == (placement.ShapeKey{}) {
					h.shapes[i] = f.sim.ShapeOf(pod)
				}
				census.Add(h.shapes[i], pod, pools[name])
			}
		}
		f.mu.Unlock()
	}

	f.mu.Lock()
	unbound := slices.Collect(maps.Values(f.unbound))
	f.mu.Unlock()
	for _, u := range unbound {
		if u.shape == (placement.ShapeKey{}) {
			u.shape = f.sim.ShapeOf(u.pod)
		}
		census.Add(u.shape, u.pod, "")
	}
	return census
}

func (f *Fleet) hostNames() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.hosts))
}

// strand adds to the sums what is stranded on like nodes: of each resource, the most for any of the shapes that count there.
func (f *Fleet) strand(sum *Room, rooms []*nodeRoom, shapes []*placement.Shape, mayWork func() bool) {
	most, mostByLabel := map[string]int64{}, map[string]map[string]int64{}
	for _, shape := range shapes {
		var all placement.Slots
		byLabel := map[string]placement.Slots{}
		for _, r := range rooms {
			own, known := r.slots[shape.Key]
			if (!known || own.stale) && mayWork() {
				// A search for devices that ran out of time has counted too few.
				if slots, _ := shape.Pod().Slots(r.node); mayWork() || !shape.Pod().HasClaims() {
					own = shapeSlots{Slots: slots}
					r.slots[shape.Key] = own
				}
			}
			all, byLabel[r.label] = all.Plus(own.Slots), byLabel[r.label].Plus(own.Slots)
		}
		for name, amount := range shape.Pod().Stranded(all) {
			if amount <= most[name] {
				continue
			}
			most[name], mostByLabel[name] = amount, map[string]int64{}
			for label, slots := range byLabel {
				mostByLabel[name][label] = shape.Pod().Stranded(slots)[name]
			}
		}
	}
	for name, amount := range most {
		addStranded(sum.Resources, name, amount)
		for label, amount := range mostByLabel[name] {
			addStranded(sum.Pools[label], name, amount)
		}
	}
	for _, r := range rooms {
		maps.DeleteFunc(r.slots, func(key placement.ShapeKey, _ shapeSlots) bool {
			return !slices.ContainsFunc(shapes, func(s *placement.Shape) bool { return s.Key == key })
		})
	}
}

// addStranded leaves out a resource that no zone hands out.
func addStranded(resources map[string]Amount, name string, stranded int64) {
	if amount, listed := resources[name]; listed {
		resources[name] = amount.plus(Amount{Stranded: stranded})
	}
}
