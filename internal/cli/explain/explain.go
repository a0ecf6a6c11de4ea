// Package explain says where a pod would land on each node or why it would
// not, what would help, and how many like it still fit.
//
// The JSON form of its types is promised to users: fields may be added, but
// never renamed or removed.
package explain

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	"github.com/numafit/numafit/internal/cli/caveat"
	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/manifest"
	"github.com/numafit/numafit/internal/cli/nodes"
	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/fit/score"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// Report is the answer of kubectl numa explain.
type Report struct {
	// Fits is set if every pod fits.
	Fits bool  `json:"fits"`
	Pods []Pod `json:"pods"`
}

// Pod is the answer for one pod or template.
type Pod struct {
	// Kind is Pod, or the kind of the workload that has the template.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Template tells apart the templates of a workload that has several.
	Template   string         `json:"template,omitempty"`
	QOSClass   v1.PodQOSClass `json:"qosClass"`
	Containers []Container    `json:"containers"`
	// Fits is set if some node would take the pod, or one already has it.
	Fits bool `json:"fits"`
	// Bound is set for a pod that has a node. The rest is then about one more like it.
	Bound *Binding `json:"bound,omitempty"`
	// Room is how many such pods fit. It is absent if nothing known limits them.
	Room *int `json:"room,omitempty"`
	// Wanted is how many such pods a workload runs at once, and Placed how many of
	// them fit beside those of its earlier templates. A Pod has neither.
	Wanted *int     `json:"wanted,omitempty"`
	Placed *int     `json:"placed,omitempty"`
	Nodes  []Node   `json:"nodes"`
	Advice []Advice `json:"advice,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// Container is what a container asks of the zones, in CPUs, bytes or devices.
type Container struct {
	Name string `json:"name"`
	// Kind is app, init or sidecar.
	Kind     string           `json:"kind"`
	Requests map[string]int64 `json:"requests"`

	described string
}

// Binding is where a pod already is.
type Binding struct {
	Node  string `json:"node"`
	Zones []int  `json:"zones,omitempty"`
	// Alignment is absent until the node's NRT says what the pod holds.
	Alignment *placement.Audit `json:"alignment,omitempty"`
}

// explainer holds what the answers for all pods share.
type explainer struct {
	cluster        *cluster.Cluster
	sim            *placement.Simulator
	schedulerNames []string
}

// New explains each workload on its own: they do not compete for room. The
// scorer chooses the nodes when a workload's replicas are counted.
func New(c *cluster.Cluster, workloads []*manifest.Workload, schedulerNames []string, scorer *score.Scorer) *Report {
	r := &Report{Fits: true}
	e := explainer{c, c.Simulator(), schedulerNames}
	for _, w := range workloads {
		placer := placement.NewPlacer(e.sim.Nodes, scorer)
		for _, t := range w.Templates {
			pod := e.sim.NewPod(t.Pod)
			p := e.explain(w, t.Pod, pod)
			if len(w.Templates) > 1 {
				p.Template = t.Path
			}
			if w.Kind != "Pod" && t.ReplicasFault == nil && t.Replicas <= mostReplicas(t.Pod) {
				spots, wanted := placer.PlaceReplicas(pod, t.Replicas, w.OnEachNode())
				p.Wanted, p.Placed = &wanted, new(len(spots))
			}
			r.Pods = append(r.Pods, p)
			r.Fits = r.Fits && p.Fits
		}
	}
	return r
}

func mostReplicas(pod *v1.Pod) int {
	if placement.Spreads(pod) {
		return placement.MaxSpreading
	}
	return placement.MaxReplicas
}

// explain answers for one pod. read is the original, and pod its form for placement.
func (e *explainer) explain(w *manifest.Workload, read *v1.Pod, pod *placement.Pod) Pod {
	p := Pod{
		Kind: w.Kind, Namespace: read.Namespace, Name: read.Name, QOSClass: qos.GetPodQOS(read),
		Containers: e.containersOf(pod), Bound: e.bindingOf(read), Nodes: []Node{}, Room: new(0),
	}
	for _, node := range e.sim.Nodes {
		n := e.answer(pod, node)
		p.Nodes = append(p.Nodes, n)
		p.Fits = p.Fits || n.Fits
		if n.Room == nil {
			p.Room = nil
		} else if p.Room != nil {
			*p.Room += *n.Room
		}
	}
	if !p.Fits && p.Bound == nil {
		p.Advice, p.Notes = advise(e.sim, pod, rolloutOf(w, read))
	}
	if p.Fits {
		p.Notes = caveat.OfRoom(pod)
	}
	p.Fits = p.Fits || p.Bound != nil
	p.Notes = slices.Concat(p.Notes, e.notes(read, pod), caveat.Of(e.sim, pod), caveat.AlreadyRunning(e.sim, w.Owns))
	return p
}

func (e *explainer) bindingOf(pod *v1.Pod) *Binding {
	if pod.UID == "" || pod.Spec.NodeName == "" || podinfo.Terminal(pod) {
		return nil
	}
	c, b := e.cluster, &Binding{Node: pod.Spec.NodeName}
	info := c.NodeInfo(b.Node)
	// A file may have a pod of another cluster, or one that is long gone.
	if c.AllPods && info != nil && !slices.ContainsFunc(info.Pods, func(p *v1.Pod) bool { return p.UID == pod.UID }) || info == nil && !c.Narrowed {
		return nil
	}
	if info != nil {
		if audit := c.Audit(info, pod); audit.State != "" {
			b.Alignment = &audit
		}
		uid, _ := podinfo.KubeletUID(pod)
		for _, resident := range nodes.Describe(info).Pods {
			if resident.UID == uid {
				b.Zones = resident.Zones
			}
		}
	}
	return b
}

func (e *explainer) containersOf(pod *placement.Pod) []Container {
	containers, d := []Container{}, pod.Demand()
	if !d.Pinned() {
		return containers
	}
	devicesOnly := podinfo.HasPodLevelResources(pod.Pod) && !e.pinsPodLevel()
	kinds := map[numa.ContainerKind]string{numa.AppContainer: "app", numa.InitContainer: "init", numa.SidecarContainer: "sidecar"}
	for _, c := range d.Containers {
		out := Container{Name: c.Name, Kind: kinds[c.Kind], Requests: map[string]int64{}}
		var amounts []string
		for _, r := range c.Requests {
			if asked := d.Resources[r.Resource]; !devicesOnly || asked.Kind == numa.KindDevice {
				out.Requests[asked.Name] = r.Amount
				amounts = append(amounts, term.Amount(asked.Name, r.Amount))
			}
		}
		out.described = cmp.Or(term.Enumerate(amounts), "nothing from a zone")
		containers = append(containers, out)
	}
	return containers
}

// pinsPodLevel tells whether some kubelet pins the containers of a pod that sets spec.resources.
func (e *explainer) pinsPodLevel() bool {
	return slices.ContainsFunc(e.sim.Nodes, func(n *placement.Node) bool {
		if n.View.Snapshot == nil {
			return false
		}
		features := n.View.Snapshot.Machine.Settings().Features
		return features.PinsPodLevel && !features.RejectsPodLevel
	})
}
