// Package intervals follows a pod's admission on a machine that many pods may leave
// at any moment, without listing the subsets of those pods.
//
// Package numa runs the kubelet's steps on one exact state. An [Explorer] runs the same
// steps on [Bounds], such as "zone 0 has 0 to 26 CPUs free". The kubelet only ever asks
// whether some zones have some amount. Where the bounds allow both answers, the explorer
// follows each as a [Case] of its own. So the number of cases depends on the pod's
// containers and the machine's zones, and not on how many pods are leaving.
//
// The cases cover all that the kubelet can do, and may cover more: they know how many
// CPUs are free but not which. So a pod that is admitted in every case is safe, while
// a case that rejects it has to be confirmed with [numa.Machine.Admit].
//
//	explorer.go      the loop over cases and containers, as in numa/admit.go
//	hints.go         the choice of zones, as in numa/hints.go and numa/merge.go
//	memoryhints.go   which sets of zones the memory manager offers
//	allocate.go      the three managers, as in numa/cpu.go, numa/memory.go and numa/devices.go
//	bounds.go        the intervals, and how a question or an allocation narrows them
//	releases.go      what the leaving pods may give back
//	subset.go        whether any set of those pods can bring a case about
//	among.go         bounds that also cover what other pods may take first
//
// A change to one of the kubelet's steps in package numa needs its like here. The
// property tests of package orders compare the two.
package intervals
