package check

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/model/podinfo"
)

// checkServices finds the pinned services with several replicas that all share a node.
func (k *checker) checkServices() {
	if len(k.Nodes) == 1 {
		return
	}
	replicas := map[types.UID][]*v1.Pod{}
	for _, pod := range k.Pods {
		if owner := podinfo.ServiceOf(pod); owner != nil && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !podinfo.Terminal(pod) {
			replicas[owner.UID] = append(replicas[owner.UID], pod)
		}
	}
	var stacked []Item
	for _, pods := range replicas {
		first := pods[0]
		elsewhere := func(pod *v1.Pod) bool { return pod.Spec.NodeName != first.Spec.NodeName }
		if len(pods) > 1 && !slices.ContainsFunc(pods, elsewhere) && slices.ContainsFunc(pods, podinfo.Pinned) && k.NodeInfo(first.Spec.NodeName) != nil {
			owner := podinfo.ServiceOf(first)
			stacked = append(stacked, Item{Name: first.Namespace + "/" + owner.Name, Detail: fmt.Sprintf("%s, %d replicas on %s", owner.Kind, len(pods), first.Spec.NodeName)})
		}
	}
	k.add(Finding{
		Check:   "service_on_one_node",
		Message: "Pinned services that the loss of one node would take down",
		Fix:     "Delete a replica once another node has room, and numafit puts its successor there. If they belong together, annotate the pods with " + podinfo.SpreadAnnotation + "=false.",
		Items:   stacked,
	})
}
