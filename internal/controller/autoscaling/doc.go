// Package autoscaling has two controllers. capacity gets nodes from an autoscaler for pods
// that wait for a NUMA zone, and hold keeps it from removing those that pinned pods need.
//
// Cluster Autoscaler and Karpenter put Pending pods on the existing nodes by
// their totals, and add nodes for the rest. Room that a pod has in a node's
// totals and in none of its zones is a phantom slot, and a pod that is put there
// gets no node. capacity makes one placeholder for each such slot: a pod of
// the same size that is marked unschedulable, and is never bound. The autoscaler
// then sees n+k pods and k slots, and provides for n.
//
// Placeholders alone never ask for a node, since each fits the totals of a node
// that exists. Room that is uncertain gets no placeholder, so a mistake leaves
// a pod waiting and never buys a node.
//
//	register.go      starts both
//	watch.go         the informers
//	summary.go       what is kept of each pod
//	survey.go        the waiting pods by shape, and the nodes that they may use
//
//	capacity.go      its loop
//	count.go how many placeholders each shape gets
//	rounds.go        the count of scale-ups that did not help
//	placeholder.go   the placeholder pods
//	report.go        metrics and events
//
//	hold.go          its loop
//	scaledown.go     which nodes can go together
//	annotations.go   what keeps a node, and whose it is
package autoscaling
