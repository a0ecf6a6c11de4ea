package score

import "math"

// This file rates a node as a whole, by its totals. Those also cover what no zone
// shows: the requests of Burstable pods, and DRA devices.

// The costs were tuned on the streams of test/bench/placement and test/bench/full, with seeds below 1000.
const (
	// emptinessCost is paid for starting on a node that is whole, or nearly so.
	emptinessCost = 0.1
	// nodeStrandingCost is paid on the share of the node's devices that the pod strands.
	nodeStrandingCost = 0.6
	// sizeCost is paid for each doubling of the node's size, and rarityCost for each halving
	// of the number of such nodes. Small and common nodes so go first, and a pod that needs a
	// large or a rare one still finds it.
	sizeCost   = 0.3
	rarityCost = 0.1
)

// Supply is one of a node's resources, and what a pod asks of it.
type Supply struct{ Allocatable, Free, Asked int64 }

func (s Supply) shares() (before, after float64) {
	all := float64(max(s.Allocatable, 1))
	return float64(s.Free) / all, float64(s.Free-s.Asked) / all
}

// Device is a node's devices of one kind.
type Device struct {
	Supply
	// Wanted is set if the pod asks for some. For DRA devices Asked may be 0 all the same.
	Wanted bool
}

// Node is a node's totals, as one pod sees them. CPU is in millicores.
type Node struct {
	CPU, Memory Supply
	Devices     []Device
}

// IsDevice tells whether a node's extended resource stands for hardware. One with more units than
// the node has CPUs only grants access, as the shared RDMA and KVM plugins' do.
func IsDevice(units, milliCPU int64) bool { return 0 < units && units*1000 <= milliCPU }

// Size is the largest pod that a node is likely to get.
type Size struct{ CPUs, Devices int64 }

// Size goes by the node's most numerous kind of accelerator. Few pods take over eight,
// so a node with more counts as several nodes of eight.
func (n *Node) Size() Size {
	const mostInAPod, mostAccelerators = 8, 16
	size := Size{CPUs: (n.CPU.Allocatable + 500) / 1000}
	for _, d := range n.Devices {
		if d.Allocatable <= mostAccelerators {
			size.Devices = max(size.Devices, d.Allocatable)
		}
	}
	if size.Devices > mostInAPod {
		size = Size{size.CPUs * mostInAPod / size.Devices, mostInAPod}
	}
	return size
}

// Unwanted counts the kinds of device that the node has free, and that the pod does not ask for.
func (n *Node) Unwanted() (kinds int) {
	for _, d := range n.Devices {
		if d.Free > 0 && !d.Wanted {
			kinds++
		}
	}
	return kinds
}

// Cost is what placing the pod on the node takes from later pods. alike is the number of the
// cluster's nodes that have its Size.
func (n *Node) Cost(alike int) float64 {
	cpuBefore, cpuAfter := n.CPU.shares()
	memoryBefore, memoryAfter := n.Memory.shares()
	emptiness, stranded, anyFree := cpuBefore, 0.0, false
	for _, d := range n.Devices {
		before, after := d.shares()
		emptiness, anyFree = min(emptiness, before), anyFree || d.Free > 0
		stranded += (max(after-min(cpuAfter, memoryAfter), 0) - max(before-min(cpuBefore, memoryBefore), 0)) / float64(len(n.Devices))
	}
	size := n.Size()
	if !anyFree {
		size.Devices = 0 // The CPUs that are left are as good as those of a node with no devices.
	}
	// With the fourth power, a node on which only a DaemonSet's pods run still counts as whole.
	emptiness = max(emptiness, 0)
	return emptinessCost*emptiness*emptiness*emptiness*emptiness + nodeStrandingCost*stranded +
		sizeCost*math.Log2(float64(max(size.CPUs, 1)*(1+size.Devices))) - rarityCost*math.Log2(float64(max(alike, 1)))
}
