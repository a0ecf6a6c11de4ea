package numa

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// TestSearchFindsWhatListingWould checks the merge on machines too large for the
// kubelet's own, which takes minutes on eight zones. The reference lists every
// hint and every intersection, and ranks them.
func TestSearchFindsWhatListingWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var v Verdict
	preferred := 0
	const rounds = 2000
	for round := range rounds {
		m, s, d := randomMerge(t, random)
		a := v.begin(m, &s, d)
		a.ask(0)
		r := a.runs[0]
		a.chooseHint(r, 0)
		if want := mergeByListing(a); r.hint != want || a.work.exhausted() {
			t.Fatalf("round %d: got %+v, want %+v, for %s in %+v", round, r.hint, want, d.Key(), m.Free(&s))
		}
		if r.hint.preferred {
			preferred++
		}
	}
	if preferred < rounds/20 || preferred > rounds*19/20 {
		t.Errorf("%d of %d merges were preferred: one kind is hardly tested", preferred, rounds)
	}
}

func randomMerge(t *testing.T, random *rand.Rand) (*Machine, State, *Demand) {
	const nicName = "example.com/nic"
	zones := 5 + random.IntN(4)
	spec := counted(PolicyBestEffort, slices.Repeat([]int{8}, zones)...)
	spec.Settings.StaticMemory, spec.Settings.PreferClosest = random.IntN(3) > 0, random.IntN(2) == 0
	free := Free{Zones: make([]ZoneFree, zones)}
	some := func(of int) int { return min(random.IntN(2*of), of) }
	for z := range zones {
		spec.Zones[z].Memory = map[string]int64{memoryName: 8, hugePagesName: 8}
		for range zones {
			spec.Zones[z].Distances = append(spec.Zones[z].Distances, 10+random.IntN(3))
		}
		free.Zones[z] = ZoneFree{CPUs: some(8), Memory: map[string]int64{memoryName: 8, hugePagesName: 8}}
		if random.IntN(5) == 0 {
			free.Zones[z].Memory[memoryName], free.Zones[z].Assignments = int64(some(8)), 1
			if z > 0 && free.Zones[z-1].Assignments == 0 && random.IntN(2) == 0 {
				free.Zones[z].Cells, free.Zones[z-1].Cells, free.Zones[z-1].Assignments = MaskOf(z-1, z), MaskOf(z-1, z), 1
			}
		}
		for name, pool := range map[string]Mask{gpuName: MaskOf(z), nicName: MaskOf(z, z/2)} {
			spec.Devices = append(spec.Devices, DevicePool{Resource: name, Zones: pool, Capacity: 8, Healthy: 8})
		}
		free.Devices = append(free.Devices, DeviceCount{gpuName, MaskOf(z), some(8)}, DeviceCount{nicName, MaskOf(z, z/2), some(8)})
	}
	m := newMachine(t, spec)
	s, err := m.NewState(free)
	if err != nil {
		t.Fatal(err)
	}
	width := random.IntN(4)
	amount := func() int { return 8*cmp.Or(random.IntN(8)/7*random.IntN(zones), width) + 1 + random.IntN(8) }
	list := limits(cpuName, amount(), memoryName, amount())
	for _, name := range []string{hugePagesName, gpuName, nicName} {
		if random.IntN(2) == 0 {
			maps.Copy(list, limits(name, amount()))
		}
	}
	return m, s, Compile(podOf(list))
}

func mergeByListing(a *admission) hint {
	merged := map[Mask]bool{a.all: true}
	agreed := map[Mask]int{}
	target := 0
	for _, c := range a.claims {
		var hints []Mask
		for zones := Mask(1); zones <= a.all; zones++ {
			if slices.Contains(c.groups, zones) || c.free.zones.contains(zones) && c.free.heldBy(zones) {
				hints = append(hints, zones)
				if zones.Count() == c.width {
					agreed[zones]++
				}
			}
		}
		if len(hints) == 0 {
			continue
		}
		target = max(target, slices.MinFunc(hints, func(a, b Mask) int { return a.Count() - b.Count() }).Count())
		for range c.wants {
			merged = intersect(merged, hints)
		}
	}
	rank := func(zones Mask) []int {
		var distance int
		if a.settings.PreferClosest {
			distance = int(a.distances.total(zones))
		}
		if zones.Count() > target {
			return []int{2, zones.Count(), distance, int(zones)}
		}
		return []int{1, -zones.Count(), distance, int(zones)}
	}
	best := hint{}
	for zones := Mask(1); zones <= a.all; zones++ {
		h := hint{zones: zones, preferred: agreed[zones] == len(a.claims)}
		better := best.zones == 0 || h.preferred && !best.preferred || h.preferred == best.preferred && slices.Compare(rank(zones), rank(best.zones)) < 0
		if merged[zones] && better {
			best = h
		}
	}
	best.zones = cmp.Or(best.zones, a.all)
	return best
}

func intersect(masks map[Mask]bool, hints []Mask) map[Mask]bool {
	var seen [256]bool
	for zones := range masks {
		for _, h := range hints {
			seen[zones&h] = true
		}
	}
	result := map[Mask]bool{}
	for zones, ok := range seen {
		if ok {
			result[Mask(zones)] = true
		}
	}
	return result
}
