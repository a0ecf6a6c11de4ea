// Package caveat says what an answer about a pod leaves out.
package caveat

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/model/podinfo"
	"github.com/numafit/numafit/internal/placement"
)

// networksAnnotation asks Multus for networks. The webhook network-resources-injector
// then adds a device request to the pod for each SR-IOV network.
const networksAnnotation = "k8s.v1.cni.cncf.io/networks"

// Of says what an answer about the pod has not checked.
func Of(sim *placement.Simulator, p *placement.Pod) []string {
	var caveats, blind []string
	for _, n := range sim.Nodes {
		if n.View.Snapshot == nil && p.Demand().Pinned() && p.Fits(n) {
			blind = append(blind, n.Name)
		}
	}
	if len(blind) > 0 {
		caveats = append(caveats, "Not checked: the zones of nodes with no NodeResourceTopology, whose kubelets may reject the pod: "+term.Names(blind, false)+".")
	}
	if names := p.Unchecked(); len(names) > 0 {
		caveats = append(caveats, "Not checked: the pod's "+term.Enumerate(names)+".")
	}
	if err := p.UncheckedClaims(); err != nil {
		caveats = append(caveats, fmt.Sprintf("Not checked: the pod's DRA claims, since %v.", err))
	}
	if p.Annotations[networksAnnotation] != "" && p.UID == "" {
		caveats = append(caveats, "Not checked: the devices, such as SR-IOV VFs, that a webhook may add for "+networksAnnotation+
			". To count them, give a Pod to kubectl create --dry-run=server -o yaml, and use its output.")
	}
	for _, name := range slices.Sorted(maps.Keys(p.Requests)) {
		mayHave := func(n *placement.Node) bool {
			return n.Left == nil || n.Object.Status.Allocatable.Name(name, "").Sign() > 0
		}
		if podinfo.IsDevice(string(name)) && !sim.Devices.Known() && len(sim.Nodes) > 0 && !slices.ContainsFunc(sim.Nodes, mayHave) {
			return append(caveats, fmt.Sprintf("Not checked: whether a DRA driver serves %s, which no node advertises.", name))
		}
	}
	return caveats
}

// OfRoom returns a caveat if the cluster may hold fewer such pods than the sum over its nodes.
func OfRoom(p *placement.Pod) []string {
	if !p.DependsOnOtherNodes() {
		return nil
	}
	return []string{"The room is counted on each node alone. Pod affinity, topology spread or a shared claim may allow fewer in all; plan counts them together."}
}

// AlreadyRunning returns a caveat if a workload has pods in the cluster, since answers are about new ones.
func AlreadyRunning(sim *placement.Simulator, owns func(*v1.Pod) bool) []string {
	running := 0
	for _, n := range sim.Nodes {
		for _, pod := range n.Pods {
			if owns(pod) {
				running++
			}
		}
	}
	if running == 0 {
		return nil
	}
	return []string{fmt.Sprintf("The workload already has %s. The answer is for new ones beside them.", term.Count(running, "pod"))}
}
