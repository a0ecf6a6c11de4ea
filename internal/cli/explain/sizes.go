package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/input/quantity"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/placement"
)

// This file looks for other sizes of the pod. A smaller pod does not always
// fit better, so it tries sizes one by one and never bisects.

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30

	// maxWork bounds the searches for one pod. Trying a pod on a node costs one for
	// each of its containers, so only pods with dozens of them reach the bound.
	maxWork = 400_000
	// editCost is what copying and compiling a pod costs, in tries.
	editCost = 20
	// maxSizeAdvice keeps the list short for a pod of many containers.
	maxSizeAdvice = 4
	// maxThreads is the most threads that any core has.
	maxThreads = 8
)

// spend accounts for trying the pod some times, and tells whether that is within maxWork.
func (a *adviser) spend(tries int) bool {
	a.work += (editCost + tries) * (len(a.pod.Spec.InitContainers) + len(a.pod.Spec.Containers))
	return a.work <= maxWork
}

// change is a new amount of a resource for a container, both by their index in the demand.
type change struct {
	container, resource int
	amount              int64
}

// with returns the pod with changes made.
func (a *adviser) with(changes ...change) *placement.Pod {
	return a.pod.Edit(func(pod *v1.Pod) {
		for _, c := range changes {
			containers, i := pod.Spec.InitContainers, c.container
			if i >= len(containers) {
				containers, i = pod.Spec.Containers, i-len(containers)
			}
			name := v1.ResourceName(a.pod.Demand().Resources[c.resource].Name)
			for _, list := range []v1.ResourceList{containers[i].Resources.Requests, containers[i].Resources.Limits} {
				if _, set := list[name]; set {
					list[name] = *resource.NewQuantity(c.amount, resource.BinarySI)
				}
			}
		}
	})
}

// offerChanges offers the changes as advice, in a sentence between prefix and suffix.
func (a *adviser) offerChanges(kind, prefix, suffix string, changes ...change) bool {
	d := a.pod.Demand()
	var parts []string
	for _, same := range term.GroupBy(changes, func(c change) string { return fmt.Sprint(c.container) }) {
		var amounts []string
		for _, c := range same {
			amounts = append(amounts, term.Amount(d.Resources[c.resource].Name, c.amount))
		}
		parts = append(parts, term.Enumerate(amounts)+" in container "+d.Containers[same[0].container].Name)
	}
	return len(changes) > 0 && a.offer(kind, prefix+strings.Join(parts, ", and ")+suffix, a.nodes, a.with(changes...).Fits)
}

// resize offers, for each request, the nearest amount that fits with the rest
// unchanged. Failing that, it cuts several requests at once.
func (a *adviser) resize() {
	if len(a.nodes) == 0 {
		return
	}
	sample, offered := a.pod.Closest(a.nodes), 0
	for container, c := range a.pod.Demand().Containers {
		for _, r := range c.Requests {
			if !a.spend(len(sample)) {
				return
			}
			for _, amounts := range [][]int64{a.smaller(sample, r), a.larger(sample, container, r)} {
				i := slices.IndexFunc(amounts, func(amount int64) bool {
					return a.spend(len(sample)) && slices.ContainsFunc(sample, a.with(change{container, r.Resource, amount}).Fits)
				})
				if i >= 0 && a.offerChanges("size", "Ask for ", "", change{container, r.Resource, amounts[i]}) {
					offered++
					if offered == maxSizeAdvice {
						return
					}
				}
			}
		}
	}
	if offered == 0 {
		a.cutToOneZone(sample)
	}
}

// smaller returns the amounts below a request that are worth trying, largest first.
func (a *adviser) smaller(sample []*placement.Node, r numa.Request) []int64 {
	asked := a.pod.Demand().Resources[r.Resource]
	var amounts []int64
	var most int64
	for _, n := range sample {
		var sum int64
		for _, free := range a.pod.FreeByZone(n, r.Resource) {
			sum += free
			amounts = append(amounts, roundDown(asked, free), roundDown(asked, sum))
		}
		most = max(most, sum)
	}
	if asked.Kind != numa.KindMemory {
		for n := range min(r.Amount, most, placement.MaxRoom) {
			amounts = append(amounts, n)
		}
	}
	amounts = slices.DeleteFunc(amounts, func(n int64) bool { return n <= 0 || n >= r.Amount })
	slices.SortFunc(amounts, func(a, b int64) int { return cmp.Compare(b, a) })
	return slices.Compact(amounts)
}

// larger returns the amounts above a request that might end some node's refusal:
// a whole number of cores, or an init container large enough to land in a roomier zone.
func (a *adviser) larger(sample []*placement.Node, container int, r numa.Request) []int64 {
	d := a.pod.Demand()
	var amounts []int64
	for _, n := range sample {
		switch refusal := a.rejection(n); {
		case !refusal.Concerns(r.Resource):
		case refusal.Rule == numa.RulePartialCore:
			for more := range int64(maxThreads - 1) {
				amounts = append(amounts, r.Amount+1+more)
			}
		case refusal.Rule == numa.RuleInitPinned && d.Containers[container].Kind == numa.InitContainer:
			amounts = append(amounts, max(d.Amount(int(refusal.Container), r.Resource), r.Amount+1))
		}
	}
	slices.Sort(amounts)
	return slices.Compact(amounts)
}

// cutToOneZone scales down every resource that exceeds what some zone has free,
// for the zone that takes the least off the pod.
func (a *adviser) cutToOneZone(sample []*placement.Node) {
	var best []change
	var bestKept float64
	for _, n := range sample {
		for zone := range n.View.Snapshot.Machine.NumZones() {
			if changes, kept := a.cut(n, zone); kept > bestKept && a.spend(1) && a.with(changes...).Fits(n) {
				best, bestKept = changes, kept
			}
		}
	}
	a.offerChanges("size", "Ask for ", "", best...)
}

// cut scales the requests down to what a zone has free. kept is the product of the
// shares that remain, or 0 if a request would vanish.
func (a *adviser) cut(n *placement.Node, zone int) (changes []change, kept float64) {
	d, kept := a.pod.Demand(), 1.0
	for _, total := range d.Pod {
		free := a.pod.FreeByZone(n, total.Resource)
		if free == nil || free[zone] >= total.Amount {
			continue
		}
		kept *= float64(free[zone]) / float64(total.Amount)
		for container := range d.Containers {
			if amount := d.Amount(container, total.Resource); amount > 0 {
				amount = roundDown(d.Resources[total.Resource], int64(float64(amount)*float64(free[zone])/float64(total.Amount)))
				if amount == 0 {
					return nil, 0
				}
				changes = append(changes, change{container, total.Resource, amount})
			}
		}
	}
	return changes, kept
}

// roundDown gives a size that someone would type, in whole pages.
func roundDown(r numa.Resource, amount int64) int64 {
	unit := int64(1)
	if r.Kind == numa.KindMemory {
		unit = mebibyte
		if amount >= 8*gibibyte {
			unit = gibibyte
		}
		if page, err := quantity.Parse(strings.TrimPrefix(r.Name, v1.ResourceHugePagesPrefix)); err == nil {
			unit = max(unit, page.Value())
		}
	}
	return amount / unit * unit
}
