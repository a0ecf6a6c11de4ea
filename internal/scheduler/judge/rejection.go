package judge

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/model/orders"
	"github.com/numafit/numafit/internal/placement"
)

// A controller replaces a rejected pod as fast as the API server lets it, and a
// search may visit every node. Past these limits a rejection is only counted.
const (
	searchesPerSecond = 5
	searchBurst       = 200
)

// reportRejection says whether numafit foresaw a rejection, and whether it has a node for the pod.
func (j *Judge) reportRejection(pod *placement.Pod, failed *v1.Pod, fate orders.Fate) {
	if !j.searches.Allow() {
		rejections.WithLabelValues(string(notSearched)).Inc()
		return
	}
	result, elsewhere := j.searchElsewhere(pod, failed.Spec.NodeName)
	rejections.WithLabelValues(string(result)).Inc()

	foresight := "numafit could not tell beforehand."
	switch predictionOf(fate) {
	case rejected:
		foresight = "numafit foresaw that: " + fate.Refusal.Message(pod.Demand()) + "."
	case admitted:
		foresight = "numafit did not foresee that."
	}
	// The API server refuses an event whose message is longer than 1,024 bytes.
	j.Report(failed, fmt.Sprintf("The kubelet on %.100s rejected the pod with %s. %.400s %.400s", failed.Spec.NodeName, failed.Status.Reason, foresight, elsewhere))
}

// searchElsewhere looks for another node that has a zone for the pod, and that its
// selector, node affinity, tolerations and requests allow.
func (j *Judge) searchElsewhere(pod *placement.Pod, rejectedBy string) (_ otherNode, message string) {
	q := fit.Question{Signature: pod.Signature, Budget: orders.NewBudget()}
	hitLimit := false
	hasZone := func(view *fit.NodeView) bool {
		if view.Name == rejectedBy || view.Snapshot == nil || !view.Snapshot.Machine.Wants(pod.Demand()) {
			return false
		}
		verdict := view.Check(q)
		hitLimit = hitLimit || verdict.Cause == fit.OverBudget
		return verdict.Fits()
	}
	for n := range j.Nodes(hasZone) {
		if !pod.Fits(n) {
			continue
		}
		if unchecked := pod.Unchecked(); len(unchecked) > 0 {
			return maybeFound, fmt.Sprintf("Node %s has a NUMA zone for it. Not checked: its %s.", n.Name, strings.Join(unchecked, ", "))
		}
		return found, fmt.Sprintf("Node %s has a NUMA zone for it.", n.Name)
	}
	if hitLimit {
		return notSearched, "Checking every other node took too much work."
	}
	return noneFound, "No other node that it may use has a NUMA zone for it."
}
