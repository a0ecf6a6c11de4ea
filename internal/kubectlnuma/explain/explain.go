// Package explain says where a pod would land on each node or why it would
// not, what would help, and how many like it still fit.
//
// The JSON form of its types is promised to users: fields may be added, but
// never renamed or removed.
package explain

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	"github.com/numafit/numafit/internal/kubectlnuma/cluster"
	"github.com/numafit/numafit/internal/kubectlnuma/nodes"
	"github.com/numafit/numafit/internal/numa"
)

// Report is the answer of kubectl numa explain.
type Report struct {
	// Fits is set if every pod fits.
	Fits bool  `json:"fits"`
	Pods []Pod `json:"pods"`
}

// Subject is a pod to explain, and where it comes from.
type Subject struct {
	// Kind is Pod, or the kind of the workload that has the template.
	Kind string
	// Template tells apart the templates of a workload that has several.
	Template string
	Pod      *v1.Pod
}

// Pod is the answer for one pod or template.
type Pod struct {
	Kind       string         `json:"kind"`
	Namespace  string         `json:"namespace,omitempty"`
	Name       string         `json:"name"`
	Template   string         `json:"template,omitempty"`
	QOSClass   v1.PodQOSClass `json:"qosClass"`
	Containers []Container    `json:"containers"`
	// Fits is set if some node would take the pod, or one already has it.
	Fits bool `json:"fits"`
	// Bound is set for a pod that has a node. The rest is then about one more like it.
	Bound *Binding `json:"bound,omitempty"`
	// Room is how many such pods fit. It is absent if nothing known limits them.
	Room   *int     `json:"room,omitempty"`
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
}

// Node is one node's answer.
type Node struct {
	Name string `json:"name"`
	Fits bool   `json:"fits"`
	// Reason is a short label for a refusal, and KubeletReason what the kubelet
	// would write into the pod's status.
	Reason        string `json:"reason,omitempty"`
	KubeletReason string `json:"kubeletReason,omitempty"`
	Message       string `json:"message,omitempty"`

	Room       *int        `json:"room,omitempty"`
	Alignment  string      `json:"alignment,omitempty"`
	Placements []Placement `json:"placements,omitempty"`

	Kubelet *nodes.Kubelet `json:"kubelet,omitempty"`
	// Zones has the resources that the pod asks for.
	Zones []nodes.Zone `json:"zones,omitempty"`
}

// Placement has every zone that a container may get something from.
type Placement struct {
	Container string `json:"container"`
	Zones     []int  `json:"zones"`
}

// New explains each subject on its own: they do not compete for room.
func New(c *cluster.Cluster, subjects []Subject, schedulerNames []string) *Report {
	r := &Report{Fits: true}
	sites := sitesOf(c)
	for _, s := range subjects {
		p := explain(c, sites, s)
		p.Notes = append(p.Notes, notes(s.Pod, schedulerNames)...)
		r.Pods, r.Fits = append(r.Pods, p), r.Fits && p.Fits
	}
	return r
}

func explain(c *cluster.Cluster, sites []*site, s Subject) Pod {
	p := Pod{
		Kind: s.Kind, Namespace: s.Pod.Namespace, Name: s.Pod.Name, Template: s.Template,
		QOSClass: qos.GetPodQOS(s.Pod), Bound: bindingOf(c, s.Pod), Nodes: []Node{}, Room: new(0),
	}
	pod := s.Pod.DeepCopy()
	if pod.UID != "" {
		pod.Spec.NodeName = "" // In a stored pod it is a result, and not a wish.
	}
	q := newQuestion(c.Cache, pod)
	p.Containers = containersOf(q.demand())

	for _, site := range sites {
		n := q.answer(site)
		p.Nodes, p.Fits = append(p.Nodes, n), p.Fits || n.Fits
		if n.Room == nil {
			p.Room = nil
		} else if p.Room != nil {
			*p.Room += *n.Room
		}
	}
	if !p.Fits && p.Bound == nil {
		p.Advice = advise(q, sites)
	}
	p.Fits = p.Fits || p.Bound != nil
	if s.Pod.Status.Phase == v1.PodFailed && s.Pod.Status.Reason != "" {
		p.Notes = append(p.Notes, fmt.Sprintf("The pod failed on %s with %s. The answer is for a new pod like it.", s.Pod.Spec.NodeName, s.Pod.Status.Reason))
	}
	return p
}

func bindingOf(c *cluster.Cluster, pod *v1.Pod) *Binding {
	if pod.UID == "" || pod.Spec.NodeName == "" || cluster.Ended(pod) {
		return nil
	}
	b := &Binding{Node: pod.Spec.NodeName}
	m := c.Member(b.Node)
	// A file may have a pod of another cluster, or one that is long gone.
	if c.AllPods && m != nil && !slices.ContainsFunc(m.Pods, func(p *v1.Pod) bool { return p.UID == pod.UID }) || m == nil && !c.Narrowed {
		return nil
	}
	if m != nil {
		for _, resident := range nodes.Describe(m).Pods {
			if resident.UID == pod.UID {
				b.Zones = resident.Zones
			}
		}
	}
	return b
}

func containersOf(d *numa.Demand) []Container {
	containers := []Container{}
	if d == nil {
		return containers
	}
	kinds := map[numa.ContainerKind]string{numa.AppContainer: "app", numa.InitContainer: "init", numa.SidecarContainer: "sidecar"}
	for _, c := range d.Containers {
		out := Container{Name: c.Name, Kind: kinds[c.Kind], Requests: map[string]int64{}}
		var amounts []string
		for _, r := range c.Requests {
			out.Requests[d.Resources[r.Resource].Name] = r.Amount
			amounts = append(amounts, describe(d.Resources[r.Resource], r.Amount))
		}
		out.described = cmp.Or(enumerate(amounts), "nothing from a zone")
		containers = append(containers, out)
	}
	return containers
}

// notes points out what most often surprises the author of a pod.
func notes(pod *v1.Pod, schedulerNames []string) []string {
	var notes []string
	switch class := qos.GetPodQOS(pod); {
	case resourcehelper.IsPodLevelResourcesSet(pod):
		notes = append(notes, "The pod sets spec.resources, so the kubelet pins none of its CPUs or memory.")
	case class != v1.PodQOSGuaranteed:
		notes = append(notes, fmt.Sprintf("The pod is %s, so the kubelet pins none of its CPUs or memory. "+
			"That takes CPU and memory requests equal to the limits in every container.", class))
	default:
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if cpu := c.Resources.Requests.Cpu(); cpu.MilliValue()%1000 != 0 {
				notes = append(notes, fmt.Sprintf("Container %s asks for %s CPUs. That is not a whole number, so they are not pinned.", c.Name, cpu))
			}
		}
	}
	if name := cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName); !slices.Contains(schedulerNames, name) && numa.Compile(pod) != nil {
		notes = append(notes, fmt.Sprintf("The pod uses %s, which may bind it where the kubelet rejects it. Set schedulerName: %s.", name, schedulerNames[0]))
	}
	return notes
}
