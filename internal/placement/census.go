package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// This file chooses the pods for which room is counted, for kubectl numa and the scheduler's metrics alike.

// fewShapes is how many of the most common shapes count in a pool, and how many of those that wait.
const fewShapes = 3

// maxTries bounds the shapes from elsewhere that are put to one pool's nodes.
const maxTries = 256

// PoolKey is equal for nodes with the same kubelet settings and zones. The node must have a valid NRT.
func (n *Node) PoolKey() string {
	m := n.View.Snapshot.Machine
	settings := m.Settings()
	settings.Version, settings.ServedByDRA, settings.UnlistedPageSizes = settings.Version.Rules(), nil, nil
	key := fmt.Append(nil, settings, m.NumZones())
	for i := range m.NumResources() {
		key = fmt.Appendf(key, " %q", m.Resource(i).Name)
		for z := range m.NumZones() {
			amount := m.Capacity(i, z)
			if m.Resource(i).Kind == numa.KindMemory {
				amount = (amount + 1<<29) >> 30 // Machines of one model differ by a few MiB.
			}
			key = fmt.Append(key, " ", amount)
		}
	}
	// With the CPU manager off, the zones do not tell machines apart.
	if n.Object != nil {
		key = fmt.Append(key, " ", n.Object.Status.Capacity.Cpu().Value())
	}
	return string(key)
}

// ShapeKey is equal for equivalent pods with the same requests and claims.
type ShapeKey = unique.Handle[string]

// NoShape is the key of a pod that takes nothing from a zone, or of which nobody wants more, such as a DaemonSet's.
var NoShape = unique.Make("")

// ShapeOf returns a pod's key.
func (s *Simulator) ShapeOf(read *v1.Pod) ShapeKey {
	if !podinfo.Pinned(read) && len(read.Spec.ResourceClaims) == 0 || BelongsToNode(read) || podinfo.Terminal(read) || podinfo.Placeholder(read) {
		return NoShape
	}
	pod := s.NewPod(read)
	if pod.Signature == nil {
		return NoShape
	}
	key := fmt.Sprint(pod.Signature.Key(), pod.Requests)
	for _, claim := range read.Spec.ResourceClaims {
		key += fmt.Sprintf("%s/%s/%s ", read.Namespace, ptr.Deref(claim.ResourceClaimName, ""), ptr.Deref(claim.ResourceClaimTemplateName, ""))
	}
	return unique.Make(key)
}

// Shape is the pods of a cluster that have one key.
type Shape struct {
	Key ShapeKey
	// Example is the first of them by name, and waiter the first of those with no node.
	Example, waiter *v1.Pod

	count, waiting int
	byPool         map[string]int
	sim            *Simulator
	pod            *Pod
}

// Pod returns one more such pod, which may go to any node.
func (s *Shape) Pod() *Pod {
	if s.pod == nil {
		s.pod = s.sim.NewPod(s.Example).Anywhere()
	}
	return s.pod
}

// Census counts a cluster's pods by shape.
type Census struct {
	sim    *Simulator
	shapes map[ShapeKey]*Shape
}

// NewCensus returns an empty one.
func (s *Simulator) NewCensus() *Census { return &Census{s, map[ShapeKey]*Shape{}} }

// Add counts a pod. pool stands for the pool of its node, and is empty if there is none.
func (c *Census) Add(key ShapeKey, pod *v1.Pod, pool string) {
	if key == NoShape {
		return
	}
	s := c.shapes[key]
	if s == nil {
		s = &Shape{Key: key, Example: pod, byPool: map[string]int{}, sim: c.sim}
		c.shapes[key] = s
	}
	s.count++
	if byName(pod, s.Example) < 0 {
		s.Example = pod
	}
	if pod.Spec.NodeName != "" {
		s.byPool[pool]++
		return
	}
	if s.waiting++; s.waiter == nil || byName(pod, s.waiter) < 0 {
		s.waiter = pod
	}
}

func byName(a, b *v1.Pod) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// ShapesFor picks those that count in a pool: the most common ones there, or else in the cluster; the most
// common one that uses each kind of device; and the most common ones that wait for such nodes.
func (c *Census) ShapesFor(pool string, nodes []*Node) (picked []*Shape) {
	// Selectors and taints need none of the stock plugins, which are slow to prepare.
	var tries int
	mayGo := func(pod *v1.Pod, anywhere bool) bool {
		if tries++; tries > maxTries {
			return false
		}
		p := (&Simulator{Devices: c.sim.Devices}).NewPod(pod)
		if anywhere {
			p = p.Anywhere()
		}
		return slices.ContainsFunc(nodes, func(n *Node) bool { return p.Barred(n).Reason == "" })
	}
	shapes := slices.SortedFunc(maps.Values(c.shapes), func(a, b *Shape) int {
		return cmp.Or(b.byPool[pool]-a.byPool[pool], b.count-a.count, byName(a.Example, b.Example))
	})
	covered := map[string]bool{}
	for _, s := range shapes {
		devices := s.devices()
		addsDevice := slices.ContainsFunc(devices, func(name string) bool { return !covered[name] })
		if s.byPool[pool] > 0 && (len(picked) < fewShapes || addsDevice) || len(picked) < fewShapes && s.count > s.waiting && mayGo(s.Example, true) {
			picked = append(picked, s)
			for _, name := range devices {
				covered[name] = true
			}
		}
	}

	tries = 0
	slices.SortStableFunc(shapes, func(a, b *Shape) int { return b.waiting - a.waiting })
	for i, added := 0, 0; i < len(shapes) && shapes[i].waiting > 0 && added < fewShapes; i++ {
		if s := shapes[i]; !slices.Contains(picked, s) && mayGo(s.waiter, false) {
			picked, added = append(picked, s), added+1
		}
	}
	return picked
}

// devices names the kinds of device that the shape asks for. All claims count as one.
func (s *Shape) devices() (names []string) {
	for _, c := range s.Example.Spec.Containers {
		for name := range c.Resources.Limits {
			if podinfo.IsDevice(string(name)) {
				names = append(names, string(name))
			}
		}
	}
	if len(s.Example.Spec.ResourceClaims) > 0 {
		names = append(names, "claims")
	}
	return names
}
