// Package numa predicts what a kubelet of Kubernetes 1.32 to 1.38 does when a pod
// arrives: whether its topology, CPU, memory and device managers admit the pod,
// and what they give it, down to CPU IDs.
//
// Everything here is a pure function on small values. A [Machine] is a node's
// hardware and kubelet settings, a [State] is what is free on it, and a [Demand]
// is what a pod asks for. [Machine.Admit] turns the three into a [Verdict].
//
// These files follow the kubelet's steps, and read well in this order. Each
// begins by naming the functions that it follows in the module k8s.io/kubernetes.
//
//	demand.go      what a pod asks for, by container and as a whole
//	admit.go       the loop over containers, in either scope
//	hints.go       which sets of zones each manager would accept
//	merge.go       the set that the topology manager chooses from those hints
//	strategy.go    its choice between equally good sets, from 1.38
//	socket.go      align-by-socket, which changes both the hints and the CPUs
//	cpu.go         exclusive CPUs, chosen by cpupack.go or cpuspread.go
//	memory.go      memory and hugepages, and the groups that they tie zones into
//	devices.go     devices, the one step where the kubelet picks at random
//	version.go     where the versions differ, as a list of features
//	crash.go       the machines and pods on which the kubelet panics
//	stall.go       those on which it takes too long
//
// The kubelet lists every mask for every resource and walks the cross product.
// This package never lists them: search.go looks for the winning mask directly.
//
// These hold the input, the answer and the working memory:
//
//	spec.go                               the plain forms of the model's input
//	machine.go, resources.go,
//	cpulayout.go, distances.go            a Machine, compiled from them
//	state.go, holding.go, slots.go        what is free, and what a pod has taken
//	verdict.go, refusal.go,
//	alignment.go, home.go                 where the pod lands, or why it does not
//	outline.go, branch.go                 one admission, with a branch for each random pick
//	meter.go                              the bound on work
//	mask.go, cpuset.go                    sets of zones and of CPUs
//
// The rest answers questions that only a scheduler has:
//
//	caution.go                            what may be said under settings that are not modelled
//	anywhere.go                           where a pod may be that was admitted in an unknown state
//	monotone.go, headroom.go, room.go     shortcuts that spare the scheduler an admission
package numa
