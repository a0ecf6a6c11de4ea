// Package nodes reports each node's zones and the pods in them.
//
// The JSON form of its types is promised to users: fields may be added, but
// never renamed or removed.
package nodes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// Report is the answer of kubectl numa nodes.
type Report struct {
	Nodes []Node `json:"nodes"`
}

// Node is one node as the scheduler sees it.
type Node struct {
	Name string   `json:"name"`
	Data fit.Data `json:"data"`
	// Problem says why the NRT is invalid, or why only its counts are used.
	Problem string   `json:"problem,omitempty"`
	Kubelet *Kubelet `json:"kubelet,omitempty"`
	Zones   []Zone   `json:"zones"`
	Pods    []Pod    `json:"pods"`
	// Earmark is set while the scheduler keeps the node for a waiting pod.
	Earmark *Earmark `json:"earmark,omitempty"`
	// Held is set while the controller keeps autoscalers from removing the node.
	Held       placement.HoldReason `json:"held,omitempty"`
	DRADevices []DRADevice          `json:"draDevices,omitempty"`

	// zoneless counts the DRA devices that are in none of Zones.
	zoneless []Resource
}

// Earmark names the pod that a node is kept for, and the deadline.
type Earmark struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Until     time.Time `json:"until"`
}

// Kubelet is the settings that decide admission.
type Kubelet struct {
	// Rules is the kubelet version, such as 1.33, whose rules apply to the node.
	Rules        string      `json:"rules"`
	Policy       numa.Policy `json:"policy"`
	Scope        numa.Scope  `json:"scope"`
	StaticCPU    bool        `json:"staticCPU"`
	StaticMemory bool        `json:"staticMemory"`
	Options      []string    `json:"options,omitempty"`
	Unmodelled   []string    `json:"unmodelled,omitempty"`
}

// Zone is one NUMA zone.
type Zone struct {
	ID        int        `json:"id"`
	Resources []Resource `json:"resources"`
	// DRADevices counts those of each driver.
	DRADevices []Resource `json:"draDevices,omitempty"`
	// MemoryGroup has the zones that the memory manager has grouped with this one.
	MemoryGroup []int `json:"memoryGroup,omitempty"`
}

// Resource is in CPUs, bytes or devices. InFlight is what assumed pods will take,
// and Free is what is left after that.
type Resource struct {
	Name        string `json:"name"`
	Capacity    int64  `json:"capacity"`
	Allocatable int64  `json:"allocatable"`
	InFlight    int64  `json:"inFlight"`
	Free        int64  `json:"free"`

	bytes bool
}

// The states of a pod. "In flight" is the output's word for an assumed pod.
const (
	StateAdmitted    = "admitted"
	StateInFlight    = "inFlight"
	StateTerminating = "terminating"
	// StateEnded is for a pod that is gone, though the NRT still reports it.
	StateEnded = "ended"
)

// Pod is a pod that holds something in a zone, or is about to, or asks for alignment.
type Pod struct {
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	UID       types.UID `json:"uid"`
	State     string    `json:"state"`
	Static    bool      `json:"static,omitempty"`
	// Zones is a prediction for an assumed pod, and empty if it is not known.
	Zones []int `json:"zones"`
	// CPUs is a cpuset such as "2-5,10". It includes init containers' leftovers.
	CPUs    string    `json:"cpus,omitempty"`
	Memory  []Holding `json:"memory,omitempty"`
	Devices []Holding `json:"devices,omitempty"`
	// DRADevices are by driver.
	DRADevices []Holding `json:"draDevices,omitempty"`
	// Alignment is absent until the NRT says what the pod holds.
	Alignment *placement.Audit `json:"alignment,omitempty"`

	// unpinned is set for a pod that is listed only for its claims or its annotation.
	unpinned bool
}

// Holding is an amount of bytes or devices from a set of zones.
type Holding struct {
	Resource string `json:"resource"`
	Amount   int64  `json:"amount"`
	Zones    []int  `json:"zones"`
}

// New reports on the cluster's nodes.
func New(c *cluster.Cluster) *Report {
	r := &Report{Nodes: []Node{}}
	for _, info := range c.NodeInfos {
		n := Describe(info)
		n.addDRA(c.Devices().On(&placement.Node{NodeInfo: *info}))
		for _, pod := range info.Pods {
			uid, _ := podinfo.KubeletUID(pod)
			audit := c.Audit(info, pod)
			if audit.Faulty() || audit.State != "" && slices.ContainsFunc(n.Pods, func(p Pod) bool { return p.UID == uid }) {
				n.podFor(pod).Alignment = &audit
			}
		}
		r.Nodes = append(r.Nodes, n)
	}
	return r
}

