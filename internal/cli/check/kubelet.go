package check

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cli/cluster"
	"github.com/numafit/numafit/internal/cli/term"
	"github.com/numafit/numafit/internal/model/numa"
	"github.com/numafit/numafit/internal/model/podinfo"
)

// checkKubeletFaults finds the nodes that known bugs of the kubelet affect.
func (k *checker) checkKubeletFaults() {
	withCause := func(causeOf func(*numa.Machine) string) []Item {
		return k.nodes(func(info *cluster.NodeInfo) (string, bool) {
			if info.View.Snapshot == nil {
				return "", false
			}
			cause := causeOf(info.View.Snapshot.Machine)
			return cause, cause != ""
		})
	}
	k.add(Finding{
		Check:   "kubelet_crash",
		Message: "Nodes whose zones make the kubelet panic",
		Fix:     "Turn off the option or manager that is named. Until then numafit keeps such pods off the node, but another scheduler's pod would crash its kubelet.",
		Items:   withCause((*numa.Machine).CrashCause),
	})
	k.add(Finding{
		Check:   "kubelet_hang",
		Message: "Nodes with too many zones for the kubelet's settings",
		Fix:     "Change what is named, or give the machine fewer zones. Until then numafit keeps away the pods that would hang the kubelet for over a minute, but another scheduler may still bind them.",
		Items:   withCause((*numa.Machine).StallCause),
	})
	k.add(Finding{
		Check:   "shared_device",
		Message: "Nodes where two live pods have the same device",
		Fix:     "Delete one of the pods, so that its replacement gets a device of its own. The cause is the kubelet's bug kubernetes#137534.",
		Items:   k.nodes(sharedDevices),
	})
}

func sharedDevices(info *cluster.NodeInfo) (string, bool) {
	if info.View.Snapshot == nil {
		return "", false
	}
	var details []string
	for _, d := range info.View.Snapshot.SharedDevices {
		var names []string
		for _, uid := range d.Pods {
			names = append(names, podName(info, uid))
		}
		details = append(details, fmt.Sprintf("%s %s is in %s", d.Resource, d.ID, term.Enumerate(names)))
	}
	return strings.Join(details, "; "), len(details) > 0
}

// podName names a node's pod, given the UID by which its kubelet knows it.
func podName(info *cluster.NodeInfo, uid types.UID) string {
	i := slices.IndexFunc(info.Pods, func(pod *v1.Pod) bool {
		own, _ := podinfo.KubeletUID(pod)
		return own == uid
	})
	if i < 0 {
		return "UID " + string(uid)
	}
	return info.Pods[i].Namespace + "/" + info.Pods[i].Name
}
