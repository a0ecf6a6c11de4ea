package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// podKind is the equivalent pods on the nodes, with one of them as an example.
type podKind struct {
	count   int
	example *fit.Pod
}

// chooseTypical finds, for CPUs and for each kind of device, the most common pod on
// the nodes that gets some from a zone.
func (f *Fleet) chooseTypical() {
	kinds := map[string]*podKind{}
	for _, r := range f.rooms {
		for i := range r.view.Pods {
			p := &r.view.Pods[i]
			if p.Signature == nil || p.Static || p.Ended {
				continue
			}
			kind := kinds[p.Signature.Demand.Key()]
			if kind == nil {
				kind = &podKind{example: p}
				kinds[p.Signature.Demand.Key()] = kind
			}
			kind.count++
		}
	}

	typical := map[string]*placement.Pod{}
	lacks := func(r numa.Resource) bool { return r.Kind != numa.KindMemory && typical[r.Name] == nil }
	commonFirst := func(a, b string) int { return cmp.Or(kinds[b].count-kinds[a].count, strings.Compare(a, b)) }
	for _, key := range slices.SortedFunc(maps.Keys(kinds), commonFirst) {
		example := kinds[key].example
		resources := example.Signature.Demand.Resources
		if !slices.ContainsFunc(resources, lacks) {
			continue
		}
		pod := f.likeOf(example)
		for _, r := range resources {
			if lacks(r) && pod != nil {
				typical[r.Name] = pod
			}
		}
	}
	f.typical = typical
}

// likeOf returns a pod like the example that may go to any node. It returns nil for a
// DaemonSet's pod, of which nobody wants more, and for one that has just gone.
func (f *Fleet) likeOf(example *fit.Pod) *placement.Pod {
	// While the choice stays the same, so does each node's figure.
	for _, pod := range f.typical {
		if pod.Demand().Key() == example.Signature.Demand.Key() {
			return pod
		}
	}
	object, err := f.options.Pods.Pods(example.Namespace).Get(example.Name)
	if err != nil || placement.BelongsToNode(object) || !podinfo.Pinned(object) {
		return nil
	}
	return f.options.NewPod(object).Anywhere()
}

// keepFirst cuts a map down to so many resources: CPUs, and then devices by name.
func keepFirst(resources map[string]Amount, limit int) {
	names := slices.SortedFunc(maps.Keys(resources), podinfo.CompareResourceNames)
	for _, name := range names[min(limit, len(names)):] {
		delete(resources, name)
	}
}
