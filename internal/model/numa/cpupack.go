package numa

import "slices"

// This file follows takeByTopologyNUMAPacked and the methods of cpuAccumulator, in
// pkg/kubelet/cm/cpumanager/cpu_assignment.go.

// cpuPicker chooses CPUs as the CPU manager does by default: whole sockets and
// zones, then whole cores, then single threads. Each pass starts where the
// fewest CPUs are free, which leaves the emptier places for larger requests.
//
// A pass decides which groups are free before it takes any, and then takes each
// in full. Up to 1.37 the kubelet takes a core or socket for free when it has the
// average number of CPUs free. If their sizes differ, it can therefore take a CPU
// twice, or one that is in use. The model does the same.
type cpuPicker struct {
	*cpuLayout
	work  *Work
	need  int
	free  cpuSet
	taken cpuSet

	before                cpuSet // free, as it was when the pass began
	outer, inner          []int
	cacheOrder, fullOrder []int
}

func (p *cpuPicker) start(layout *cpuLayout, work *Work, free cpuSet, need int) {
	p.cpuLayout, p.work, p.need = layout, work, need
	p.free = append(p.free[:0], free...)
	p.taken = zeroed(p.taken, len(free))
	work.Spend(len(layout.cores) + 8*len(free))
}

// pack takes p.need CPUs, which must be free.
func (p *cpuPicker) pack(byCache bool) {
	if p.need >= p.smallestZoneOrSocket {
		if p.zonesHoldSockets() {
			p.takeWholeZones()
			p.takeWholeSockets()
		} else {
			p.takeWholeSockets()
			p.takeWholeZones()
		}
	}
	if byCache && p.need > 0 {
		p.takeByCache()
	}
	if p.need >= p.smallestCore {
		p.takeWholeCores()
	}
	if p.need > 0 {
		p.takeThreads()
	}
}

// zonesHoldSockets tells which of the two is the larger unit.
func (l *cpuLayout) zonesHoldSockets() bool { return len(l.sockets) >= l.zonesWithCPUs }

func (p *cpuPicker) takeCPU(cpu int) {
	p.free.remove(cpu)
	p.taken.add(cpu)
	p.need--
}

func (p *cpuPicker) takeIfNeeded(g *cpuGroup) {
	if p.need < g.size {
		return
	}
	for i, word := range g.words {
		p.free[g.offset+i] &^= word
		p.taken[g.offset+i] |= word
	}
	p.need -= g.size
}

func (p *cpuPicker) beginPass() { p.before = append(p.before[:0], p.free...) }

func (p *cpuPicker) takeWholeZones() {
	p.beginPass()
	for _, z := range p.zoneOrder() {
		if zone := &p.zones[z]; zone.count(p.before) == zone.size {
			p.takeIfNeeded(zone)
		}
	}
}

func (p *cpuPicker) takeWholeSockets() {
	p.beginPass()
	for _, s := range p.socketOrder() {
		if socket := &p.sockets[s]; p.looksFree(socket, p.before, p.perSocket) {
			p.takeIfNeeded(socket)
		}
	}
}

func (p *cpuPicker) takeWholeCores() {
	p.beginPass()
	order, coresOf := p.coreHomes()
	// Cores go by how many threads they have free, which varies only if each is compared with its own size.
	fewest, most := p.perCore, p.perCore
	if p.features.FreeByOwnSize {
		fewest, most = p.smallestCore, p.largestCore
	}
	for _, home := range order {
		for threads := fewest; threads <= most && !p.work.Exhausted(); threads++ {
			if threads > fewest {
				p.work.Spend(len(coresOf[home]))
			}
			for _, c := range coresOf[home] {
				if core := &p.cores[c]; core.count(p.before) == threads && p.looksFree(core, p.before, p.perCore) {
					p.takeIfNeeded(core)
					if p.need < p.smallestCore {
						return
					}
				}
			}
		}
	}
}

func (p *cpuPicker) takeThreads() {
	p.beginPass()
	order, coresOf := p.coreHomes()
	for _, home := range order {
		for threads := 1; threads <= p.largestCore && !p.work.Exhausted(); threads++ {
			p.work.Spend(len(coresOf[home]))
			for _, c := range coresOf[home] {
				if p.cores[c].count(p.before) != threads {
					continue
				}
				for cpu := range p.cores[c].among(p.before) {
					p.takeCPU(cpu)
					if p.need == 0 {
						return
					}
				}
			}
		}
	}
}

// takeByCache is prefer-align-cpus-by-uncorecache: whole caches, and then the rest from a single one.
func (p *cpuPicker) takeByCache() {
	p.cacheOrder = p.orderParts(p.cacheOrder[:0], p.zoneOrder(), p.zones, p.caches, p.cachesOfZone)
	wholeFirst := p.features.WholeCachesFirst
	for _, c := range p.cacheOrder {
		if cache := &p.caches[c]; wholeFirst && cache.count(p.free) == cache.size {
			p.takeIfNeeded(cache)
		}
	}
	for _, c := range p.cacheOrder {
		if !wholeFirst && p.need >= p.perCache {
			p.takeWholeCaches()
		}
		if p.need > 0 {
			p.takeRestFromCache(c)
		}
		if p.need == 0 || p.work.Exhausted() {
			return
		}
	}
}

func (p *cpuPicker) takeWholeCaches() {
	p.beginPass()
	p.fullOrder = p.orderParts(p.fullOrder[:0], p.zoneOrder(), p.zones, p.caches, p.cachesOfZone)
	for _, c := range p.fullOrder {
		if cache := &p.caches[c]; cache.count(p.before) == cache.size {
			p.takeIfNeeded(cache)
		}
	}
}

