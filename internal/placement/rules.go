package placement

import (
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/numafit/numafit/internal/fit"
)

// Some of the scheduler's rules look beyond one node: pod affinity, topology spread,
// and a claim that pods share. Their code is large, so a Simulator is given it or goes
// without.

// Plugins are the stock scheduler's filter plugins.
type Plugins interface {
	// For prepares them for a pod, among all the nodes of its cluster.
	For(pod *v1.Pod, among []*Node) Filter
}

// Filter checks one pod. It may be asked about a changed version of one of its
// nodes, and takes the others as they are. It answers with a reason, or "" for yes.
type Filter interface {
	// Bars looks only at the Node object.
	Bars(n *Node) (reason string)
	// Refuses looks at the other pods. It gives ReasonSpread only if nothing else is wrong.
	Refuses(n *Node) Refusal
	// Replace makes a changed version of a node the one that counts.
	Replace(n *Node)
}

// Devices are a cluster's DRA devices.
type Devices interface {
	// Known is false if they could not be read.
	Known() bool
	// Serves tells whether a DeviceClass stands behind an extended resource.
	Serves(name v1.ResourceName) bool
	// For prepares a pod's claims, among all the nodes of its cluster. It returns nil if
	// the pod has none, and an error if they cannot be checked.
	For(p *Pod, among []*Node) (Allocator, error)
}

// Allocator finds the devices for one pod's claims. Its nodes are as for a Filter.
type Allocator interface {
	Allocate(n *Node) *Allocation
	Replace(n *Node)
}

// Allocation is what becomes of a pod's claims on a node.
type Allocation struct {
	Refusal Refusal
	Claims  []Claim
	// Apart says which device is not beside the pod's CPUs, if any.
	Apart string
	// Anchored is set for a pod that insists on being beside its devices. It has to fit
	// in every order of events, and MayDrift is the refusal's message if it does not.
	Anchored *fit.Signature
	MayDrift string
}

// Claim is one of a pod's claims, with its devices.
type Claim struct {
	// Name is the pod's name for the claim. It is empty for that of extended resources.
	Name string
	// Object is the ResourceClaim that the pod names, which other pods may share, or nil.
	Object *resourceapi.ResourceClaim
	// Fresh is set unless the claim had its devices before the pod came.
	Fresh   bool
	Devices []resourceapi.DeviceRequestAllocationResult
	// Zones has the kernel's IDs of the devices' zones, where those are known.
	Zones []int
}

// rules are the checks of a pod that look beyond one node. They are prepared on first use.
type rules struct {
	filter    Filter
	allocator Allocator
	// unchecked says why the pod's claims are left out.
	unchecked error
}

// Among returns the pod as checked in a cluster of these nodes, in place of its Simulator's.
func (p *Pod) Among(nodes []*Node) *Pod {
	moved := *p
	moved.prepare(nodes)
	return &moved
}

func (p *Pod) prepare(among []*Node) {
	p.prepared = &rules{}
	if p.sim.Plugins != nil {
		p.prepared.filter = p.sim.Plugins.For(p.Pod, among)
	}
	if p.sim.Devices != nil {
		p.prepared.allocator, p.prepared.unchecked = p.sim.Devices.For(p, among)
	}
}

func (p *Pod) rules() *rules {
	if p.prepared == nil {
		p.prepare(p.sim.Nodes)
	}
	return p.prepared
}

func (r *rules) replace(n *Node) {
	if r.filter != nil {
		r.filter.Replace(n)
	}
	if r.allocator != nil {
		r.allocator.Replace(n)
	}
}

// checkAmongOthers is the part of Check that a pod on another node can change.
func (p *Pod) checkAmongOthers(n *Node) Refusal {
	allocation := p.Allocation(n)
	if allocation.Refusal.Reason != "" {
		return allocation.Refusal
	}
	if allocation.Anchored != nil {
		if verdict := n.checkZones(allocation.Anchored, nil); !verdict.Fits() {
			return Refusal{Reason: ReasonDevicesApart, Message: allocation.MayDrift}
		}
	}
	if filter := p.rules().filter; filter != nil && n.Object != nil {
		return filter.Refuses(n)
	}
	return Refusal{}
}

// Allocation takes a node whose zones have room for the pod. It is empty for a pod with no claims.
func (p *Pod) Allocation(n *Node) Allocation {
	if allocator := p.rules().allocator; allocator != nil {
		return *allocator.Allocate(n)
	}
	return Allocation{}
}

// HasClaims tells whether the pod gets devices through DRA, as far as is known.
func (p *Pod) HasClaims() bool { return p.rules().allocator != nil }

// UncheckedClaims says why answers leave out the pod's claims, or returns nil.
func (p *Pod) UncheckedClaims() error { return p.rules().unchecked }

// Spreads tells whether the pod has a topology spread constraint that can keep it waiting.
func Spreads(pod *v1.Pod) bool {
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == v1.DoNotSchedule {
			return true
		}
	}
	return false
}

// RequiredTerms returns the pod's required affinity and anti-affinity to other pods.
func RequiredTerms(pod *v1.Pod) (affinity, antiAffinity []v1.PodAffinityTerm) {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		affinity = a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		antiAffinity = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return affinity, antiAffinity
}

// DependsOnOtherNodes tells whether a replica on one node can keep the next one off another.
func (p *Pod) DependsOnOtherNodes() bool { return Spreads(p.Pod) || p.DependsOnTies() }

// DependsOnTies tells whether the choice among equal nodes can change how many replicas fit.
// One spread alone cannot: its domains fill to the same levels in any order.
func (p *Pod) DependsOnTies() bool {
	affinity, antiAffinity := RequiredTerms(p.Pod)
	for _, term := range antiAffinity {
		if term.TopologyKey != v1.LabelHostname {
			return true
		}
	}
	for _, claim := range p.Spec.ResourceClaims {
		if claim.ResourceClaimName != nil {
			return true
		}
	}
	return len(affinity) > 0 || Spreads(p.Pod) && len(p.Spec.TopologySpreadConstraints) > 1
}
