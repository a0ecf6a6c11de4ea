// Package numa predicts what the kubelet of Kubernetes 1.37 does when a pod
// arrives: whether its topology, CPU, memory and device managers admit the pod,
// and what they give it, down to CPU IDs.
//
// Everything here is a pure function on small values. A [Machine] is a node's
// hardware and kubelet settings, a [State] is what is free on it, and a [Demand]
// is what a pod asks for. [Machine.Admit] turns the three into a [Verdict].
//
// The files follow the kubelet's steps, and read well in this order:
//
//	admit.go       the loop over containers, in either scope
//	hints.go       which zones each manager would accept
//	merge.go       the mask that the topology manager chooses from those hints
//	cpu.go         exclusive CPUs, chosen by cpupack.go or cpuspread.go
//	memory.go      memory and hugepages, and the groups that they tie zones into
//	devices.go     devices, the one step where the kubelet picks at random
//
// The kubelet lists every mask for every resource and walks the cross product.
// This package never lists them: search.go looks for the winning mask directly.
package numa