// takeRestFromCache looks at as many of the cache's first cores as would be
// needed if they were whole, and takes their free threads only if that comes out exactly.
func (p *cpuPicker) takeRestFromCache(cache int) {
	p.before = zeroed(p.before, len(p.free))
	offer := p.before
	p.work.Spend(len(offer) + len(p.coresOfCache[cache]))
	cores := ceilDiv(p.need, p.perCore)
	if p.features.CacheRoundsDown {
		cores = p.need / p.perCore
	}
	for _, c := range p.coresOfCache[cache] {
		if cores > 0 && p.cores[c].count(p.free) > 0 {
			p.cores[c].copyPart(offer, p.free)
			cores--
		}
	}
	if !p.features.CacheRoundsDown && p.need%2 == 1 && p.perCore > 1 && offer.count() > p.need {
		highest := -1
		for cpu := range p.caches[cache].among(offer) {
			if highest < 0 || p.ids[cpu] > p.ids[highest] {
				highest = cpu
			}
		}
		offer.remove(highest)
	}
	if offer.count() == p.need {
		p.takeSet(offer)
	}
}

func (p *cpuPicker) takeSet(cpus cpuSet) {
	p.free.removeAll(cpus)
	p.taken.addAll(cpus)
	p.need -= cpus.count()
}

// zoneOrder returns the zones with free CPUs in the order of packing. Like
// socketOrder's, the result is valid until either is called again.
func (p *cpuPicker) zoneOrder() []int {
	if p.zonesHoldSockets() {
		return p.orderOuter(p.zones)
	}
	p.inner = p.orderParts(p.inner[:0], p.orderOuter(p.sockets), p.sockets, p.zones, p.zonesOfSocket)
	return p.inner
}

func (p *cpuPicker) socketOrder() []int {
	if !p.zonesHoldSockets() {
		return p.orderOuter(p.sockets)
	}
	p.inner = p.orderParts(p.inner[:0], p.orderOuter(p.zones), p.zones, p.sockets, p.socketsOfZone)
	return p.inner
}

// coreHomes returns the smaller of zones and sockets in the order of packing, and the cores of each.
func (p *cpuPicker) coreHomes() (order []int, coresOf [][]int) {
	if p.zonesHoldSockets() {
		return p.socketOrder(), p.coresOfSocket
	}
	return p.zoneOrder(), p.coresOfZone
}

func (p *cpuPicker) orderOuter(groups []cpuGroup) []int {
	p.outer = p.outer[:0]
	for i := range groups {
		if free := groups[i].count(p.free); free > 0 {
			p.outer = append(p.outer, free*MaxCPUs+i)
		}
	}
	p.sortByFree(p.outer)
	return p.outer
}

// orderParts appends, for each whole in turn, the parts that have free CPUs in it.
func (p *cpuPicker) orderParts(order, wholeOrder []int, wholes, parts []cpuGroup, partsOf [][]int) []int {
	for _, w := range wholeOrder {
		start := len(order)
		for _, i := range partsOf[w] {
			if parts[i].meets(&wholes[w], p.free) {
				order = append(order, parts[i].count(p.free)*MaxCPUs+i)
			}
		}
		p.work.Spend(len(partsOf[w]) * len(p.free))
		p.sortByFree(order[start:])
	}
	return order
}

// sortByFree sorts entries of the form free*MaxCPUs+index, and leaves the indexes.
func (p *cpuPicker) sortByFree(entries []int) {
	p.work.Spend(8 * len(entries))
	if len(entries) > 1 {
		slices.Sort(entries)
	}
	for i := range entries {
		entries[i] %= MaxCPUs
	}
}

// MayMiscountCPUs reports whether the CPU manager may count a CPU twice, or take
// one that is in use, when it takes an amount from these zones. See cpuPicker.
func (o *Outline) MayMiscountCPUs(zones Mask, amount int64) bool {
	l := o.cpus
	if l.smallestCore != l.largestCore && !l.features.FreeByOwnSize {
		return amount > int64(l.perCore)
	}
	if zones.Count() == 1 && len(l.socketsOfZone[zones.First()]) == 1 {
		return false
	}
	o.Work.Spend(len(l.sockets) + len(l.zones))
	isShared := func(others []int) bool { return len(others) > 1 }
	// A group that lies in two larger ones is listed under each.
	if l.zonesHoldSockets() && slices.ContainsFunc(l.zonesOfSocket, isShared) ||
		!l.zonesHoldSockets() && slices.ContainsFunc(l.socketsOfZone, isShared) {
		return true
	}
	if o.settings.AlignByUncoreCache && amount >= int64(l.perCache) {
		listed := 0
		for _, caches := range l.cachesOfZone {
			listed += len(caches)
		}
		if listed > len(l.caches) {
			return true
		}
	}
	return slices.ContainsFunc(l.sockets, func(s cpuGroup) bool { return s.size > l.perSocket && amount >= int64(s.size) })
}

// TakesCoresInOrder reports whether the CPU manager goes through a zone's whole cores
// in one fixed order, whatever the size of the request.
func (o *Outline) TakesCoresInOrder(zone int) bool {
	return len(o.cpus.socketsOfZone[zone]) <= 1 && !o.settings.AlignByUncoreCache && o.cpus.smallestCore == o.cpus.largestCore
}
