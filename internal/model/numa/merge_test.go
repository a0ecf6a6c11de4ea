package numa

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// TestSearchFindsWhatListingWould checks the hints and their merge on machines too
// large for the kubelet's own, which takes minutes on eight zones. The reference
// lists every hint and every intersection. It reads only the plain forms of the
// machine and the pod, so it shares no code with what it checks.
func TestSearchFindsWhatListingWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var v Verdict
	preferred := 0
	const rounds = 2000
	for round := range rounds {
		c := randomMerge(random)
		m := newMachine(t, c.spec)
		s, err := m.NewState(c.free)
		if err != nil {
			t.Fatal(err)
		}
		list := limits()
		for name, amount := range c.amounts {
			maps.Copy(list, limits(name, amount))
		}
		a := v.begin(m, &s, Compile(podOf(list)))
		a.Load(0)
		br := a.branches[0]
		a.chooseHint(br, 0)
		if want := c.merge(); br.hint != want || a.Work.Exhausted() {
			t.Fatalf("round %d: got %+v, want %+v, for %+v", round, br.hint, want, c)
		}
		if br.hint.Preferred {
			preferred++
		}
	}
	if preferred < rounds/20 || preferred > rounds*19/20 {
		t.Errorf("%d of %d merges were preferred: one kind is hardly tested", preferred, rounds)
	}
}

// mergeCase is one container on a best-effort machine that has 8 of everything in a zone.
type mergeCase struct {
	spec    Spec
	free    Free // its devices are in the order of spec.Devices
	amounts map[string]int
}

const nicName = "example.com/nic"

func randomMerge(random *rand.Rand) *mergeCase {
	zones := 5 + random.IntN(4)
	spec := counted(PolicyBestEffort, slices.Repeat([]int{8}, zones)...)
	spec.Settings.StaticMemory, spec.Settings.PreferClosest = random.IntN(3) > 0, random.IntN(2) == 0
	spec.Settings.Features.DeviceHintsOverAllZones = random.IntN(2) == 0
	free := Free{Zones: make([]ZoneFree, zones)}
	some := func(of int) int { return min(random.IntN(2*of), of) }
	addDevices := func(name string, on Mask) {
		spec.Devices = append(spec.Devices, DevicePool{Resource: name, Zones: on, Capacity: 8, Healthy: 8})
		free.Devices = append(free.Devices, DeviceCount{name, on, some(8)})
	}
	for z := range zones {
		spec.Zones[z].Memory = map[string]int64{memoryName: 8, hugePagesName: 8}
		for range zones {
			spec.Zones[z].Distances = append(spec.Zones[z].Distances, 10+random.IntN(3))
		}
		free.Zones[z] = ZoneFree{CPUs: some(8), Memory: map[string]int64{memoryName: 8, hugePagesName: 8}, Cells: MaskOf(z)}
		if random.IntN(5) == 0 {
			free.Zones[z].Memory[memoryName], free.Zones[z].Assignments = int64(some(8)), 1
			if z > 0 && free.Zones[z-1].Assignments == 0 && random.IntN(2) == 0 {
				free.Zones[z].Cells, free.Zones[z-1].Cells, free.Zones[z-1].Assignments = MaskOf(z-1, z), MaskOf(z-1, z), 1
			}
		}
		if z == 0 || random.IntN(4) > 0 {
			addDevices(gpuName, MaskOf(z))
		}
		addDevices(nicName, MaskOf(z, z/2))
	}
	width := random.IntN(4)
	amount := func() int { return 8*cmp.Or(random.IntN(8)/7*random.IntN(zones), width) + 1 + random.IntN(8) }
	amounts := map[string]int{cpuName: amount(), memoryName: amount()}
	for _, name := range []string{hugePagesName, gpuName, nicName} {
		if random.IntN(2) == 0 {
			amounts[name] = amount()
		}
	}
	return &mergeCase{spec, free, amounts}
}

func (c *mergeCase) allZones() Mask { return 1<<len(c.spec.Zones) - 1 }

// list returns a hint for each mask within the zones that has room. The preferred
// ones are as narrow as the narrowest mask that is large enough.
func (c *mergeCase) list(within Mask, isLargeEnough, hasRoom func(Mask) bool) (hints []Hint) {
	narrowest := MaxZones
	for zones := Mask(1); zones <= c.allZones(); zones++ {
		if zones&^within == 0 && isLargeEnough(zones) {
			narrowest = min(narrowest, zones.Count())
			if hasRoom(zones) {
				hints = append(hints, Hint{Zones: zones})
			}
		}
	}
	for i := range hints {
		hints[i].Preferred = hints[i].Zones.Count() == narrowest
	}
	return hints
}

