package explain

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/model/numa"
)

// A request's width is the fewest zones that could hold it. The restricted policy
// admits a container, or in pod scope a pod, only if all its widths are equal.

// matchWidths raises the narrower requests to the widest one's width.
func (a *adviser) matchWidths() bool { return a.offerWidths("widths", "Ask for ") }

func (a *adviser) offerWidths(kind, prefix string) bool {
	for _, n := range a.pod.Closest(a.nodes) {
		refusal := a.rejection(n)
		if refusal.Rule != numa.RuleWidthsDiffer {
			continue
		}
		w := widthsOf(n.View.Snapshot.Machine, a.pod.Demand(), int(refusal.Container))
		for step := int64(1); step <= maxThreads && a.spend(1); step *= 2 {
			if changes := w.raise(step); a.with(changes...).Fits(n) && a.offerChanges(kind, prefix, w.String(), changes...) {
				return true
			}
		}
	}
	return false
}

// widths has the width of each request of a container, or of the pod if container is -1.
type widths struct {
	machine   *numa.Machine
	demand    *numa.Demand
	container int
	// of has the width of each resource in the demand, or 0 if it is not asked for or not aligned.
	of []int
}

func widthsOf(m *numa.Machine, d *numa.Demand, container int) widths {
	w := widths{m, d, container, make([]int, len(d.Resources))}
	for asked := range d.Resources {
		if resource, amount := m.ResourceFor(d, asked), d.Amount(container, asked); resource >= 0 && amount > 0 {
			w.of[asked] = m.Width(resource, amount)
		}
	}
	return w
}

// String continues a sentence that has named the raised requests.
func (w widths) String() string {
	var parts []string
	for width := slices.Max(w.of); width > 0; width-- {
		var amounts []string
		for asked, r := range w.demand.Resources {
			if w.of[asked] == width {
				amounts = append(amounts, term.About(r.Name, w.demand.Amount(w.container, asked)))
			}
		}
		if len(amounts) > 0 {
			parts = append(parts, term.Count(width, "zone")+" for "+term.Enumerate(amounts))
		}
	}
	return fmt.Sprintf(", so that every resource needs %d zones (now it is %s)", slices.Max(w.of), strings.Join(parts, "; "))
}

// raise returns the least changes that make all widths equal, with CPUs a multiple of cpuStep.
func (w widths) raise(cpuStep int64) []change {
	d, widest := w.demand, slices.Max(w.of)
	// The memory manager takes memory and hugepages as one, with the width of the widest.
	memoryWidth := 0
	for asked, r := range d.Resources {
		if r.Kind == numa.KindMemory {
			memoryWidth = max(memoryWidth, w.of[asked])
		}
	}

	var changes []change
	for asked, r := range d.Resources {
		step, width := int64(1), w.of[asked]
		switch {
		case r.Kind == numa.KindCPU:
			step = cpuStep
		case r.Name == string(v1.ResourceMemory):
			step, width = gibibyte, memoryWidth
		case r.Kind == numa.KindMemory:
			continue
		}
		if w.of[asked] == 0 || width == widest {
			continue
		}
		want := (largestZones(w.machine, w.machine.ResourceFor(d, asked), widest-1)/step + 1) * step
		container, others := w.mainContainer(asked)
		changes = append(changes, change{container, asked, (want - others + step - 1) / step * step})
	}
	return changes
}

// mainContainer returns the container to grow, and how much of the resource the
// containers that run beside it ask for. For the pod, it is the app container
// that already asks for the most.
func (w widths) mainContainer(asked int) (container int, others int64) {
	if w.container >= 0 {
		return w.container, 0
	}
	d := w.demand
	container = len(d.Containers) - 1
	for i, c := range slices.Backward(d.Containers) {
		if c.Kind != numa.InitContainer {
			others += d.Amount(i, asked)
		}
		if c.Kind == numa.AppContainer && d.Amount(i, asked) >= d.Amount(container, asked) {
			container = i
		}
	}
	return container, others - d.Amount(container, asked)
}

// largestZones returns the capacity of the n largest zones together.
func largestZones(m *numa.Machine, resource, n int) (sum int64) {
	capacities := make([]int64, m.NumZones())
	for z := range capacities {
		capacities[z] = m.Capacity(resource, z)
	}
	slices.Sort(capacities)
	for _, capacity := range capacities[len(capacities)-n:] {
		sum += capacity
	}
	return sum
}
