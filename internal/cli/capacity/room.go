package capacity

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/cli/manifest"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// fewKinds is how many of the cluster's most common kinds of pod are counted in each pool.
const fewKinds = 3

// Room is how many more of one kind of pod a pool takes, if it gets no others.
type Room struct {
	// Name is the workload in -f, or one such pod of the cluster.
	Name     string  `json:"name"`
	Requests Amounts `json:"requests"`
	Fit      int     `json:"fit"`
	// FitByTotals is how many the stock scheduler would bind.
	FitByTotals int `json:"fitByTotals"`
	// Stranded is the CPUs and devices that the pods between Fit and FitByTotals
	// would have used, and Refusals why the zones do not take them.
	Stranded Amounts              `json:"stranded,omitempty"`
	Refusals []placement.Refusals `json:"refusals,omitempty"`
}

// podKind stands for equivalent pods with the same requests.
type podKind struct {
	name string
	pod  *placement.Pod
	// byNode counts the cluster's pods of this kind. Pending ones count under "".
	byNode map[string]int
	count  int
}

func kindsIn(sim *placement.Simulator, workloads []*manifest.Workload) []*podKind {
	var kinds []*podKind
	for _, w := range workloads {
		for _, t := range w.Templates {
			name := w.Kind + " " + strings.TrimPrefix(w.Namespace+"/"+w.Name, "/")
			if len(w.Templates) > 1 {
				name += " " + t.Path
			}
			kinds = append(kinds, &podKind{name: name, pod: sim.NewPod(t.Pod)})
		}
	}
	return kinds
}

// commonKinds returns the kinds of the cluster's pinned pods, the most common first.
// It leaves out DaemonSet and static pods, which nobody scales up.
func commonKinds(sim *placement.Simulator, pods []*v1.Pod) []*podKind {
	var kinds []*podKind
	byKey := map[string]*podKind{}
	for _, read := range pods {
		if placement.BelongsToNode(read) || podinfo.Terminal(read) || !podinfo.Pinned(read) {
			continue
		}
		pod := sim.NewPod(read)
		if pod.Signature == nil {
			continue
		}
		key := fmt.Sprint(pod.Signature.Key(), pod.Requests, claimsKey(read))
		if byKey[key] == nil {
			byKey[key] = &podKind{name: read.Namespace + "/" + read.Name, pod: pod.Anywhere(), byNode: map[string]int{}}
			kinds = append(kinds, byKey[key])
		}
		byKey[key].byNode[read.Spec.NodeName]++
		byKey[key].count++
	}
	slices.SortStableFunc(kinds, func(a, b *podKind) int { return cmp.Or(b.count-a.count, strings.Compare(a.name, b.name)) })
	return kinds
}

// claimsKey is equal for pods that name the same claims and claim templates.
func claimsKey(pod *v1.Pod) (key string) {
	for _, claim := range pod.Spec.ResourceClaims {
		key += fmt.Sprintf("%s/%s/%s ", pod.Namespace, ptr.Deref(claim.ResourceClaimName, ""), ptr.Deref(claim.ResourceClaimTemplateName, ""))
	}
	return key
}

// commonIn picks a few kinds of pod for a pool: those most common in it, and then
// the cluster's most common ones that its nodes do not bar.
func commonIn(poolNodes []*placement.Node, kinds []*podKind) []*podKind {
	inPool, here := map[string]bool{}, map[*podKind]int{}
	for _, n := range poolNodes {
		inPool[n.Name] = true
	}
	for _, kind := range kinds {
		for node, count := range kind.byNode {
			if inPool[node] {
				here[kind] += count
			}
		}
	}
	kinds = slices.Clone(kinds)
	slices.SortStableFunc(kinds, func(a, b *podKind) int { return here[b] - here[a] })

	var picked []*podKind
	for _, kind := range kinds {
		open := func(n *placement.Node) bool { return kind.pod.Barred(n).Reason == "" }
		if len(picked) < fewKinds && (here[kind] > 0 || slices.ContainsFunc(poolNodes, open)) {
			picked = append(picked, kind)
		}
	}
	return picked
}

func roomFor(kind *podKind, poolNodes []*placement.Node) Room {
	pod := kind.pod
	r := Room{Name: kind.name, Requests: Amounts{}}
	var stranding []*placement.Node
	for _, n := range poolNodes {
		slots, full := pod.Slots(n)
		r.Fit += slots.InZones
		r.FitByTotals += slots.ByTotals
		if slots.InZones < slots.ByTotals {
			stranding = append(stranding, full)
		}
	}

	r.Stranded, r.Refusals = pod.Stranded(placement.Slots{InZones: r.Fit, ByTotals: r.FitByTotals}), pod.Refusals(stranding)
	for name, request := range pod.Requests {
		unit, device := int64(1), podinfo.IsDevice(string(name))
		if name == v1.ResourceCPU {
			unit = 1000
		} else if !device && !podinfo.IsMemory(string(name)) {
			continue
		}
		r.Requests[string(name)] = (request + unit - 1) / unit
	}
	return r
}
