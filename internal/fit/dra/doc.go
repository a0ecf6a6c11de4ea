// Package dra keeps a pod's DRA devices in the NUMA zones of its CPUs, or else beside each other.
//
// The kubelet picks a pod's CPUs and knows nothing of its claims, while the
// scheduler picks the devices. So this package takes a prediction of where the
// CPUs land, and asks the stock allocator for devices in those zones.
//
//	request.go     which claims a pod has, and which containers use them
//	attributes.go  what drivers publish of a device's place
//	locate.go      the zone of a device
//	zones.go       sets of zones, and the distances between them
//	inventory.go   the cluster's devices at one moment
//	reach.go       the slices that one node can use
//	after.go       the same, once other pods have picked devices
//	count.go       claims that have too few devices, found without a search
//	work.go        the limits on a search
//	allocate.go    the stock allocator, confined to some zones
//	beside.go      the search for a pod that the kubelet pins
//	together.go    the search for a pod that it pins nowhere
//	align.go       the answer for one pod on one node
//	remember.go    the answers that are kept
//	held.go        where the devices of a bound pod are
//
// It only decides. Package handover makes the scheduler act on the answer.
package dra