func (c *mergeCase) cpuHints() []Hint {
	return c.list(c.allZones(), func(zones Mask) bool { return 8*zones.Count() >= c.amounts[cpuName] }, func(zones Mask) bool {
		free := 0
		for z := range zones.All() {
			free += c.free.Zones[z].CPUs
		}
		return free >= c.amounts[cpuName]
	})
}

func (c *mergeCase) memoryHints() []Hint {
	largest := max(c.amounts[memoryName], c.amounts[hugePagesName])
	return c.list(c.allZones(), func(zones Mask) bool { return 8*zones.Count() >= largest }, func(zones Mask) bool {
		var memory, hugePages int
		for z := range zones.All() {
			zone := c.free.Zones[z]
			if zone.Assignments > 0 && zone.Cells != zones {
				return false
			}
			memory, hugePages = memory+int(zone.Memory[memoryName]), hugePages+int(zone.Memory[hugePagesName])
		}
		return memory >= c.amounts[memoryName] && hugePages >= c.amounts[hugePagesName]
	})
}

func (c *mergeCase) deviceHints(name string) []Hint {
	var within Mask
	for _, pool := range c.spec.Devices {
		if pool.Resource == name || c.spec.Settings.Features.DeviceHintsOverAllZones {
			within |= pool.Zones
		}
	}
	touch := func(zones Mask) (capacity, free int) {
		for i, pool := range c.spec.Devices {
			if pool.Resource == name && pool.Zones&zones != 0 {
				capacity, free = capacity+pool.Capacity, free+c.free.Devices[i].Count
			}
		}
		return capacity, free
	}
	return c.list(within,
		func(zones Mask) bool { capacity, _ := touch(zones); return capacity >= c.amounts[name] },
		func(zones Mask) bool { _, free := touch(zones); return free >= c.amounts[name] })
}

// hints returns a list for each resource that has a preference. An empty list means that no mask will do.
func (c *mergeCase) hints() (lists [][]Hint) {
	for name := range c.amounts {
		switch name {
		case cpuName:
			lists = append(lists, c.cpuHints())
		case gpuName, nicName:
			lists = append(lists, c.deviceHints(name))
		default:
			if hints := c.memoryHints(); c.spec.Settings.StaticMemory && len(hints) > 0 {
				lists = append(lists, hints)
			}
		}
	}
	return lists
}

func (c *mergeCase) merge() Hint {
	lists := c.hints()
	var merged [256]bool
	merged[c.allZones()] = true
	var preferredBy [256]int
	target := 0
	for _, hints := range lists {
		if len(hints) == 0 {
			continue
		}
		var next [256]bool
		narrowest := MaxZones
		for _, h := range hints {
			narrowest = min(narrowest, h.Zones.Count())
			if h.Preferred {
				preferredBy[h.Zones]++
			}
			for zones, reached := range merged {
				next[Mask(zones)&h.Zones] = next[Mask(zones)&h.Zones] || reached
			}
		}
		merged, target = next, max(target, narrowest)
	}

	var candidates []Hint
	for zones := Mask(1); zones <= c.allZones(); zones++ {
		if merged[zones] {
			candidates = append(candidates, Hint{Zones: zones, Preferred: preferredBy[zones] == len(lists)})
		}
	}
	if len(candidates) == 0 {
		return Hint{Zones: c.allZones()}
	}
	return slices.MinFunc(candidates, func(a, b Hint) int { return slices.Compare(c.rank(a, target), c.rank(b, target)) })
}

// rank puts preferred hints first, then those up to the target width from the widest down, then the wider ones.
func (c *mergeCase) rank(h Hint, target int) []int {
	distance := 0
	for from := range h.Zones.All() {
		for to := range h.Zones.All() {
			if c.spec.Settings.PreferClosest {
				distance += c.spec.Zones[from].Distances[to]
			}
		}
	}
	switch width := h.Zones.Count(); {
	case h.Preferred:
		return []int{0, width, distance, int(h.Zones)}
	case width <= target:
		return []int{1, -width, distance, int(h.Zones)}
	default:
		return []int{2, width, distance, int(h.Zones)}
	}
}