// Describe reports on one node.
func Describe(info *cluster.NodeInfo) Node {
	v := info.View
	n := Node{Name: info.Name, Data: v.Data(), Zones: []Zone{}, Pods: []Pod{}}
	if pod := info.EarmarkedFor; pod != nil {
		e, _ := podinfo.EarmarkOf(pod)
		n.Earmark = &Earmark{pod.Namespace, pod.Name, e.Until}
	}
	if hold := placement.HoldOf(info.Object); hold != nil {
		n.Held = hold.Reason
	}
	if v.Fault != nil {
		n.Problem = v.Fault.Error()
	}
	if v.Snapshot == nil {
		return n
	}
	n.Problem, n.Kubelet, n.Zones = v.Snapshot.Warning, KubeletOf(v.Snapshot.Machine.Settings()), zonesOf(v)
	for _, r := range v.Pods {
		if r.Holds == nil && r.Ended || r.Holds != nil && r.Holds.Holding.IsEmpty() {
			continue
		}
		n.Pods = append(n.Pods, podOf(v, &r))
	}
	slices.SortFunc(n.Pods, func(a, b Pod) int {
		return cmp.Or(slices.Compare(a.Zones, b.Zones), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	})
	return n
}

// KubeletOf describes a machine's settings.
func KubeletOf(s numa.Settings) *Kubelet {
	k := &Kubelet{
		Rules: s.Version.Rules().String(), Policy: s.Policy, Scope: s.Scope,
		StaticCPU: s.StaticCPU, StaticMemory: s.StaticMemory, Unmodelled: s.Unmodelled,
	}
	for name, on := range map[string]bool{
		"align-by-socket":                  s.AlignBySocket,
		"distribute-cpus-across-numa":      s.DistributeAcrossNUMA,
		"full-pcpus-only":                  s.FullPCPUsOnly,
		"prefer-align-cpus-by-uncorecache": s.AlignByUncoreCache,
		"prefer-closest-numa-nodes":        s.PreferClosest,
	} {
		if on {
			k.Options = append(k.Options, name)
		}
	}
	if s.Strategy != numa.StrategyNone && s.Strategy != numa.StrategyUnknown {
		k.Options = append(k.Options, "numa-allocation-strategy="+string(s.Strategy))
		var weights []string
		for _, name := range slices.Sorted(maps.Keys(s.ScoreWeights)) {
			weights = append(weights, fmt.Sprintf("%s=%d", name, s.ScoreWeights[name]))
		}
		if len(weights) > 0 {
			k.Options = append(k.Options, "numa-score-weights="+strings.Join(weights, ","))
		}
	}
	slices.Sort(k.Options)
	return k
}

func zonesOf(v *fit.NodeView) []Zone {
	m, state := v.Snapshot.Machine, v.State()
	zones := make([]Zone, m.NumZones())
	for z, free := range m.Free(state).Zones {
		zones[z] = Zone{ID: m.ZoneID(z), Resources: []Resource{}}
		if free.Assignments > 0 {
			zones[z].MemoryGroup = ZoneIDs(m, free.Cells)
		}
		for i := range m.NumResources() {
			if m.Capacity(i, z) == 0 {
				continue
			}
			r := Resource{
				Name: m.Resource(i).Name, bytes: m.Resource(i).Kind == numa.KindMemory,
				Capacity: m.Capacity(i, z), Allocatable: m.Allocatable(i, z), Free: m.Available(state, i, z),
			}
			r.InFlight = max(m.Available(&v.Snapshot.State, i, z)-r.Free, 0)
			zones[z].Resources = append(zones[z].Resources, r)
		}
	}
	return zones
}

func podOf(v *fit.NodeView, r *fit.Pod) Pod {
	m := v.Snapshot.Machine
	pod := Pod{Namespace: r.Namespace, Name: r.Name, UID: r.UID, Static: r.Static, State: StateAdmitted}
	switch {
	case r.Ended:
		pod.State = StateEnded
	case r.Terminating:
		pod.State = StateTerminating
	case r.Assumed():
		pod.State = StateInFlight
	}
	if r.Holds == nil {
		pod.Zones = ZoneIDs(m, v.ExpectedZones(r.UID))
		return pod
	}

	holds := m.Allocation(&r.Holds.Holding)
	pod.Zones, pod.CPUs = ZoneIDs(m, m.ZonesOf(&r.Holds.Holding)), holds.CPUs.String()
	for _, b := range holds.Memory {
		pod.Memory = add(pod.Memory, Holding{b.Resource, b.Size, ZoneIDs(m, b.Zones)})
	}
	for _, d := range holds.Devices {
		pod.Devices = add(pod.Devices, Holding{d.Resource, int64(d.Count), ZoneIDs(m, d.Zones)})
	}
	return pod
}

// add sums the containers' holdings of one resource in one set of zones.
func add(list []Holding, h Holding) []Holding {
	i := slices.IndexFunc(list, func(o Holding) bool { return o.Resource == h.Resource && slices.Equal(o.Zones, h.Zones) })
	if i < 0 {
		return append(list, h)
	}
	list[i].Amount += h.Amount
	return list
}

// ZoneIDs returns the kernel's IDs of the zones in a mask.
func ZoneIDs(m *numa.Machine, zones numa.Mask) []int {
	ids := []int{}
	for z := range zones.All() {
		ids = append(ids, m.ZoneID(z))
	}
	return ids
}
